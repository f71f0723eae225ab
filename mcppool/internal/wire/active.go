package wire

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"
)

// activeRequest is a request in flight. It is also the context that the transport gets, so that the code below the
// transport can find it with activeOf and note how far the request has got.
type activeRequest struct {
	context.Context
	cancel context.CancelCauseFunc
	Request
	id     int64
	isCall bool // the method is tools/call

	// sent is set once the server may have seen the request, and cleared if the server provably did not act on it.
	// It decides whether the request's error matches ErrNotSent.
	sent atomic.Bool
	post postState

	// mu guards the fields below. It and Conn.mu are never held together.
	mu        sync.Mutex
	timer     *time.Timer // enforces Timeout; nil if there is none
	ended     bool
	reports   []Progress // waiting for OnProgress
	reporting bool       // a goroutine is running deliverReports
	large     *spool     // its reply, if that is large: see large.go
	settled   bool       // it is too late for a large reply
	inputs    int        // calls of OnInput in progress
	// callbacks counts the goroutines that run OnProgress or OnInput. None is added once ended is set, so no
	// callback runs after the call has returned.
	callbacks sync.WaitGroup
}

type activeKey struct{}

func (active *activeRequest) Value(key any) any {
	if key == (activeKey{}) {
		return active
	}
	return active.Context.Value(key)
}

func activeOf(ctx context.Context) *activeRequest {
	active, _ := ctx.Value(activeKey{}).(*activeRequest)
	return active
}

// begin gives the request an ID, registers it and starts its timeout, unless the connection takes no more
// requests.
func (c *Conn) begin(active *activeRequest) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	// When life ends, abortRequests may run before usable has ended. A request that began then would never be
	// aborted.
	if c.life.Err() != nil {
		return context.Cause(c.life)
	}
	if err := c.Err(); err != nil {
		return err
	}
	c.lastID++
	active.id = c.lastID
	c.requests[active.id] = active
	if active.isCall {
		c.calls.Add(1)
	}
	if active.Timeout > 0 {
		active.timer = time.AfterFunc(active.Timeout, func() {
			active.cancel(fmt.Errorf("%w after %v", ErrTimeout, active.Timeout))
		})
	}
	return nil
}

// end unregisters the request and waits for its callbacks. If its HTTP stream is still open, that gets
// drainTimeout to end before the request's context is cancelled.
func (c *Conn) end(active *activeRequest) {
	c.mu.Lock()
	delete(c.requests, active.id)
	c.mu.Unlock()

	active.mu.Lock()
	active.ended = true
	draining := active.post.unread() && active.inputs == 0
	if active.timer != nil {
		active.timer.Stop()
	}
	active.mu.Unlock()
	if draining {
		time.AfterFunc(drainTimeout, func() { active.cancel(nil) })
	} else {
		active.cancel(nil)
	}
	active.callbacks.Wait()
	if active.isCall {
		c.calls.Done()
	}
}
