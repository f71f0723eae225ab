package mcppool

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/runnel-dev/runnel/mcppool/internal/auth"
	"github.com/runnel-dev/runnel/mcppool/internal/wire"
	"github.com/runnel-dev/runnel/mcppool/internal/writelock"
)

// server is one configured server and all of its connections.
type server struct {
	Server
	pool       *Pool
	perTenant  bool // the settings mention ${tenant}
	perUser    bool // see NeedsUser
	dirPerUser bool // Dir mentions ${user}
	keptWarm   int  // see warmPerTenant
	http       *http.Transport
	// open holds a token for each connection until it has fully closed, so that
	// MaxConnections also counts processes that are still draining or exiting.
	open     chan struct{}
	retries  *retries
	retiring chan struct{} // closed when retired is set

	building sync.Mutex
	catalog  atomic.Pointer[Catalog] // the latest, reused by every connection that lists the same tools

	mu      sync.Mutex
	slots   map[slotKey]*slot
	serial  int           // makes unique keys
	vacancy chan struct{} // closed when a slot falls idle or goes; nil if nobody waits
	retired bool

	oauth       map[string]auth.Source      // by tenant
	stored      map[string]*auth.Stored     // by tenant
	writeQueues map[string]*writelock.Queue // by the key of their locks

	protocol string
	restarts int
	lastErr  error
	failing  bool
}

func newServer(p *Pool, settings Server) *server {
	s := &server{
		Server:      settings,
		pool:        p,
		perTenant:   settings.mentions(tenantVariable),
		perUser:     settings.NeedsUser(),
		dirPerUser:  strings.Contains(settings.Dir, userVariable),
		keptWarm:    settings.warmPerTenant(),
		open:        make(chan struct{}, settings.MaxConnections),
		retries:     newRetries(),
		retiring:    make(chan struct{}),
		slots:       map[slotKey]*slot{},
		oauth:       map[string]auth.Source{},
		stored:      map[string]*auth.Stored{},
		writeQueues: map[string]*writelock.Queue{},
	}
	if s.Transport != TransportStdio {
		s.http = wire.NewHTTPTransport(s.URL)
	}
	return s
}

// identity returns whose connections and catalogs the caller may use.
func (s *server) identity(c Caller) (identity, error) {
	switch {
	case s.ShareAcrossTenants:
		return identity{}, nil
	case s.perTenant && !plainTenant.MatchString(c.Tenant):
		return identity{}, fmt.Errorf(`tenant %q cannot stand for %s: use letters, digits, "_", "-" and single "."`,
			c.Tenant, tenantVariable)
	case !s.perUser:
		return identity{tenant: c.Tenant}, nil
	case c.User == "" && s.UserTokenURL != "":
		return identity{}, errors.New("it takes each user's own token, and the caller names no user")
	case c.User == "":
		return identity{}, errors.New("each user has their own connection to it, and the caller names no user")
	}
	return identity{tenant: c.Tenant, user: c.User}, nil
}

// keepsWarm reports whether the identity's shared connection or spares never idle out.
func (s *server) keepsWarm(id identity) bool {
	return s.keptWarm > 0 && (s.ShareAcrossTenants || slices.Contains(s.pool.tenants, id.tenant))
}

// prestart starts what the pool's tenants will need first.
func (s *server) prestart() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.prestartLocked()
}

func (s *server) prestartLocked() {
	if s.keptWarm == 0 {
		return
	}
	for _, tenant := range s.pool.tenants {
		s.prepareLocked(tenant, s.keptWarm)
	}
}

// prepareLocked starts the tenant's shared connection, or so many spares, as far as there is room.
func (s *server) prepareLocked(tenant string, spares int) {
	id, err := s.identity(Caller{Tenant: tenant})
	if err != nil {
		return // Acquire will say why.
	}
	if key := (slotKey{identity: id}); s.Scope != ScopeShared {
		s.replenishLocked(id, spares)
	} else if s.slots[key] == nil && s.hasRoomLocked() {
		s.idleLocked(s.startLocked(key))
	}
}

func (s *server) warm(ctx context.Context) error {
	s.mu.Lock()
	s.prestartLocked()
	// If none is kept warm, one connection proves that the server starts.
	for _, tenant := range s.pool.tenants {
		if len(s.slots) == 0 {
			s.prepareLocked(tenant, 1)
		}
	}
	slots := slices.Collect(maps.Values(s.slots))
	s.mu.Unlock()

	var first error
	for _, sl := range slots {
		// A slot that was closed meanwhile says nothing about the server.
		if _, err := sl.await(ctx, false); first == nil && err != nil &&
			(sl.ctx.Err() == nil || s.pool.ctx.Err() != nil) {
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
	if ended {
		s.prestartLocked() // The cap may have kept a spare from starting.
	}
}

func (s *server) holds(c Caller) bool {
	key, err := s.key(c)
	s.mu.Lock()
	defer s.mu.Unlock()
	return err == nil && key.held() && s.slots[key] != nil
}

// retire closes each connection once its leases are released, and opens no more.
func (s *server) retire() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.retired {
		s.retired = true
		close(s.retiring)
	}
	s.eachPersonLocked((*auth.Person).StopAsking)
	for _, sl := range s.slots {
		s.removeLocked(sl)
	}
}

func (s *server) eachPersonLocked(do func(*auth.Person)) {
	for _, source := range s.oauth {
		if person, ok := source.(*auth.Person); ok {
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
