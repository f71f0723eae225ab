package auth

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"
	"golang.org/x/sync/singleflight"
)

// Client holds the settings of the client credentials grant; mcppool.OAuth documents them.
type Client struct {
	ClientID     string
	ClientSecret string
	PrivateKey   string
	KeyID        string
	Algorithm    string
	TokenURL     string
	Issuer       string
	Scopes       []string
}

// Validate reports what is wrong with the settings.
func (c Client) Validate() error {
	switch {
	case c.ClientID == "":
		return errors.New("OAuth needs a client ID")
	case (c.ClientSecret == "") == (c.PrivateKey == ""):
		return errors.New("OAuth needs either a client secret or a private key")
	case c.PrivateKey != "":
		_, err := c.assertion("validation")
		return err
	}
	return nil
}

// OAuth is a [Source] that gets tokens with client credentials and renews them
// before they expire.
type OAuth struct {
	client   Client
	resource string
	http     http.RoundTripper
	onSecret func(string)
	fetching singleflight.Group

	mu        sync.Mutex
	token     string
	renewAt   time.Time // zero if the token has no stated lifetime
	challenge map[string]string
}

// NewOAuth returns a source of tokens for the MCP server at serverURL.
func NewOAuth(client Client, serverURL string, transport http.RoundTripper, onSecret func(string)) *OAuth {
	resource, _, _ := strings.Cut(serverURL, "?")
	return &OAuth{client: client, resource: resource, http: transport, onSecret: onSecret}
}

// Token implements [Source]. Concurrent callers share one fetch, which none can cancel.
func (o *OAuth) Token(ctx context.Context) (string, error) {
	if token, ok := o.current(); ok {
		return token, nil
	}
	select {
	case result := <-o.fetching.DoChan("", func() (any, error) { return o.renew() }):
		token, _ := result.Val.(string)
		return token, result.Err
	case <-ctx.Done():
		return "", ctx.Err()
	}
}

func (o *OAuth) current() (token string, ok bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.client.TokenURL == "" && o.challenge == nil {
		return "", true // Discovery starts from the server's refusal of a bare request.
	}
	return o.token, o.token != "" && (o.renewAt.IsZero() || time.Now().Before(o.renewAt))
}

var challengeParameter = regexp.MustCompile(`([\w-]+)\s*=\s*(?:"([^"]*)"|([^\s,]+))`)

// Rejected implements [Source].
func (o *OAuth) Rejected(token, challenge string) bool {
	parameters := map[string]string{}
	for _, match := range challengeParameter.FindAllStringSubmatch(challenge, -1) {
		parameters[strings.ToLower(match[1])] = match[2] + match[3]
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.token == token { // Otherwise another caller has renewed it already.
		// Keep the scopes asked for before, or two tools would take turns losing theirs.
		scopes := strings.Fields(o.challenge["scope"] + " " + parameters["scope"])
		slices.Sort(scopes)
		parameters["scope"] = strings.Join(slices.Compact(scopes), " ")
		parameters["resource_metadata"] = cmp.Or(parameters["resource_metadata"], o.challenge["resource_metadata"])
		o.token, o.challenge = "", parameters
	}
	return true
}

func (o *OAuth) renew() (string, error) {
	if token, ok := o.current(); ok {
		return token, nil
	}
	o.mu.Lock()
	challenge := o.challenge
	o.mu.Unlock()

	token, err := o.fetch(context.Background(), challenge) // Each request has its own timeout.
	if err != nil {
		return "", fmt.Errorf("get an OAuth token: %w", err)
	}
	o.onSecret(token.AccessToken)

	o.mu.Lock()
	defer o.mu.Unlock()
	o.token, o.renewAt = token.AccessToken, time.Time{}
	if !token.Expiry.IsZero() {
		o.renewAt = token.Expiry.Add(-min(time.Until(token.Expiry)/4, time.Minute))
	}
	return o.token, nil
}

func (o *OAuth) fetch(ctx context.Context, challenge map[string]string) (*oauth2.Token, error) {
	found := &endpoint{issuer: o.client.Issuer, tokenURL: o.client.TokenURL, resource: o.resource}
	if found.tokenURL == "" {
		var err error
		if found, err = o.discover(ctx, challenge["resource_metadata"]); err != nil {
			return nil, err
		}
	}
	config := clientcredentials.Config{
		ClientID: o.client.ClientID, ClientSecret: o.client.ClientSecret, Scopes: o.client.Scopes,
		TokenURL: found.tokenURL, AuthStyle: found.style,
		EndpointParams: url.Values{"resource": {found.resource}},
	}
	if len(config.Scopes) == 0 {
		config.Scopes = strings.Fields(cmp.Or(challenge["scope"], strings.Join(found.scopes, " ")))
	}
	if o.client.PrivateKey != "" {
		assertion, err := o.client.assertion(cmp.Or(found.issuer, found.tokenURL))
		if err != nil {
			return nil, err
		}
		o.onSecret(assertion)
		config.AuthStyle = oauth2.AuthStyleInParams
		config.EndpointParams.Set("client_assertion_type", "urn:ietf:params:oauth:client-assertion-type:jwt-bearer")
		config.EndpointParams.Set("client_assertion", assertion)
	}

	token, err := config.Token(context.WithValue(ctx, oauth2.HTTPClient, newClient(o.http)))
	if refusal, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		// Only the code: the rest of the reply may echo the credentials.
		return nil, fmt.Errorf("the token endpoint answered %d %q", refusal.Response.StatusCode, refusal.ErrorCode)
	}
	return token, WithoutURL(err)
}
