package cloudtest

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"github.com/stretchr/testify/require"
)

// Each exported method here sets up one way of signing in, and returns the NAME=value entries that select it.
// Add them to the environment of testkit.NoCloud, so that the libraries contact nothing but this Cloud.

func (c *Cloud) write(name, content string) string {
	path := filepath.Join(c.t.TempDir(), name)
	require.NoError(c.t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func (c *Cloud) aws(entries ...string) []string {
	return append(entries, "AWS_REGION="+Region, "AWS_ENDPOINT_URL_BEDROCK_RUNTIME="+c.URL)
}

// AWSKeys gives temporary keys in variables.
func (c *Cloud) AWSKeys() []string {
	key, g := c.issue()
	return c.aws("AWS_ACCESS_KEY_ID="+key, "AWS_SECRET_ACCESS_KEY="+g.secretKey, "AWS_SESSION_TOKEN="+g.token)
}

// AWSProfile returns new keys as a profile of the shared credentials file.
func (c *Cloud) AWSProfile(name string) string {
	key, g := c.issue()
	return fmt.Sprintf("[%s]\naws_access_key_id=%s\naws_secret_access_key=%s\naws_session_token=%s\n",
		name, key, g.secretKey, g.token)
}

func writeAWSKeys(w http.ResponseWriter, key string, g grant) {
	writeJSON(w, object{
		"Code":            "Success",
		"AccessKeyId":     key,
		"SecretAccessKey": g.secretKey,
		"Token":           g.token,
		"Expiration":      g.expires,
	})
}

// AWSContainer is a task's role on ECS, or a pod's identity on EKS.
func (c *Cloud) AWSContainer() []string {
	password := c.newSecret()
	c.handleToken("GET /container", func(r *http.Request) bool { return r.Header.Get("Authorization") == password },
		writeAWSKeys)
	return c.aws("AWS_CONTAINER_CREDENTIALS_FULL_URI="+c.tokens.URL+"/container",
		"AWS_CONTAINER_AUTHORIZATION_TOKEN="+password)
}

// AWSInstance is an instance's role on EC2.
func (c *Cloud) AWSInstance() []string {
	const roles = "GET /latest/meta-data/iam/security-credentials/"
	c.mux.HandleFunc("PUT /latest/api/token", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("X-Aws-Ec2-Metadata-Token-Ttl-Seconds", "300")
		_, _ = fmt.Fprint(w, "session")
	})
	c.mux.HandleFunc(roles+"{$}", func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprint(w, "role") })
	c.handleToken(roles+"role",
		func(r *http.Request) bool { return r.Header.Get("X-Aws-Ec2-Metadata-Token") == "session" }, writeAWSKeys)
	return c.aws("AWS_EC2_METADATA_SERVICE_ENDPOINT="+c.tokens.URL, "AWS_EC2_METADATA_DISABLED=false")
}

// AWSWebIdentity is a role that STS gives for a token of Kubernetes or of a CI service.
func (c *Cloud) AWSWebIdentity() []string {
	token := c.newSecret()
	allowed := func(r *http.Request) bool { return r.Form.Get("WebIdentityToken") == token }
	c.handleToken("POST /{$}", allowed, func(w http.ResponseWriter, key string, g grant) {
		_, _ = fmt.Fprintf(w, `<AssumeRoleWithWebIdentityResponse><AssumeRoleWithWebIdentityResult><Credentials>`+
			`<AccessKeyId>%s</AccessKeyId><SecretAccessKey>%s</SecretAccessKey><SessionToken>%s</SessionToken>`+
			`<Expiration>%s</Expiration></Credentials>`+
			`</AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>`,
			key, g.secretKey, g.token, g.expires.UTC().Format(time.RFC3339Nano))
	})
	return c.aws("AWS_WEB_IDENTITY_TOKEN_FILE="+c.write("token", token),
		"AWS_ROLE_ARN=arn:aws:iam::123456789012:role/r",
		"AWS_ENDPOINT_URL_STS="+c.tokens.URL)
}

const googleScope = "https://www.googleapis.com/auth/cloud-platform"

var serviceAccountKey = sync.OnceValues(func() (*rsa.PrivateKey, error) { return rsa.GenerateKey(rand.Reader, 2048) })

func (c *Cloud) google(credentials object) []string {
	file, err := json.Marshal(credentials)
	require.NoError(c.t, err)
	return []string{
		"GOOGLE_APPLICATION_CREDENTIALS=" + c.write("google.json", string(file)), "GOOGLE_VERTEX_BASE_URL=" + c.URL,
	}
}

// GoogleServiceAccount is a key file, whose signature the token service checks.
func (c *Cloud) GoogleServiceAccount() []string {
	key, err := serviceAccountKey()
	require.NoError(c.t, err)
	c.handleToken("POST /google", func(r *http.Request) bool {
		claims := jwt.MapClaims{}
		_, err := jwt.ParseWithClaims(r.Form.Get("assertion"), claims, func(*jwt.Token) (any, error) {
			return &key.PublicKey, nil
		})
		return err == nil && claims["scope"] == googleScope
	}, writeToken)
	return c.google(object{
		"type": "service_account", "project_id": Project, "client_email": "a@example.invalid",
		"token_uri": c.tokens.URL + "/google",
		"private_key": string(pem.EncodeToMemory(&pem.Block{
			Type:  "RSA PRIVATE KEY",
			Bytes: x509.MarshalPKCS1PrivateKey(key),
		})),
	})
}

// GoogleFederation is workload identity federation, whose credential names only a quota project.
func (c *Cloud) GoogleFederation() []string {
	token := c.newSecret()
	c.handleToken("POST /federation", func(r *http.Request) bool { return r.Form.Get("subject_token") == token },
		writeToken)
	return c.google(object{
		"type": "external_account", "audience": "//pool", "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
		"token_url": c.tokens.URL + "/federation", "credential_source": object{"file": c.write("token", token)},
		"quota_project_id": Project,
	})
}

// GoogleMachine is the service account of Compute Engine, GKE or Cloud Run.
func (c *Cloud) GoogleMachine() []string {
	const root = "GET /computeMetadata/v1/"
	c.mux.HandleFunc(root+"project/project-id", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprint(w, Project)
	})
	allowed := func(r *http.Request) bool { return r.Header.Get("Metadata-Flavor") == "Google" }
	c.handleToken(root+"instance/service-accounts/default/token", allowed, writeToken)
	return []string{
		"GCE_METADATA_HOST=" + c.tokens.Listener.Addr().String(), "GOOGLE_APPLICATION_CREDENTIALS=",
		"HOME=" + c.t.TempDir(),
		"GOOGLE_VERTEX_BASE_URL=" + c.URL,
	}
}

const azureResource = "https://cognitiveservices.azure.com"

// AzureManagedIdentity is the managed identity of App Service or Container Apps.
func (c *Cloud) AzureManagedIdentity() []string {
	password := c.newSecret()
	c.handleToken("GET /identity", func(r *http.Request) bool {
		return r.Header.Get("X-Identity-Header") == password && r.Form.Get("resource") == azureResource
	}, writeToken)
	return []string{
		"IDENTITY_ENDPOINT=" + c.tokens.URL + "/identity", "IDENTITY_HEADER=" + password,
		"AZURE_TOKEN_CREDENTIALS=ManagedIdentityCredential", "AZURE_OPENAI_ENDPOINT=" + c.URL,
		"AZURE_CLIENT_ID=" + rand.Text(), // the library keeps each identity's token for the whole process
	}
}

// AzureClientSecret is an application's secret at Entra. That is served over TLS, and a process trusts it only
// if it has SSL_CERT_FILE before it first checks a certificate.
func (c *Cloud) AzureClientSecret() []string {
	password := c.newSecret()
	entra := httptest.NewTLSServer(c.mux)
	c.t.Cleanup(entra.Close)
	c.mux.HandleFunc("GET /tenant/v2.0/.well-known/openid-configuration", func(w http.ResponseWriter, _ *http.Request) {
		tenant := entra.URL + "/tenant"
		writeJSON(w, object{
			"issuer":                 tenant + "/v2.0",
			"authorization_endpoint": tenant + "/authorize",
			"token_endpoint":         tenant + "/token",
		})
	})
	c.handleToken("POST /tenant/token", func(r *http.Request) bool {
		return r.Form.Get("client_secret") == password &&
			strings.Contains(r.Form.Get("scope"), azureResource+"/.default")
	}, writeToken)
	certificate := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: entra.Certificate().Raw})
	return []string{
		"AZURE_AUTHORITY_HOST=" + entra.URL, "SSL_CERT_FILE=" + c.write("entra.pem", string(certificate)),
		"AZURE_TENANT_ID=tenant", "AZURE_CLIENT_ID=client", "AZURE_CLIENT_SECRET=" + password,
		"AZURE_OPENAI_ENDPOINT=" + c.URL,
	}
}
