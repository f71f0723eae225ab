package auth

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"time"

	"golang.org/x/oauth2"
)

const signInTimeout = 10 * time.Minute

// Browser lets a pool prompt for only one sign-in at a time. It is a channel and not a mutex so that the wait for
// it can be cancelled: a prompt sends to it first, and receives from it when done.
type Browser chan struct{}

// NewBrowser returns a Browser that is not in use.
func NewBrowser() Browser { return make(Browser, 1) }

// signIn sends the person to the authorization server, and redeems the code they bring back.
func (p *Person) signIn(ctx context.Context, found *endpoint, scopes []string) (*oauth2.Token, error) {
	if p.identity.lacks(found.withOfflineAccess(scopes)) {
		wider, err := p.identifyFor(ctx, found, scopes)
		if err != nil {
			return nil, err
		}
		p.identity = wider
	}
	a, authorizationURL := p.newAttempt(found, p.identity.ClientID, p.client.SignIn.RedirectURL, scopes)
	redirectedTo, err := p.prompt(authorizationURL)
	if err != nil {
		return nil, err
	}
	form, err := p.codeGrant(a, redirectedTo)
	if err != nil {
		return nil, err
	}
	return p.redeem(ctx, found, form)
}

// prompt waits until the browser is free, shows the address, and returns the one that the person was redirected
// to.
func (p *Person) prompt(authorizationURL string) (redirectedTo string, err error) {
	select {
	case p.browser <- struct{}{}:
		defer func() { <-p.browser }()
	case <-p.prompting.Done():
	}
	if p.prompting.Err() != nil {
		return "", context.Cause(p.prompting)
	}
	ctx, cancel := context.WithTimeoutCause(p.prompting, signInTimeout,
		fmt.Errorf("nobody answered within %v", signInTimeout))
	defer cancel()
	redirectedTo, err = p.client.SignIn.Authorize(ctx, authorizationURL)
	if err != nil {
		// Report why ctx ended. A bare context.Canceled would look like the end of the waiting call's own context.
		return "", cmp.Or(context.Cause(ctx), err)
	}
	return redirectedTo, nil
}

// redeem exchanges a code or a refresh token for new tokens.
func (p *Person) redeem(ctx context.Context, found *endpoint, form url.Values) (*oauth2.Token, error) {
	found.style = p.identity.style
	token, err := p.requestToken(ctx, p.identity.Client, found, form, nil)
	refusal, refused := errors.AsType[*tokenError](err)
	if refused && refusal.blamesClient() && p.client.ClientID == "" {
		// The authorization server no longer knows the client, so the next sign-in registers a new one.
		p.identity = nil
		p.refreshToken = ""
	}
	if err != nil {
		return nil, err
	}
	p.reportSecrets(token.AccessToken, token.RefreshToken)
	p.refreshToken = token.RefreshToken
	return token, nil
}
