package auth

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"golang.org/x/oauth2"

	"github.com/runnel-dev/runnel/internal/base/sleep"
)

// This file makes and removes a stored sign-in. Its steps may be taken by different processes.

var errNoAttempt = errors.New("no sign-in is under way, or another has been begun since")

func (s *Stored) pendingAccount() Account {
	account := s.account
	account.Pending = true
	return account
}

// Begin returns the address at which a person signs in. challenge is the server's answer to a request
// without a token. The present sign-in stays in use until Finish.
func (s *Stored) Begin(ctx context.Context, challenge, redirectURL string) (string, error) {
	redirectURL = cmp.Or(s.client.StoredSignIn.RedirectURL, redirectURL)
	if err := checkRedirectURL(redirectURL); err != nil {
		return "", err
	}
	parameters := parseChallenge(challenge)
	found, err := s.discover(ctx, parameters["resource_metadata"])
	if err != nil {
		return "", err
	}
	if err := s.checkOffers(found); err != nil {
		return "", err
	}
	scopes := s.client.Scopes
	if len(scopes) == 0 {
		scopes = found.scopesFor(parameters)
	}
	id, err := s.identify(ctx, found, redirectURL, "", found.withOfflineAccess(scopes))
	if err != nil {
		return "", err
	}
	a, authorizationURL := s.newAttempt(found, id.ClientID, redirectURL, scopes)

	pending := &record{
		ID: rand.Text(), Issuer: found.issuer, TokenURL: found.tokenURL, RevocationURL: found.offers.RevocationURL,
		Resource: found.resource, ClientID: id.ClientID, Style: id.style, Attempt: &a,
	}
	if s.client.ClientID == "" {
		pending.Registered, pending.ClientSecret = true, id.ClientSecret
	}
	if _, err := s.signIns.Store.Replace(ctx, s.pendingAccount(), pending.encode()); err != nil {
		return "", err
	}
	return authorizationURL, nil
}

// Finish redeems the code in the address that the person was redirected to, and stores the sign-in.
// It returns when that will end, which is known only if there is no refresh token.
func (s *Stored) Finish(ctx context.Context, redirectedTo string) (ends time.Time, err error) {
	r, err := s.load(ctx, s.pendingAccount())
	if err != nil {
		return ends, err
	}
	if r == nil || r.Attempt == nil {
		return ends, errNoAttempt
	}
	form, err := s.codeGrant(*r.Attempt, redirectedTo)
	if err != nil {
		return ends, err
	}
	client, err := s.clientOf(r)
	if err != nil {
		return ends, err
	}
	if err := s.takeAttempt(ctx, r.ID); err != nil {
		return ends, err
	}
	token, err := s.requestToken(ctx, client, r.endpoint(), form, nil)
	if err != nil {
		return ends, err
	}
	s.report(token.AccessToken, token.RefreshToken)

	r.Attempt = nil
	r.setTokens(token)
	if r.RefreshToken == "" {
		ends = r.Expiry
	}
	return ends, s.save(ctx, r)
}

// takeAttempt lets one caller redeem a code: a second use would have the authorization server revoke the tokens.
func (s *Stored) takeAttempt(ctx context.Context, id string) error {
	taken := false
	err := s.signIns.Store.Update(ctx, s.pendingAccount(), func(old []byte) ([]byte, bool) {
		stored, _ := decodeRecord(old) // A damaged record is not the attempt.
		taken = stored != nil && stored.ID == id
		return nil, taken
	})
	if err == nil && !taken {
		return errNoAttempt
	}
	return err
}

// save outlasts a short outage of the store, to spare the person another visit.
func (s *Stored) save(ctx context.Context, r *record) error {
	ctx, cancel := context.WithTimeout(ctx, lastChance)
	defer cancel()
	for {
		_, err := s.signIns.Store.Replace(ctx, s.account, r.encode())
		if err == nil || sleep.For(ctx, pollInterval) != nil {
			return err
		}
	}
}

// SignedOut is the outcome of a sign-out; mcppool.SignedOut documents it.
type SignedOut struct {
	Found      bool
	NotRevoked error
}

// Remove deletes an account's records, whether or not they can be read.
func (s *SignIns) Remove(ctx context.Context, account Account) (found bool, err error) {
	account.Pending = true
	if _, err := s.Store.Replace(ctx, account, nil); err != nil {
		return false, err
	}
	account.Pending = false
	return s.Store.Replace(ctx, account, nil)
}

// SignOut removes the sign-in, and then asks the authorization server to revoke it.
func (s *Stored) SignOut(ctx context.Context) (out SignedOut, err error) {
	r, unreadable := s.load(ctx, s.account)
	out.Found, err = s.signIns.Remove(ctx, s.account)
	if err != nil {
		return out, err
	}
	if r != nil {
		return SignedOut{Found: true, NotRevoked: s.revoke(ctx, r)}, nil
	}
	if out.Found || unreadable != nil {
		out.NotRevoked = errors.New("it was stored under another key, or for another address")
	}
	return out, nil
}

// revoke follows RFC 7009, by which revoking a refresh token ends its access tokens too.
func (s *Stored) revoke(ctx context.Context, r *record) error {
	if r.RevocationURL == "" {
		return errors.New("the authorization server names no revocation endpoint")
	}
	server, err := url.Parse(s.resource)
	if err != nil {
		return WithoutURL(err)
	}
	if err := checkDiscovered(server, r.RevocationURL); err != nil {
		return err
	}
	client, err := s.clientOf(r)
	if err != nil {
		return errors.New("it belongs to another client ID")
	}

	form := url.Values{"token": {cmp.Or(r.RefreshToken, r.AccessToken)}}
	inHeader := client.ClientSecret != "" && r.Style == oauth2.AuthStyleInHeader
	if !inHeader {
		form.Set("client_id", client.ClientID)
	}
	if !inHeader && client.ClientSecret != "" {
		form.Set("client_secret", client.ClientSecret)
	}
	if err := s.addAssertion(client, r.endpoint(), form); err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, r.RevocationURL, strings.NewReader(form.Encode()))
	if err != nil {
		return WithoutURL(err)
	}
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	if inHeader {
		request.SetBasicAuth(url.QueryEscape(client.ClientID), url.QueryEscape(client.ClientSecret))
	}
	response, err := newClient(s.http).Do(request)
	if err != nil {
		return WithoutURL(err)
	}
	defer response.Body.Close()
	if response.StatusCode >= http.StatusMultipleChoices {
		return fmt.Errorf("the revocation endpoint answered %d", response.StatusCode)
	}
	return nil
}
