package auth

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"time"

	"golang.org/x/oauth2"

	"github.com/runnel-dev/runnel/internal/base/trust"
)

const signInTimeout = 10 * time.Minute

// SignIn holds the settings of the authorization code grant; mcppool.SignIn documents them.
type SignIn struct {
	RedirectURL       string
	ClientMetadataURL string
	Authorize         func(ctx context.Context, authorizationURL string) (redirectedTo string, err error)
}

func (s *SignIn) validate() error {
	if s.Authorize == nil {
		return errors.New("signing in needs an Authorize function")
	}
	if err := checkRedirectURL(s.RedirectURL); err != nil {
		return err
	}
	if u, err := url.Parse(s.ClientMetadataURL); s.ClientMetadataURL != "" &&
		(err != nil || u.Scheme != "https" || u.Host == "" || path(u) == "") {
		return errors.New("the client metadata URL must be https and have a path")
	}
	return nil
}

func checkRedirectURL(address string) error {
	u, err := url.Parse(address)
	if err != nil || u.Host == "" || u.Fragment != "" ||
		u.Scheme != "https" && (u.Scheme != "http" || !onThisMachine(address)) {
		return errors.New("the redirect URL must be https, or http on this machine, and have no fragment")
	}
	return nil
}

func onThisMachine(address string) bool {
	u, err := url.Parse(address)
	return err == nil && trust.Loopback(u.Hostname())
}

// Browser is held while a person is being asked to sign in.
type Browser chan struct{}

// NewBrowser returns a Browser that nobody holds.
func NewBrowser() Browser { return make(Browser, 1) }

// checkOffers vets an authorization server before a person or a credential is sent there.
func (g *grant) checkOffers(found *endpoint) error {
	server, err := url.Parse(g.resource)
	// Entra and Cognito take PKCE and do not say so. Whoever registered a client there has chosen them.
	vouchedFor := found.offers.ChallengeMethods == nil && g.client.ClientID != ""
	switch {
	case err != nil:
		return WithoutURL(err)
	case !slices.Contains(found.issuers, found.issuer):
		return fmt.Errorf("the issuer %q is not spelled as in the resource metadata, %q", found.issuer, found.issuers)
	case !slices.Contains(found.offers.ChallengeMethods, "S256") && !vouchedFor:
		return fmt.Errorf("%q does not offer PKCE with S256", found.issuer)
	case found.offers.AuthorizationURL == "":
		return fmt.Errorf("%q names no authorization endpoint", found.issuer)
	case found.offers.RegistrationURL != "":
		err = checkDiscovered(server, found.offers.RegistrationURL)
	}
	return cmp.Or(err, checkDiscovered(server, found.offers.AuthorizationURL))
}

// attempt is one visit to the authorization server, and what it takes to finish it.
type attempt struct {
	RedirectURL string `json:"redirect_url"`
	State       string `json:"state"`
	Verifier    string `json:"verifier"`
	Issuer      string `json:"issuer"`
	SendsIssuer bool   `json:"sends_issuer"`
}

// newAttempt also returns the address to send the person to.
func (g *grant) newAttempt(found *endpoint, clientID, redirectURL string, scopes []string) (attempt, string) {
	a := attempt{
		RedirectURL: redirectURL, State: rand.Text(), Verifier: oauth2.GenerateVerifier(),
		Issuer: found.issuer, SendsIssuer: found.offers.SendsIssuer,
	}
	options := []oauth2.AuthCodeOption{oauth2.S256ChallengeOption(a.Verifier)}
	for name, values := range g.target(found) {
		options = append(options, oauth2.SetAuthURLParam(name, values[0]))
	}
	config := oauth2.Config{
		ClientID: clientID, RedirectURL: redirectURL, Scopes: found.withOfflineAccess(scopes),
		Endpoint: oauth2.Endpoint{AuthURL: found.offers.AuthorizationURL},
	}
	return a, config.AuthCodeURL(a.State, options...)
}

// withOfflineAccess adds the scope that some servers want before they give a refresh token.
func (e *endpoint) withOfflineAccess(scopes []string) []string {
	const offline = "offline_access"
	// Alone, it would replace the default scopes that asking for none gets.
	if len(scopes) == 0 || !slices.Contains(e.offers.Scopes, offline) {
		return scopes
	}
	return union(scopes, []string{offline})
}

// codeGrant returns the form that redeems the code of an attempt's redirect.
func (g *grant) codeGrant(a attempt, redirectedTo string) (url.Values, error) {
	code, err := a.readRedirect(redirectedTo)
	if err != nil {
		return nil, err
	}
	g.report(code, a.Verifier)
	return url.Values{
		"grant_type": {"authorization_code"}, "code": {code}, "code_verifier": {a.Verifier},
		"redirect_uri": {a.RedirectURL},
	}, nil
}

func refreshGrant(refreshToken string) url.Values {
	return url.Values{"grant_type": {"refresh_token"}, "refresh_token": {refreshToken}}
}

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
	redirectedTo, err := p.ask(authorizationURL)
	if err != nil {
		return nil, err
	}
	form, err := p.codeGrant(a, redirectedTo)
	if err != nil {
		return nil, err
	}
	return p.redeem(ctx, found, form)
}

func (p *Person) ask(authorizationURL string) (redirectedTo string, err error) {
	select {
	case p.browser <- struct{}{}:
		defer func() { <-p.browser }()
	case <-p.asking.Done():
	}
	if p.asking.Err() != nil {
		return "", context.Cause(p.asking)
	}
	ctx, cancel := context.WithTimeoutCause(p.asking, signInTimeout,
		fmt.Errorf("nobody answered within %v", signInTimeout))
	defer cancel()
	redirectedTo, err = p.client.SignIn.Authorize(ctx, authorizationURL)
	if err != nil {
		return "", cmp.Or(context.Cause(ctx), err) // Callers would take ctx's own error for that of theirs.
	}
	return redirectedTo, nil
}

// readRedirect believes nothing, not even an error, until state and iss (RFC 9207)
// show that the redirect answers this request and comes from this issuer.
func (a attempt) readRedirect(address string) (code string, err error) {
	u, err := url.Parse(address)
	if err != nil {
		return "", errors.New("the redirect is not a URL")
	}
	switch query := u.Query(); {
	case query.Get("state") != a.State:
		return "", errors.New("the redirect has the wrong state")
	case (query.Has("iss") || a.SendsIssuer) && query.Get("iss") != a.Issuer:
		return "", fmt.Errorf("the redirect names the issuer %q, not %q", query.Get("iss"), a.Issuer)
	case query.Has("error"):
		return "", fmt.Errorf("the authorization server answered %s",
			describe(query.Get("error"), query.Get("error_description")))
	case query.Get("code") == "":
		return "", errors.New("the redirect has no code")
	default:
		return query.Get("code"), nil
	}
}

func (p *Person) redeem(ctx context.Context, found *endpoint, form url.Values) (*oauth2.Token, error) {
	found.style = p.identity.style
	token, err := p.requestToken(ctx, p.identity.Client, found, form, nil)
	if refusal, ok := errors.AsType[*tokenError](err); ok && refusal.blamesClient() && p.client.ClientID == "" {
		p.identity, p.refreshToken = nil, "" // The registration has lapsed.
	}
	if err != nil {
		return nil, err
	}
	p.report(token.AccessToken, token.RefreshToken)
	p.refreshToken = token.RefreshToken
	return token, nil
}

func (g *grant) report(secrets ...string) {
	for _, secret := range secrets {
		if secret != "" {
			g.onSecret(secret)
		}
	}
}
