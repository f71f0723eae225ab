package telemetry

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/metric"

	"github.com/runnel-dev/runnel/mcppool"
	"github.com/runnel-dev/runnel/queue"
)

// gauges are the metrics that are measured only when someone reads them.
type gauges struct {
	opts    Options
	store   *storeReader
	running *atomic.Int64 // how many runs this worker has claimed

	storeUp, historyUp, memoryUsed, memoryLimit     metric.Float64Observable
	queueDepth, oldestWait, workers                 metric.Float64Observable
	runs, maxRuns                                   metric.Float64Observable
	admitted, allowed                               metric.Float64Observable
	serverUp, serverDegraded, connections, restarts metric.Float64Observable
}

func registerGauges(meter metric.Meter, opts Options, running *atomic.Int64) error {
	restarts, err := meter.Float64ObservableCounter("runnel.mcp.restarts",
		metric.WithDescription("Connections made to replace another."))
	all := []metric.Observable{restarts}
	errs := []error{err}
	gauge := func(name, unit, description string) metric.Float64Observable {
		gauge, err := meter.Float64ObservableGauge(name, metric.WithUnit(unit), metric.WithDescription(description))
		all = append(all, gauge)
		errs = append(errs, err)
		return gauge
	}
	g := &gauges{opts: opts, store: &storeReader{queue: opts.Queue}, running: running, restarts: restarts}
	g.store.historyProblem = opts.HistoryProblem
	g.storeUp = gauge("runnel.store.up", "", "1 if this process reaches Redis.")
	g.historyUp = gauge("runnel.history.up", "", "1 if this process can use the history; absent if there is none.")
	g.memoryUsed = gauge("runnel.store.memory.used", "By", "Redis's memory, over all masters.")
	g.memoryLimit = gauge("runnel.store.memory.limit", "By", "Redis's maxmemory, over all masters; 0 if there is none.")
	g.queueDepth = gauge("runnel.queue.depth", "", "Runs that wait for a worker, in the whole store.")
	g.oldestWait = gauge("runnel.queue.oldest_wait", "s", "How long the oldest queued run has waited for a worker.")
	g.workers = gauge("runnel.workers", "", "Workers that the store knows of.")
	g.runs = gauge("runnel.worker.runs", "", "Runs that this worker has claimed.")
	g.maxRuns = gauge("runnel.worker.max_runs", "", "The most runs that this worker will claim at once.")
	g.admitted = gauge("runnel.memory.admitted", "By", "The content that this process has admitted to an allowance.")
	g.allowed = gauge("runnel.memory.allowed", "By", "The size of one of this process's allowances.")
	g.serverUp = gauge("runnel.mcp.server.up", "",
		"0 if an MCP server has no connection and the last attempt failed, else 1.")
	g.serverDegraded = gauge("runnel.mcp.server.degraded", "",
		"1 if some of an MCP server's connections are up and some are failing.")
	g.connections = gauge("runnel.mcp.connections", "", "Connections to an MCP server that are up.")
	if err := errors.Join(errs...); err != nil {
		return err
	}
	_, err = meter.RegisterCallback(g.observe, all...)
	return err
}

func (g *gauges) observe(_ context.Context, o metric.Observer) error {
	g.observeStore(o)
	for name, allowance := range g.opts.Allowances {
		series := labels("", keyAllowance.String(name))
		o.ObserveFloat64(g.admitted, float64(allowance.Used()), series)
		o.ObserveFloat64(g.allowed, float64(allowance.Total()), series)
	}
	if g.opts.Pool != nil {
		g.observeWorker(o)
	}
	return nil
}

func (g *gauges) observeStore(o metric.Observer) {
	state := g.store.read()
	o.ObserveFloat64(g.storeUp, number(state != nil))
	if state == nil {
		// The other gauges are left out, because a queue depth of zero would tell an autoscaler to remove workers.
		return
	}
	if g.opts.HistoryProblem != nil {
		o.ObserveFloat64(g.historyUp, number(state.historyIsUp))
	}
	usedBytes, limitBytes := g.opts.Queue.Memory()
	o.ObserveFloat64(g.memoryUsed, float64(usedBytes))
	o.ObserveFloat64(g.memoryLimit, float64(limitBytes))
	o.ObserveFloat64(g.workers, float64(state.workers))
	g.observeBacklog(o, "interactive", state.Interactive)
	g.observeBacklog(o, "batch", state.Batch)
}

func (g *gauges) observeBacklog(o metric.Observer, priority string, backlog queue.Backlog) {
	series := labels("", keyPriority.String(priority))
	o.ObserveFloat64(g.queueDepth, float64(backlog.Runs), series)
	o.ObserveFloat64(g.oldestWait, backlog.OldestWait.Seconds(), series)
}

func (g *gauges) observeWorker(o metric.Observer) {
	o.ObserveFloat64(g.runs, float64(g.running.Load()))
	o.ObserveFloat64(g.maxRuns, float64(g.opts.MaxRuns()))
	for _, server := range g.opts.Pool.Status() {
		series := labels("", keyServer.String(server.Name))
		o.ObserveFloat64(g.serverUp, number(server.Health != mcppool.HealthDown), series)
		o.ObserveFloat64(g.serverDegraded, number(server.Health == mcppool.HealthDegraded), series)
		o.ObserveFloat64(g.connections, float64(server.Connections), series)
		o.ObserveFloat64(g.restarts, float64(server.Restarts), series)
	}
}

func number(b bool) float64 {
	if b {
		return 1
	}
	return 0
}

// storeReader reads from Redis at most once a second. The metrics need no credential, so fetching them must not be a
// way to overload Redis.
type storeReader struct {
	queue          *queue.Queue
	historyProblem func(context.Context) error // nil without a history

	// mu is held during a read, so that concurrent fetches share its result.
	mu     sync.Mutex
	readAt time.Time
	state  *storeState
}

type storeState struct {
	queue.Stats
	workers     int
	historyIsUp bool
}

// read returns nil if the store does not answer. The queue logs why.
func (r *storeReader) read() *storeState {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.queue.Healthy() {
		return nil
	}
	if time.Since(r.readAt) < time.Second {
		return r.state
	}
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	stats, statsErr := r.queue.Stats(ctx)
	workers, workersErr := r.queue.Workers(ctx)
	r.readAt = time.Now()
	r.state = nil
	if statsErr == nil && workersErr == nil {
		historyIsUp := r.historyProblem != nil && r.historyProblem(ctx) == nil
		r.state = &storeState{stats, len(workers), historyIsUp}
	}
	return r.state
}
