package mcppool

import (
	"context"
	"fmt"
	"reflect"
	"sync"
)

// Staged is a set of servers that is ready to replace the pool's. Its new and changed servers are already
// connecting, while [Pool.Acquire] still leases the old ones. Call Commit or Abort.
type Staged struct {
	pool *Pool
	// view is a Pool with only the staged servers and a context, which is all that Warm, Status and Acquire use.
	view *Pool
	end  sync.Once
}

// Stage begins an update, so that the new servers can be tried before they are used. Another Stage or Update waits
// until this one has been committed or aborted.
func (p *Pool) Stage(servers []Server) (*Staged, error) {
	p.staging.Lock()
	next, err := p.stage(servers)
	if err != nil {
		p.staging.Unlock()
		return nil, err
	}
	view := &Pool{ctx: p.ctx}
	view.servers.Store(&next)
	return &Staged{pool: p, view: view}, nil
}

// stage checks the settings, and starts the servers that are new or changed.
func (p *Pool) stage(servers []Server) (map[string]*server, error) {
	p.updating.Lock()
	defer p.updating.Unlock()
	if p.ctx.Err() != nil {
		return nil, ErrClosed
	}
	old := *p.servers.Load()
	next := make(map[string]*server, len(servers))
	for _, settings := range servers {
		if err := settings.Validate(); err != nil {
			return nil, err
		}
		if settings.OAuth != nil && settings.OAuth.StoredSignIn != nil && p.signIns == nil {
			return nil, fmt.Errorf("MCP server %q: %w", settings.Name, errNoSignInStore)
		}
		if next[settings.Name] != nil {
			return nil, fmt.Errorf("MCP server %q is defined twice", settings.Name)
		}
		settings = settings.clone().withDefaults(len(p.tenants))
		if s := old[settings.Name]; s != nil && reflect.DeepEqual(s.Server, settings) {
			next[settings.Name] = s
		} else {
			next[settings.Name] = newServer(p, settings)
		}
	}
	p.staged = next
	for name, s := range next {
		if old[name] != s {
			s.prestart()
		}
	}
	return next, nil
}

// Warm is [Pool.Warm] for the staged servers.
func (s *Staged) Warm(ctx context.Context, names ...string) error { return s.view.Warm(ctx, names...) }

// Status is [Pool.Status] for the staged servers.
func (s *Staged) Status() []Status { return s.view.Status() }

// Acquire is [Pool.Acquire] for the staged servers.
func (s *Staged) Acquire(ctx context.Context, server string, owner Caller) (*Lease, error) {
	return s.view.Acquire(ctx, server, owner)
}

// Commit gives the pool the staged servers. Those that they replace serve their open leases, then close.
func (s *Staged) Commit() {
	s.finish(func(old, next map[string]*server) {
		s.pool.servers.Store(&next)
		retireExcept(old, next)
	})
}

// Abort closes the servers that were staged, and leaves the pool as it was. After Commit it does nothing.
func (s *Staged) Abort() {
	s.finish(func(old, next map[string]*server) { retireExcept(next, old) })
}

// finish ends the update, unless it has ended already.
func (s *Staged) finish(apply func(old, next map[string]*server)) {
	s.end.Do(func() {
		p := s.pool
		defer p.staging.Unlock()
		p.updating.Lock()
		defer p.updating.Unlock()
		apply(*p.servers.Load(), p.staged)
		p.staged = nil
		s.view.servers.Store(&map[string]*server{})
	})
}

// retireExcept retires the servers that are not among those kept.
func retireExcept(servers, kept map[string]*server) {
	for name, s := range servers {
		if kept[name] != s {
			s.retire()
		}
	}
}
