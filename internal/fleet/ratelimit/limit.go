// Package ratelimit paces the calls of all workers to each model provider.
//
// A process has one gate for each model. While the provider has no configured limits and the model has
// not lately answered HTTP 429, the gate is open and costs a call two atomic additions. Otherwise calls
// wait at the gate, which sends Redis one demand for all of them. The rules by which Redis answers are
// in the folder lua; start with lua/ops/report_demand.lua.
package ratelimit

import (
	"context"
	"log/slog"
	"maps"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/runnel-dev/runnel/internal/base/wake"
	"github.com/runnel-dev/runnel/internal/fleet/peers"
	"github.com/runnel-dev/runnel/internal/model"
	"github.com/runnel-dev/runnel/internal/store"
)

// maxGates bounds what made-up model names can cost. Further models share a gate for each provider.
const maxGates = 1024

// Limits are a provider's limits for all workers and models together. Zero is none.
type Limits struct {
	Concurrency       int `json:"concurrency"`
	RequestsPerMinute int `json:"requests_per_minute"`
	TokensPerMinute   int `json:"tokens_per_minute"`
}

// Limiter is a worker's side of the fleet's limits.
type Limiter struct {
	runner *store.Runner
	log    *slog.Logger
	// gates are by "provider/model". The map is replaced whole, under mu, so that calls read it without a lock.
	gates atomic.Pointer[map[string]*gate]

	mu sync.Mutex
	// limits are by provider. None is ever removed, because a run keeps the providers that it began with.
	limits map[string]Limits

	life context.Context
	stop context.CancelFunc
	wg   sync.WaitGroup
}

// New returns a limiter for providers with the given limits. Redis counts a process's calls only while
// that process is a worker.
func New(s *store.Store, limits map[string]Limits, log *slog.Logger) *Limiter {
	l := &Limiter{runner: s.First().Runner(script), log: log, limits: map[string]Limits{}}
	l.life, l.stop = context.WithCancel(context.Background())
	l.gates.Store(&map[string]*gate{})
	hints.Listen(peers.New(s), func(h hint) {
		g := (*l.gates.Load())[h.Ref]
		if g != nil && (h.Worker == "" || h.Worker == s.Node()) {
			g.takeHint()
		}
	})
	l.Reload(limits)
	return l
}

// Reload switches to other limits.
func (l *Limiter) Reload(limits map[string]Limits) {
	l.mu.Lock()
	defer l.mu.Unlock()
	maps.Copy(l.limits, limits)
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
		ref = provider + "/"
		name = ""
	}
	if gates[ref] == nil {
		g := &gate{limiter: l, provider: provider, model: name, changed: wake.New(), limits: l.limits[provider]}
		gates = maps.Clone(gates)
		gates[ref] = g
		l.gates.Store(&gates)
		l.wg.Go(func() { g.run(l.life) })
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
