// Package worker claims runs and carries out the steps that package agent asks for: it calls
// models and tools, and commits what came of that to the run's log.
package worker

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/runnel-dev/runnel/internal/agent"
	"github.com/runnel-dev/runnel/internal/base/secret"
	"github.com/runnel-dev/runnel/internal/base/stack"
	"github.com/runnel-dev/runnel/internal/config"
	"github.com/runnel-dev/runnel/internal/fleet/outage"
	"github.com/runnel-dev/runnel/internal/fleet/ratelimit"
	"github.com/runnel-dev/runnel/mcppool"
	"github.com/runnel-dev/runnel/queue"
)

// Options are a worker's parts. Queue, Pool, Limiter and Outages are required.
type Options struct {
	Queue     *queue.Queue
	Pool      *mcppool.Pool
	Redactor  *secret.Redactor
	Logger    *slog.Logger
	Limiter   *ratelimit.Limiter
	Outages   *outage.Watch
	Harnesses Harnesses
	Observer  Observer
}

// Worker runs claimed runs, each on a goroutine of its own.
type Worker struct {
	Options
	fleet                *fleet
	storedPlans          *lru.Cache[string, *agent.Plan] // by hash
	consumer             *queue.Consumer
	flusher, itemFlusher flusher
	started              time.Time

	// switching is held while a reload changes the settings and the pool, so that no run sees one without the other.
	switching sync.RWMutex
	settings  *settings

	mu       sync.Mutex
	running  map[*execution]struct{}
	draining bool
	idle     chan struct{} // closed once draining has emptied running
}

// Start begins to claim runs. The pool should be warm by then.
func Start(cfg *config.Config, opts Options) (*Worker, error) {
	opts.Logger = cmp.Or(opts.Logger, slog.New(slog.DiscardHandler))
	w := &Worker{Options: opts, running: map[*execution]struct{}{}, idle: make(chan struct{}), started: time.Now()}
	w.itemFlusher.least = time.Second
	w.storedPlans, _ = lru.New[string, *agent.Plan](planCache) // the size is valid
	w.fleet = newFleet(w.Queue)
	var err error
	w.settings, err = newSettings(cfg, nil, w.Redactor)
	if err != nil {
		return nil, err
	}
	for topic, end := range map[string]func(mcppool.Caller){
		queue.SessionDeleted: w.Pool.EndSession,
		queue.RunEnded:       w.Pool.EndRun,
	} {
		w.Queue.Listen(topic, func(text string) {
			lines := append(strings.Split(text, "\n"), "", "", "")
			go end(mcppool.Caller{Tenant: lines[0], User: lines[1], Session: lines[2], Run: lines[3]})
		})
	}
	w.Queue.Handle(queue.TopicStatus, w.status)
	w.Queue.Handle(queue.TopicTools, w.tools)
	w.Queue.Handle(queue.TopicCanRun, w.canRun)
	w.consumer = w.Queue.Consume(capacity(cfg), w.start)
	return w, nil
}

// Reload switches to another configuration, and the pool to its servers, in one step. On an error
// nothing changes.
func (w *Worker) Reload(cfg *config.Config, servers *mcppool.Staged) error {
	next, err := newSettings(cfg, w.current(), w.Redactor)
	if err != nil {
		return err
	}
	w.switching.Lock()
	w.settings = next
	servers.Commit()
	w.switching.Unlock()
	w.consumer.SetCapacity(capacity(cfg))
	w.each(func(x *execution) { x.locked(x.leaveIfAgentChanged) })
	return nil
}

// current returns the configuration in force.
func (w *Worker) current() *settings {
	w.switching.RLock()
	defer w.switching.RUnlock()
	return w.settings
}

func (w *Worker) isDraining() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.draining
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
		delete(w.running, x)
		if w.draining && len(w.running) == 0 {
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
	w.draining = true
	if len(w.running) == 0 {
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
