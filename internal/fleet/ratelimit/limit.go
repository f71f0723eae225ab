// Package ratelimit paces the calls of all workers to each model provider.
//
// A process has one gate per model. While its provider has no configured limits and the model has not
// lately answered 429, the gate stands open and costs a call two atomic additions. Otherwise calls
// queue at the gate, which asks the store on behalf of all of them at once; the rules by which the
// store answers are in queue/lua/ops/limit.lua.
package ratelimit

import (
	"context"
	"log/slog"
	"maps"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/runnel-dev/runnel/internal/config"
	"github.com/runnel-dev/runnel/internal/model"
	"github.com/runnel-dev/runnel/queue"
)

// maxGates bounds what made-up model names can cost. Further models share a gate for each provider.
const maxGates = 1024

// Limiter is a worker's side of the fleet's limits.
type Limiter struct {
	queue *queue.Queue
	log   *slog.Logger
	gates atomic.Pointer[map[string]*gate] // by provider/model; replaced whole, under mu

	mu     sync.Mutex
	limits map[string]config.Limits // only grows, since a run keeps the providers that it began with

	life context.Context
	stop context.CancelFunc
	wg   sync.WaitGroup
}

// New returns a limiter for the configured providers. The store counts a process's calls only while
// that process is a worker.
func New(q *queue.Queue, providers map[string]config.Provider, log *slog.Logger) *Limiter {
	l := &Limiter{queue: q, log: log, limits: map[string]config.Limits{}}
	l.life, l.stop = context.WithCancel(context.Background())
	l.gates.Store(&map[string]*gate{})
	q.Listen(queue.TopicLimit, func(text string) {
		space := strings.LastIndexByte(text, ' ')
		ref, node := text[:max(space, 0)], text[space+1:]
		if g := (*l.gates.Load())[ref]; g != nil && (node == "*" || node == q.Node()) {
			g.hinted()
		}
	})
	l.Reload(providers)
	return l
}

// Reload switches to other limits.
func (l *Limiter) Reload(providers map[string]config.Provider) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for name, provider := range providers {
		l.limits[name] = provider.Limits
	}
	for _, g := range *l.gates.Load() {
		g.configure(l.limits[g.provider])
	}
}

func (l *Limiter) addGate(ref string) *gate {
	l.mu.Lock()
	defer l.mu.Unlock()
	gates := *l.gates.Load()
	provider, name, _ := strings.Cut(ref, "/")
	if len(gates) >= maxGates && gates[ref] == nil {
		ref, name = provider+"/", ""
	}
	if gates[ref] == nil {
		g := &gate{
			Limiter:  l,
			provider: provider,
			wake:     make(chan struct{}, 1),
			limits:   l.limits[provider],
			totals:   queue.Demand{Model: name},
		}
		gates = maps.Clone(gates)
		gates[ref] = g
		l.gates.Store(&gates)
		l.wg.Go(g.run)
	}
	return gates[ref]
}

// Call is a call that is about to be made.
type Call struct {
	Ref    string // "provider/model"
	Tokens int    // an estimate of its input
	Batch  bool
	// Until is the latest end of a cooldown that the call waits for. Zero is any.
	Until time.Time
	// Waiting is told, now and then, why the call has not been admitted yet. It may be nil.
	Waiting func(why string)
}

// Acquire waits until a call may be made. done must be called once, with what the call used and how it
// failed; a rate limit's message must hold no secret, since other workers get it. Acquire gives up
// with a rate limit's *model.Error if a cooldown lasts beyond call.Until.
func (l *Limiter) Acquire(ctx context.Context, call Call) (done func(model.Usage, error), err error) {
	g := (*l.gates.Load())[call.Ref]
	if g == nil {
		g = l.addGate(call.Ref)
	}
	if done := g.open.Load(); done != nil {
		g.active.Add(1)
		return *done, nil
	}
	return g.await(ctx, call)
}

// Close stops the gates. The worker must have stopped first.
func (l *Limiter) Close() {
	l.stop()
	l.wg.Wait()
}
