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

// observeGauges registers what is measured only when someone reads the metrics.
func observeGauges(meter metric.Meter, opts Options, running *atomic.Int64) error {
	var all []metric.Observable
	var errs []error
	gauge := func(name, unit, description string) metric.Float64Observable {
		gauge, err := meter.Float64ObservableGauge(name, metric.WithUnit(unit), metric.WithDescription(description))
		all, errs = append(all, gauge), append(errs, err)
		return gauge
	}
	var (
		storeUp = gauge("runnel.store.up", "", "1 if this process reaches Redis.")
		used    = gauge("runnel.store.memory.used", "By", "Redis's memory, over all masters.")
		limit   = gauge("runnel.store.memory.limit", "By",
			"Redis's maxmemory, over all masters; 0 if there is none.")
		depth    = gauge("runnel.queue.depth", "", "Runs that wait for a worker, in the whole store.")
		oldest   = gauge("runnel.queue.oldest_wait", "s", "How long the first of them has waited.")
		workers  = gauge("runnel.workers", "", "Workers that the store knows of.")
		held     = gauge("runnel.worker.runs", "", "Runs that this worker holds.")
		capacity = gauge("runnel.worker.max_runs", "", "The most that it will hold.")
		serverUp = gauge("runnel.mcp.server.up", "",
			"0 if an MCP server has no connection and the last attempt failed, else 1.")
		degraded = gauge("runnel.mcp.server.degraded", "",
			"1 if some of its connections are up and some are failing.")
		connections = gauge("runnel.mcp.connections", "", "Connections that are up.")
	)
	restarts, err := meter.Float64ObservableCounter("runnel.mcp.restarts",
		metric.WithDescription("Connections made to replace another."))
	if err := errors.Join(append(errs, err)...); err != nil {
		return err
	}

	store := &storeReader{queue: opts.Queue}
	_, err = meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		state := store.read()
		// While the store is away its gauges are absent: a zero would tell an autoscaler to scale in.
		o.ObserveFloat64(storeUp, number(state != nil))
		if state != nil {
			usedBytes, limitBytes := opts.Queue.Memory()
			o.ObserveFloat64(used, float64(usedBytes))
			o.ObserveFloat64(limit, float64(limitBytes))
			o.ObserveFloat64(workers, float64(state.workers))
			for priority, backlog := range map[string]queue.Backlog{
				"interactive": state.Interactive,
				"batch":       state.Batch,
			} {
				o.ObserveFloat64(depth, float64(backlog.Runs), labels("", keyPriority.String(priority)))
				o.ObserveFloat64(oldest, backlog.OldestWait.Seconds(), labels("", keyPriority.String(priority)))
			}
		}
		if opts.Pool == nil {
			return nil
		}
		o.ObserveFloat64(held, float64(running.Load()))
		o.ObserveFloat64(capacity, float64(opts.MaxRuns()))
		for _, server := range opts.Pool.Status() {
			name := labels("", keyServer.String(server.Name))
			o.ObserveFloat64(serverUp, number(server.Health != mcppool.HealthDown), name)
			o.ObserveFloat64(degraded, number(server.Health == mcppool.HealthDegraded), name)
			o.ObserveFloat64(connections, float64(server.Connections), name)
			o.ObserveFloat64(restarts, float64(server.Restarts), name)
		}
		return nil
	}, append(all, restarts)...)
	return err
}

func number(b bool) float64 {
	if b {
		return 1
	}
	return 0
}

// storeReader asks Redis at most once a second, however often strangers fetch the metrics.
type storeReader struct {
	queue *queue.Queue

	mu    sync.Mutex
	asked time.Time
	state *storeState
}

type storeState struct {
	queue.Stats
	workers int
}

// read returns nil if the store does not answer. The queue logs why.
func (r *storeReader) read() *storeState {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.queue.Healthy() {
		return nil
	} else if time.Since(r.asked) < time.Second {
		return r.state
	}
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	stats, statsErr := r.queue.Stats(ctx)
	workers, workersErr := r.queue.Workers(ctx)
	r.asked, r.state = time.Now(), nil
	if statsErr == nil && workersErr == nil {
		r.state = &storeState{stats, len(workers)}
	}
	return r.state
}
