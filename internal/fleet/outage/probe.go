package outage

import (
	"context"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/runnel-dev/runnel/internal/base/sleep"
)

// The pause between two probes is a quarter of the outage so far, within these bounds. A provider's
// Retry-After can make it longer, up to mostRetryAfter.
const (
	leastPause     = 250 * time.Millisecond
	mostPause      = 5 * time.Second
	mostRetryAfter = time.Minute
)

// A failed probe of a tool can leave a write whose outcome is unknown. After such a one, these bounds apply.
const (
	leastCostlyPause = 2 * time.Second
	mostCostlyPause  = 2 * time.Minute
)

// After an outage, the calls that waited are spread over some time, so that they do not cause the next one.
const (
	spreadPerCall = 2 * time.Millisecond
	mostSpread    = 5 * time.Second
)

// downtime is one outage of a model.
type downtime struct {
	since time.Time
	over  chan struct{}
	// Calls wait in two lines, and only the first of each tries to get a probe. Requests that have not
	// failed yet go first, because the others may be failing by their own fault.
	untried, tried line

	// Guarded by the health's mutex.
	latest     error         // of the latest call that failed
	retryAfter time.Duration // the pause that the model wanted after that call
	costly     bool          // that call's outcome is unknown
	nextProbe  time.Time     // before this, no call of this worker tries to get a probe
	lastCall   time.Time     // when a call last found the model down
}

// line is calls that wait for a probe.
type line struct {
	first   chan struct{} // the call that has put a value in it is the first in line
	waiting atomic.Int64
}

func newDowntime(since time.Time) *downtime {
	d := &downtime{since: since, over: make(chan struct{}), lastCall: time.Now()}
	d.untried.first = make(chan struct{}, 1)
	d.tried.first = make(chan struct{}, 1)
	return d
}

// waiting returns how many calls are in the two lines.
func (d *downtime) waiting() int64 { return d.untried.waiting.Load() + d.tried.waiting.Load() }

// currentOutage returns the outage and its latest error, or nil if the model is not down.
func (h *health) currentOutage() (_ *downtime, latest error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	down := h.down
	if down == nil {
		return nil, nil
	}
	if time.Since(down.lastCall) > forgetAfter && down.waiting() == 0 {
		h.reset()
		return nil, nil
	}
	down.lastCall = time.Now()
	return down, down.latest
}

// probePause returns the pause before the next probe. The health's mutex must be held.
func (d *downtime) probePause() time.Duration {
	lasted := time.Since(d.since)
	if d.costly {
		return min(max(lasted/4, leastCostlyPause), mostCostlyPause)
	}
	return min(max(lasted/4, leastPause), mostPause)
}

// takeProbe returns 0 if it got the fleet's probe, and otherwise how long to wait before trying again.
func (h *health) takeProbe(ctx context.Context, down *downtime) time.Duration {
	h.mu.Lock()
	early := time.Until(down.nextProbe)
	if early <= 0 {
		down.nextProbe = time.Now().Add(leastPause) // so that this worker's other calls do not try meanwhile
	}
	pause := max(down.probePause(), min(down.retryAfter, mostRetryAfter))
	h.mu.Unlock()
	if early > 0 {
		return early
	}

	wait, err := h.watch.takeFleetProbe(ctx, h.ref, pause)
	if err != nil {
		return leastPause // the queue logs an outage of the store
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if wait == 0 {
		down.nextProbe = time.Now().Add(pause)
	} else {
		down.nextProbe = time.Now().Add(wait)
	}
	return wait
}

// await stands in a line until this call has a probe, or the outage is over. It gives up, with the model's
// latest error, when expired delivers.
func (h *health) await(
	ctx context.Context, down *downtime, own *line, expired <-chan time.Time,
) (probe bool, err error) {
	own.waiting.Add(1)
	defer own.waiting.Add(-1)
	spread := min(time.Duration(down.waiting())*spreadPerCall, mostSpread)

	var due <-chan time.Time
	first := own.first // set to nil once this call is first in line, which turns its case off
	for {
		select {
		case first <- struct{}{}:
			defer func() { <-own.first }()
			first = nil
		case <-due:
		case <-down.over:
			return false, sleep.For(ctx, rand.N(spread+1))
		case <-expired:
			h.mu.Lock()
			defer h.mu.Unlock()
			return false, down.latest
		case <-ctx.Done():
			return false, context.Cause(ctx)
		}
		wait := leastPause
		if own == &down.untried || down.untried.waiting.Load() == 0 {
			wait = h.takeProbe(ctx, down)
		}
		if wait == 0 {
			return true, nil
		}
		due = time.After(wait)
	}
}
