package outage

import (
	"context"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/runnel-dev/runnel/internal/base/sleep"
)

// The pause between two probes is a quarter of the outage so far, within these bounds. A provider can
// ask for a longer one.
const (
	leastPause = 250 * time.Millisecond
	mostPause  = 5 * time.Second
	mostAsked  = time.Minute
)

// Where each probe that fails leaves a write with an unknown outcome, these bounds apply instead.
const (
	leastCostlyPause = 2 * time.Second
	mostCostlyPause  = 2 * time.Minute
)

// After an outage, the calls that waited start over some time, so as not to cause the next one.
const (
	spreadPerCall = 2 * time.Millisecond
	mostSpread    = 5 * time.Second
)

// downtime is one outage of a model.
type downtime struct {
	since time.Time
	over  chan struct{}
	// Calls wait in two lines, and only the first of each asks the store for a probe. Requests that have
	// not failed yet go first, since the others may be failing by their own fault.
	untried, tried line

	// Guarded by the health's mutex.
	latest    error
	asked     time.Duration // the pause that came with it
	costly    bool          // its request was lost
	nextProbe time.Time
	lastMet   time.Time
}

type line struct {
	first   chan struct{}
	waiting atomic.Int64
}

func newDowntime(since time.Time) *downtime {
	d := &downtime{since: since, over: make(chan struct{}), lastMet: time.Now()}
	d.untried.first, d.tried.first = make(chan struct{}, 1), make(chan struct{}, 1)
	return d
}

// meet returns the outage and its latest error, or nil if the model is not down.
func (h *health) meet() (_ *downtime, latest error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	down := h.down
	if down == nil {
		return nil, nil
	}
	if time.Since(down.lastMet) > forgetAfter && down.untried.waiting.Load()+down.tried.waiting.Load() == 0 {
		h.reset()
		return nil, nil
	}
	down.lastMet = time.Now()
	return down, down.latest
}

// probePause returns the pause before the next probe. The caller holds the health's mutex.
func (d *downtime) probePause() time.Duration {
	lasted := time.Since(d.since)
	if d.costly {
		return min(max(lasted/4, leastCostlyPause), mostCostlyPause)
	}
	return min(max(lasted/4, leastPause), mostPause)
}

// takeProbe returns 0 if the caller has the fleet's probe, and otherwise when to ask again.
func (h *health) takeProbe(ctx context.Context, down *downtime) time.Duration {
	h.mu.Lock()
	early := time.Until(down.nextProbe)
	if early <= 0 {
		down.nextProbe = time.Now().Add(leastPause) // so that the others here do not ask the store too
	}
	pause := max(down.probePause(), min(down.asked, mostAsked))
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

// await returns once the caller has a probe, or the outage is over.
func (h *health) await(
	ctx context.Context, down *downtime, own *line, expired <-chan time.Time,
) (probe bool, err error) {
	own.waiting.Add(1)
	defer own.waiting.Add(-1)
	waiting := down.untried.waiting.Load() + down.tried.waiting.Load()
	spread := min(time.Duration(waiting)*spreadPerCall, mostSpread)

	var due <-chan time.Time
	for first := own.first; ; {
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
