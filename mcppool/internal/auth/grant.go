package auth

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"
	"golang.org/x/sync/singleflight"
)

// NoResource is the [Client.Resource] that leaves the parameter out.
const NoResource = "none"

// entraTokenPath ends the token URLs of Microsoft Entra's v2.0 endpoint, in all of its clouds.
const entraTokenPath = "/oauth2/v2.0/token"

// Client holds the settings of an OAuth client; mcppool.OAuth documents them.
type Client struct {
	ClientID     string
	ClientSecret string
	PrivateKey   string
	KeyID        string
	Algorithm    string
	TokenURL     string
	Issuer       string
	Scopes       []string
	Resource     string
	Audience     string
	SignIn       *SignIn
	StoredSignIn *StoredSignIn
}

func (c Client) signsIn() bool { return c.SignIn != nil || c.StoredSignIn != nil }

// Validate reports what is wrong with the settings.
func (c Client) Validate() error {
	secret, key, unattended := c.ClientSecret != "", c.PrivateKey != "", !c.signsIn()
	switch {
	case c.ClientID == "" && (unattended || secret || key):
		return errors.New("OAuth needs a client ID")
	case secret == key && (unattended || secret):
		return errors.New("OAuth needs either a client secret or a private key")
	case key:
		if _, err := c.assertion("validation"); err != nil {
			return err
		}
	}
	switch {
	case unattended:
		return nil
	case c.TokenURL != "":
		return errors.New("signing in discovers the token URL; set the issuer to pin it")
	case c.SignIn != nil && c.StoredSignIn != nil:
		return errors.New("set only one of a sign-in and a stored sign-in")
	case c.SignIn != nil:
		return c.SignIn.validate()
	case c.StoredSignIn.RedirectURL != "":
		return checkRedirectURL(c.StoredSignIn.RedirectURL)
	}
	return nil
}

// grant is what all ways of getting an OAuth token for one MCP server share.
type grant struct {
	client   Client
	resource string
	http     http.RoundTripper
	onSecret func(string)
}

func newGrant(client Client, serverURL string, transport http.RoundTripper, onSecret func(string)) grant {
	resource, _, _ := strings.Cut(serverURL, "?")
	return grant{client: client, resource: resource, http: transport, onSecret: onSecret}
}

// target returns the parameters that say which server a token is for.
func (g *grant) target(found *endpoint) url.Values {
	parameters := url.Values{}
	switch {
	case g.client.Resource == NoResource:
	case g.client.Resource != "":
		parameters.Set("resource", g.client.Resource)
	case strings.HasSuffix(found.tokenURL, entraTokenPath) && len(g.client.Scopes) > 0:
		// Entra reads the resource from the scopes, and refuses a parameter that differs. The scopes
		// must be the operator's: a server could otherwise ask for a token that is meant for another.
	default:
		parameters.Set("resource", found.resource)
	}
	if g.client.Audience != "" {
		parameters.Set("audience", g.client.Audience)
	}
	return parameters
}

// requestToken uses client credentials unless form has another grant_type. Every
// grant goes this way, since oauth2.Config cannot name a resource in a refresh.
func (g *grant) requestToken(
	ctx context.Context, client Client, found *endpoint, form url.Values, scopes []string,
) (*oauth2.Token, error) {
	maps.Copy(form, g.target(found))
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
		return nil, newTokenError(refusal.Response.StatusCode, refusal.ErrorCode, refusal.ErrorDescription, client,
			form)
	}
	return token, WithoutURL(err)
}

// addAssertion signs a request, if the client has a key.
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

// share waits for the one run of renew that concurrent callers have, and that none can cancel.
func share(ctx context.Context, group *singleflight.Group, renew func() (string, error)) (string, error) {
	select {
	case result := <-group.DoChan("", func() (any, error) { return renew() }):
		token, _ := result.Val.(string)
		return token, result.Err
	case <-ctx.Done():
		return "", ctx.Err()
	}
}

// renewalTime is shortly before the token expires, or zero if it has no stated lifetime.
func renewalTime(token *oauth2.Token) time.Time {
	if token.Expiry.IsZero() {
		return time.Time{}
	}
	return token.Expiry.Add(-min(time.Until(token.Expiry)/4, time.Minute))
}

var challengeParameter = regexp.MustCompile(`([\w-]+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|([^\s,]+))`)

func parseChallenge(challenge string) map[string]string {
	parameters := map[string]string{}
	for _, match := range challengeParameter.FindAllStringSubmatch(challenge, -1) {
		parameters[strings.ToLower(match[1])] = match[2] + match[3]
	}
	return parameters
}

// scopesFor returns the scopes that the MCP server asks for.
func (e *endpoint) scopesFor(challenge map[string]string) []string {
	return strings.Fields(cmp.Or(challenge["scope"], strings.Join(e.scopes, " ")))
}

func union(scopes ...[]string) []string {
	all := slices.Concat(scopes...)
	slices.Sort(all)
	return slices.Compact(all)
}
