package auth

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"time"
)

// This file makes and removes a stored sign-in. Begin and Finish may run in different processes, so what Finish
// needs is kept in the store, in a pending record beside the one in use.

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
	if err := s.checkIssuer(found); err != nil {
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
		ID:            rand.Text(),
		Issuer:        found.issuer,
		TokenURL:      found.tokenURL,
		RevocationURL: found.metadata.RevocationURL,
		Resource:      found.resource,
		ClientID:      id.ClientID,
		Style:         id.style,
		Attempt:       &a,
	}
	if s.client.ClientID == "" {
		pending.Registered = true
		pending.ClientSecret = id.ClientSecret
	}
	if _, err := s.signIns.Store.Replace(ctx, s.pendingAccount(), pending.encode()); err != nil {
		return "", err
	}
	return authorizationURL, nil
}

// Finish redeems the code in the address that the person was redirected to, and stores the sign-in. If there is no
// refresh token, it returns when the sign-in will end.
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
	s.reportSecrets(token.AccessToken, token.RefreshToken)

	r.Attempt = nil
	r.setTokens(token)
	if r.RefreshToken == "" {
		ends = r.Expiry
	}
	return ends, s.save(ctx, r)
}

// takeAttempt removes the pending record, and fails if another call has done so first. A code is thus redeemed
// only once: a second use would make the authorization server revoke the tokens.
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

// save stores a new sign-in. It keeps trying for storeGrace, so that the person need not sign in again.
func (s *Stored) save(ctx context.Context, r *record) error {
	ctx, cancel := context.WithTimeout(ctx, storeGrace)
	defer cancel()
	return retryStore(ctx, func() error {
		_, err := s.signIns.Store.Replace(ctx, s.account, r.encode())
		return err
	})
}
