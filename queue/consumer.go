package queue

import (
	"context"
	"math"
	"sync"
	"time"
)

// Capacity says how much a worker takes on.
type Capacity struct {
	Runs       int            // runs at once
	BatchRuns  int            // how many of those may be items of batches
	TenantCaps map[string]int // the most that a tenant may have running across all workers
}

const (
	// claimSize keeps one worker from emptying a lane that others are also woken for.
	claimSize = 64
	// Every so many claims look at batches first, so that interactive runs cannot starve them.
	batchTurn = 8
)

// How many runs of each suspicious class a worker holds: see lua/lib/4_lanes.lua.
const suspectSeats, aloneSeats = 16, 1

// quarantine is a little longer than QUARANTINE there.
const quarantine = 2 * time.Second

// Consumer claims runs for this process, and keeps its lease.
type Consumer struct {
	q     *Queue
	start func(*Claim)
	// Both are nil in a store of one partition.
	permits  *permits
	reporter *permitReporter

	mu          sync.Mutex
	capacity    Capacity
	caps        []byte
	used        seats
	claims      int
	stopped     bool
	throttle    throttle
	runs, items int // held; used also counts those reserved
	sampling    bool
	quietUntil  time.Time // while it holds a run of the class "alone"
}

// seat is the room that one claim takes up.
type seat struct {
	run, item bool
	suspicion string // its class, while that is a suspicious one
}

// seats counts room, in use or reserved.
type seats struct{ runs, items, suspect, alone int }

func (s *seats) add(o seats, sign int) {
	s.runs, s.items, s.suspect, s.alone = s.runs+sign*o.runs, s.items+sign*o.items, s.suspect+sign*o.suspect, s.alone+
		sign*o.alone
}

func (s seat) count() seats {
	return seats{flag(s.run), flag(s.item), flag(s.suspicion == "suspect"), flag(s.suspicion == "alone")}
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
	q.consumer.Store(c)
	for _, p := range q.partitions {
		p.writer.beatNow()
		p.writer.workMayWait()
	}
	return c
}

// SetCapacity changes how much the worker takes on from now.
func (c *Consumer) SetCapacity(capacity Capacity) {
	caps := map[string]tenantCap{}
	itemShare := float64(capacity.BatchRuns) / float64(max(capacity.Runs, 1))
	for tenant, most := range capacity.TenantCaps {
		if most > 0 {
			most = min(most, math.MaxInt32)
			// Items always leave one place, if there are two.
			caps[tenant] = tenantCap{most, max(min(int(math.Round(float64(most)*itemShare)), most-1), 1)}
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.capacity, c.caps = capacity, nil
	if len(caps) > 0 {
		c.caps = toJSON(caps)
	}
	if c.permits != nil {
		c.permits.setCaps(caps)
	}
}

// Running returns how many runs the worker holds.
func (c *Consumer) Running() (n int) {
	for _, p := range c.q.partitions {
		n += p.writer.holding()
	}
	return n
}

// Stop ends claiming. A claim that is already on its way is still started.
func (c *Consumer) Stop() {
	c.mu.Lock()
	c.stopped = true
	c.mu.Unlock()
	for _, p := range c.q.partitions {
		p.writer.beatNow()
	}
}

// Leave gives up the lease. Whatever the worker still holds is lost to it and handed over at once.
func (c *Consumer) Leave(ctx context.Context) error {
	c.Stop()
	err := eachPartition(ctx, c.q.partitions, func(ctx context.Context, p *partition) error {
		return p.writer.leave(ctx)
	})
	if err == nil && c.reporter != nil {
		return c.reporter.report(ctx) // or its permits would be free only after a lease
	}
	return err
}

func (c *Consumer) accepting() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return !c.stopped
}

func (c *Consumer) hasRoom() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.room() > 0
}

func (c *Consumer) room() int {
	if c.stopped || c.quarantined() {
		return 0
	}
	return c.capacity.Runs - c.used.runs
}

func (c *Consumer) quarantined() bool { return c.used.alone > 0 && time.Now().Before(c.quietUntil) }

func (c *Consumer) itemSeats() int { return min(c.capacity.BatchRuns, c.throttle.limit()) }

// freeSeats returns the room that the worker would have if no claim were on its way.
func (c *Consumer) freeSeats() (free perKind, accepting bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	runs := c.capacity.Runs - c.runs
	return perKind{runs, min(c.itemSeats()-c.items, runs)}, !c.stopped && !c.quarantined()
}

// reservation is what is set aside for one claim operation.
type reservation struct {
	seats   seats
	permits claimPermits
}

// reserve sets room aside for one claim operation in a partition, and returns that operation's arguments.
func (c *Consumer) reserve(in *partition) (reservation, []any) {
	c.mu.Lock()
	defer c.mu.Unlock()
	needsPermits := c.permits != nil && c.caps != nil
	var kept perKind
	if needsPermits {
		kept = c.permits.keptFromClaimIn(in)
	}
	runs := min(c.room()-kept[interactiveKind], claimSize)
	if runs <= 0 {
		return reservation{}, nil
	}
	room := seats{
		runs: runs, items: max(min(c.itemSeats()-c.used.items-kept[itemKind], runs), 0),
		suspect: suspectSeats - c.used.suspect, alone: aloneSeats - c.used.alone,
	}
	c.used.add(room, 1)
	reserved, permits := reservation{seats: room}, ""
	if needsPermits {
		reserved.permits = c.permits.reserve(in, perKind{room.runs, room.items})
		permits = reserved.permits.encode()
	}
	args := append(make([]any, 0, 15), runs, c.caps, permits)
	args = append(args, "alone", room.alone, "to-"+c.q.node, runs, "suspect", room.suspect)
	c.claims++
	if c.claims%batchTurn == 0 {
		return reserved, append(args, "items-"+c.q.node, room.items, "batch", room.items, "interactive", runs)
	}
	return reserved, append(args, "interactive", runs, "items-"+c.q.node, room.items, "batch", room.items)
}

// settle exchanges a reservation for the room that its claims took.
func (c *Consumer) settle(reserved, taken seats) {
	c.mu.Lock()
	c.used.add(reserved, -1)
	c.used.add(taken, 1)
	c.runs += taken.runs
	c.items += taken.items
	if c.items > 0 && !c.sampling {
		c.sampling = true
		go c.sample()
	}
	if taken.alone > 0 {
		c.quietUntil = time.Now().Add(quarantine)
	}
	c.mu.Unlock()
	if reserved.runs > taken.runs {
		for _, p := range c.q.partitions {
			if p.writer.starved.CompareAndSwap(true, false) {
				p.writer.workMayWait()
			}
		}
	}
}

// vacate frees a seat, and has it filled from any partition that had runs left.
func (c *Consumer) vacate(s seat) {
	if s == (seat{}) {
		return
	}
	c.mu.Lock()
	c.used.add(s.count(), -1)
	c.runs -= flag(s.run)
	c.items -= flag(s.item)
	c.mu.Unlock()
	c.refill()
}

func (c *Consumer) refill() {
	for _, p := range c.q.partitions {
		if p.writer.backlog.Load() {
			p.writer.workMayWait()
		}
	}
}
