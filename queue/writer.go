package queue

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/runnel-dev/runnel/internal/base/wake"
	"github.com/runnel-dev/runnel/internal/store"
)

// A group is limited, so that one script call cannot keep Redis busy for long. An entry that is larger
// than groupBytes still goes whole.
const (
	groupOps   = 256
	groupBytes = 1 << 20
)

const (
	// stageTime is the longest that staged entries wait for others.
	stageTime = 10 * time.Millisecond
	// failurePause is the pause after a call that has failed.
	failurePause = 100 * time.Millisecond
)

// writer sends a partition's changes to Redis in groups, with one script call in flight at a time. When it
// is idle it sends at once, and whatever gathers meanwhile is the next group. So one fsync serves many
// runs, and a lone run waits for no timer.
//
// Its one goroutine handles the replies in the order in which Redis ran the operations. That keeps claims
// equal to the worker's set OWNED in Redis, unless a reply was lost, which each heartbeat checks.
type writer struct {
	p *partition
	// hasWork is notified after anything is added for the writer. The writer sleeps only once it has looked
	// and found nothing, so what is added after that look wakes it again.
	hasWork wake.Chan
	wakeup  claimWakeup

	// Only the writer's goroutine uses these.
	unknownRuns []string // runs that Redis says are this worker's, and that have no claim here
	lastSerial  int64    // see change.Serial

	mu            sync.Mutex
	jobs          []job
	runsToCommit  []*Claim // claims with pending writes, other than items
	itemsToCommit []*Claim
	staged        []*Claim          // claims to flush when stageTime has passed
	claims        map[string]*Claim // by run ID
	storedPlans   planCache
	lease         lease
}

// job is an operation and what to do with its reply.
type job struct {
	op   store.Op
	size int
	done func(store.Reply, error) // runs on the writer's goroutine
	// resend has the job sent again until Redis answers. Without it, the job fails with its group.
	resend bool
}

func ignoreReply(store.Reply, error) {}

func newWriter(p *partition) *writer {
	return &writer{p: p, hasWork: wake.New(), claims: map[string]*Claim{}}
}

// submit sends an operation with the next group and waits for its reply. In an outage it fails at once.
func (w *writer) submit(ctx context.Context, op store.Op, size int) (store.Reply, error) {
	if err := w.p.stored.Outage(); err != nil {
		return nil, err
	}
	type outcome struct {
		reply store.Reply
		err   error
	}
	done := make(chan outcome, 1)
	w.enqueue(job{op: op, size: size, done: func(reply store.Reply, err error) { done <- outcome{reply, err} }})
	select {
	case result := <-done:
		return result.reply, result.err
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	case <-w.p.life.Done():
		return nil, ErrUnavailable
	}
}

func (w *writer) enqueue(j job) {
	w.mu.Lock()
	w.jobs = append(w.jobs, j)
	w.mu.Unlock()
	w.hasWork.Notify()
}

// commitSoon has a claim's pending writes taken into one of the next groups.
func (w *writer) commitSoon(c *Claim) {
	w.mu.Lock()
	if c.isItem {
		w.itemsToCommit = append(w.itemsToCommit, c)
	} else {
		w.runsToCommit = append(w.runsToCommit, c)
	}
	w.mu.Unlock()
	w.hasWork.Notify()
}

// flushSoon has a claim flushed within stageTime. One timer serves all claims that are staged meanwhile.
func (w *writer) flushSoon(c *Claim) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.staged = append(w.staged, c)
	if len(w.staged) == 1 {
		time.AfterFunc(stageTime, w.flushStaged)
	}
}

func (w *writer) flushStaged() {
	w.mu.Lock()
	staged := w.staged
	w.staged = nil
	w.mu.Unlock()
	for _, c := range staged {
		c.flush()
	}
}

// run sends groups until the store is closed.
func (w *writer) run() {
	defer w.forgetAll()
	heartbeats := time.NewTicker(beatInterval)
	defer heartbeats.Stop()
	var unsent []job
	for w.p.life.Err() == nil {
		if group := w.nextGroup(unsent); len(group) > 0 {
			unsent = w.send(group)
			continue
		}
		select {
		case <-w.hasWork:
		case <-heartbeats.C:
		case <-w.p.life.Done():
		}
	}
}

// send runs a group, and returns the jobs that must be sent again.
func (w *writer) send(group []job) (unsent []job) {
	start := time.Now()
	results, err := w.exec(group)
	if err != nil && time.Since(start) < time.Second {
		// A quick failure most often is one cut connection, so the group is sent again at once. A claim
		// would take further runs the second time, so it is left out. It is always last.
		w.doubt()
		if last := group[len(group)-1]; last.op.Name == claimOp {
			last.done(nil, err)
			group = group[:len(group)-1]
		}
		results, err = w.exec(group)
	}
	switch {
	case errors.Is(err, store.ErrScript):
		return w.sendSingly(group, err)
	case err != nil:
		return w.failForOutage(group, err)
	}

	if changed := w.p.stored.SetOutage(nil); changed {
		w.p.log.Info("the store is back", "partition", w.p.index)
	}
	for i, j := range group {
		reply, err := results.At(i)
		w.complete(j, reply, err)
	}
	return nil
}

func (w *writer) exec(group []job) (store.Results, error) {
	ops := make([]store.Op, len(group))
	for i, j := range group {
		ops[i] = j.op
		if j.op.Name == createOp {
			group[i].op.Name = createAgainOp
		}
	}
	return w.p.runner.Exec(ops)
}

func (w *writer) complete(j job, reply store.Reply, err error) {
	if errors.Is(err, store.ErrScript) {
		w.p.log.Error("an operation failed", "operation", j.op.Name, "error", err)
	}
	j.done(reply, err)
}

// failForOutage fails the jobs of a group, and those that wait, and returns the ones that must be sent again.
func (w *writer) failForOutage(group []job, err error) (unsent []job) {
	if changed := w.p.stored.SetOutage(err); changed && w.p.life.Err() == nil {
		w.p.log.Warn("the store is unavailable; runs wait for it", "partition", w.p.index, "error", err)
	}
	w.doubt()
	w.mu.Lock()
	group = append(group, w.jobs...)
	w.jobs = nil
	w.mu.Unlock()
	for _, j := range group {
		if j.resend {
			unsent = append(unsent, j)
		} else {
			j.done(nil, err)
		}
	}
	w.p.sleep(failurePause)
	return unsent
}

// sendSingly is for a group on which the script as a whole has raised an error. Only the job at fault fails.
func (w *writer) sendSingly(group []job, err error) (unsent []job) {
	w.doubt()
	if len(group) <= 1 {
		for _, j := range group {
			w.complete(j, nil, err)
		}
		w.p.sleep(failurePause) // doubt has made a heartbeat due, and that may be the job at fault
		return nil
	}
	for _, j := range group {
		storeIsDown := len(unsent) > 0
		switch {
		case j.op.Name == claimOp, storeIsDown && !j.resend:
			j.done(nil, err)
		case storeIsDown: // commits must keep their order
			unsent = append(unsent, j)
		default:
			unsent = w.send([]job{j})
		}
	}
	return unsent
}
