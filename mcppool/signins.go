package mcppool

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/runnel-dev/runnel/mcppool/internal/auth"
	"github.com/runnel-dev/runnel/mcppool/internal/wire"
)

// This file has the pool's side of stored sign-ins, which outlast a process and are shared by many processes.

// ErrSignInNeeded matches the error of a server whose stored sign-in can no longer be refreshed, or cannot be
// decrypted. A server for which nobody has signed in yet gives a [*StatusError] with the code 401 instead.
var ErrSignInNeeded = auth.ErrSignInNeeded

var errNoSignInStore = errors.New("a stored sign-in needs a pool with WithSignIns")

// StoredSignIn says that a server's [OAuth] settings are for a stored sign-in. A server that
// registers clients by itself needs no OAuth settings for one.
type StoredSignIn struct {
	// RedirectURL replaces the one given to [Pool.BeginSignIn], for a client that
	// was registered beforehand.
	RedirectURL string
}

// Account names a record of a [SignInStore]. Its fields are Server; Tenant, which is empty for a
// server with ShareAcrossTenants; URL, the server's address; and Pending, which tells a sign-in that
// has only begun from the one in use.
type Account = auth.Account

// SignInStore keeps the records of sign-ins. Records contain tokens, so the store should encrypt them. It finds a
// record by the account's Server, Tenant and Pending, and must return the record only if the account's URL is the
// one that it was stored with. If it has a record that it cannot decrypt, its error must match [ErrSignInNeeded].
type SignInStore interface {
	// Load returns nil if there is no record.
	Load(ctx context.Context, account Account) ([]byte, error)
	// Update passes the record to change and, if write is true, replaces it by next. That must be atomic among all
	// processes, and may call change several times. A nil record means that there is none.
	Update(ctx context.Context, account Account, change func(old []byte) (next []byte, write bool)) error
	// Replace stores a record, or removes it if next is nil. It works even if the old record cannot be decrypted.
	Replace(ctx context.Context, account Account, next []byte) (existed bool, err error)
}

// WithSignIns makes the pool use the sign-ins in store, one for each tenant and server, for every server that
// [Server.TakesStoredSignIn]. Only one of the processes that share the store refreshes a sign-in at a time. remedy
// returns the words with which errors tell a person how to sign in, such as "run this command".
func WithSignIns(store SignInStore, remedy func(Account) string) Option {
	return func(p *Pool) { p.signIns = &auth.SignIns{Store: store, Remedy: remedy} }
}

// TakesStoredSignIn reports whether the server has a URL, and no other way to authorize requests.
func (s Server) TakesStoredSignIn() bool {
	for name := range s.Headers {
		if strings.EqualFold(name, "Authorization") {
			return false
		}
	}
	otherOAuth := s.OAuth != nil && s.OAuth.StoredSignIn == nil
	return s.URL != "" && s.BearerToken == "" && s.UserTokenURL == "" && !otherOAuth
}

// signInOf returns the tenant's stored sign-in, and how the tenant reaches the server.
func (p *Pool) signInOf(server, tenant string) (*auth.Stored, wire.Config, error) {
	s, err := p.server(server)
	switch {
	case err != nil:
		return nil, wire.Config{}, err
	case p.signIns == nil:
		return nil, wire.Config{}, errNoSignInStore
	case s.URL == "":
		return nil, wire.Config{}, fmt.Errorf(
			"MCP server %q is a program, and only a server with a URL takes a sign-in", server)
	case !s.TakesStoredSignIn():
		return nil, wire.Config{}, fmt.Errorf(
			"MCP server %q takes no sign-in while its settings have other credentials", server)
	}
	// A tenant's users share its sign-in, so it does not matter which user is named.
	id, err := s.identity(Caller{Tenant: tenant, User: "anyone"}.withTenant())
	if err != nil {
		return nil, wire.Config{}, err
	}
	own := s.expandedFor(id)
	return s.tokens.storedSignIn(id.tenant, own.URL), s.wireConfig(id, &own), nil
}

// BeginSignIn returns the address at which a person signs in to a server for a tenant. Afterwards their browser is
// sent to redirectURL, or to the RedirectURL of the server's [StoredSignIn] if it has one. Pass the address that
// the browser arrives at to [Pool.FinishSignIn].
func (p *Pool) BeginSignIn(
	ctx context.Context, server, tenant, redirectURL string,
) (authorizationURL string, err error) {
	signIn, config, err := p.signInOf(server, tenant)
	if err != nil {
		return "", err
	}
	challenge, err := wire.Challenge(ctx, config)
	if err != nil {
		return "", fmt.Errorf("reach MCP server %q: %w", server, err)
	}
	return signIn.Begin(ctx, challenge, redirectURL)
}

// FinishSignIn takes the address, with its query, that the browser was sent to, and stores the sign-in in place of
// any earlier one. Any pool with the same store can finish what another began. If the sign-in expires and cannot
// be refreshed, ends is the time when it expires; otherwise it is zero.
func (p *Pool) FinishSignIn(ctx context.Context, server, tenant, redirectedTo string) (ends time.Time, err error) {
	signIn, _, err := p.signInOf(server, tenant)
	if err != nil {
		return ends, err
	}
	ends, err = signIn.Finish(ctx, redirectedTo)
	if err != nil {
		return ends, err
	}
	return ends, signIn.Recheck(ctx)
}

// SignedOut is the outcome of [Pool.SignOut]. Its fields are Found, which says that there was a sign-in,
// and NotRevoked, which says why the authorization server may still honour its tokens.
type SignedOut = auth.SignedOut

// SignOut removes a tenant's sign-in, even that of a server which the pool no longer has, and asks the
// authorization server to revoke it.
func (p *Pool) SignOut(ctx context.Context, server, tenant string) (SignedOut, error) {
	signIn, _, err := p.signInOf(server, tenant)
	if err != nil {
		return p.removeSignIn(ctx, server, tenant, err)
	}
	out, err := signIn.SignOut(ctx)
	if err != nil {
		return out, err
	}
	return out, signIn.Recheck(ctx)
}

// removeSignIn removes, without revoking it, a sign-in that is left from a server's earlier settings. cause is why
// the server takes no sign-in now.
func (p *Pool) removeSignIn(ctx context.Context, server, tenant string, cause error) (SignedOut, error) {
	if p.signIns == nil {
		return SignedOut{}, cause
	}
	// The record of a server that was shared across tenants is under the tenant "".
	for _, owner := range []string{Caller{Tenant: tenant}.withTenant().Tenant, ""} {
		found, err := p.signIns.Remove(ctx, Account{Server: server, Tenant: owner})
		if found || err != nil {
			return SignedOut{Found: found, NotRevoked: cause}, err
		}
	}
	return SignedOut{}, cause
}

// RecheckSignIn reads a tenant's sign-in from the store now, and returns an error if it cannot be used. Without
// this call, a pool notices another process's sign-in or sign-out when the server rejects a request, or at the
// first request that comes 10 seconds or more after it last read the store.
func (p *Pool) RecheckSignIn(ctx context.Context, server, tenant string) error {
	signIn, _, err := p.signInOf(server, tenant)
	if err != nil {
		return err
	}
	return signIn.Recheck(ctx)
}

// RecheckSignIns is [Pool.RecheckSignIn] for every sign-in that the pool has used or looked for. It returns no
// error: a sign-in that cannot be used fails the calls that need it.
func (p *Pool) RecheckSignIns(ctx context.Context) {
	var group sync.WaitGroup
	for _, s := range *p.servers.Load() {
		for _, signIn := range s.tokens.storedSignIns() {
			group.Go(func() { _ = signIn.Recheck(ctx) })
		}
	}
	group.Wait()
}
