package mcppool

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/runnel-dev/runnel/mcppool/internal/auth"
)

// Pool holds the connections to a set of servers. It is safe for concurrent use.
type Pool struct {
	logger   *slog.Logger
	tenants  []string
	onSecret func(string)
	lockDir  string
	browser  auth.Browser
	signIns  *auth.SignIns // nil without WithSignIns

	ctx     context.Context // ends every connection
	cancel  context.CancelCauseFunc
	running sync.WaitGroup

	staging  sync.Mutex                         // held from Stage to Commit or Abort
	updating sync.Mutex                         // keeps servers from starting while the pool closes
	servers  atomic.Pointer[map[string]*server] // replaced, never changed
	staged   map[string]*server                 // guarded by updating
}

// New checks the settings and starts connecting, in the background, to every
// server that is not lazy. Call Close when done.
func New(servers []Server, opts ...Option) (*Pool, error) {
	p := &Pool{
		logger:   slog.New(slog.DiscardHandler),
		tenants:  []string{DefaultTenant},
		onSecret: func(string) {},
		browser:  auth.NewBrowser(),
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

// Close ends every connection, and any call in flight. It returns when no child
// process is left, and the tokens of any refresh under way are stored.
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

// Warm waits until the named servers are connected, spares included, and returns
// the errors of those that failed an attempt; the pool keeps trying them. With no
// names it waits for all that are not lazy, and an optional one that fails, or
// takes over 10 seconds, is no error.
func (p *Pool) Warm(ctx context.Context, names ...string) error {
	return p.warm(ctx, names, false)
}

// Reconnect replaces every connection of the named servers, or of all, and then
// acts as Warm. Calls in flight finish on the old connections. A user whose
// [SignIn] failed is asked again.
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
			case all && s.Lazy:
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

// Acquire leases the connection that the server's scope gives this caller. While
// a required server is down it waits up to WaitTimeout, or see [WithWait]; for an optional one it
// waits only for a start, 10 seconds at most. Either way the error is an
// [*UnavailableError]. Ending ctx abandons only this caller's wait.
func (p *Pool) Acquire(ctx context.Context, server string, c Caller) (*Lease, error) {
	for {
		s, err := p.server(server)
		if err != nil {
			return nil, err
		}
		lease, err := s.acquire(ctx, c.withTenant())
		if !errors.Is(err, ErrRetired) {
			return lease, err
		}
	}
}

// EndRun closes the connections that belong to the caller's run, as soon as
// their leases are released.
func (p *Pool) EndRun(c Caller) {
	if c.Run != "" {
		p.end(holder{tenant: c.withTenant().Tenant, run: c.Run})
	}
}

// EndSession closes the connections that belong to the caller's session, as soon
// as their leases are released.
func (p *Pool) EndSession(c Caller) {
	if c.Session != "" {
		p.end(holder{tenant: c.withTenant().Tenant, session: c.Session})
	}
}

func (p *Pool) end(h holder) {
	for _, s := range *p.servers.Load() {
		if s.Scope != ScopeShared {
			s.end(h)
		}
	}
}

// Holds reports whether the pool has a connection that belongs to the caller's
// session or run, so that the caller is better served here than by another process.
func (p *Pool) Holds(c Caller) bool {
	for _, s := range *p.servers.Load() {
		if s.Scope != ScopeShared && s.holds(c.withTenant()) {
			return true
		}
	}
	return false
}
