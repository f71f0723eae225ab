package cloud_test

import (
	"context"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/model"
	"github.com/runnel-dev/runnel/internal/model/cloud"
	"github.com/runnel-dev/runnel/internal/model/providers"
	"github.com/runnel-dev/runnel/internal/model/scripted"
	"github.com/runnel-dev/runnel/internal/testkit"
	"github.com/runnel-dev/runnel/internal/testkit/cloudtest"
)

// The libraries read the process's environment, so these tests run one at a time.
func TestMain(m *testing.M) {
	testkit.LeaveClouds()
	_ = os.Unsetenv("HTTP_PROXY") // a proxy changes how a failure of AWS's metadata service is read
	_ = os.Unsetenv("http_proxy")
	m.Run()
}

const profileARN = "arn:aws:bedrock:eu-west-1:123456789012:application-inference-profile/a1"

var signIns = map[string]struct {
	provider, model string
	start           func(*cloudtest.Cloud) []string
}{
	"aws container": {
		"bedrock", "eu.anthropic.claude-haiku-4-5-20251001-v1:0", (*cloudtest.Cloud).AWSContainer,
	},
	"aws instance":           {"bedrock", profileARN, (*cloudtest.Cloud).AWSInstance},
	"aws web identity":       {"bedrock", "eu.amazon.nova-pro-v1:0", (*cloudtest.Cloud).AWSWebIdentity},
	"google service account": {"vertex", "gemini-3.8-flash", (*cloudtest.Cloud).GoogleServiceAccount},
	"google federation":      {"vertex", "claude-sonnet-5-5", (*cloudtest.Cloud).GoogleFederation},
	"google machine":         {"vertex", "meta/llama-3.3-70b-instruct-maas", (*cloudtest.Cloud).GoogleMachine},
	"azure managed identity": {"azure", "claude-sonnet-5-5", (*cloudtest.Cloud).AzureManagedIdentity},
	"azure client secret":    {"azure", "prod", (*cloudtest.Cloud).AzureClientSecret},
}

// client is a built-in provider, set up from the environment.
type client struct {
	*testing.T
	provider model.Provider
	model    string
}

func setenv(t *testing.T, entries ...string) {
	for _, entry := range entries {
		name, value, _ := strings.Cut(entry, "=")
		t.Setenv(name, value)
	}
}

func open(t *testing.T, provider, name string) client {
	p, err := providers.New(providers.Builtins(os.Getenv)[provider])
	require.NoError(t, err)
	return client{t, p, name}
}

func (c client) takeTurn(ctx context.Context) error {
	request := &model.Request{Model: c.model, Messages: []model.Message{{Role: model.User, Text: "hi"}}}
	_, err := c.provider.Stream(ctx, request, nil)
	return err
}

func (c client) works() {
	c.Helper()
	require.NoError(c, c.takeTurn(c.Context()))
}

// fails requires an error that is an outage or else final, and holds none of the secrets.
func (c client) fails(outage bool, secrets []string) string {
	c.Helper()
	var failed *model.Error
	require.ErrorAs(c, c.takeTurn(c.Context()), &failed)
	require.Equal(c, outage, failed.Unavailable, failed.Message)
	require.Equal(c, outage, failed.Failure != model.Rejected, failed.Message)
	for _, secret := range append(secrets, "eyJ") {
		require.NotContains(c, failed.Message, secret)
	}
	return failed.Message
}

func startCloud(t *testing.T) *cloudtest.Cloud {
	return cloudtest.Start(t, scripted.Steps(scripted.Say("ok")))
}

func eachSignIn(t *testing.T, test func(c client, service *cloudtest.Cloud)) {
	for name, way := range signIns {
		t.Run(name, func(t *testing.T) {
			if name == "azure client secret" && runtime.GOOS != "linux" {
				t.Skip("SSL_CERT_FILE is not read here")
			}
			service := startCloud(t)
			setenv(t, way.start(service)...)
			test(open(t, way.provider, way.model), service)
		})
	}
}

func TestManyCallsShareOneSignIn(t *testing.T) {
	eachSignIn(t, func(c client, service *cloudtest.Cloud) {
		require.Zero(c, service.Fetches())
		gone, leave := context.WithCancel(c.Context())
		leave()
		require.ErrorIs(c, c.takeTurn(gone), context.Canceled) // it starts the sign-in, and must not end it

		var calls sync.WaitGroup
		for range 30 {
			calls.Go(func() { assert.NoError(c, c.takeTurn(c.Context())) })
		}
		calls.Wait()
		require.Equal(c, 1, service.Fetches())
		require.Len(c, service.Requests(), 30)
	})
}

func TestCredentialsAreRenewedBeforeTheyExpire(t *testing.T) {
	eachSignIn(t, func(c client, service *cloudtest.Cloud) {
		service.SetLife(2 * time.Second)
		c.works()
		service.SetLife(time.Hour)
		calls := 1
		for signedWith(service, calls-1) == signedWith(service, 0) {
			time.Sleep(50 * time.Millisecond) // only time makes a credential old
			c.works()
			calls++
		}
		require.Len(c, service.Requests(), calls, "none was refused and sent again")
		require.Equal(c, 2, service.Fetches())
	})
}

func signedWith(service *cloudtest.Cloud, request int) string {
	credential, _, _ := strings.Cut(service.Requests()[request].Header.Get("Authorization"), "/")
	return credential
}

func TestARevokedCredentialIsReplacedOnce(t *testing.T) {
	eachSignIn(t, func(c client, service *cloudtest.Cloud) {
		c.works()
		service.Revoke()
		if os.Getenv("IDENTITY_ENDPOINT") == "" { // Azure's managed identity would give the same token again
			c.works()
			require.Equal(c, 2, service.Fetches())
			service.Revoke()
		}
		for range 3 {
			require.Regexp(c, `is expired: \[runnel:redacted\] \(sent with the .* credential`,
				c.fails(false, service.Secrets()))
		}
		require.LessOrEqual(c, service.Fetches(), 2)
	})
}

func TestARefusalIsFinalAndAnOutageIsNot(t *testing.T) {
	eachSignIn(t, func(c client, service *cloudtest.Cloud) {
		service.FailTokens(http.StatusBadRequest)
		require.Regexp(c, "credential (has expired or was refused|was found)", c.fails(false, service.Secrets()))
		service.FailTokens(http.StatusServiceUnavailable)
		require.Contains(c, c.fails(true, service.Secrets()), "token service is unavailable")
		require.Empty(c, service.Requests())

		service.FailTokens(0)
		c.works()
	})
}

func TestAValidCredentialOutlastsItsTokenService(t *testing.T) {
	for _, name := range []string{"aws instance", "google service account", "azure managed identity"} {
		t.Run(name, func(t *testing.T) {
			way, service := signIns[name], startCloud(t)
			setenv(t, way.start(service)...)
			c := open(t, way.provider, way.model)
			service.SetLife(2 * time.Second)
			began := time.Now()
			c.works()
			service.StopTokens()
			for c.takeTurn(t.Context()) == nil {
				time.Sleep(50 * time.Millisecond) // only time makes a credential old
			}
			require.Greater(t, time.Since(began), 1500*time.Millisecond, "it was given up when its renewal failed")
			require.Contains(t, c.fails(true, service.Secrets()), "token service is unavailable")
		})
	}
}

func TestWhatIsMissingIsNamed(t *testing.T) {
	service := startCloud(t)
	broken := filepath.Join(t.TempDir(), "config")
	require.NoError(t, os.WriteFile(broken, []byte("[default]\ncredential_process = echo LEAKED\n"), 0o600))
	bedrock, azure := "AWS_ENDPOINT_URL="+service.URL, "AZURE_OPENAI_ENDPOINT="+service.URL
	for _, c := range []struct {
		provider, want string
		env            []string
	}{
		{"bedrock", "set AWS_REGION", []string{bedrock}},
		{"bedrock", "not an AWS region", []string{bedrock, "AWS_REGION=evil.invalid/"}},
		{"bedrock", "no AWS credential was found: set AWS_PROFILE", []string{bedrock, "AWS_REGION=us-east-1"}},
		{"bedrock", "profile, absent", []string{bedrock, "AWS_PROFILE=absent"}},
		{"bedrock", "credential_process", []string{bedrock, "AWS_REGION=us-east-1", "AWS_CONFIG_FILE=" + broken}},
		{"vertex", "GOOGLE_APPLICATION_CREDENTIALS", []string{"GOOGLE_VERTEX_BASE_URL=" + service.URL}},
		{"azure", "set AZURE_OPENAI_ENDPOINT", nil},
		{"azure", "no Azure credential was found: set AZURE_OPENAI_API_KEY", []string{azure}},
	} {
		t.Run(c.want, func(t *testing.T) {
			setenv(t, c.env...)
			require.Contains(t, open(t, c.provider, "m").fails(false, []string{"LEAKED"}), c.want)
		})
	}
	require.Empty(t, service.Requests())
}

func TestBehindAProxyAFailingMetadataServiceMayBeNone(t *testing.T) {
	service := startCloud(t)
	setenv(t, append(service.AWSInstance(), "HTTP_PROXY="+service.URL)...) // loopback addresses bypass it
	service.FailTokens(http.StatusBadGateway)
	require.Contains(t, open(t, "bedrock", "m").fails(false, nil), "no AWS credential was found")
}

func TestAnExpiredCredentialIsNamed(t *testing.T) {
	t.Run("by its date", func(t *testing.T) {
		service := startCloud(t)
		service.SetLife(-time.Hour)
		setenv(t, service.AWSContainer()...)
		require.Regexp(t, "AWS credential .* expired", open(t, "bedrock", "m").fails(false, service.Secrets()))
	})
	t.Run("by the date in a given token", func(t *testing.T) {
		token, err := jwt.NewWithClaims(jwt.SigningMethodHS256, jwt.MapClaims{"exp": 1000}).SignedString([]byte("key"))
		require.NoError(t, err)
		setenv(t, append(startCloud(t).AzureClientSecret(), "AZURE_OPENAI_AD_TOKEN="+token)...)
		require.Contains(t, open(t, "azure", "m").fails(false, nil), "AZURE_OPENAI_AD_TOKEN expired at 1970")
	})
	t.Run("by the service", func(t *testing.T) {
		service := startCloud(t)
		setenv(t, service.AWSKeys()...)
		c := open(t, "bedrock", "m")
		c.works()
		service.Revoke()
		require.Regexp(t, "is expired.*sent with the AWS credential in AWS_ACCESS_KEY_ID",
			c.fails(false, service.Secrets()))
		require.Len(t, service.Requests(), 2, "the same keys are not sent again")
	})
}

func TestRotatedKeysAreFound(t *testing.T) {
	service, file := startCloud(t), filepath.Join(t.TempDir(), "credentials")
	setenv(t, "AWS_SHARED_CREDENTIALS_FILE="+file)
	p, err := providers.New(providers.Config{
		Type: "bedrock", BaseURL: service.URL + "/a b?x=1", Region: cloudtest.Region, Profile: "work",
	})
	require.NoError(t, err)
	for range 2 {
		service.Revoke()
		require.NoError(t, os.WriteFile(file, []byte(service.AWSProfile("work")), 0o600))
		client{t, p, profileARN}.works()
	}
}

func TestAGoogleCredentialGivesTheProject(t *testing.T) {
	service := startCloud(t)
	setenv(t, service.GoogleFederation()...)
	open(t, "vertex", "claude-haiku-4-5@20251001").works()
	setenv(t, "GOOGLE_CLOUD_PROJECT=other", "GOOGLE_CLOUD_LOCATION=us-east5")
	open(t, "vertex", "gemini-3.8-flash").works()

	first, second := service.Requests()[0], service.Requests()[1]
	require.Equal(t,
		"/v1/projects/test-project/locations/global"+
			"/publishers/anthropic/models/claude-haiku-4-5@20251001:streamRawPredict",
		first.RequestURI)
	require.Equal(t,
		"/v1beta1/projects/other/locations/us-east5"+
			"/publishers/google/models/gemini-3.8-flash:streamGenerateContent?alt=sse",
		second.RequestURI)
	require.Equal(t, cloudtest.Project, second.Header.Get("X-Goog-User-Project"))
}

func TestAddresses(t *testing.T) {
	profile := filepath.Join(t.TempDir(), "config")
	require.NoError(t,
		os.WriteFile(profile,
			[]byte("[default]\nregion=ap-south-1\n[profile own]\nendpoint_url=https://profile.invalid\n"), 0o600))
	const resource = "https://r.openai.azure.com"
	for _, c := range []struct {
		cloud   cloud.Cloud
		account cloud.Account
		env     string
		want    string
	}{
		{cloud.AWS, cloud.Account{}, "", "https://bedrock-runtime.ap-south-1.amazonaws.com"},
		{
			cloud.AWS, cloud.Account{}, "AWS_DEFAULT_REGION=cn-north-1",
			"https://bedrock-runtime.cn-north-1.amazonaws.com.cn",
		},
		{cloud.AWS, cloud.Account{Region: "us-gov-west-1"}, "AWS_REGION=us-east-1 AWS_USE_FIPS_ENDPOINT=true",
			"https://bedrock-runtime-fips.us-gov-west-1.amazonaws.com"},
		{cloud.AWS, cloud.Account{Profile: "own"}, "", "https://profile.invalid"},
		{cloud.AWS, cloud.Account{Profile: "own"}, "AWS_ENDPOINT_URL=https://all.invalid", "https://all.invalid"},
		{cloud.AWS, cloud.Account{},
			"AWS_ENDPOINT_URL=https://all.invalid AWS_ENDPOINT_URL_BEDROCK_RUNTIME=https://one.invalid",
			"https://one.invalid"},
		{cloud.AWS, cloud.Account{}, "AWS_ENDPOINT_URL=https://all.invalid AWS_IGNORE_CONFIGURED_ENDPOINT_URLS=true",
			"https://bedrock-runtime.ap-south-1.amazonaws.com"},
		{
			cloud.AWS, cloud.Account{BaseURL: "https://own.invalid"}, "AWS_ENDPOINT_URL=https://all.invalid",
			"https://own.invalid",
		},

		{cloud.Google, cloud.Account{}, "", "https://aiplatform.googleapis.com"},
		{cloud.Google, cloud.Account{Location: "eu"}, "", "https://aiplatform.eu.rep.googleapis.com"},
		{cloud.Google, cloud.Account{Location: "us-east5"}, "", "https://us-east5-aiplatform.googleapis.com"},
		{cloud.Google, cloud.Account{BaseURL: "https://own.invalid/a/v1/"}, "", "https://own.invalid/a"},

		{cloud.Azure, cloud.Account{BaseURL: resource + "/openai/v1/"}, "", resource},
		{
			cloud.Azure, cloud.Account{BaseURL: resource + "/openai/deployments/d/chat/completions?api-version=1"}, "",
			resource,
		},
		{cloud.Azure, cloud.Account{BaseURL: resource + "/anthropic/v1/messages"}, "", resource},
		{
			cloud.Azure, cloud.Account{BaseURL: "https://own.invalid/team/openai?k=v"}, "",
			"https://own.invalid/team?k=v",
		},
	} {
		t.Run(c.want, func(t *testing.T) {
			setenv(t, append(strings.Fields(c.env), "AWS_CONFIG_FILE="+profile)...)
			c.account.Preset = true // so nothing is contacted
			credential, err := cloud.NewSession(c.cloud, c.account).Credential(t.Context())
			require.NoError(t, err)
			require.Equal(t, c.want, credential.Address.String())
		})
	}
}
