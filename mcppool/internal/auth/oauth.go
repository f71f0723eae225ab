package auth

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"golang.org/x/oauth2"
	"golang.org/x/sync/singleflight"
)

// OAuth is a [Source] that gets tokens with client credentials and renews them
// before they expire.
type OAuth struct {
	grant
	fetching singleflight.Group

	mu        sync.Mutex // guards the fields below, and is not held during a request
	token     string
	renewAt   time.Time         // zero if the token has no stated lifetime
	challenge map[string]string // the parameters of the server's latest refusal; nil before the first
}

// NewOAuth returns a source of tokens for the MCP server at serverURL.
func NewOAuth(client Client, serverURL string, transport http.RoundTripper, onSecret func(string)) *OAuth {
	return &OAuth{grant: newGrant(client, serverURL, transport, onSecret)}
}

// Token implements [Source]. Requests that need a new token at the same time share one fetch.
func (o *OAuth) Token(ctx context.Context) (string, error) {
	if token, ok := o.current(); ok {
		return token, nil
	}
	return share(ctx, &o.fetching, o.renew)
}

// current returns the token to send, or false if a new one must be fetched first.
func (o *OAuth) current() (token string, ok bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.client.TokenURL == "" && o.challenge == nil {
		// The first request goes without a token, because the server's refusal says where to get one.
		return "", true
	}
	return o.token, o.token != "" && !passed(o.renewAt)
}

// Rejected implements [Source].
func (o *OAuth) Rejected(token, challenge string) bool {
	parameters := parseChallenge(challenge)
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.token != token {
		return true // The token has been replaced since this request was sent.
	}
	// Keep the earlier scopes too. Otherwise the token for one tool's scope would lack another's, and so on forever.
	scopes := union(strings.Fields(o.challenge["scope"]), strings.Fields(parameters["scope"]))
	parameters["scope"] = strings.Join(scopes, " ")
	parameters["resource_metadata"] = cmp.Or(parameters["resource_metadata"], o.challenge["resource_metadata"])
	o.token = ""
	o.challenge = parameters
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
	o.token = token.AccessToken
	o.renewAt = renewalTime(token)
	return o.token, nil
}

func (o *OAuth) fetch(ctx context.Context, challenge map[string]string) (*oauth2.Token, error) {
	found := &endpoint{issuer: o.client.Issuer, tokenURL: o.client.TokenURL, resource: o.resource}
	if found.tokenURL == "" {
		var err error
		found, err = o.discover(ctx, challenge["resource_metadata"])
		if err != nil {
			return nil, err
		}
	}
	scopes := o.client.Scopes
	if len(scopes) == 0 {
		scopes = found.scopesFor(challenge)
	}
	return o.requestToken(ctx, o.client, found, url.Values{}, scopes)
}
