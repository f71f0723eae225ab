package mcppool

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/runnel-dev/runnel/mcppool/internal/auth"
	"github.com/runnel-dev/runnel/mcppool/internal/wire"
)

// This file is about sign-ins that outlast a process, and that many processes share.

// ErrSignInNeeded matches the error of a server whose stored sign-in can no longer be refreshed, or
// cannot be opened. One that has no sign-in yet gives a [*StatusError] with the code 401.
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

// SignInStore keeps the records of sign-ins. They hold tokens, so it should encrypt them. It finds a
// record by an account's Server, Tenant and Pending, and must return it only for the URL that it was
// stored with. If it has a record that it cannot open, its error must match [ErrSignInNeeded].
type SignInStore interface {
	// Load returns nil if there is no record.
	Load(ctx context.Context, account Account) ([]byte, error)
	// Update replaces a record, atomically among all processes, by what change makes of it, unless
	// write is false. nil stands for no record. change may be called several times.
	Update(ctx context.Context, account Account, change func(old []byte) (next []byte, write bool)) error
	// Replace stores a record, or with nil removes it, even if the old one cannot be opened.
	Replace(ctx context.Context, account Account, next []byte) (existed bool, err error)
}

// WithSignIns has the pool use the sign-in that store has for a tenant and a server, for every server
// that [Server.TakesStoredSignIn]. Of all processes with that store, one at a time refreshes it.
// remedy words, for errors, how a person signs in: "run this command".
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
	return s.URL != "" && s.BearerToken == "" && s.UserTokenURL == "" && (s.OAuth == nil || s.OAuth.StoredSignIn != nil)
}

// storedSignInLocked gives each tenant its own sign-in. With ShareAcrossTenants all are the tenant "".
func (s *server) storedSignInLocked(tenant, url string) *auth.Stored {
	if s.stored[tenant] == nil {
		var client auth.Client
		if s.OAuth != nil {
			client = s.OAuth.client()
		}
		account := Account{Server: s.Name, Tenant: tenant, URL: url}
		changed := func() { s.restartTenant(tenant) }
		s.stored[tenant] = auth.NewStored(s.pool.ctx, s.pool.signIns, account, client, s.http, s.pool.onSecret, changed)
	}
	return s.stored[tenant]
}

// restartTenant replaces connections whose sessions and catalogs are those of another sign-in, or of none.
func (s *server) restartTenant(tenant string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for key, sl := range s.slots {
		if key.identity.tenant == tenant {
			sl.restart()
		}
	}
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
	// A tenant's users share its sign-in, so any of them will do.
	id, err := s.identity(Caller{Tenant: tenant, User: "anyone"}.withTenant())
	if err != nil {
		return nil, wire.Config{}, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	config := s.targetLocked(id).wire
	return s.storedSignInLocked(id.tenant, config.URL), config, nil
}

// BeginSignIn returns the address at which a person signs in to a server for a tenant. Their browser
// is then sent to its redirect_uri: redirectURL, unless the server's [StoredSignIn] names another.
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

// FinishSignIn takes the address, with its query, that the browser was sent to, and stores the sign-in in
// place of any other. Any pool with the same store can finish what another began. ends is zero unless the
// sign-in expires and cannot be refreshed.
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

// removeSignIn is for a server that takes no sign-in, for a cause, and may have taken one before.
func (p *Pool) removeSignIn(ctx context.Context, server, tenant string, cause error) (SignedOut, error) {
	if p.signIns == nil {
		return SignedOut{}, cause
	}
	for _, owner := range []string{Caller{Tenant: tenant}.withTenant().Tenant, ""} {
		found, err := p.signIns.Remove(ctx, Account{Server: server, Tenant: owner})
		if found || err != nil {
			return SignedOut{Found: found, NotRevoked: cause}, err
		}
	}
	return SignedOut{}, cause
}

// RecheckSignIn reads a tenant's sign-in from the store now, and returns why it cannot be used, if it
// cannot. Otherwise a pool learns of another's sign-in or sign-out when the server turns a request away,
// or at a request 10 seconds later.
func (p *Pool) RecheckSignIn(ctx context.Context, server, tenant string) error {
	signIn, _, err := p.signInOf(server, tenant)
	if err != nil {
		return err
	}
	return signIn.Recheck(ctx)
}

// RecheckSignIns is [Pool.RecheckSignIn] for all that the pool has looked for. Callers learn of failures.
func (p *Pool) RecheckSignIns(ctx context.Context) {
	var group sync.WaitGroup
	for _, s := range *p.servers.Load() {
		s.mu.Lock()
		signIns := slices.Collect(maps.Values(s.stored))
		s.mu.Unlock()
		for _, signIn := range signIns {
			group.Go(func() { _ = signIn.Recheck(ctx) })
		}
	}
	group.Wait()
}
