package mcppool

import (
	"context"
	"fmt"
	"reflect"
	"sync"
)

// Staged is a set of servers that is ready to replace the pool's. Its new and changed servers are
// connecting, while the pool's callers still get the old ones. Call Commit or Abort.
type Staged struct {
	pool *Pool
	view *Pool // has the staged servers, and none of its own
	end  sync.Once
}

// Stage begins an update. Another Stage or Update waits until this one has ended.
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

func (p *Pool) stage(servers []Server) (map[string]*server, error) {
	p.updating.Lock()
	defer p.updating.Unlock()
	if p.ctx.Err() != nil {
		return nil, ErrClosed
	}
	old, next := *p.servers.Load(), make(map[string]*server, len(servers))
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
func (s *Staged) Acquire(ctx context.Context, server string, c Caller) (*Lease, error) {
	return s.view.Acquire(ctx, server, c)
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
