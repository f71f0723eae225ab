package mcppool

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/runnel-dev/runnel/mcppool/internal/auth"
	"github.com/runnel-dev/runnel/mcppool/internal/turn"
	"github.com/runnel-dev/runnel/mcppool/internal/wire"
)

// errRetired tells Acquire that an Update or Close overtook it.
var errRetired = errors.New("server retired")

// server is one configured server and all of its connections.
type server struct {
	Server
	pool      *Pool
	perTenant bool // the settings mention ${tenant}
	http      *http.Transport
	// open holds a token for each connection until it has fully closed, so that
	// MaxConnections also counts processes that are still draining or exiting.
	open chan struct{}

	building sync.Mutex
	catalog  atomic.Pointer[Catalog] // the latest, reused by every connection that lists the same tools

	mu      sync.Mutex
	slots   map[slotKey]*slot
	serial  int           // makes unique keys
	vacancy chan struct{} // closed when a slot falls idle or goes; nil if nobody waits
	retired bool
	targets map[string]*target // by tenant

	protocol string
	restarts int
	lastErr  error
	failing  bool
}

// target is what all of a tenant's connections to a server have in common.
type target struct {
	wire wire.Config
	turn *turn.Queue // nil if writes need no turn
}

func newServer(p *Pool, settings Server) *server {
	s := &server{
		Server:    settings,
		pool:      p,
		perTenant: settings.mentions(tenantVariable),
		open:      make(chan struct{}, settings.MaxConnections),
		slots:     map[slotKey]*slot{},
		targets:   map[string]*target{},
	}
	if s.Transport != TransportStdio {
		s.http = wire.NewHTTPTransport(s.URL)
	}
	return s
}

// targetLocked returns the tenant's target. Tenants whose settings are the same
// share one, and so an OAuth token and a queue of writers, though no connection.
func (s *server) targetLocked(tenant string) *target {
	if !s.perTenant {
		tenant = ""
	}
	if t := s.targets[tenant]; t != nil {
		return t
	}
	own := s.forTenant(tenant)
	t := &target{wire: wire.Config{
		Command: own.Command, Args: own.Args, Env: own.Env, Dir: own.Dir,
		URL: own.URL, SSE: own.Transport == TransportSSE, Headers: own.Headers, HTTP: s.http,
		Protocol: own.Protocol,
		// A stream held open would keep a user's token in use between calls.
		Listen: own.UserTokenURL == "",
	}}
	switch {
	case own.BearerToken != "":
		t.wire.Tokens = auth.Static(own.BearerToken)
	case own.OAuth != nil && own.OAuth.SignIn != nil:
		t.wire.Tokens = auth.NewPerson(s.pool.ctx, own.OAuth.client(), own.URL, s.http, s.pool.onSecret, s.pool.browser)
	case own.OAuth != nil:
		t.wire.Tokens = auth.NewOAuth(own.OAuth.client(), own.URL, s.http, s.pool.onSecret)
	}
	if own.MaxConcurrentWrites > 0 {
		// The server's name, the tenant and the directory are not in the key: the same
		// command can write to the same files, whoever runs it and wherever.
		key := fmt.Sprintf("%q %q %q %q", own.Command, own.Args, own.Env, own.URL)
		t.turn = turn.New(s.pool.lockDir, key, own.MaxConcurrentWrites)
	}
	s.targets[tenant] = t
	return t
}

// identity returns whose connections and catalogs the caller may use.
func (s *server) identity(c Caller) (identity, error) {
	switch {
	case s.ShareAcrossTenants:
		return identity{}, nil
	case s.perTenant && !plainTenant.MatchString(c.Tenant):
		return identity{}, fmt.Errorf(`tenant %q cannot stand for %s: use letters, digits, "_", "-" and single "."`, c.Tenant, tenantVariable)
	case s.UserTokenURL == "":
		return identity{tenant: c.Tenant}, nil
	case c.User == "":
		return identity{}, errors.New("it takes each user's own token, and the caller names no user")
	}
	return identity{tenant: c.Tenant, user: c.User}, nil
}

// keepsWarm reports whether the identity's shared connection or spares never idle out.
func (s *server) keepsWarm(id identity) bool {
	return !s.Lazy && id.user == "" && (s.ShareAcrossTenants || slices.Contains(s.pool.tenants, id.tenant))
}

// prestart starts what the pool's tenants will need first.
func (s *server) prestart() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.prestartLocked(s.Spares)
}

func (s *server) prestartLocked(spares int) {
	for _, tenant := range s.pool.tenants {
		id, err := s.identity(Caller{Tenant: tenant})
		if err != nil {
			continue // Acquire will say why.
		}
		if key := (slotKey{identity: id}); s.Scope != ScopeShared {
			s.replenishLocked(id, spares)
		} else if s.slots[key] == nil && s.hasRoomLocked() {
			s.idleLocked(s.startLocked(key))
		}
	}
}

func (s *server) warm(ctx context.Context) error {
	s.mu.Lock()
	s.prestartLocked(max(s.Spares, 1)) // Even without spares, prove that the server starts.
	slots := slices.Collect(maps.Values(s.slots))
	s.mu.Unlock()

	var first error
	for _, sl := range slots {
		// A slot that was closed meanwhile says nothing about the server.
		if _, err := sl.await(ctx, false); first == nil && err != nil && (sl.ctx.Err() == nil || s.pool.ctx.Err() != nil) {
			first = err
		}
	}
	return first
}

// restart makes failing slots, or all of them, connect afresh now.
func (s *server) restart(all bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if all {
		s.eachPersonLocked((*auth.Person).AskAgain)
	}
	for _, sl := range s.slots {
		if all || sl.state.Load().failed {
			sl.restart()
		}
	}
}

func (s *server) end(h holder) {
	s.mu.Lock()
	defer s.mu.Unlock()
	ended := false
	for key, sl := range s.slots {
		if key.holder == h {
			s.removeLocked(sl)
			ended = true
		}
	}
	if ended && !s.Lazy {
		s.prestartLocked(s.Spares) // The cap may have kept a spare from starting.
	}
}

func (s *server) holds(c Caller) bool {
	key, err := s.key(c)
	s.mu.Lock()
	defer s.mu.Unlock()
	return err == nil && s.slots[key] != nil
}

// retire closes each connection once its leases are released, and opens no more.
func (s *server) retire() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.retired = true
	s.eachPersonLocked((*auth.Person).StopAsking)
	for _, sl := range s.slots {
		s.removeLocked(sl)
	}
}

func (s *server) eachPersonLocked(do func(*auth.Person)) {
	for _, t := range s.targets {
		if person, ok := t.wire.Tokens.(*auth.Person); ok {
			do(person)
		}
	}
}

func (s *server) unavailable(err error) error {
	return &UnavailableError{Server: s.Name, Optional: s.Optional, Err: err}
}

// record notes a change in one connection, for Status.
func (s *server) record(next *state, restarted bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.failing = next.failed
	if next.conn == nil {
		s.lastErr = next.err
		return
	}
	s.protocol = next.conn.Protocol()
	if restarted {
		s.restarts++
	}
}
