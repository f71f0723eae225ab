package auth

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"net/url"
	"slices"

	"golang.org/x/oauth2"
)

// checkIssuer checks an authorization server's metadata before a person or a credential is sent there.
func (g *grant) checkIssuer(found *endpoint) error {
	server, err := url.Parse(g.resource)
	// Microsoft Entra and Amazon Cognito support PKCE without saying so in their metadata. That silence is
	// accepted if the operator has configured a client ID, and so has chosen this authorization server.
	vouchedFor := found.metadata.ChallengeMethods == nil && g.client.ClientID != ""
	switch {
	case err != nil:
		return WithoutURL(err)
	case !slices.Contains(found.issuers, found.issuer):
		return fmt.Errorf("the issuer %q is not spelled as in the resource metadata, %q", found.issuer, found.issuers)
	case !slices.Contains(found.metadata.ChallengeMethods, "S256") && !vouchedFor:
		return fmt.Errorf("%q does not offer PKCE with S256", found.issuer)
	case found.metadata.AuthorizationURL == "":
		return fmt.Errorf("%q names no authorization endpoint", found.issuer)
	case found.metadata.RegistrationURL != "":
		err = checkDiscovered(server, found.metadata.RegistrationURL)
	}
	return cmp.Or(err, checkDiscovered(server, found.metadata.AuthorizationURL))
}

// attempt is a sign-in for which the person has been sent to the authorization server and has not come back yet.
type attempt struct {
	RedirectURL string `json:"redirect_url"`
	State       string `json:"state"`
	Verifier    string `json:"verifier"`
	Issuer      string `json:"issuer"`
	SendsIssuer bool   `json:"sends_issuer"`
}

// newAttempt begins a sign-in, and returns it with the address to send the person to.
func (g *grant) newAttempt(found *endpoint, clientID, redirectURL string, scopes []string) (attempt, string) {
	a := attempt{
		RedirectURL: redirectURL, State: rand.Text(), Verifier: oauth2.GenerateVerifier(),
		Issuer: found.issuer, SendsIssuer: found.metadata.SendsIssuer,
	}
	options := []oauth2.AuthCodeOption{oauth2.S256ChallengeOption(a.Verifier)}
	for name, values := range g.resourceParameters(found) {
		options = append(options, oauth2.SetAuthURLParam(name, values[0]))
	}
	config := oauth2.Config{
		ClientID: clientID, RedirectURL: redirectURL, Scopes: found.withOfflineAccess(scopes),
		Endpoint: oauth2.Endpoint{AuthURL: found.metadata.AuthorizationURL},
	}
	return a, config.AuthCodeURL(a.State, options...)
}

// codeGrant returns the token request that redeems the code in the address that the person was redirected to.
func (g *grant) codeGrant(a attempt, redirectedTo string) (url.Values, error) {
	code, err := a.readRedirect(redirectedTo)
	if err != nil {
		return nil, err
	}
	g.reportSecrets(code, a.Verifier)
	return url.Values{
		"grant_type": {"authorization_code"}, "code": {code}, "code_verifier": {a.Verifier},
		"redirect_uri": {a.RedirectURL},
	}, nil
}

func refreshGrant(refreshToken string) url.Values {
	return url.Values{"grant_type": {"refresh_token"}, "refresh_token": {refreshToken}}
}

// readRedirect returns the code in a redirect. It trusts nothing in it, not even an error, until "state" and "iss"
// (RFC 9207) show that the redirect answers this attempt and comes from this issuer.
func (a attempt) readRedirect(address string) (code string, err error) {
	u, err := url.Parse(address)
	if err != nil {
		return "", errors.New("the redirect is not a URL")
	}
	query := u.Query()
	switch {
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
