package config

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/runnel-dev/runnel/internal/base/trust"
	"github.com/runnel-dev/runnel/internal/config/document"
	"github.com/runnel-dev/runnel/internal/service"
)

// This file loads the tenants and auth sections, whose types are in access.go.

var keyHash = regexp.MustCompile(`^sha256:[0-9a-f]{64}$`)

func (l *loader) loadTenants(section document.Node, tenants map[string]Tenant) {
	if !section.Written() {
		return
	}
	l.Tenants = map[string]Tenant{}
	for name, tenant := range tenants {
		checkName(section.Key(name), name)
		l.checkAgents(section.Key(name).Key("agents"), tenant.Agents)
		tenant.MaxQueued = cmp.Or(tenant.MaxQueued, openTenant.MaxQueued)
		tenant.MaxBatchItems = cmp.Or(tenant.MaxBatchItems, openTenant.MaxBatchItems)
		tenant.MaxStreams = cmp.Or(tenant.MaxStreams, openTenant.MaxStreams)
		l.Tenants[name] = tenant
	}
}

func (l *loader) checkAgents(list document.Node, names []string) {
	for i, name := range names {
		if name != "*" {
			checkKey(list.Index(i), "agent", name, l.Agents)
		}
	}
}

// tenant checks and returns the tenant that a place names. If the key is absent, that is the default tenant. An
// empty name is a mistake, since it may come from an empty variable.
func (l *loader) tenant(at document.Node, name string) string {
	if !at.Present() {
		name = service.DefaultTenant
	}
	checkName(at, name)
	if l.Tenants != nil {
		checkKey(at, "tenant", name, l.Tenants)
	}
	return name
}

func (l *loader) loadAuth(section document.Node, auth Auth, hasClientCA bool) {
	auth.declared = len(section.Keys()) > 0
	l.loadAPIKeys(section.Key("api_keys"), auth.APIKeys)
	subjects := map[string]bool{}
	for i := range auth.ClientCerts {
		at := section.Key("client_certs").Index(i)
		cert := &auth.ClientCerts[i]
		checkUnique(at, "subject", cert.Subject, subjects)
		cert.Tenant = l.tenant(at.Key("tenant"), cert.Tenant)
		notEmpty(at.Key("scopes"), cert.Scopes)
		if !hasClientCA {
			section.Key("client_certs").Errorf("needs tls.client_ca")
		}
	}
	if auth.JWT != nil {
		loadJWT(section.Key("jwt"), auth.JWT)
	}
	l.Auth = auth
}

func (l *loader) loadAPIKeys(list document.Node, keys []APIKey) {
	names := map[string]bool{}
	hashes := map[string]bool{}
	for i := range keys {
		at := list.Index(i)
		if !at.IsMapping() {
			continue // decoding has reported it
		}
		key := &keys[i]
		key.Hash = strings.ToLower(key.Hash)
		if !keyHash.MatchString(key.Hash) {
			const want = "sha256: and 64 hexadecimal digits, never the key itself: use `runnel keys create`"
			at.Key("hash").Errorf("expected %s", want)
		}
		checkUnique(at, "name", key.Name, names)
		checkUnique(at, "hash", key.Hash, hashes)
		key.Tenant = l.tenant(at.Key("tenant"), key.Tenant)
		notEmpty(at.Key("scopes"), key.Scopes)
		if key.User == "" && at.Key("user").Present() {
			at.Key("user").Errorf("cannot be empty")
		}
	}
}

// checkUnique reports a list's entry if an earlier one had the same value under key. It adds the value to seen.
func checkUnique(entry document.Node, key, value string, seen map[string]bool) {
	if seen[value] {
		entry.Key(key).Errorf("another entry has the same %s", key)
	}
	seen[value] = true
}

func loadJWT(at document.Node, jwt *JWT) {
	u := checkURL(at.Key("jwks_url"), jwt.JWKSURL)
	if u != nil && u.Scheme == "http" && !trust.Loopback(u.Hostname()) {
		at.Key("jwks_url").Errorf("must be https unless it is on loopback: whoever can alter these keys can sign in")
	}
	audience := at.Key("audience")
	switch {
	case audience.Present() && jwt.Audience == "":
		audience.Errorf("cannot be empty")
	case at.IsMapping() && !audience.Present() && !at.Key("client_ids").Present():
		audience.Errorf("is required, unless client_ids is set")
	}
	// These may come from empty variables. An empty client ID would match a token that has none, and an empty
	// prefix would turn another application's scope "admin" into Runnel's.
	noneEmpty(at.Key("client_ids"), jwt.ClientIDs)
	noneEmpty(at.Key("scope_prefix"), jwt.ScopePrefixes)

	jwt.TenantClaim = cmp.Or(jwt.TenantClaim, "tenant")
	if cmp.Or(jwt.ScopeClaims...) == "" {
		jwt.ScopeClaims = []string{"scope"}
	}
	if len(jwt.ScopePrefixes) == 0 {
		jwt.ScopePrefixes = []string{"runnel:", "runnel/", "runnel."}
	}
}

// noneEmpty refuses an empty list, and an empty value in one.
func noneEmpty(at document.Node, list []string) {
	notEmpty(at, list)
	if at.Whole() && slices.Contains(list, "") {
		at.Errorf("cannot be empty")
	}
}

// notEmpty refuses a list that is written and has no items.
func notEmpty(at document.Node, list []string) {
	if at.Present() && len(list) == 0 {
		at.Errorf("cannot be empty")
	}
}
