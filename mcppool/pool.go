package mcppool

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/runnel-dev/runnel/mcppool/internal/auth"
	"github.com/runnel-dev/runnel/mcppool/internal/wire"
)

// Pool keeps the connections to a set of servers. It is safe for concurrent use.
type Pool struct {
	logger        *slog.Logger
	tenants       []string // those to keep connections warm for
	onSecret      func(string)
	lockDir       string
	httpTransport func(serverURL string) *http.Transport
	browser       auth.Browser
	signIns       *auth.SignIns // nil without WithSignIns

	// ctx is the parent of every connection's context. Close cancels it, and then waits for running.
	ctx     context.Context
	cancel  context.CancelCauseFunc
	running sync.WaitGroup

	// servers is read without a mutex, so its map is never changed: an update stores a new one.
	servers atomic.Pointer[map[string]*server]
	// staging is held from Stage until Commit or Abort, so that only one update is under way.
	staging sync.Mutex
	// updating guards staged, and is held whenever servers are started or swapped. Close takes it so that it
	// misses none of them. Close cannot use staging, which the program may keep for a long time.
	updating sync.Mutex
	staged   map[string]*server
}

// New checks the settings and starts connecting, in the background, to every
// server that is not lazy. Call Close when done.
func New(servers []Server, opts ...Option) (*Pool, error) {
	p := &Pool{
		logger:        slog.New(slog.DiscardHandler),
		tenants:       []string{DefaultTenant},
		onSecret:      func(string) {},
		httpTransport: wire.NewHTTPTransport,
		browser:       auth.NewBrowser(),
	}
	for _, opt := range opts {
		opt(p)
	}
	p.ctx, p.cancel = context.WithCancelCause(context.Background())
	p.servers.Store(&map[string]*server{})
	if err := p.Update(servers); err != nil {
		p.cancel(ErrClosed)
		return nil, err
	}
	return p, nil
}

// Update replaces the set of servers. An unchanged server keeps its connections.
// A changed or removed one serves its open leases as before, then closes. On an
// error nothing changes. To try the new servers first, see [Pool.Stage].
func (p *Pool) Update(servers []Server) error {
	staged, err := p.Stage(servers)
	if err != nil {
		return err
	}
	staged.Commit()
	return nil
}

// Close ends every connection and any call in flight. It returns when no child process is left. If a stored
// sign-in is being refreshed, it also waits until the new tokens are stored.
func (p *Pool) Close() error {
	p.updating.Lock()
	p.cancel(ErrClosed)
	retireExcept(*p.servers.Load(), nil)
	retireExcept(p.staged, nil)
	p.updating.Unlock()
	p.running.Wait()
	if p.signIns != nil {
		p.signIns.AwaitRefreshes()
	}
	return nil
}

// Names returns the names of the servers, sorted.
func (p *Pool) Names() []string {
	return slices.Sorted(maps.Keys(*p.servers.Load()))
}

func (p *Pool) server(name string) (*server, error) {
	if p.ctx.Err() != nil {
		return nil, ErrClosed
	}
	if s := (*p.servers.Load())[name]; s != nil {
		return s, nil
	}
	return nil, fmt.Errorf("%w %q", ErrUnknownServer, name)
}

// Warm waits until the named servers are connected, spares included. It returns the errors of those whose attempt
// to connect failed; the pool keeps trying them.
//
// With no names it waits for every server that is not lazy. An optional server then gets 10 seconds, and its
// failure is not an error.
func (p *Pool) Warm(ctx context.Context, names ...string) error {
	return p.warm(ctx, names, false)
}

// Reconnect replaces every connection of the named servers, or of all servers, and then waits like [Pool.Warm].
// Calls in flight finish on the old connections. A user whose [SignIn] failed is prompted again.
func (p *Pool) Reconnect(ctx context.Context, names ...string) error {
	return p.warm(ctx, names, true)
}

func (p *Pool) warm(ctx context.Context, names []string, replace bool) error {
	all := len(names) == 0
	if all {
		names = p.Names()
	}
	errs := make([]error, len(names))
	var wg sync.WaitGroup
	for i, name := range names {
		s, err := p.server(name)
		if err != nil {
			errs[i] = err
			continue
		}
		wg.Go(func() {
			s.restart(replace)
			switch {
			case all && s.Lazy: // It connects on first use.
			case all && s.Optional:
				brief, cancel := context.WithTimeout(ctx, optionalStart)
				defer cancel()
				if s.warm(brief) != nil {
					errs[i] = ctx.Err()
				}
			default:
				errs[i] = s.warm(ctx)
			}
		})
	}
	wg.Wait()
	return errors.Join(errs...)
}

// Acquire leases the connection that the server's scope gives the owner. Release the lease when done.
//
// While a required server is down, Acquire waits for up to WaitTimeout; [WithWait] changes that. For an optional
// server it waits only while the server is starting, and for 10 seconds at most. In both cases the error is an
// [*UnavailableError]. Ending ctx ends only this wait: the pool goes on connecting.
func (p *Pool) Acquire(ctx context.Context, server string, owner Caller) (*Lease, error) {
	for {
		s, err := p.server(server)
		if err != nil {
			return nil, err
		}
		lease, err := s.acquire(ctx, owner.withTenant())
		// If an update has just replaced the server, the next pass finds its successor.
		if !errors.Is(err, ErrRetired) {
			return lease, err
		}
	}
}

// EndRun closes the connections that belong to the owner's run, as soon as
// their leases are released.
func (p *Pool) EndRun(owner Caller) {
	if owner.Run != "" {
		p.end(dedication{tenant: owner.withTenant().Tenant, run: owner.Run})
	}
}

// EndSession closes the connections that belong to the owner's session, as soon
// as their leases are released.
func (p *Pool) EndSession(owner Caller) {
	if owner.Session != "" {
		p.end(dedication{tenant: owner.withTenant().Tenant, session: owner.Session})
	}
}

// EndUser closes the connections that were opened for the owner's user, as soon
// as their leases are released.
func (p *Pool) EndUser(owner Caller) {
	if owner.User == "" {
		return
	}
	user := identity{tenant: owner.withTenant().Tenant, user: owner.User}
	for _, s := range *p.servers.Load() {
		s.end(func(key slotKey) bool { return key.identity == user })
	}
}

func (p *Pool) end(to dedication) {
	for _, s := range *p.servers.Load() {
		if s.Scope != ScopeShared {
			s.end(func(key slotKey) bool { return key.dedication == to })
		}
	}
}

// Holds reports whether the pool has a connection that belongs to the owner's session or run. The server may keep
// state for that connection, so the owner's work is better done in this process than in another.
func (p *Pool) Holds(owner Caller) bool {
	for _, s := range *p.servers.Load() {
		if s.Scope != ScopeShared && s.hasDedicated(owner.withTenant()) {
			return true
		}
	}
	return false
}
