package auth

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"time"

	"golang.org/x/oauth2"

	"github.com/runnel-dev/runnel/internal/trust"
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
	if u, err := url.Parse(s.RedirectURL); err != nil || u.Host == "" || u.Fragment != "" || u.Scheme != "https" && (u.Scheme != "http" || !s.native()) {
		return errors.New("the redirect URL must be https, or http on this machine, and have no fragment")
	}
	if u, err := url.Parse(s.ClientMetadataURL); s.ClientMetadataURL != "" && (err != nil || u.Scheme != "https" || u.Host == "" || path(u) == "") {
		return errors.New("the client metadata URL must be https and have a path")
	}
	return nil
}

func (s *SignIn) native() bool {
	u, err := url.Parse(s.RedirectURL)
	return err == nil && trust.Loopback(u.Hostname())
}

// Browser is held while a person is being asked to sign in.
type Browser chan struct{}

// NewBrowser returns a Browser that nobody holds.
func NewBrowser() Browser { return make(Browser, 1) }

// identity is who the client is to one authorization server.
type identity struct {
	Client
	issuer string
	style  oauth2.AuthStyle
}

// checkOffers vets an authorization server before a person or a credential is sent there.
func (p *Person) checkOffers(found *endpoint) error {
	server, err := url.Parse(p.resource)
	switch {
	case err != nil:
		return WithoutURL(err)
	case !slices.Contains(found.issuers, found.issuer):
		return fmt.Errorf("the issuer %q is not spelled as in the resource metadata, %q", found.issuer, found.issuers)
	case !slices.Contains(found.offers.ChallengeMethods, "S256"):
		return fmt.Errorf("%q does not offer PKCE with S256", found.issuer)
	case found.offers.RegistrationURL != "":
		err = checkDiscovered(server, found.offers.RegistrationURL)
	}
	return cmp.Or(err, checkDiscovered(server, found.offers.AuthorizationURL))
}

func (p *Person) identify(ctx context.Context, found *endpoint) (*identity, error) {
	switch document := p.client.SignIn.ClientMetadataURL; {
	case p.client.ClientID != "":
		return &identity{Client: p.client, issuer: found.issuer, style: found.style}, nil
	case document != "" && found.offers.ClientDocuments:
		return &identity{Client: Client{ClientID: document}, issuer: found.issuer}, nil
	case found.offers.RegistrationURL == "":
		return nil, fmt.Errorf("%q registers no clients: set a client ID", found.issuer)
	}
	id, err := p.register(ctx, found)
	if err != nil {
		return nil, fmt.Errorf("register a client: %w", err)
	}
	return id, nil
}

// register makes a new client (RFC 7591), without a secret if the server allows that.
func (p *Person) register(ctx context.Context, found *endpoint) (*identity, error) {
	const none, basic, post = "none", "client_secret_basic", "client_secret_post"
	method, kind := basic, "web"
	if slices.Contains(found.offers.Methods, none) {
		method = none
	} else if found.style == oauth2.AuthStyleInParams {
		method = post
	}
	if p.client.SignIn.native() {
		kind = "native"
	}
	body, err := json.Marshal(map[string]any{
		"client_name": "Runnel", "application_type": kind, "redirect_uris": []string{p.client.SignIn.RedirectURL},
		"grant_types": []string{"authorization_code", "refresh_token"}, "response_types": []string{"code"},
		"token_endpoint_auth_method": method,
	})
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, found.offers.RegistrationURL, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	var reply struct {
		ID     string `json:"client_id"`
		Secret string `json:"client_secret"`
		Method string `json:"token_endpoint_auth_method"`
	}
	if _, err := fetchJSON(p.http, request, &reply); err != nil {
		return nil, err
	}
	if reply.ID == "" {
		return nil, errors.New("the reply has no client_id")
	}
	p.report(reply.Secret)

	id := &identity{Client: Client{ClientID: reply.ID}, issuer: found.issuer}
	switch method = cmp.Or(reply.Method, method); method {
	case none:
	case basic:
		id.ClientSecret, id.style = reply.Secret, oauth2.AuthStyleInHeader
	case post:
		id.ClientSecret, id.style = reply.Secret, oauth2.AuthStyleInParams
	default:
		return nil, fmt.Errorf("the authentication method %q is not supported", method)
	}
	return id, nil
}

// signIn sends the person to the authorization server, and redeems the code they bring back.
func (p *Person) signIn(ctx context.Context, found *endpoint, scopes []string) (*oauth2.Token, error) {
	// Alone, it would replace the default scopes that asking for none gets.
	if offline := "offline_access"; len(scopes) > 0 && slices.Contains(found.offers.Scopes, offline) {
		scopes = union(scopes, []string{offline})
	}
	config := oauth2.Config{
		ClientID: p.identity.ClientID, RedirectURL: p.client.SignIn.RedirectURL, Scopes: scopes,
		Endpoint: oauth2.Endpoint{AuthURL: found.offers.AuthorizationURL},
	}
	state, verifier := rand.Text(), oauth2.GenerateVerifier()
	redirectedTo, err := p.ask(config.AuthCodeURL(state, oauth2.S256ChallengeOption(verifier), oauth2.SetAuthURLParam("resource", found.resource)))
	if err != nil {
		return nil, err
	}
	code, err := readRedirect(redirectedTo, state, found)
	if err != nil {
		return nil, err
	}
	p.report(code, verifier)
	return p.redeem(ctx, found, url.Values{
		"grant_type": {"authorization_code"}, "code": {code}, "code_verifier": {verifier}, "redirect_uri": {config.RedirectURL},
	})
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
	ctx, cancel := context.WithTimeout(p.asking, signInTimeout)
	defer cancel()
	return p.client.SignIn.Authorize(ctx, authorizationURL)
}

// readRedirect believes nothing, not even an error, until state and iss (RFC 9207)
// show that the redirect answers this request and comes from this issuer.
func readRedirect(address, state string, found *endpoint) (code string, err error) {
	u, err := url.Parse(address)
	if err != nil {
		return "", errors.New("the redirect is not a URL")
	}
	switch query := u.Query(); {
	case query.Get("state") != state:
		return "", errors.New("the redirect has the wrong state")
	case (query.Has("iss") || found.offers.SendsIssuer) && query.Get("iss") != found.issuer:
		return "", fmt.Errorf("the redirect names the issuer %q, not %q", query.Get("iss"), found.issuer)
	case query.Has("error"):
		return "", fmt.Errorf("the authorization server answered %q", query.Get("error"))
	case query.Get("code") == "":
		return "", errors.New("the redirect has no code")
	default:
		return query.Get("code"), nil
	}
}

func (p *Person) redeem(ctx context.Context, found *endpoint, form url.Values) (*oauth2.Token, error) {
	found.style = p.identity.style
	token, err := p.requestToken(ctx, p.identity.Client, found, form, nil)
	if refusal, ok := errors.AsType[*tokenError](err); ok && refusal.code == "invalid_client" && p.client.ClientID == "" {
		p.identity, p.refreshToken = nil, "" // The registration has lapsed.
	}
	if err != nil {
		return nil, err
	}
	p.report(token.AccessToken, token.RefreshToken)
	p.refreshToken = token.RefreshToken
	return token, nil
}

func (p *Person) report(secrets ...string) {
	for _, secret := range secrets {
		if secret != "" {
			p.onSecret(secret)
		}
	}
}
