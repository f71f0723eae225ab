package queue

import (
	"context"
	"math"
	"sync"
	"time"

	"github.com/runnel-dev/runnel/internal/base/allowance"
)

// Capacity says how much a worker takes on.
type Capacity struct {
	Runs       int            // runs at once
	BatchRuns  int            // how many of those may be items of batches
	TenantCaps map[string]int // the most that a tenant may have running across all workers
	// Memory, unless it is nil, must have LeastRunBytes free for each run that is claimed. It must stay the same.
	Memory *allowance.Allowance
}

// LeastRunBytes is what any run counts for. It covers its goroutines and connections, and a short conversation.
const LeastRunBytes = 32 << 10

// Consumer is the part of a worker that claims runs and keeps the lease. places.go has its bookkeeping.
type Consumer struct {
	q     *Queue
	start func(*Claim)
	// Both are nil in a store of one partition.
	permits  *permits
	reporter *permitReporter

	mu       sync.Mutex
	capacity Capacity
	caps     []byte // the tenants' caps as the script takes them, or nil for none
	stopped  bool

	claimed  places // by the worker's runs
	reserved places // for claim operations on their way
	claimOps int    // how many there have been
	// quietUntil ends the quarantine that begins when a run of classAlone is claimed.
	quietUntil time.Time

	throttle throttle
	sampling bool // sampleLag is running
}

// Consume makes this process a worker. start is called for each run that it claims, and must not
// block. A queue has at most one consumer.
func (q *Queue) Consume(capacity Capacity, start func(*Claim)) *Consumer {
	c := &Consumer{q: q, start: start}
	if len(q.partitions) > 1 {
		c.permits = newPermits(q)
		c.reporter = &permitReporter{permits: c.permits, consumer: c}
		q.store.Go(c.reporter.run)
	}
	c.SetCapacity(capacity)
	capacity.Memory.OnFree(q.claimWhereRunsAreLeft)
	q.consumer.Store(c)
	for _, p := range q.partitions {
		p.writer.beatNow()
		p.writer.wantClaim()
	}
	return c
}

// SetCapacity changes how much the worker takes on from now.
func (c *Consumer) SetCapacity(capacity Capacity) {
	caps := capacity.tenantCaps()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.capacity = capacity
	c.caps = nil
	if len(caps) > 0 {
		c.caps = toJSON(caps)
	}
	if c.permits != nil {
		c.permits.setCaps(caps)
	}
}

// tenantCaps gives items the same share of each cap that they have of the worker.
func (c Capacity) tenantCaps() map[string]tenantCap {
	itemShare := float64(c.BatchRuns) / float64(max(c.Runs, 1))
	caps := map[string]tenantCap{}
	for tenant, runs := range c.TenantCaps {
		if runs <= 0 {
			continue
		}
		runs = min(runs, math.MaxInt32)
		items := int(math.Round(float64(runs) * itemShare))
		// Items get at least one place. If there are two or more, they leave one for interactive runs.
		caps[tenant] = tenantCap{runs, max(min(items, runs-1), 1)}
	}
	return caps
}

// Running returns how many runs the worker has.
func (c *Consumer) Running() (count int) {
	for _, p := range c.q.partitions {
		count += p.writer.countClaims()
	}
	return count
}

// Stop ends claiming. The runs of a claim operation that is already on its way are still started.
func (c *Consumer) Stop() {
	c.mu.Lock()
	c.stopped = true
	c.mu.Unlock()
	for _, p := range c.q.partitions {
		p.writer.beatNow()
	}
}

// Leave gives up the lease. The worker loses the runs that it still has, and they are queued again at once.
func (c *Consumer) Leave(ctx context.Context) error {
	c.Stop()
	err := eachPartition(ctx, c.q.partitions, func(ctx context.Context, p *partition) error {
		return p.writer.leave(ctx)
	})
	if err != nil || c.reporter == nil {
		return err
	}
	return c.reporter.report(ctx) // otherwise its permits would be free only after a lease
}

func (c *Consumer) accepting() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return !c.stopped
}
