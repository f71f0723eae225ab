package queue

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"math"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/redis/go-redis/v9"
)

// Format is the version of the stored keys and records.
const Format = 1

const clusterPartitions = 64

// Options say which store to open. Only URL is required.
type Options struct {
	URL       string
	TLS       *tls.Config
	InProcess bool   // the URL is a miniredis, which lacks script flags and most of INFO
	Repaired  bool   // whoever starts this Redis drops a torn write from its append-only file first
	Prefix    string // starts every key; "runnel" by default

	Partitions    int           // fixed when the store is first opened: 1 by default, 64 on Cluster
	WaitReplicas  int           // replicas that must confirm before anything is acknowledged or shown
	AllowVolatile bool          // accept a Redis with neither AOF nor a replica
	Lease         time.Duration // how long a silent worker keeps its runs; 5 s by default
	Retention     time.Duration // how long ended runs are kept; 0 is for ever
	Webhooks      []string      // the endpoints to queue notifications for

	PasswordFile    string // holds the password, and is read for each new connection
	MaxMemory       int64  // the limit of a master that states none
	AllowUnmeasured bool   // accept a store that cannot be told to be full

	// Dial, if set, makes the connections to the one server that URL names.
	Dial func(context.Context) (net.Conn, error)

	Logger *slog.Logger
}

// Queue is a process's connection to the store. It is safe for concurrent use.
type Queue struct {
	opts       Options
	log        *slog.Logger
	client     redis.UniversalClient
	source     string
	script     *redis.Script
	node       string
	publish    string
	webhooks   atomic.Value // the endpoints' names, as the script takes them
	partitions []*partition

	rotation, streaks atomic.Uint64 // see place.go

	memory memoryWatch
	shedAt atomic.Pointer[time.Time] // when shedTornWrites is next due, if ever

	consumer atomic.Pointer[Consumer]
	fleet    fleet
	rounds   rounds
	problems *lru.Cache[string, time.Time] // what the script has reported, and when that was logged

	life context.Context
	stop context.CancelFunc
	wg   sync.WaitGroup
}

// Open connects to the store, checks that it is safe to keep runs in, and subscribes.
// It tries once; [NotReady] says whether another try may succeed.
func Open(ctx context.Context, opts Options) (*Queue, error) {
	return open(ctx, opts, assemble(!opts.InProcess))
}

func open(ctx context.Context, opts Options, source string) (*Queue, error) {
	opts.Prefix = cmp.Or(opts.Prefix, "runnel")
	opts.Lease = cmp.Or(opts.Lease, 5*time.Second)
	if strings.ContainsAny(opts.Prefix, "{}") {
		return nil, fmt.Errorf("the store's prefix %q must not hold braces", opts.Prefix)
	}
	if opts.Partitions < 0 || opts.Partitions > maxPartitions {
		return nil, fmt.Errorf("the store can have 1 to %d partitions, not %d", maxPartitions, opts.Partitions)
	}
	client, err := connect(opts)
	if err != nil {
		return nil, err
	}
	q := &Queue{
		opts: opts, log: cmp.Or(opts.Logger, slog.New(slog.DiscardHandler)), client: client,
		source: source, node: string(appendDigits(nil, random(), 10)),
		publish: "PUBLISH",
	}
	q.problems, _ = lru.New[string, time.Time](1024) // the size is valid
	q.SetWebhooks(opts.Webhooks)
	q.script = redis.NewScript(q.source)
	if q.clustered() {
		q.publish = "SPUBLISH"
	}
	q.streaks.Store(random()) // or frontends that start together would move in step
	q.memory.room.Store(math.MaxInt64)
	q.life, q.stop = context.WithCancel(context.WithoutCancel(ctx))
	// go-redis heeds a context's deadline, but only closing it cuts a call short.
	keepOpen := context.AfterFunc(ctx, func() { _ = client.Close() })
	err = q.start(ctx)
	if !keepOpen() {
		err = ctx.Err()
	}
	if err != nil {
		_ = q.Close() // the first error says more
		return nil, err
	}
	return q, nil
}

func (q *Queue) start(ctx context.Context) error {
	if !q.opts.InProcess {
		if err := q.checkServers(ctx); err != nil {
			return err
		}
		if err := q.measureMemory(ctx); err != nil {
			return err
		}
		q.every(250*time.Millisecond, q.shedTornWrites)
	}
	count := q.opts.Partitions
	if count == 0 && q.clustered() {
		count = clusterPartitions
	}
	stored, err := q.newPartition(0).call(ctx, "open", Format, max(count, 1))
	if err != nil {
		return err
	}
	if format := stored.int(0); format > Format {
		return fmt.Errorf("the store has format %d, and this Runnel reads up to %d; upgrade Runnel", format, Format)
	}
	count = int(stored.int(1))
	if q.opts.Partitions != 0 && q.opts.Partitions != count {
		return fmt.Errorf("the store was made with %d partitions, not %d, and that cannot change",
			count, q.opts.Partitions)
	}
	for i := range count {
		q.partitions = append(q.partitions, q.newPartition(i))
	}
	for _, p := range q.partitions {
		subscription, err := p.subscribe(ctx)
		if err != nil {
			return err
		}
		q.wg.Go(func() { p.listen(subscription) })
		q.wg.Go(p.writer.run)
		q.wg.Go(p.sweepWhenDue)
	}
	q.every(sweepInterval, q.sweepInTurn)
	q.every(recheckInterval, func() {
		for _, p := range q.partitions {
			p.recheck()
		}
	})
	if q.opts.Retention > 0 {
		q.every(min(max(q.opts.Retention/4, 100*time.Millisecond), 10*time.Minute), q.expire)
	}
	return nil
}

func (q *Queue) newPartition(index int) *partition {
	p := &partition{Queue: q, index: index, prefix: fmt.Sprintf("%s:{%d}:", q.opts.Prefix, index), hub: newHub()}
	p.meta, p.absent = p.prefix+"meta", p.prefix+"absent"
	p.writer = newWriter(p)
	p.sweepDue = make(chan struct{}, 1)
	return p
}

// every repeats work in the background until the queue closes.
func (q *Queue) every(interval time.Duration, work func()) {
	q.wg.Go(func() {
		for q.sleep(interval) {
			work()
		}
	})
}

// sleep reports whether the queue is still open after d.
func (q *Queue) sleep(d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-q.life.Done():
		return false
	}
}

// SetWebhooks replaces the endpoints that this process queues notifications for.
func (q *Queue) SetWebhooks(names []string) { q.webhooks.Store(strings.Join(names, " ")) }

// Node returns this process's ID, which is also its ID as a worker.
func (q *Queue) Node() string { return q.node }

// Healthy reports whether every partition answered when it was last tried, at most a second ago.
func (q *Queue) Healthy() bool {
	for _, p := range q.partitions {
		if p.writer.outage.Load() != nil {
			return false
		}
	}
	return true
}

// Close drops every claim and watch, and disconnects. A worker leaves first: see [Consumer.Leave].
func (q *Queue) Close() error {
	q.stop()
	err := q.client.Close()
	q.wg.Wait()
	return err
}
