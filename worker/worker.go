// Package worker claims runs and carries out the steps that package agent asks for: it calls
// models and tools, and commits what came of that to the run's log.
package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/runnel-dev/runnel/internal/agent"
	"github.com/runnel-dev/runnel/internal/config"
	"github.com/runnel-dev/runnel/internal/model"
	"github.com/runnel-dev/runnel/internal/model/providers"
	"github.com/runnel-dev/runnel/internal/secret"
	"github.com/runnel-dev/runnel/internal/stack"
	"github.com/runnel-dev/runnel/mcppool"
	"github.com/runnel-dev/runnel/queue"
)

// Options are a worker's parts. Queue and Pool are required.
type Options struct {
	Queue     *queue.Queue
	Pool      *mcppool.Pool
	Redactor  *secret.Redactor
	Logger    *slog.Logger
	Limiter   Limiter
	Harnesses Harnesses
	Observer  Observer
}

// Worker runs claimed runs, each on a goroutine of its own.
type Worker struct {
	Options
	settings             atomic.Pointer[settings]
	storedPlans          *lru.Cache[string, *agent.Plan] // by hash
	consumer             *queue.Consumer
	flusher, itemFlusher flusher
	started              time.Time

	mu       sync.Mutex
	running  map[*execution]struct{}
	draining bool
	idle     chan struct{} // closed once draining has emptied running
}

// settings is one configuration, made ready for use. A run keeps the one that it was claimed under.
type settings struct {
	*config.Config
	providers map[string]model.Provider
	servers   map[string][]string             // by agent
	plans     *lru.Cache[string, *agent.Plan] // by agent and catalogs
	scoped    bool                            // some server has connections per session or run
}

const planCache = 256

// Start begins to claim runs. The pool should be warm by then.
func Start(cfg *config.Config, opts Options) (*Worker, error) {
	opts.Logger = cmp.Or(opts.Logger, slog.New(slog.DiscardHandler))
	w := &Worker{Options: opts, running: map[*execution]struct{}{}, idle: make(chan struct{}), started: time.Now()}
	w.itemFlusher.least = time.Second
	w.storedPlans, _ = lru.New[string, *agent.Plan](planCache) // the size is valid
	if err := w.configure(cfg); err != nil {
		return nil, err
	}
	for topic, end := range map[string]func(mcppool.Caller){queue.SessionDeleted: w.Pool.EndSession, queue.RunEnded: w.Pool.EndRun} {
		w.Queue.Listen(topic, func(text string) {
			lines := append(strings.Split(text, "\n"), "", "", "")
			go end(mcppool.Caller{Tenant: lines[0], User: lines[1], Session: lines[2], Run: lines[3]})
		})
	}
	w.Queue.Handle(queue.TopicStatus, w.status)
	w.Queue.Handle(queue.TopicTools, w.tools)
	w.consumer = w.Queue.Consume(capacity(cfg), w.start)
	return w, nil
}

// Reload makes runs claimed from now on use another configuration.
func (w *Worker) Reload(cfg *config.Config) error {
	if err := w.configure(cfg); err != nil {
		return err
	}
	w.consumer.SetCapacity(capacity(cfg))
	return nil
}

func (w *Worker) configure(cfg *config.Config) error {
	s := &settings{Config: cfg, providers: map[string]model.Provider{}, servers: map[string][]string{}}
	s.plans, _ = lru.New[string, *agent.Plan](planCache) // the size is valid
	for name, provider := range cfg.Providers {
		var err error
		if s.providers[name], err = providers.New(provider.Config); err != nil {
			return fmt.Errorf("provider %q: %w", name, err)
		}
	}
	for _, server := range cfg.Servers {
		s.scoped = s.scoped || server.Scope == mcppool.ScopeSession || server.Scope == mcppool.ScopeRun
	}
	for name, definition := range cfg.Agents {
		s.servers[name] = cfg.ServersOf(definition)
	}
	w.settings.Store(s)
	return nil
}

func capacity(cfg *config.Config) queue.Capacity {
	c := queue.Capacity{Runs: cfg.Worker.MaxRuns, BatchRuns: cfg.Worker.MaxBatchRuns(), TenantCaps: map[string]int{}}
	for name, tenant := range cfg.Tenants {
		c.TenantCaps[name] = tenant.MaxRunning
	}
	return c
}

// Running returns how many runs the worker holds.
func (w *Worker) Running() int { return w.consumer.Running() }

func (w *Worker) start(claim *queue.Claim) {
	x := newExecution(w, claim)
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.draining {
		claim.Release(false)
		return
	}
	w.running[x] = struct{}{}
	go func() {
		stack.Grow()
		x.run()
		w.mu.Lock()
		defer w.mu.Unlock()
		if delete(w.running, x); w.draining && len(w.running) == 0 {
			close(w.idle)
		}
	}()
}

// The causes with which draining stops a run on this worker. Neither is a failure.
var (
	errDraining  = errors.New("the worker is stopping")
	errGraceOver = errors.New("the worker stopped")
)

// Drain stops claiming and hands every run over to other workers: at once, unless it has tool
// calls in flight, which may finish until ctx ends. It must be called exactly once.
func (w *Worker) Drain(ctx context.Context) error {
	w.consumer.Stop()
	w.mu.Lock()
	if w.draining = true; len(w.running) == 0 {
		close(w.idle)
	}
	w.mu.Unlock()

	w.each(func(x *execution) { x.interrupt(errDraining) })
	select {
	case <-w.idle:
	case <-ctx.Done():
		w.each(func(x *execution) { x.abort(errGraceOver) })
	}
	last, cancel := context.WithTimeout(context.WithoutCancel(ctx), 4*time.Second)
	defer cancel()
	select {
	case <-w.idle:
	case <-last.Done(): // the store is away, so the lease will have to run out
	}
	return w.consumer.Leave(last)
}

func (w *Worker) each(do func(*execution)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for x := range w.running {
		do(x)
	}
}
