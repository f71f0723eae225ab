package auth

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/oauth2"
)

// ErrSignInNeeded means that a stored sign-in cannot be used until someone acts.
var ErrSignInNeeded = errors.New("it needs a sign-in")

// Account names a record of a [Store]; mcppool.Account documents it.
type Account struct {
	Server, Tenant, URL string
	Pending             bool
}

// Store keeps records; mcppool.SignInStore documents it.
type Store interface {
	Load(ctx context.Context, account Account) ([]byte, error)
	Update(ctx context.Context, account Account, change func(old []byte) (next []byte, write bool)) error
	Replace(ctx context.Context, account Account, next []byte) (existed bool, err error)
}

// SignIns is what the stored sign-ins of one pool share.
type SignIns struct {
	Store Store
	// Remedy says how a person signs in, as in "run this command".
	Remedy func(Account) string

	// refreshing is read-locked for the length of each refresh, so that AwaitRefreshes can wait for all of them.
	refreshing sync.RWMutex
}

// AwaitRefreshes waits until the refreshes that are under way have stored their tokens. Call it after the sources'
// context has ended, when no new refresh can begin.
func (s *SignIns) AwaitRefreshes() {
	s.refreshing.Lock()
	defer s.refreshing.Unlock()
}

// record is a sign-in as it is stored. It names its own endpoints, so that its tokens only ever go
// to the authorization server that issued them, whatever the MCP server says later.
type record struct {
	ID string `json:"id"` // new with each sign-in; a refresh keeps it

	Issuer        string `json:"issuer"`
	TokenURL      string `json:"token_url"`
	RevocationURL string `json:"revocation_url,omitempty"`
	Resource      string `json:"resource"`
	ClientID      string `json:"client_id"`
	// ClientSecret is stored only if Registered is set, which means that the client was registered for this
	// sign-in.
	ClientSecret string           `json:"client_secret,omitempty"`
	Registered   bool             `json:"registered,omitempty"`
	Style        oauth2.AuthStyle `json:"style"`

	// Attempt is set only in a pending record, which has no tokens yet.
	Attempt *attempt `json:"attempt,omitempty"`

	AccessToken  string    `json:"access_token,omitempty"`
	RefreshToken string    `json:"refresh_token,omitempty"`
	RenewAt      time.Time `json:"renew_at,omitzero"`
	Expiry       time.Time `json:"expiry,omitzero"`
	// RefreshLock is a random value that a process writes before it uses the refresh token; see refresh.go.
	RefreshLock string `json:"claim,omitempty"`
	// Refusal is why the authorization server will not refresh this sign-in.
	Refusal string `json:"refusal,omitempty"`
}

func (r *record) endpoint() *endpoint {
	return &endpoint{issuer: r.Issuer, tokenURL: r.TokenURL, resource: r.Resource, style: r.Style}
}

func (r *record) setTokens(token *oauth2.Token) {
	r.AccessToken = token.AccessToken
	r.RefreshToken = token.RefreshToken
	r.RenewAt = renewalTime(token)
	r.Expiry = token.Expiry
	r.RefreshLock = ""
	r.Refusal = ""
}

func (r *record) due() bool     { return passed(r.RenewAt) }
func (r *record) expired() bool { return passed(r.Expiry) }

// passed reports whether t has come. The zero time stands for never.
func passed(t time.Time) bool { return !t.IsZero() && !time.Now().Before(t) }

func (r *record) encode() []byte {
	data, _ := json.Marshal(r) // Its fields always encode.
	return data
}

// decodeRecord returns nil for no data.
func decodeRecord(data []byte) (*record, error) {
	if data == nil {
		return nil, nil
	}
	r := new(record)
	if json.Unmarshal(data, r) != nil { // The decoder's error is dropped, because it could quote a token.
		return nil, fmt.Errorf("%w, as the stored one is damaged", ErrSignInNeeded)
	}
	return r, nil
}

// good reports whether the access token is worth sending: it has not expired, and is not the one that the server
// has rejected.
func (r *record) good(rejected string) bool {
	return r.Refusal == "" && !r.expired() && r.AccessToken != rejected
}
