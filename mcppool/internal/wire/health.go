package wire

import (
	"context"
	"maps"
	"slices"
)

// CheckWanted receives when the tools should be listed again without delay: the server has announced a change, or
// a call has failed.
func (c *Conn) CheckWanted() <-chan struct{} { return c.checkWanted }

// Doubt is a reason to think that an HTTP server is down although its connection is still usable. A call that
// fails raises one and requests a health check. If the server answers that check, the doubt is settled. If not,
// the connection is replaced.
type Doubt struct {
	Cause   error
	Settled chan struct{} // closed when the server has answered a check
}

// Doubt returns the doubt that no check has settled yet, or nil.
func (c *Conn) Doubt() *Doubt { return c.doubt.Load() }

// raiseDoubt records the doubt before it requests the check, so that the check sees it.
func (c *Conn) raiseDoubt(cause error) {
	c.doubt.CompareAndSwap(nil, &Doubt{Cause: cause, Settled: make(chan struct{})})
	c.checkWanted.Notify()
}

// Settle ends a doubt, which may be nil. Call it when the server has answered a check that began after the doubt
// arose.
func (c *Conn) Settle(doubt *Doubt) {
	if doubt != nil && c.doubt.CompareAndSwap(doubt, nil) {
		close(doubt.Settled)
	}
}

// Answers returns how many requests the server has answered.
func (c *Conn) Answers() int64 { return c.answers.Load() }

// AwaitCalls waits for the calls that are in flight now, or until ctx ends or the
// connection takes no more requests.
func (c *Conn) AwaitCalls(ctx context.Context) {
	c.mu.Lock()
	requests := slices.Collect(maps.Values(c.requests))
	c.mu.Unlock()
	for _, active := range requests {
		if active.isCall {
			select {
			case <-active.Done():
			case <-ctx.Done():
			case <-c.Done():
			}
		}
	}
}
