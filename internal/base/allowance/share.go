package allowance

import (
	"context"
	"errors"
	"sync/atomic"
	"time"
)

// briefWait is how long WaitBriefly waits. It is several times stallTime, so that stalled work is cut first.
const briefWait = 10 * time.Second

// ErrNoRoom says that work was not admitted. The same work may be admitted later.
var ErrNoRoom = errors.New("there is no room in memory just now")

// Share is the part of an allowance that one piece of work holds. It is safe for concurrent use.
type Share struct {
	of    *Allowance
	held  atomic.Int64 // changed only under the allowance's mutex
	owner string       // guarded by that mutex
}

// NewShare returns a share that holds nothing yet. Call Release when the work is done.
func (a *Allowance) NewShare() *Share {
	if a == nil {
		return nil
	}
	return &Share{of: a}
}

// Another returns a new share of the same allowance, for a part of the work that runs beside the rest.
func (s *Share) Another() *Share {
	if s == nil {
		return nil
	}
	s.of.mu.Lock()
	defer s.of.mu.Unlock()
	return &Share{of: s.of, owner: s.owner}
}

// SetOwner says whose work the share is for, such as a tenant's.
func (s *Share) SetOwner(owner string) {
	if s == nil {
		return
	}
	s.of.mu.Lock()
	defer s.of.mu.Unlock()
	s.owner = owner
}

// Held returns the size of the share.
func (s *Share) Held() int64 {
	if s == nil {
		return 0
	}
	return s.held.Load()
}

// Try gives the share a new size if it can have that at once, and reports whether it has. Shrinking always succeeds.
func (s *Share) Try(bytes int64) bool { return s.change(bytes, false) }

// Force gives the share a new size even if there is no room. It is for bytes that are in memory already.
func (s *Share) Force(bytes int64) { s.change(bytes, true) }

// Release gives up all that the share holds. The share may be used again.
func (s *Share) Release() { s.change(0, true) }

func (s *Share) change(bytes int64, force bool) bool {
	if s == nil || bytes == s.held.Load() {
		return true
	}
	a := s.of
	bytes = min(bytes, a.mostLarge)
	a.mu.Lock()
	held := s.held.Load()
	allowed := force || a.mayResize(held, bytes)
	if allowed {
		a.resize(s, bytes)
	}
	a.serveAndUnlock(bytes < held)
	return allowed
}

// Wait returns once the share has a new size, or with the cause of ctx. The share holds nothing while it waits, so
// the caller must have let go of whatever it stood for.
func (s *Share) Wait(ctx context.Context, bytes int64) error {
	if s.Try(bytes) {
		return nil
	}
	a := s.of
	w := &waiter{share: s, bytes: min(bytes, a.mostLarge), granted: make(chan struct{})}
	a.mu.Lock()
	a.resize(s, 0)
	a.join(w)
	a.serveAndUnlock(true)
	select {
	case <-w.granted:
		return nil
	case <-ctx.Done():
	}
	a.mu.Lock()
	a.leave(w)
	a.resize(s, 0) // it may have been granted at the same moment
	a.serveAndUnlock(true)
	return context.Cause(ctx)
}

// WaitBriefly is Wait for work that can be refused. After a few seconds it returns [ErrNoRoom].
func (s *Share) WaitBriefly(ctx context.Context, bytes int64) error {
	if s.Try(bytes) {
		return nil
	}
	ctx, cancel := context.WithTimeoutCause(ctx, briefWait, ErrNoRoom)
	defer cancel()
	return s.Wait(ctx, bytes)
}

type shareKey struct{}

// WithShare returns a context for the work that holds a share.
func WithShare(ctx context.Context, s *Share) context.Context {
	return context.WithValue(ctx, shareKey{}, s)
}

// ShareOf returns the share of the work that a context is for, or nil.
func ShareOf(ctx context.Context) *Share {
	s, _ := ctx.Value(shareKey{}).(*Share)
	return s
}
