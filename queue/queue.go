package queue

import (
	"cmp"
	"context"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/runnel-dev/runnel/internal/base/sleep"
	"github.com/runnel-dev/runnel/internal/base/wake"
	"github.com/runnel-dev/runnel/internal/store"
)

// Options adjust a queue. The zero value is ready to use.
type Options struct {
	Lease     time.Duration // how long a silent worker keeps its runs; 5 s by default
	Retention time.Duration // how long ended runs are kept; 0 is for ever
	Webhooks  []string      // the names of the endpoints to queue webhooks for
}

// Queue is a process's view of the runs in a store. It is safe for concurrent use.
type Queue struct {
	store      *store.Store
	opts       Options
	log        *slog.Logger
	life       context.Context // ends when the store is closed
	partitions []*partition

	// These count what has been given a partition by rotation: see partitioning.go.
	spread, grouped atomic.Uint64

	consumer atomic.Pointer[Consumer] // nil unless the process is a worker
	rounds   rounds
	allotter allotter

	webhooks         atomic.Pointer[[]string]
	retention        atomic.Int64 // a time.Duration
	retentionChanged wake.Chan
	expired          wake.Chan
}

// partition is the queue's part of one of the store's partitions.
type partition struct {
	*Queue
	stored   *store.Partition
	index    int
	runner   *store.Runner
	writer   *writer
	hub      *hub
	sweepDue wake.Chan
}

// New returns the queue in a store. It works until the store is closed, which drops every claim and
// watch, so a worker leaves first: see [Consumer.Leave]. An open store has at most one queue.
func New(s *store.Store, opts Options) *Queue { return newQueue(s, opts, script) }

func newQueue(s *store.Store, opts Options, script *store.Script) *Queue {
	opts.Lease = cmp.Or(opts.Lease, 5*time.Second)
	q := &Queue{store: s, opts: opts, log: s.Logger(), life: s.Context(), retentionChanged: wake.New()}
	q.retention.Store(int64(opts.Retention))
	q.expired = wake.New()
	q.allotter.due = wake.New()
	q.grouped.Store(rand.Uint64()) // so that frontends which start together do not all pick the same partition
	for _, stored := range s.Partitions() {
		p := &partition{
			Queue:    q,
			stored:   stored,
			index:    stored.Index(),
			runner:   stored.Runner(script),
			hub:      newHub(),
			sweepDue: wake.New(),
		}
		p.writer = newWriter(p)
		p.runner.OnProblem = p.sweepDue.Notify
		q.partitions = append(q.partitions, p)
	}
	q.SetWebhooks(opts.Webhooks)

	for _, p := range q.partitions {
		p.listen()
		s.Go(p.writer.run)
		s.Go(p.sweepWhenDue)
	}
	s.Go(q.allotWhenDue)
	s.Every(sweepInterval, q.startRoutineSweep)
	s.Every(recheckInterval, q.recheckQuietWatches)
	s.Go(q.keepExpiring)
	return q
}

// sleep reports whether the store is still open after d.
func (q *Queue) sleep(d time.Duration) bool { return sleep.For(q.life, d) == nil }

// SetWebhooks replaces the endpoints that this process queues webhooks for.
func (q *Queue) SetWebhooks(names []string) {
	q.webhooks.Store(&names)
	for _, p := range q.partitions {
		p.runner.SetSetting(strings.Join(names, " "))
	}
}

// Node returns this process's ID, which is also its ID as a worker.
func (q *Queue) Node() string { return q.store.Node() }

// Healthy reports whether every partition answered when it was last tried, at most a second ago.
func (q *Queue) Healthy() bool { return q.store.Healthy() }

// Memory returns the bytes that the store uses and may use. A limit of 0 is unknown.
func (q *Queue) Memory() (used, limit int64) { return q.store.Memory() }

// HasLivingWorker reports whether any worker is alive. Workers cannot tell, since only a living one removes the dead.
func (q *Queue) HasLivingWorker(ctx context.Context) (found bool, _ error) {
	reply, err := q.partitions[0].runner.Call(ctx, "has_living_worker", q.opts.Lease.Milliseconds())
	reply.Scan(&found)
	return found, err
}

// Workers returns the IDs of the workers, in order. One that has just died may be among them.
func (q *Queue) Workers(ctx context.Context) ([]string, error) {
	workers, err := q.partitions[0].callForList(ctx, "list_workers")
	slices.Sort(workers)
	return workers, err
}
