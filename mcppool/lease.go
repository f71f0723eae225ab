package mcppool

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/runnel-dev/runnel/mcppool/internal/wire"
)

// Lease lets one owner use a connection, and keeps the pool from closing it. If the connection is lost, the lease
// moves to the one that replaces it. A Lease is safe for concurrent use.
type Lease struct {
	slot     *slot
	owner    Caller
	released atomic.Bool
}

// Release ends the lease, and does nothing if it has ended already. A session's or a run's connection stays open
// for the next lease, until it has been idle for IdleTimeout or [Pool.EndSession] or [Pool.EndRun] is called.
func (l *Lease) Release() {
	if !l.released.Swap(true) {
		l.slot.server.release(l.slot)
	}
}

// Scope returns the server's scope.
func (l *Lease) Scope() Scope { return l.slot.server.Scope }

// Retired reports whether an update has changed or removed the server since the lease began.
func (l *Lease) Retired() bool { return l.slot.server.retired() }

// Catalog returns the server's tools. The pointer changes only when they do.
func (l *Lease) Catalog() *Catalog { return l.slot.state.Load().catalog }

// Instance identifies the process or HTTP session behind the lease, uniquely across hosts. If it differs from
// before, any state that the server kept for the owner is gone. It is empty for an HTTP server without sessions,
// which keeps no such state.
func (l *Lease) Instance() string { return l.slot.state.Load().instance }

// Ready waits until the lease has a connection to a server that is not suspected of being down. A server is
// suspected from the moment that an HTTP call to it fails until it answers the health check that follows. It is
// worth waiting for that, because a call to a server that is going down would have an unknown outcome. Unless ctx
// has a [Wait], Ready waits for at most WaitTimeout.
func (l *Lease) Ready(ctx context.Context) error {
	if l.IsReady() {
		return nil
	}
	s := l.slot.server
	wait := waitOf(ctx)
	if wait == nil {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, s.WaitTimeout)
		defer cancel()
	}
	for {
		state, err := l.slot.await(ctx, throughFailures)
		if err != nil {
			return err
		}
		doubt := state.conn.Doubt()
		if doubt == nil {
			return nil
		}
		wait.report(s.unavailable(doubt.Cause))
		select {
		case <-doubt.Settled:
		case <-state.conn.Done():
		case <-state.replaced:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// IsReady reports whether the lease has not been released and [Lease.Ready] would return at once.
func (l *Lease) IsReady() bool {
	state := l.slot.state.Load()
	return state.up() && state.conn.Doubt() == nil && !l.released.Load()
}

// WriteLimit returns how many calls may have the write lock at once, or 0 if the tool needs no write lock.
func (l *Lease) WriteLimit(tool string) int {
	if l.slot.writeLock == nil {
		return 0
	}
	if t := l.Catalog().byName[tool]; t != nil && t.ReadOnly {
		return 0
	}
	return l.slot.server.MaxConcurrentWrites
}

// Turn takes the server's write lock for a call to the tool. Call done after the call, to give the lock back. Turn
// returns at once if the tool needs no write lock. Otherwise it waits for at most WaitTimeout, unless ctx has a
// [Wait]. Its errors match [ErrNotSent].
func (l *Lease) Turn(ctx context.Context, tool string) (done func(), err error) {
	if l.WriteLimit(tool) == 0 {
		return func() {}, nil
	}
	s := l.slot.server
	wait := waitOf(ctx)
	// The wait also ends when the slot closes.
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stop := context.AfterFunc(l.slot.ctx, func() { cancel(nil) })
	defer stop()
	if wait == nil {
		timer := time.AfterFunc(s.WaitTimeout, func() { cancel(errWaitedOut) })
		defer timer.Stop()
	}

	background := wait != nil && wait.Background
	done, err = l.slot.writeLock.Take(ctx, background, func() {
		wait.report(fmt.Errorf("MCP server %q limits its writes, and %w", s.Name, ErrBusy))
	})
	switch {
	case err == nil:
		return done, nil
	case l.slot.ctx.Err() != nil:
		err = ErrClosed
	case errors.Is(context.Cause(ctx), errWaitedOut):
		err = fmt.Errorf("other writes kept the write lock for %v", s.WaitTimeout)
	}
	return nil, l.callError(tool, wire.NotSent(err))
}
