package cloud

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"
	"github.com/golang-jwt/jwt/v5"
)

// apiPath matches the path that Azure's portal shows after a resource's address. It is removed, because each
// model's route adds its own.
var apiPath = regexp.MustCompile(`/(openai(/v1)?(/responses|/chat/completions|/deployments/.*)?|` +
	`anthropic(/v1(/messages)?)?|models(/chat/completions)?)/*$`)

// azureSource signs in to Azure OpenAI or Foundry with Microsoft Entra.
func azureSource(account Account) source {
	var entra entraClient
	return func(ctx context.Context) (*Credential, error) {
		address, err := parseAddress(account.BaseURL)
		if err != nil {
			return nil, err
		}
		address.Path = apiPath.ReplaceAllString(address.Path, "")
		address.RawPath = ""
		query := address.Query()
		query.Del("api-version") // the v1 API takes no dated version
		address.RawQuery = query.Encode()

		c := &Credential{Address: address}
		if account.Preset {
			return c, nil
		}
		if account.Token != "" {
			c.origin = "the token in AZURE_OPENAI_AD_TOKEN"
			c.setBearer(account.Token, expiryOf(account.Token))
			return c, nil
		}
		token, err := entra.token(ctx, entraScope(address))
		if err != nil {
			return nil, err
		}
		c.origin = "the Microsoft Entra credential"
		c.setBearer(token.Token, token.ExpiresOn)
		return c, nil
	}
}

// expiryOf returns when a token says that it expires, or zero if it does not say.
func expiryOf(token string) time.Time {
	var claims jwt.RegisteredClaims
	_, _, err := jwt.NewParser().ParseUnverified(token, &claims)
	if err != nil || claims.ExpiresAt == nil {
		return time.Time{}
	}
	return claims.ExpiresAt.Time
}

func entraScope(address url.URL) string {
	switch host := strings.ToLower(address.Hostname()); {
	case strings.HasSuffix(host, ".services.ai.azure.com"):
		return "https://ai.azure.com/.default"
	case strings.HasSuffix(host, ".azure.us"):
		return "https://cognitiveservices.azure.us/.default"
	case strings.HasSuffix(host, ".azure.cn"):
		return "https://cognitiveservices.azure.cn/.default"
	}
	return "https://cognitiveservices.azure.com/.default"
}

// entraClient keeps the library's chain of credentials, which remembers the one that has worked.
type entraClient struct {
	chain *azidentity.DefaultAzureCredential
	// outage says that the latest request to Entra met an outage. Do records it, because the library's errors
	// keep only the text of their causes.
	outage bool
}

func (e *entraClient) token(ctx context.Context, scope string) (azcore.AccessToken, error) {
	if e.chain == nil {
		chain, err := azidentity.NewDefaultAzureCredential(&azidentity.DefaultAzureCredentialOptions{
			ClientOptions: azcore.ClientOptions{
				Retry:            policy.RetryOptions{MaxRetries: -1}, // the run does the retrying
				PerRetryPolicies: []policy.Policy{e},
			},
			// The authority is the operator's choice, and a private cloud cannot ask the public one about it.
			DisableInstanceDiscovery: true,
		})
		if err != nil {
			return azcore.AccessToken{}, refused("the Azure settings cannot be used: %v", err)
		}
		e.chain = chain
	}
	e.outage = false
	token, err := e.chain.GetToken(ctx, policy.TokenRequestOptions{Scopes: []string{scope}})
	_, attempted := errors.AsType[*azidentity.AuthenticationFailedError](err)
	switch {
	case err == nil:
		return token, nil
	case attempted && e.outage, ctx.Err() != nil:
		return token, down("Azure", err)
	case attempted:
		return token, refused("the Microsoft Entra credential has expired or was refused: %v", err)
	}
	return token, refused("no Azure credential was found: set AZURE_OPENAI_API_KEY, run `az login`, "+
		"or set AZURE_TENANT_ID, AZURE_CLIENT_ID and AZURE_CLIENT_SECRET (%v)", err)
}

// Do implements [policy.Policy].
func (e *entraClient) Do(req *policy.Request) (*http.Response, error) {
	resp, err := req.Next()
	e.outage = unreachable(err) || err == nil && meansOutage(resp.StatusCode)
	return resp, err
}
