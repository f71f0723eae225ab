package mcppool

import (
	"maps"
	"slices"
	"sync"

	"github.com/runnel-dev/runnel/mcppool/internal/auth"
)

// tokenSources gives a server's connections their sources of bearer tokens. It keeps the sources that have state,
// so that a token outlasts the connection that fetched it. It keeps nothing for each user.
type tokenSources struct {
	server *server

	mu     sync.Mutex              // guards the maps
	oauth  map[string]auth.Source  // by tenant
	stored map[string]*auth.Stored // by tenant
}

// of returns the source for an identity that reaches the server at url, or nil if the server takes no token.
func (t *tokenSources) of(id identity, url string) auth.Source {
	s := t.server
	switch {
	case s.BearerToken != "":
		return auth.Static(s.BearerToken)
	case s.UserTokenURL != "":
		return &auth.User{
			URL: s.UserTokenURL, Headers: s.UserTokenHeaders, HTTP: s.http, OnSecret: s.pool.onSecret,
			Tenant: id.tenant, User: id.user, Server: s.Name,
		}
	case s.pool.signIns != nil && s.TakesStoredSignIn():
		return t.storedSignIn(id.tenant, url)
	case s.OAuth != nil:
		return t.oauthSource(id.tenant, url)
	}
	return nil
}

// oauthSource returns the tenant's OAuth source. Unless the settings mention ${tenant}, all tenants share one.
func (t *tokenSources) oauthSource(tenant, url string) auth.Source {
	s := t.server
	if !s.perTenant {
		tenant = ""
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case t.oauth[tenant] != nil:
	case s.OAuth.SignIn != nil:
		t.oauth[tenant] = auth.NewPerson(s.pool.ctx, s.OAuth.client(), url, s.http, s.pool.onSecret, s.pool.browser)
	default:
		t.oauth[tenant] = auth.NewOAuth(s.OAuth.client(), url, s.http, s.pool.onSecret)
	}
	return t.oauth[tenant]
}

// storedSignIn returns the tenant's stored sign-in. For a server that is shared across tenants, tenant is "".
func (t *tokenSources) storedSignIn(tenant, url string) *auth.Stored {
	t.mu.Lock()
	defer t.mu.Unlock()
	if signIn := t.stored[tenant]; signIn != nil {
		return signIn
	}
	s := t.server
	var client auth.Client
	if s.OAuth != nil {
		client = s.OAuth.client()
	}
	account := Account{Server: s.Name, Tenant: tenant, URL: url}
	onChange := func() { s.restartTenant(tenant) }
	t.stored[tenant] = auth.NewStored(s.pool.ctx, s.pool.signIns, account, client, s.http, s.pool.onSecret, onChange)
	return t.stored[tenant]
}

// storedSignIns returns the stored sign-ins of all tenants that have used the server.
func (t *tokenSources) storedSignIns() []*auth.Stored {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Collect(maps.Values(t.stored))
}

// eachPerson calls do for each source that gets its tokens through a [SignIn].
func (t *tokenSources) eachPerson(do func(*auth.Person)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, source := range t.oauth {
		if person, ok := source.(*auth.Person); ok {
			do(person)
		}
	}
}
