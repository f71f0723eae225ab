package queue

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/runnel-dev/runnel/internal/store"
)

// A group is capped so that one script call cannot hold Redis up for long. A single larger entry
// goes in a group of its own.
const (
	groupOps      = 256
	groupBytes    = 1 << 20
	commitEntries = 256
)

// stageTime is the longest that staged entries wait for others.
const stageTime = 10 * time.Millisecond

// writer sends a partition's pending changes in groups, one group at a time. It sends at once when
// it is idle, and whatever gathers meanwhile is the next group; so one fsync serves many runs, and
// a lone run waits for no timer.
//
// Its goroutine handles replies in the order that Redis ran them. That keeps held equal to the
// node's OWNED set unless a reply was lost, which is what each heartbeat checks.
type writer struct {
	p    *partition
	wake chan struct{}

	wantClaim atomic.Bool // runs may be waiting
	backlog   atomic.Bool // the last claim left runs behind
	passing   atomic.Bool // a wake-up for the others is on its way
	starved   atomic.Bool // the last claim was not sent, for want of room

	// Only the writer's goroutine touches these.
	unknown []string // owned runs that have no claim here
	serial  int64    // of the latest commit that adds to a batch's sums

	mu         sync.Mutex
	requests   []job
	dirty      []*Claim
	dirtyItems []*Claim // of batches
	staged     []*Claim
	held       map[string]*Claim
	plans      map[string]bool // the hashes known to be stored
	lease      lease
}

// job is an operation and what to do with its reply.
type job struct {
	op   op
	size int
	done func(reply, error)
	// lasting jobs are resent until Redis answers. The others fail with their group.
	lasting bool
}

func newWriter(p *partition) *writer {
	return &writer{p: p, wake: make(chan struct{}, 1), held: map[string]*Claim{}, plans: map[string]bool{}}
}

// submit sends an operation with the next group and waits for its reply. It fails fast in an outage.
func (w *writer) submit(ctx context.Context, o op, size int) (reply, error) {
	if err := w.p.stored.Outage(); err != nil {
		return nil, err
	}
	type outcome struct {
		r   reply
		err error
	}
	done := make(chan outcome, 1)
	w.enqueue(job{op: o, size: size, done: func(r reply, err error) { done <- outcome{r, err} }})
	select {
	case result := <-done:
		return result.r, result.err
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	case <-w.p.life.Done():
		return nil, ErrUnavailable
	}
}

func (w *writer) enqueue(j job) {
	w.mu.Lock()
	w.requests = append(w.requests, j)
	w.mu.Unlock()
	poke(w.wake)
}

func (w *writer) markDirty(c *Claim) {
	w.mu.Lock()
	if c.item {
		w.dirtyItems = append(w.dirtyItems, c)
	} else {
		w.dirty = append(w.dirty, c)
	}
	w.mu.Unlock()
	poke(w.wake)
}

func (w *writer) markStaged(c *Claim) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.staged = append(w.staged, c)
	if len(w.staged) > 1 {
		return
	}
	time.AfterFunc(stageTime, func() {
		w.mu.Lock()
		staged := w.staged
		w.staged = nil
		w.mu.Unlock()
		for _, c := range staged {
			c.flush()
		}
	})
}

func (w *writer) keepPlan(hash, content []byte) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.plans[string(hash)] {
		w.plans[string(hash)] = true
		// At the front, so that it cannot be left for a later group than a commit that names it.
		w.requests = append([]job{{
			op:      newOp("plan", hash, content),
			size:    len(content),
			lasting: true,
			done:    func(reply, error) {},
		}}, w.requests...)
	}
}

func (w *writer) run() {
	defer w.forgetAll()
	ticker := time.NewTicker(beatInterval)
	defer ticker.Stop()
	var group []job
	for w.p.life.Err() == nil {
		group = w.gather(group)
		if len(group) > 0 {
			group = w.send(group)
			continue
		}
		select {
		case <-w.wake:
		case <-ticker.C:
		case <-w.p.life.Done():
		}
	}
}

// gather makes the next group. If jobs are left from a failed one it takes no further commits,
// so that each run has at most one commit in doubt.
func (w *writer) gather(left []job) []job {
	group := append(w.revoke(w.heartbeat(make([]job, 0, 16))), left...)
	if len(left) > 0 {
		return group
	}

	w.mu.Lock()
	size, n := 0, 0
	for ; n < len(w.requests) && n < groupOps/2 && size < groupBytes ||
		n < len(w.requests) && w.requests[n].op.name == "plan"; n++ {
		size += w.requests[n].size
		if w.requests[n].op.name == "create" {
			w.wantClaim.Store(true) // so that one call both stores a run and claims it
		}
	}
	group = append(group, w.requests[:n]...)
	clear(w.requests[:n])
	w.requests = w.requests[n:]
	// Only so many items join the line at a time, so other runs never stand behind thousands.
	items := min(len(w.dirtyItems), max(groupOps-len(w.dirty), groupOps/8))
	dirty := append(w.dirty, w.dirtyItems[:items]...)
	clear(w.dirtyItems[:items])
	w.dirty, w.dirtyItems = nil, w.dirtyItems[items:]
	if len(w.dirtyItems) > 0 {
		poke(w.wake)
	}
	w.mu.Unlock()

	var later []*Claim
	size = 0
	for i, c := range dirty {
		if len(group) >= groupOps || size >= groupBytes {
			later = append(dirty[i:], later...)
			break
		}
		o, writes, bytes, more := c.commit()
		if more {
			later = append(later, c)
		}
		if len(writes) > 0 {
			size += bytes
			group = append(group, job{
				op:      o,
				lasting: true,
				done:    func(r reply, err error) { w.committed(c, writes, r, err) },
			})
		}
	}
	if len(later) > 0 {
		w.mu.Lock()
		w.dirty = append(later, w.dirty...)
		w.mu.Unlock()
	}
	return w.claim(group)
}

// send runs a group, and returns the jobs that must be sent again.
func (w *writer) send(group []job) (left []job) {
	ops := make([]op, len(group))
	for i, j := range group {
		ops[i] = j.op
	}
	start := time.Now()
	replies, err := w.p.runner.Exec(storeOps(ops))
	if err != nil && time.Since(start) < time.Second {
		// Most often one connection was cut. Only the claim must not be repeated, and it is last.
		w.doubt()
		if last := len(group) - 1; group[last].op.name == "claim" {
			group[last].done(nil, err)
			group, ops = group[:last], ops[:last]
		}
		replies, err = w.p.runner.Exec(storeOps(ops))
	}
	if errors.Is(err, store.ErrScript) {
		return w.sendSingly(group, err)
	}
	if err == nil {
		if w.p.stored.SetOutage(nil) {
			w.p.log.Info("the store is back", "partition", w.p.index)
		}
		for i, j := range group {
			r, err := result(replies, i)
			if errors.Is(err, store.ErrScript) {
				w.p.log.Error("an operation failed", "operation", j.op.name, "error", err)
			}
			j.done(r, err)
		}
		return nil
	}

	if w.p.stored.SetOutage(err) && w.p.life.Err() == nil {
		w.p.log.Warn("the store is unavailable; runs wait for it", "partition", w.p.index, "error", err)
	}
	w.doubt()
	w.mu.Lock()
	group, w.requests = append(group, w.requests...), nil
	w.mu.Unlock()
	for _, j := range group {
		if j.lasting {
			left = append(left, j)
		} else {
			j.done(nil, err)
		}
	}
	w.p.sleep(100 * time.Millisecond)
	return left
}

// sendSingly is for a group that has broken the script as a whole. Only the job at fault fails.
func (w *writer) sendSingly(group []job, err error) (left []job) {
	w.doubt()
	if len(group) <= 1 {
		for _, j := range group {
			w.p.log.Error("an operation failed", "operation", j.op.name, "error", err)
			j.done(nil, err)
		}
		w.p.sleep(100 * time.Millisecond) // doubt has made a heartbeat due, which may be what breaks
		return nil
	}
	for _, j := range group {
		switch {
		case j.op.name == "claim" || len(left) > 0 && !j.lasting:
			j.done(nil, err)
		case len(left) > 0: // the store has gone meanwhile, and commits must keep their order
			left = append(left, j)
		default:
			left = w.send([]job{j})
		}
	}
	return left
}

func (w *writer) committed(c *Claim, writes []write, r reply, err error) {
	if errors.Is(err, store.ErrScript) {
		w.fault(c, err)
		return
	}
	if err != nil {
		w.forget(c, err)
		return
	}
	w.p.hub.deliverWrites(c.RunID, writes)
	c.committed(writes, r.int(0) == 1)
	if writes[len(writes)-1].change.letsGo() {
		w.forget(c, ErrLost)
	}
}
