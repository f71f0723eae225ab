package auth

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net/http"
	"net/url"
	"strings"
	"time"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"
	"golang.org/x/sync/singleflight"
)

// entraTokenPath ends the token URLs of Microsoft Entra's v2.0 endpoint, in all of its clouds.
const entraTokenPath = "/oauth2/v2.0/token"

// grant has the settings and the requests that are common to [OAuth], [Person] and [Stored].
type grant struct {
	client   Client
	resource string // the MCP server's address, without its query
	http     http.RoundTripper
	onSecret func(string)
}

func newGrant(client Client, serverURL string, transport http.RoundTripper, onSecret func(string)) grant {
	resource, _, _ := strings.Cut(serverURL, "?")
	return grant{client: client, resource: resource, http: transport, onSecret: onSecret}
}

// target returns the parameters that say which server a token is for.
func (g *grant) resourceParameters(found *endpoint) url.Values {
	parameters := url.Values{}
	switch {
	case g.client.Resource == NoResource:
	case g.client.Resource != "":
		parameters.Set("resource", g.client.Resource)
	case strings.HasSuffix(found.tokenURL, entraTokenPath) && len(g.client.Scopes) > 0:
		// Microsoft Entra works out the resource from the scopes, and refuses a "resource" that differs. It is
		// left out only if the operator chose the scopes, or a server could obtain a token that is meant for
		// another.
	default:
		parameters.Set("resource", found.resource)
	}
	if g.client.Audience != "" {
		parameters.Set("audience", g.client.Audience)
	}
	return parameters
}

// requestToken gets a token from the token endpoint, by client credentials unless form has another grant_type. All
// grants use the clientcredentials package, because oauth2.Config cannot send "resource" with a refresh.
func (g *grant) requestToken(
	ctx context.Context, client Client, found *endpoint, form url.Values, scopes []string,
) (*oauth2.Token, error) {
	maps.Copy(form, g.resourceParameters(found))
	config := clientcredentials.Config{
		ClientID: client.ClientID, ClientSecret: client.ClientSecret, Scopes: scopes,
		TokenURL: found.tokenURL, AuthStyle: found.style, EndpointParams: form,
	}
	if client.ClientSecret == "" {
		config.AuthStyle = oauth2.AuthStyleInParams
	}
	if err := g.addAssertion(client, found, form); err != nil {
		return nil, err
	}

	token, err := config.Token(context.WithValue(ctx, oauth2.HTTPClient, newClient(g.http)))
	if refusal, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		return nil, newTokenError(refusal, client, form)
	}
	return token, WithoutURL(err)
}

// addAssertion adds the client's signed JWT to a form, if the client has a private key.
func (g *grant) addAssertion(client Client, found *endpoint, form url.Values) error {
	if client.PrivateKey == "" {
		return nil
	}
	assertion, err := client.assertion(cmp.Or(found.issuer, found.tokenURL))
	if err != nil {
		return err
	}
	g.onSecret(assertion)
	form.Set("client_assertion_type", "urn:ietf:params:oauth:client-assertion-type:jwt-bearer")
	form.Set("client_assertion", assertion)
	return nil
}

// share calls renew, or joins the call that is already under way. Ending ctx ends only this wait, not that call.
func share(ctx context.Context, group *singleflight.Group, renew func() (string, error)) (string, error) {
	select {
	case result := <-group.DoChan("", func() (any, error) { return renew() }):
		token, _ := result.Val.(string)
		return token, result.Err
	case <-ctx.Done():
		return "", ctx.Err()
	}
}

// renewalTime returns when to replace a token: a minute before it expires, or after three quarters of a short
// life. It is zero for a token with no stated lifetime.
func renewalTime(token *oauth2.Token) time.Time {
	if token.Expiry.IsZero() {
		return time.Time{}
	}
	return token.Expiry.Add(-min(time.Until(token.Expiry)/4, time.Minute))
}

// reportSecrets tells the program of secrets, so that it can redact them.
func (g *grant) reportSecrets(secrets ...string) {
	for _, secret := range secrets {
		if secret != "" {
			g.onSecret(secret)
		}
	}
}
