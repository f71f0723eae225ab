package mcppool

import (
	"bytes"
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/runnel-dev/runnel/mcppool/internal/auth"
)

const nameSeparator = "__"

func (o *OAuth) client() auth.Client {
	return auth.Client{
		ClientID:     o.ClientID,
		ClientSecret: o.ClientSecret,
		PrivateKey:   o.PrivateKey,
		KeyID:        o.KeyID,
		Algorithm:    o.Algorithm,
		TokenURL:     o.TokenURL,
		Issuer:       o.Issuer,
		Scopes:       o.Scopes,
		Resource:     o.Resource,
		Audience:     o.Audience,
		SignIn:       (*auth.SignIn)(o.SignIn),
		StoredSignIn: (*auth.StoredSignIn)(o.StoredSignIn),
	}
}

// withDefaults fills in the settings that are zero. tenants is the number of tenants that the pool keeps
// connections warm for.
func (s Server) withDefaults(tenants int) Server {
	inferred := TransportHTTP
	connections := 1024
	writes := -1
	address, _, _ := strings.Cut(s.URL, "?")
	switch {
	case strings.HasSuffix(strings.TrimSuffix(address, "/"), "/sse"):
		inferred = TransportSSE
	case s.Command != "":
		inferred = TransportStdio
		connections = 32
		writes = 1
	}
	s.Transport = cmp.Or(s.Transport, inferred)
	s.Scope = cmp.Or(s.Scope, ScopeShared)
	s.Spares = cmp.Or(s.Spares, 1)
	if s.ShareAcrossTenants {
		tenants = min(tenants, 1)
	}
	s.MaxConnections = cmp.Or(s.MaxConnections, connections+tenants*s.warmPerTenant())
	s.MaxConcurrentWrites = cmp.Or(s.MaxConcurrentWrites, writes)
	s.IdleTimeout = cmp.Or(s.IdleTimeout, 10*time.Minute)
	s.ConnectTimeout = cmp.Or(s.ConnectTimeout, time.Minute)
	s.WaitTimeout = cmp.Or(s.WaitTimeout, 30*time.Second)
	s.CallTimeout = cmp.Or(s.CallTimeout, 5*time.Minute)
	s.HealthInterval = cmp.Or(s.HealthInterval, 30*time.Second)
	return s
}

// NeedsUser reports whether each user has their own connections, so that a
// [Caller] without a User is refused and nothing can be started in advance.
func (s Server) NeedsUser() bool {
	return s.Scope == ScopeUser || s.UserTokenURL != "" || s.mentions(userVariable)
}

// warmPerTenant returns how many connections are kept open for each of the pool's tenants.
func (s Server) warmPerTenant() int {
	switch {
	case s.Lazy || s.NeedsUser():
		return 0
	case s.Scope == ScopeShared:
		return 1
	}
	return max(s.Spares, 0)
}

// clone makes a deep copy, so that the program can change its own and pass it to Update again. Only OAuth.SignIn
// stays shared: it contains a function, so Update can compare it only by its address.
func (s Server) clone() Server {
	cloneJSON := func(v json.RawMessage) json.RawMessage { return bytes.Clone(v) }
	s.Args = slices.Clone(s.Args)
	s.Env = maps.Clone(s.Env)
	s.Headers = maps.Clone(s.Headers)
	s.UserTokenHeaders = maps.Clone(s.UserTokenHeaders)
	s.OAuth = clonePointer(s.OAuth)
	if s.OAuth != nil {
		s.OAuth.Scopes = slices.Clone(s.OAuth.Scopes)
		s.OAuth.StoredSignIn = clonePointer(s.OAuth.StoredSignIn)
	}
	s.Inject = mapValues(s.Inject, cloneJSON)
	s.Tools = mapValues(s.Tools, func(t ToolSettings) ToolSettings {
		t.ReadOnly = clonePointer(t.ReadOnly)
		t.Idempotent = clonePointer(t.Idempotent)
		t.Inject = mapValues(t.Inject, cloneJSON)
		return t
	})
	return s
}

func clonePointer[T any](p *T) *T {
	if p == nil {
		return nil
	}
	return new(*p)
}

func mapValues[V any](in map[string]V, f func(V) V) map[string]V {
	out := make(map[string]V, len(in))
	for key, value := range in {
		out[key] = f(value)
	}
	return out
}
