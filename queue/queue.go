package queue

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/runnel-dev/runnel/internal/base/sleep"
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
	node       string
	life       context.Context // ends when the store is closed
	partitions []*partition

	rotation, streaks atomic.Uint64 // see place.go

	consumer atomic.Pointer[Consumer]
	rounds   rounds
}

// New returns the queue in a store. It works until the store is closed, which drops every claim and
// watch, so a worker leaves first: see [Consumer.Leave]. An open store has at most one queue.
func New(s *store.Store, opts Options) *Queue { return newQueue(s, opts, scriptOf(assemble())) }

func newQueue(s *store.Store, opts Options, script *store.Script) *Queue {
	opts.Lease = cmp.Or(opts.Lease, 5*time.Second)
	q := &Queue{store: s, opts: opts, log: s.Logger(), node: s.Node(), life: s.Context()}
	q.streaks.Store(random()) // or frontends that start together would move in step
	for _, stored := range s.Partitions() {
		p := &partition{Queue: q, stored: stored, index: stored.Index(), runner: stored.Runner(script), hub: newHub()}
		p.writer = newWriter(p)
		p.sweepDue = make(chan struct{}, 1)
		p.runner.OnProblem = func() { poke(p.sweepDue) }
		q.partitions = append(q.partitions, p)
	}
	q.SetWebhooks(opts.Webhooks)
	for _, p := range q.partitions {
		p.stored.Listen(store.Listener{Frame: p.receiveFrame, Broadcast: p.receiveBroadcast, Subscribed: p.subscribed})
		s.Go(p.writer.run)
		s.Go(p.sweepWhenDue)
	}
	s.Every(sweepInterval, q.sweepInTurn)
	s.Every(recheckInterval, func() {
		for _, p := range q.partitions {
			p.recheck()
		}
	})
	if opts.Retention > 0 {
		s.Every(min(max(opts.Retention/4, 100*time.Millisecond), 10*time.Minute), q.expire)
	}
	return q
}

// sleep reports whether the store is still open after d.
func (q *Queue) sleep(d time.Duration) bool { return sleep.For(q.life, d) == nil }

// SetWebhooks replaces the endpoints that this process queues webhooks for.
func (q *Queue) SetWebhooks(names []string) {
	for _, p := range q.partitions {
		p.runner.SetSetting(strings.Join(names, " "))
	}
}

// Node returns this process's ID, which is also its ID as a worker.
func (q *Queue) Node() string { return q.node }

// Healthy reports whether every partition answered when it was last tried, at most a second ago.
func (q *Queue) Healthy() bool { return q.store.Healthy() }

// Memory returns the bytes that the store uses and may use. A limit of 0 is unknown.
func (q *Queue) Memory() (used, limit int64) { return q.store.Memory() }

// Workers returns the IDs of the workers, in order. One that has just died may be among them.
func (q *Queue) Workers(ctx context.Context) ([]string, error) {
	r, err := q.partitions[0].call(ctx, "workers")
	if err != nil {
		return nil, err
	}
	return slices.Sorted(slices.Values(r.list(0).texts())), nil
}
