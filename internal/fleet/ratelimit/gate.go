package ratelimit

import (
	"cmp"
	"container/list"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/runnel-dev/runnel/internal/base/wake"
	"github.com/runnel-dev/runnel/internal/model"
	"github.com/runnel-dev/runnel/internal/store"
)

const (
	// pollInterval is the longest that a gate with calls goes without sending its demand. That makes up
	// for lost hints, and finds the room that a dead worker has left.
	pollInterval = 500 * time.Millisecond

	// A waiting call is told why it waits after firstNotice, by when most have been admitted, and then
	// every noticeInterval.
	firstNotice    = 50 * time.Millisecond
	noticeInterval = 5 * time.Second
)

// gate is where one process's calls to one model wait. While it is open, calls pass without a lock.
// While it is shut, they line up, and its goroutine sends Redis one demand for all of them.
type gate struct {
	limiter  *Limiter
	provider string
	model    string
	changed  wake.Chan // there is something new to report

	// open is nil while the gate is shut. Otherwise it is the function with which every call ends.
	open   atomic.Pointer[func(model.Usage, error)]
	active atomic.Int64 // calls in flight

	mu                 sync.Mutex
	limits             Limits
	interactive, batch list.List // of *waiter
	waitingTokens      int
	// The totals of a demand, and the serial of the latest.
	requests, tokens, successes, serial int64

	refusal       *refusal // one that Redis has not confirmed yet
	cooldownStart int64    // from the latest grant
	message       string   // the provider's words, while its latest refusal still slows calls down
	// shutSinceDemand means that the grant on its way is out of date, and so must not open the gate.
	shutSinceDemand bool
}

// waiter is a call that waits at a gate.
type waiter struct {
	tokens int
	until  time.Time // see Call.Until

	// Set before answered is closed.
	refused       error // nil if it was admitted
	knownCooldown int64 // the gate's cooldownStart when it was admitted
	answered      chan struct{}
}

// shut makes calls wait for the answer to a new demand. The mutex must be held.
func (g *gate) shut() {
	g.open.Store(nil)
	g.shutSinceDemand = true
	g.changed.Notify()
}

// waiting returns how many calls wait. The mutex must be held.
func (g *gate) waiting() int { return g.interactive.Len() + g.batch.Len() }

func (g *gate) configure(limits Limits) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.limits = limits
	g.shut()
}

// takeHint has the gate send its demand now. One that is shut and empty will do so when a call comes.
func (g *gate) takeHint() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.open.Load() != nil || g.waiting() > 0 {
		g.shut()
	}
}

// await puts a call in line, and returns once it has been admitted or turned away.
func (g *gate) await(ctx context.Context, call Call) (done func(model.Usage, error), _ error) {
	line := &g.interactive
	if call.Batch {
		line = &g.batch
	}
	w := &waiter{tokens: call.Tokens, until: call.Until, answered: make(chan struct{})}
	g.mu.Lock()
	place := line.PushBack(w)
	g.waitingTokens += w.tokens
	g.mu.Unlock()
	g.changed.Notify()

	notice := time.NewTimer(firstNotice)
	defer notice.Stop()
	for ctx.Err() == nil {
		select {
		case <-w.answered:
			if w.refused != nil {
				return nil, w.refused
			}
			return func(used model.Usage, err error) { g.release(w, used, err) }, nil
		case <-notice.C:
			if call.Waiting != nil {
				call.Waiting(g.whyShut())
				notice.Reset(noticeInterval)
			}
		case <-ctx.Done():
		}
	}
	g.withdraw(line, place)
	return nil, context.Cause(ctx)
}

// withdraw takes back a call whose context has ended. It may have been admitted at the same moment.
func (g *gate) withdraw(line *list.List, place *list.Element) {
	g.mu.Lock()
	defer g.mu.Unlock()
	w := place.Value.(*waiter)
	select {
	case <-w.answered:
		if w.refused == nil {
			g.active.Add(-1)
			g.requests--
			g.tokens -= int64(w.tokens)
		}
	default:
		line.Remove(place)
		g.waitingTokens -= w.tokens
	}
	g.changed.Notify()
}

func (g *gate) whyShut() string {
	g.mu.Lock()
	defer g.mu.Unlock()
	return cmp.Or(g.message, "other calls are using up the provider's limits")
}

// release ends a call, and has the next demand say how it went. Only a call that succeeds at an open
// gate ends without this.
func (g *gate) release(w *waiter, used model.Usage, err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	activeBefore := g.active.Add(-1) + 1
	if total := used.Input + used.Output; total > 0 {
		g.tokens += total - int64(w.tokens) // the true number replaces the estimate
	}
	if failed, ok := errors.AsType[*model.Error](err); ok && failed.Failure == model.RateLimited {
		g.tokens -= int64(w.tokens)
		g.noteRefusal(refusal{
			Message:       failed.Message,
			KnownCooldown: w.knownCooldown,
			Active:        activeBefore,
			WaitMillis:    failed.RetryAfter.Milliseconds(),
		})
	} else if err == nil {
		g.successes++
	}
	g.changed.Notify()
}

// noteRefusal shuts the gate. A demand carries one refusal, so several are merged. The mutex must be held.
func (g *gate) noteRefusal(latest refusal) {
	if earlier := g.refusal; earlier != nil {
		latest.KnownCooldown = max(latest.KnownCooldown, earlier.KnownCooldown)
		latest.Active = max(latest.Active, earlier.Active)
		latest.WaitMillis = max(latest.WaitMillis, earlier.WaitMillis)
	}
	g.refusal = &latest
	g.message = latest.Message
	g.shut()
}

// run sends a demand whenever something has changed, one at a time, until ctx ends.
func (g *gate) run(ctx context.Context) {
	var poll <-chan time.Time
	for {
		select {
		case <-g.changed:
		case <-poll:
		case <-ctx.Done():
			return
		}
		sent := g.nextDemand()
		granted, err := sent.send(ctx, g.limiter.runner, g.provider)
		if err != nil {
			if ctx.Err() == nil && !errors.Is(err, store.ErrUnavailable) { // the queue logs an outage
				g.limiter.log.Error("reading a provider's limits failed", "provider", g.provider, "error", err)
			}
			poll = time.After(pollInterval / 5)
			continue
		}
		poll = nil
		if mustPoll := g.apply(sent, granted); mustPoll {
			poll = time.After(pollPause(granted))
		}
	}
}

// pollPause adds a random share to a grant's wait, so that the workers do not all come back at one moment.
func pollPause(granted grant) time.Duration {
	if granted.wait <= 0 {
		return pollInterval
	}
	return min(granted.wait+rand.N(granted.wait/4+1), pollInterval)
}

func (g *gate) nextDemand() demand {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.shutSinceDemand = false
	g.serial++
	return demand{
		Model:       g.model,
		Serial:      g.serial,
		Limits:      g.limits,
		Active:      g.active.Load(),
		Interactive: g.interactive.Len(),
		Batch:       g.batch.Len(),
		MeanTokens:  g.waitingTokens / max(g.waiting(), 1),
		Requests:    g.requests,
		Tokens:      g.tokens,
		Successes:   g.successes,
		Refusal:     g.refusal,
	}
}

// apply acts on the answer to a demand, and reports whether the gate must go on sending demands.
func (g *gate) apply(sent demand, granted grant) (mustPoll bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	refusalWasNew := sent.Refusal != nil && sent.Refusal.KnownCooldown == g.cooldownStart
	if refusalWasNew && granted.cooldownStart != g.cooldownStart {
		g.limiter.log.Warn("a provider is rate limiting; calls wait",
			"provider", g.provider, "model", g.model, "wait", granted.wait, "error", granted.message)
	}
	g.cooldownStart = granted.cooldownStart
	if g.refusal != nil && g.refusal != sent.Refusal {
		return true // a refusal has come since the demand was sent, so the grant is out of date
	}
	g.refusal = nil
	g.message = granted.message
	if !granted.paced && !g.shutSinceDemand {
		g.admit(&g.interactive, g.interactive.Len())
		g.admit(&g.batch, g.batch.Len())
		g.reopen()
		return false
	}

	g.open.Store(nil)
	if granted.cooldownLeft > 0 {
		g.turnAway(&g.interactive, granted)
		g.turnAway(&g.batch, granted)
	}
	admitted := g.admit(&g.interactive, granted.interactive) + g.admit(&g.batch, granted.batch)
	allowed := granted.interactive + granted.batch
	// Room that was not used is given back at once. And one grant has a largest size, so there may be more.
	if admitted < allowed || allowed > 1 && g.waiting() > 0 {
		g.changed.Notify()
	}
	return g.active.Load() > 0 || g.waiting() > 0
}

// admit lets the first calls of a line go, and returns how many. The mutex must be held.
func (g *gate) admit(line *list.List, most int) int {
	count := min(most, line.Len())
	for range count {
		w := line.Remove(line.Front()).(*waiter)
		w.knownCooldown = g.cooldownStart
		g.waitingTokens -= w.tokens
		g.active.Add(1)
		g.requests++
		g.tokens += int64(w.tokens)
		close(w.answered)
	}
	return count
}

// turnAway fails the calls that will not wait until the cooldown's end. The mutex must be held.
func (g *gate) turnAway(line *list.List, granted grant) {
	left := granted.cooldownLeft
	message := fmt.Sprintf("%s (rate limited: no call may go for another %v)",
		granted.message, left.Round(100*time.Millisecond))
	refused := &model.Error{Failure: model.RateLimited, RetryAfter: left, Message: message}
	end := time.Now().Add(left)
	for place := line.Front(); place != nil; {
		next := place.Next()
		if w := place.Value.(*waiter); !w.until.IsZero() && end.After(w.until) {
			line.Remove(place)
			g.waitingTokens -= w.tokens
			w.refused = refused
			close(w.answered)
			g.changed.Notify() // so that Redis stops counting it
		}
		place = next
	}
}

// reopen lets calls pass without waiting. They all end with one function, so that a call allocates
// nothing. The mutex must be held.
func (g *gate) reopen() {
	anyCall := &waiter{knownCooldown: g.cooldownStart}
	done := func(used model.Usage, err error) {
		if err == nil && g.open.Load() != nil {
			g.active.Add(-1)
		} else {
			g.release(anyCall, used, err)
		}
	}
	g.open.Store(&done)
}
