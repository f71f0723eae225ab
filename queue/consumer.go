package queue

import (
	"context"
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

	mu         sync.Mutex
	capacity   Capacity
	caps       []byte
	used       seats
	claims     int
	stopped    bool
	throttle   throttle
	items      int // held; used also counts those reserved
	sampling   bool
	quietUntil time.Time // while it holds a run of the class "alone"
}

// seat is the room that one claim takes up.
type seat struct {
	run, item bool
	suspicion string // its class, while that is a suspicious one
}

// seats counts room, in use or reserved.
type seats struct{ runs, items, suspect, alone int }

func (s *seats) add(o seats, sign int) {
	s.runs, s.items, s.suspect, s.alone = s.runs+sign*o.runs, s.items+sign*o.items, s.suspect+sign*o.suspect, s.alone+sign*o.alone
}

func (s seat) count() seats {
	return seats{flag(s.run), flag(s.item), flag(s.suspicion == "suspect"), flag(s.suspicion == "alone")}
}

// Consume makes this process a worker. start is called for each run that it claims, and must not
// block. A queue has at most one consumer.
func (q *Queue) Consume(capacity Capacity, start func(*Claim)) *Consumer {
	c := &Consumer{q: q, start: start}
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
	caps := map[string]float64{}
	for tenant, most := range capacity.TenantCaps {
		if most > 0 {
			caps[tenant] = float64(c.q.share(most))
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.capacity, c.caps = capacity, nil; len(caps) > 0 {
		caps[""] = float64(capacity.BatchRuns) / float64(max(capacity.Runs, 1)) // see lua/ops/claim.lua
		c.caps = toJSON(caps)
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
	return eachPartition(ctx, c.q.partitions, func(ctx context.Context, p *partition) error { return p.writer.leave(ctx) })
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
	if c.stopped || c.used.alone > 0 && time.Now().Before(c.quietUntil) {
		return 0
	}
	return c.capacity.Runs - c.used.runs
}

// reserve sets room aside for one claim operation, and returns that operation's arguments.
func (c *Consumer) reserve() (seats, []any) {
	c.mu.Lock()
	defer c.mu.Unlock()
	runs := min(c.room(), claimSize)
	if runs <= 0 {
		return seats{}, nil
	}
	room := seats{
		runs: runs, items: max(min(min(c.capacity.BatchRuns, c.throttle.limit())-c.used.items, runs), 0),
		suspect: suspectSeats - c.used.suspect, alone: aloneSeats - c.used.alone,
	}
	c.used.add(room, 1)
	args := append(make([]any, 0, 14), runs, c.caps, "alone", room.alone, "to-"+c.q.node, runs, "suspect", room.suspect)
	if c.claims++; c.claims%batchTurn == 0 {
		return room, append(args, "items-"+c.q.node, room.items, "batch", room.items, "interactive", runs)
	}
	return room, append(args, "interactive", runs, "items-"+c.q.node, room.items, "batch", room.items)
}

// settle exchanges a reservation for the room that its claims took.
func (c *Consumer) settle(reserved, taken seats) {
	c.mu.Lock()
	c.used.add(reserved, -1)
	c.used.add(taken, 1)
	if c.items += taken.items; c.items > 0 && !c.sampling {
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
