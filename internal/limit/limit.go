// Package limit paces the calls of all workers to each model provider.
//
// A process has one gate per provider. While the provider has no configured limits and has not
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

	"github.com/runnel-dev/runnel/internal/config"
	"github.com/runnel-dev/runnel/internal/model"
	"github.com/runnel-dev/runnel/queue"
)

// Limiter is a worker's side of the fleet's limits.
type Limiter struct {
	queue *queue.Queue
	log   *slog.Logger
	gates atomic.Pointer[map[string]*gate] // only grows, since a run keeps the providers that it began with

	life context.Context
	stop context.CancelFunc
	wg   sync.WaitGroup
}

// New returns a limiter for the configured providers. The store counts a process's calls only while
// that process is a worker.
func New(q *queue.Queue, providers map[string]config.Provider, log *slog.Logger) *Limiter {
	l := &Limiter{queue: q, log: log}
	l.life, l.stop = context.WithCancel(context.Background())
	l.gates.Store(&map[string]*gate{})
	q.Listen(queue.TopicLimit, func(text string) {
		provider, node, _ := strings.Cut(text, " ")
		if g := (*l.gates.Load())[provider]; g != nil && (node == "*" || node == q.Node()) {
			g.hinted()
		}
	})
	l.Reload(providers)
	return l
}

// Reload switches to other limits. It must not be called concurrently with itself or Close.
func (l *Limiter) Reload(providers map[string]config.Provider) {
	gates := maps.Clone(*l.gates.Load())
	for name, provider := range providers {
		g := gates[name]
		if g == nil {
			g = &gate{Limiter: l, provider: name, wake: make(chan struct{}, 1)}
			gates[name] = g
			l.wg.Go(g.run)
		}
		g.configure(provider.Limits)
	}
	l.gates.Store(&gates)
}

// Acquire waits until a call of about so many input tokens may be made to a configured provider.
// done must be called once, with what the call used and how it failed.
func (l *Limiter) Acquire(ctx context.Context, provider string, tokens int, batch bool) (done func(model.Usage, error), err error) {
	g := (*l.gates.Load())[provider]
	if done := g.open.Load(); done != nil {
		g.active.Add(1)
		return *done, nil
	}
	return g.await(ctx, tokens, batch)
}

// Close stops the gates. The worker must have stopped first.
func (l *Limiter) Close() {
	l.stop()
	l.wg.Wait()
}
