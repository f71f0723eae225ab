package mcppool

import (
	"context"
	"errors"
	"sync"
	"time"
)

// Wait changes how one caller waits for connections and write turns. See [WithWait].
type Wait struct {
	// Background lets other callers take the write turn first. Every eighth turn still goes to
	// a background caller.
	Background bool
	// OnWait is told what the caller waits for, when a wait begins and when its cause changes. The
	// cause matches [ErrBusy] or [ErrFull], or else says why the server cannot be used. It runs on the
	// caller's goroutine, and may be nil.
	OnWait func(cause error)
}

type waitKey struct{}

// WithWait returns a context for a caller that sets its own limit on waiting, by ending the context.
// WaitTimeout then bounds only its wait for a place under MaxConnections. Its wait for a connection
// also ends when an update replaces the server.
func WithWait(ctx context.Context, wait Wait) context.Context {
	return context.WithValue(ctx, waitKey{}, &wait)
}

// waitOf returns the context's Wait, or nil.
func waitOf(ctx context.Context) *Wait {
	wait, _ := ctx.Value(waitKey{}).(*Wait)
	return wait
}

func (w *Wait) report(cause error) {
	if w != nil && w.OnWait != nil {
		w.OnWait(cause)
	}
}

var errStarting = errors.New("it has not finished starting")

// Ready waits until the lease has a connection that is not in doubt. A connection is in doubt from an
// HTTP call that failed until the health check that follows, because a call sent to a server that is
// going down would have an unknown outcome. Without a [Wait] it waits for at most WaitTimeout.
func (l *Lease) Ready(ctx context.Context) error {
	s, wait := l.slot.server, waitOf(ctx)
	if wait == nil {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, s.WaitTimeout)
		defer cancel()
	}
	for {
		state, err := l.slot.await(ctx, true)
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

// IsReady reports whether [Lease.Ready] would return at once.
func (l *Lease) IsReady() bool {
	state := l.slot.state.Load()
	return state.up() && state.conn.Doubt() == nil && !l.released.Load()
}

// retrySpacing is the least time between two attempts to connect that follow failed ones.
const retrySpacing = 100 * time.Millisecond

// retries spaces out the attempts of a server's failing connections, so that a thousand sessions
// which wait for it do not each knock every second. One success lets them all try.
type retries struct {
	turn chan struct{}

	mu        sync.Mutex
	connected chan struct{} // closed at the next success; nil if nobody waits
}

func newRetries() *retries { return &retries{turn: make(chan struct{}, 1)} }

func (r *retries) await(ctx context.Context) {
	r.mu.Lock()
	if r.connected == nil {
		r.connected = make(chan struct{})
	}
	connected := r.connected
	r.mu.Unlock()
	select {
	case r.turn <- struct{}{}:
		time.AfterFunc(retrySpacing, func() { <-r.turn })
	case <-connected:
	case <-ctx.Done():
	}
}

func (r *retries) succeeded() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.connected != nil {
		close(r.connected)
		r.connected = nil
	}
}
