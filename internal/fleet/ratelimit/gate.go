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

	"github.com/runnel-dev/runnel/internal/config"
	"github.com/runnel-dev/runnel/internal/model"
	"github.com/runnel-dev/runnel/queue"
)

// poll is the longest that a gate with calls goes without a report. It makes up for lost hints, and
// finds the room that a dead worker has left.
const poll = 500 * time.Millisecond

// gate is where one process's calls to one model wait.
type gate struct {
	*Limiter
	provider string
	wake     chan struct{}

	open   atomic.Pointer[func(model.Usage, error)] // how calls end while they need not ask; else nil
	active atomic.Int64

	mu                 sync.Mutex
	limits             config.Limits
	interactive, batch list.List // of *waiter
	waitingTokens      int
	totals             queue.Demand   // only its model, serial and totals are kept up
	refusal            *queue.Refusal // not yet reported
	struck             int64
	message            string // the provider's words, while its latest refusal still slows calls down
	stale              bool   // something since the last report forbids opening on its answer
}

type waiter struct {
	tokens   int
	struck   int64
	until    time.Time
	answered chan struct{}
	refused  error // nil if it was admitted
}

func (g *gate) poke() {
	select {
	case g.wake <- struct{}{}:
	default:
	}
}

// shut makes calls wait for the answer to a new report. The caller holds the mutex.
func (g *gate) shut() {
	g.open.Store(nil)
	g.stale = true
	g.poke()
}

func (g *gate) configure(limits config.Limits) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.limits = limits
	g.shut()
}

// hinted handles news from another worker. An idle gate has nothing to ask until a call comes.
func (g *gate) hinted() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.open.Load() != nil || g.interactive.Len()+g.batch.Len() > 0 {
		g.shut()
	}
}

// firstReport is how long a call waits before it is told why. Most are admitted sooner.
const firstReport = 50 * time.Millisecond

func (g *gate) await(ctx context.Context, call Call) (func(model.Usage, error), error) {
	tokens, line := call.Tokens, &g.interactive
	if call.Batch {
		line = &g.batch
	}
	w := &waiter{tokens: tokens, until: call.Until, answered: make(chan struct{})}
	g.mu.Lock()
	place := line.PushBack(w)
	g.waitingTokens += tokens
	g.mu.Unlock()
	g.poke()

	report := time.NewTimer(firstReport)
	defer report.Stop()
	for ctx.Err() == nil {
		select {
		case <-w.answered:
			if w.refused != nil {
				return nil, w.refused
			}
			return func(used model.Usage, err error) { g.release(w, used, err) }, nil
		case <-report.C:
			if call.Waiting != nil {
				call.Waiting(g.whyClosed())
				report.Reset(5 * time.Second)
			}
		case <-ctx.Done():
		}
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	select {
	case <-w.answered:
		if w.refused != nil {
			break
		}
		g.active.Add(-1)
		g.totals.Requests--
		g.totals.Tokens -= int64(tokens)
	default:
		line.Remove(place)
		g.waitingTokens -= tokens
	}
	g.poke()
	return nil, context.Cause(ctx)
}

func (g *gate) whyClosed() string {
	g.mu.Lock()
	defer g.mu.Unlock()
	return cmp.Or(g.message, "other calls are using up the provider's limits")
}

// release ends a call that the store has counted, or should hear of.
func (g *gate) release(w *waiter, used model.Usage, err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	active := g.active.Add(-1) + 1
	if total := used.Input + used.Output; total > 0 {
		g.totals.Tokens += total - int64(w.tokens)
	}
	if failed, ok := errors.AsType[*model.Error](err); ok && failed.Failure == model.RateLimited {
		g.totals.Tokens -= int64(w.tokens)
		refusal := queue.Refusal{Struck: w.struck, Active: active, WaitMillis: failed.RetryAfter.Milliseconds()}
		if r := g.refusal; r != nil {
			refusal = queue.Refusal{
				Struck:     max(r.Struck, w.struck),
				Active:     max(r.Active, active),
				WaitMillis: max(r.WaitMillis, refusal.WaitMillis),
			}
		}
		refusal.Message = failed.Message
		g.refusal, g.message = &refusal, failed.Message
		g.shut()
	} else if err == nil {
		g.totals.Successes++
	}
	g.poke()
}

// run reports whenever something has changed. Whatever happens during one report goes in the next.
func (g *gate) run() {
	var again <-chan time.Time
	for {
		select {
		case <-g.wake:
		case <-again:
		case <-g.life.Done():
			return
		}
		demand := g.demand()
		grant, err := g.queue.Pace(g.life, g.provider, demand)
		if err != nil {
			if g.life.Err() == nil && !errors.Is(err, queue.ErrUnavailable) { // the queue logs an outage
				g.log.Error("asking for a provider's limits failed", "provider", g.provider, "error", err)
			}
			again = time.After(poll / 5)
			continue
		}
		again = nil
		if g.settle(demand, grant) {
			wait := poll
			if grant.Wait > 0 {
				wait = min(grant.Wait+rand.N(grant.Wait/4+1), poll) // so that workers do not come back in step
			}
			again = time.After(wait)
		}
	}
}

func (g *gate) demand() queue.Demand {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.stale = false
	g.totals.Serial++
	d := g.totals
	d.Concurrency, d.RequestsPerMinute, d.TokensPerMinute = g.limits.Concurrency, g.limits.RequestsPerMinute, g.limits.TokensPerMinute
	d.Active, d.Interactive, d.Batch, d.Refusal = g.active.Load(), g.interactive.Len(), g.batch.Len(), g.refusal
	d.Size = g.waitingTokens / max(d.Interactive+d.Batch, 1)
	return d
}

// settle acts on the answer to a report, and reports whether the gate must go on asking.
func (g *gate) settle(demand queue.Demand, grant queue.Grant) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if demand.Refusal != nil && demand.Refusal.Struck == g.struck && grant.Struck != g.struck {
		g.log.Warn("a provider is rate limiting; calls wait",
			"provider", g.provider, "model", demand.Model, "wait", grant.Wait, "error", grant.Message)
	}
	if g.refusal == demand.Refusal {
		g.refusal = nil
	}
	g.struck = grant.Struck
	if g.refusal != nil {
		return true // the grant is older than a refusal, whose report follows at once
	}
	g.message = grant.Message
	if !grant.Paced && !g.stale {
		g.admit(&g.interactive, g.interactive.Len())
		g.admit(&g.batch, g.batch.Len())
		g.reopen()
		return false
	}
	g.open.Store(nil)
	if grant.Cooldown > 0 {
		g.turnAway(&g.interactive, grant)
		g.turnAway(&g.batch, grant)
	}
	admitted := g.admit(&g.interactive, grant.Interactive) + g.admit(&g.batch, grant.Batch)
	if granted := grant.Interactive + grant.Batch; admitted < granted ||
		granted > 1 && g.interactive.Len()+g.batch.Len() > 0 {
		g.poke() // to give back what was not used, or because one answer grants only so many
	}
	return g.active.Load() > 0 || g.interactive.Len()+g.batch.Len() > 0
}

func (g *gate) admit(line *list.List, most int) (count int) {
	for ; count < most && line.Len() > 0; count++ {
		w := line.Remove(line.Front()).(*waiter)
		w.struck = g.struck
		g.waitingTokens -= w.tokens
		g.active.Add(1)
		g.totals.Requests++
		g.totals.Tokens += int64(w.tokens)
		close(w.answered)
	}
	return count
}

// turnAway ends the waiting of the calls for which a cooldown lasts too long.
func (g *gate) turnAway(line *list.List, grant queue.Grant) {
	refused := &model.Error{Failure: model.RateLimited, RetryAfter: grant.Cooldown, Message: fmt.Sprintf(
		"%s (rate limited: no call may go for another %v)", grant.Message, grant.Cooldown.Round(100*time.Millisecond))}
	end := time.Now().Add(grant.Cooldown)
	for place := line.Front(); place != nil; {
		w, next := place.Value.(*waiter), place.Next()
		if !w.until.IsZero() && end.After(w.until) {
			line.Remove(place)
			g.waitingTokens -= w.tokens
			w.refused = refused
			close(w.answered)
			g.poke() // so that the store stops counting it
		}
		place = next
	}
}

// reopen lets calls pass without asking. They all share one function to end with.
func (g *gate) reopen() {
	shared := &waiter{struck: g.struck}
	done := func(used model.Usage, err error) {
		if err == nil && g.open.Load() != nil {
			g.active.Add(-1)
		} else {
			g.release(shared, used, err)
		}
	}
	g.open.Store(&done)
}
