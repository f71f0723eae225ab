// Package limit paces the calls of all workers to each model provider.
//
// A process has one gate per model. While its provider has no configured limits and the model has not
// lately answered 429, the gate stands open and costs a call two atomic additions. Otherwise calls
// queue at the gate, which asks the store on behalf of all of them at once; the rules by which the
// store answers are in queue/lua/ops/limit.lua.
package limit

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
		g := &gate{Limiter: l, provider: provider, wake: make(chan struct{}, 1), limits: l.limits[provider], totals: queue.Demand{Model: name}}
		gates = maps.Clone(gates)
		gates[ref] = g
		l.gates.Store(&gates)
		l.wg.Go(g.run)
	}
	return gates[ref]
}

// Acquire waits until a call of about so many input tokens may be made to a provider/model. done must
// be called once, with what the call used and how it failed. It gives up with a rate limit's
// *model.Error if a cooldown would end more than patience after the model's refusals began.
func (l *Limiter) Acquire(ctx context.Context, ref string, tokens int, batch bool, patience time.Duration) (done func(model.Usage, error), err error) {
	g := (*l.gates.Load())[ref]
	if g == nil {
		g = l.addGate(ref)
	}
	if done := g.open.Load(); done != nil {
		g.active.Add(1)
		return *done, nil
	}
	return g.await(ctx, tokens, batch, patience)
}

// Close stops the gates. The worker must have stopped first.
func (l *Limiter) Close() {
	l.stop()
	l.wg.Wait()
}
