package auth

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"golang.org/x/oauth2"
)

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

// revoke asks the authorization server to revoke a sign-in (RFC 7009). Revoking the refresh token also ends its
// access tokens.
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
