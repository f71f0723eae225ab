package cloud

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"net/http"
	"regexp"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials/ec2rolecreds"
	"github.com/aws/aws-sdk-go-v2/credentials/processcreds"
	"github.com/aws/smithy-go/logging"
	"golang.org/x/net/http/httpproxy"
)

// PlaceName matches a region or a location, which becomes part of a host's name.
var PlaceName = regexp.MustCompile(`^[a-z][a-z0-9-]*$`)

// awsSource signs in to Bedrock. The shared files are read again for each credential, so rotated keys are found.
func awsSource(account Account) source {
	onEC2 := false // whether the last credential was the instance's
	return func(ctx context.Context) (*Credential, error) {
		cfg, err := config.LoadDefaultConfig(ctx,
			config.WithRegion(account.Region), config.WithSharedConfigProfile(account.Profile),
			config.WithLogger(logging.Nop{}), config.WithRetryMaxAttempts(1)) // the run does the retrying
		if err != nil {
			return nil, refused("the AWS configuration cannot be used: %v", err)
		}
		c, err := bedrockAddress(ctx, account, &cfg)
		if err != nil || account.Preset {
			return c, err
		}
		keys, err := cfg.Credentials.Retrieve(ctx)
		if err != nil {
			fellBackToEC2 := aws.IsCredentialsProvider(cfg.Credentials, (*ec2rolecreds.Provider)(nil))
			return nil, awsFailure(err, onEC2 || !fellBackToEC2)
		}
		onEC2 = keys.Source == ec2rolecreds.ProviderName
		c.origin = awsOrigin(keys.Source)
		c.secrets = []string{keys.SecretAccessKey, keys.SessionToken}
		if keys.CanExpire {
			c.expires = keys.Expires
		}
		if onEC2 && passed(c.expires) {
			// AWS keeps accepting an instance's expired keys for as long as it cannot issue new ones.
			c.expires = time.Now().Add(renewBefore)
		}
		c.sign = awsSigner(keys, cfg.Region)
		return c, nil
	}
}

func awsSigner(keys aws.Credentials, region string) func(*http.Request) error {
	signer := v4.NewSigner()
	return func(req *http.Request) error {
		body := make([]byte, req.ContentLength)
		if _, err := io.ReadFull(req.Body, body); err != nil {
			return err
		}
		req.Body = io.NopCloser(bytes.NewReader(body))
		sum := sha256.Sum256(body)
		// A header without a value is a hint to net/http. It is not sent, so it must not be signed.
		const hint = "Idempotency-Key"
		if values, ok := req.Header[hint]; ok && values == nil {
			delete(req.Header, hint)
			defer func() { req.Header[hint] = nil }()
		}
		return signer.SignHTTP(req.Context(), keys, req, hex.EncodeToString(sum[:]), "bedrock", region, time.Now())
	}
}

func awsOrigin(source string) string {
	if source == config.CredentialsSourceName {
		return "the AWS credential in AWS_ACCESS_KEY_ID"
	}
	return "the AWS credential from " + source
}

// awsFailure explains why no credential could be fetched. The library falls back to EC2's metadata service when
// nothing else is set up, so a failure there usually means just that. expected says that the failed source is
// known to be the right one: it was configured, or it has given a credential before.
func awsFailure(err error, expected bool) error {
	status := 0
	var reply interface{ HTTPStatusCode() int }
	if errors.As(err, &reply) {
		status = reply.HTTPStatusCode()
	}
	process, fromProcess := errors.AsType[*processcreds.ProviderError](err)
	switch {
	case fromProcess && strings.HasPrefix(process.Err.Error(), "parse failed"): // that error quotes the output
		return refused("the AWS profile's credential_process did not print valid JSON")
	case expected && (meansOutage(status) || unreachable(err) || awsThrottled.MatchString(err.Error())):
		return down("AWS", err)
	case meansOutage(status) && httpproxy.FromEnvironment().HTTPProxy == "":
		// The metadata service answered, so it exists. A proxy would give such a status even where it does not.
		return down("AWS", err)
	case !expected:
		return refused("no AWS credential was found: set AWS_PROFILE, AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, "+
			"or AWS_BEARER_TOKEN_BEDROCK, or give the machine a role (%v)", err)
	}
	return refused("the AWS credential has expired or was refused; sign in again, as with `aws sso login`: %v", err)
}

// awsThrottled matches the errors of STS that are temporary, although their status is 400.
var awsThrottled = regexp.MustCompile(`Throttling|IDPCommunicationError`)

// bedrockAddress finds the endpoint as AWS's own client of Bedrock does. That client is too large to link in.
func bedrockAddress(ctx context.Context, account Account, cfg *aws.Config) (*Credential, error) {
	address := account.BaseURL
	if address == "" {
		address = configuredEndpoint(ctx, cfg)
	}
	needsRegion := address == "" || !account.Preset
	switch {
	case needsRegion && cfg.Region == "":
		return nil, refused("no AWS region is set: set AWS_REGION, or the provider's region")
	case needsRegion && !PlaceName.MatchString(cfg.Region):
		return nil, refused("%q is not an AWS region, such as us-east-1", cfg.Region)
	case address == "":
		address = regionalEndpoint(ctx, cfg)
	}
	u, err := parseAddress(address)
	return &Credential{Address: u}, err
}

// configuredEndpoint prefers a variable to the profile, and within each, Bedrock's own to that of all services.
func configuredEndpoint(ctx context.Context, cfg *aws.Config) string {
	if ignore, _, _ := config.GetIgnoreConfiguredEndpoints(ctx, cfg.ConfigSources); ignore {
		return ""
	}
	const service = "Bedrock Runtime"
	for _, source := range cfg.ConfigSources {
		address := ""
		switch source := source.(type) {
		case config.EnvConfig:
			address, _, _ = source.GetServiceBaseEndpoint(ctx, service) // neither kind of source fails
			address = cmp.Or(address, source.BaseEndpoint)
		case config.SharedConfig:
			address, _, _ = source.GetServiceBaseEndpoint(ctx, service)
			address = cmp.Or(address, source.BaseEndpoint)
		}
		if address != "" {
			return address
		}
	}
	return ""
}

func regionalEndpoint(ctx context.Context, cfg *aws.Config) string {
	host := "bedrock-runtime"
	domain := "amazonaws.com"
	if wantsFIPS(ctx, cfg) {
		host += "-fips"
	}
	switch partition, _, _ := strings.Cut(cfg.Region, "-"); partition {
	case "cn":
		domain = "amazonaws.com.cn"
	case "eusc":
		domain = "amazonaws.eu"
	}
	return "https://" + host + "." + cfg.Region + "." + domain
}

func wantsFIPS(ctx context.Context, cfg *aws.Config) bool {
	type fipsSource interface {
		GetUseFIPSEndpoint(context.Context) (aws.FIPSEndpointState, bool, error)
	}
	for _, source := range cfg.ConfigSources {
		if source, ok := source.(fipsSource); ok {
			if state, found, _ := source.GetUseFIPSEndpoint(ctx); found {
				return state == aws.FIPSEndpointStateEnabled
			}
		}
	}
	return false
}
