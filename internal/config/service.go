package config

import (
	"cmp"
	"encoding/base64"
	"regexp"
	"slices"
	"strings"

	"github.com/runnel-dev/runnel/internal/base/trust"
	"github.com/runnel-dev/runnel/internal/config/document"
)

var (
	keyPrefix = regexp.MustCompile(`^[A-Za-z0-9._:-]{1,64}$`)
	keyHash   = regexp.MustCompile(`^sha256:[0-9a-f]{64}$`)
)

func (l *loader) loadWorker(at document.Node, w Worker) {
	for kind, command := range w.HarnessCommands {
		checkKey(at.Key("harness_commands").Key(kind), "harness", kind, harnessProviders)
		w.HarnessCommands[kind] = l.program(command)
	}
	l.Worker = w
}

func (l *loader) loadStore(at document.Node, s Store) {
	if s.MaxMemory < 1<<20 {
		at.Key("max_memory").Errorf("must be at least 1MiB")
	}
	if !keyPrefix.MatchString(s.Prefix) {
		at.Key("prefix").Errorf(`expected 1 to 64 letters, digits, ".", "_", ":" or "-"`)
	}
	s.MaxMemorySet = at.Key("max_memory").Present()
	s.PasswordFile = l.path(s.PasswordFile)
	s.TLS.CA = l.path(s.TLS.CA)
	l.keyPair(at.Key("tls"), &s.TLS.Cert, &s.TLS.Key)
	l.Store = s
}

func (l *loader) loadListeners(root document.Node, tls TLS, http HTTP) {
	at := root.Key("tls")
	l.keyPair(at, &tls.Cert, &tls.Key)
	tls.ClientCA = l.path(tls.ClientCA)
	if at.Key("client_ca").Present() && !at.Key("cert").Present() {
		at.Key("client_ca").Errorf("needs cert and key")
	}
	for i, host := range http.AllowedHosts {
		if host == "" || strings.ContainsAny(host, "/ ") {
			root.Key("http").Key("allowed_hosts").Index(i).Errorf("expected a host name, not a URL")
		}
	}
	l.TLS, l.HTTP = tls, http
}

// keyPair demands both files or neither. An empty variable must not turn TLS off.
func (l *loader) keyPair(at document.Node, cert, key *string) {
	for name, path := range map[string]*string{"cert": cert, "key": key} {
		if *path == "" && (at.Key("cert").Present() || at.Key("key").Present()) {
			at.Key(name).Errorf("is required: cert and key go together")
		} else if strings.Contains(*path, "-----BEGIN") {
			at.Key(name).Errorf("expected the path of a PEM file, not its content")
		}
		*path = l.path(*path)
	}
}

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

// tenant checks a tenant's name. Only an absent one is the default: an empty one is a mistake.
func (l *loader) tenant(at document.Node, name string) string {
	if !at.Present() {
		name = DefaultTenant
	}
	checkName(at, name)
	if l.Tenants != nil {
		checkKey(at, "tenant", name, l.Tenants)
	}
	return name
}

func (l *loader) loadAuth(section document.Node, auth Auth, hasClientCA bool) {
	auth.declared = len(section.Keys()) > 0
	seen := map[[2]string]bool{}
	unique := func(entry document.Node, key, value string) {
		if seen[[2]string{key, value}] {
			entry.Key(key).Errorf("another entry has the same %s", key)
		}
		seen[[2]string{key, value}] = true
	}
	for i := range auth.APIKeys {
		at, key := section.Key("api_keys").Index(i), &auth.APIKeys[i]
		if !at.IsMapping() {
			continue
		}
		key.Hash = strings.ToLower(key.Hash)
		if !keyHash.MatchString(key.Hash) {
			at.Key("hash").
				Errorf("expected sha256: and 64 hexadecimal digits, never the key itself: use `runnel keys create`")
		}
		unique(at, "name", key.Name)
		unique(at, "hash", key.Hash)
		key.Tenant = l.tenant(at.Key("tenant"), key.Tenant)
		notEmpty(at.Key("scopes"), key.Scopes)
		if key.User == "" && at.Key("user").Present() {
			at.Key("user").Errorf("cannot be empty")
		}
	}
	for i := range auth.ClientCerts {
		at, cert := section.Key("client_certs").Index(i), &auth.ClientCerts[i]
		unique(at, "subject", cert.Subject)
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

func loadJWT(at document.Node, jwt *JWT) {
	u := checkURL(at.Key("jwks_url"), jwt.JWKSURL)
	if u != nil && u.Scheme == "http" && !trust.Loopback(u.Hostname()) {
		at.Key("jwks_url").Errorf("must be https unless it is on loopback: whoever can alter these keys can sign in")
	}
	switch audience := at.Key("audience"); {
	case audience.Present() && jwt.Audience == "":
		audience.Errorf("cannot be empty")
	case at.IsMapping() && !audience.Present() && !at.Key("client_ids").Present():
		audience.Errorf("is required, unless client_ids is set")
	}
	// An empty variable must not stand for a token's missing client_id, or make bare words scopes.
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

func notEmpty(at document.Node, list []string) {
	if at.Present() && len(list) == 0 {
		at.Errorf("cannot be empty")
	}
}

func (l *loader) loadWebhooks(section document.Node, hooks map[string]Webhook) {
	for name, hook := range hooks {
		at := section.Key(name)
		checkName(at, name)
		checkURL(at.Key("url"), hook.URL)
		l.loadWebhookSecrets(at.Key("secret"), hook.Secrets)
		l.found.address(hook.URL)

		notEmpty(at.Key("events"), hook.Events)
		notEmpty(at.Key("tenants"), hook.Tenants)
		notEmpty(at.Key("agents"), hook.Agents)
		if hook.Events == nil {
			hook.Events = []string{RunFinished, RunWaiting, BatchFinished, BatchPaused}
		}
		for i, tenant := range hook.Tenants {
			l.tenant(at.Key("tenants").Index(i), tenant)
		}
		l.checkAgents(at.Key("agents"), hook.Agents)
		if slices.Contains(hook.Agents, "*") {
			hook.Agents = nil
		}
		hooks[name] = hook
	}
	l.Webhooks = hooks
}

func (l *loader) loadWebhookSecrets(at document.Node, secrets []string) {
	notEmpty(at, secrets)
	for i := range secrets {
		secrets[i] = strings.TrimSpace(secrets[i])
		encoded, prefixed := strings.CutPrefix(secrets[i], "whsec_")
		key, err := base64.StdEncoding.DecodeString(encoded)
		if at.Whole() && (!prefixed || err != nil || len(key) < 24) {
			at.Errorf("expected whsec_ and at least 24 bytes in base64, as from: echo whsec_$(openssl rand -base64 32)")
		}
		l.found.credential(secrets[i])
		l.found.credential(encoded)
	}
}
