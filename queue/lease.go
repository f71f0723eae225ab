package queue

import (
	"context"
	"maps"
	"time"
)

const (
	beatInterval = 250 * time.Millisecond // while the worker holds runs of the partition
	idleInterval = time.Second

	// silence is how long a worker whose subscription has gone may also miss heartbeats. Both
	// together mean that its process is gone, and there is no need to wait out the lease.
	silence = 3 * beatInterval
)

// lease is a writer's side of the heartbeat. The writer's mutex guards it.
type lease struct {
	sent     time.Time // the last heartbeat
	answered time.Time
	// inTouch is when this process's unbroken contact with Redis began. It judges other workers only
	// after a whole lease of that, so that an outage of Redis is not taken for the death of everyone.
	inTouch      time.Time
	unsubscribed bool
	inDoubt      bool // a reply was lost, so held may be wrong even if its size is right
	left         bool
}

func (w *writer) beatNow() {
	w.mu.Lock()
	w.lease.sent = time.Time{}
	w.mu.Unlock()
	poke(w.wake)
}

// doubt notes that Redis may have done, or lost, things that this process does not know of.
func (w *writer) doubt() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.lease.sent, w.lease.inTouch, w.lease.inDoubt = time.Time{}, time.Time{}, true
	clear(w.plans)
}

func (w *writer) subscribed(yes bool) {
	w.mu.Lock()
	w.lease.unsubscribed = !yes
	w.mu.Unlock()
	w.doubt()
	poke(w.wake)
}

// heartbeat starts a group with a heartbeat if one is due. A process that is no worker only asks
// whether Redis is there.
func (w *writer) heartbeat(group []job) []job {
	w.mu.Lock()
	defer w.mu.Unlock()
	l, now := &w.lease, time.Now()
	interval := min(idleInterval, w.p.opts.Lease/4)
	if len(w.held) > 0 || len(w.p.partitions) == 1 {
		interval = beatInterval
	}
	if now.Sub(l.sent) < interval-beatInterval/5 { // ticks are not exact
		return group
	}
	l.sent = now
	consumer := w.p.consumer.Load()
	if consumer == nil || l.left {
		return append(group, job{op: newOp("lengths"), done: func(reply, error) {}})
	}

	var judge time.Duration
	if !l.inTouch.IsZero() && now.Sub(l.inTouch) > w.p.opts.Lease && now.Sub(l.answered) < w.p.opts.Lease/2 {
		judge = w.p.opts.Lease
	}
	owned := len(w.held)
	if l.inDoubt {
		owned = -1
	}
	beat := newOp("heartbeat", flag(consumer.accepting()), judge.Milliseconds(), silence.Milliseconds(), owned)
	return append(group, job{op: beat, done: w.beaten})
}

func (w *writer) beaten(r reply, err error) {
	if err != nil {
		return
	}
	w.mu.Lock()
	l, now := &w.lease, time.Now()
	if l.inTouch.IsZero() || l.unsubscribed || now.Sub(l.answered) > w.p.opts.Lease/2 {
		l.inTouch = now
	}
	l.answered, l.inDoubt = now, l.inDoubt && len(r) < 3
	w.mu.Unlock()

	if r.int(0) > 0 {
		w.workMayWait()
	} else if permits := w.p.consumer.Load().permits; permits != nil {
		permits.noneWait(w.p)
	}
	for _, id := range r.list(1).texts() {
		w.fetchSignals(id)
	}
	if len(r) > 2 {
		stale, unknown := w.compare(r.list(2).texts())
		for _, c := range stale {
			c.Drop() // one that is ending hears from its own commit
		}
		w.unknown = unknown
	}
}

// revoke gives back the runs that the last heartbeat found this worker to own without knowing. It
// goes in the very next group, and spares any that the heartbeat's own group has claimed afresh.
func (w *writer) revoke(group []job) []job {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, id := range w.unknown {
		if w.held[id] == nil {
			group = append(group, job{op: newOp("revoke", id), done: func(reply, error) {}})
		}
	}
	w.unknown = nil
	return group
}

// compare returns the claims whose runs are not among owned, and the owned runs that have no claim.
func (w *writer) compare(owned []string) (stale map[string]*Claim, unknown []string) {
	w.mu.Lock()
	stale = maps.Clone(w.held)
	w.mu.Unlock()
	for _, id := range owned {
		if stale[id] == nil {
			unknown = append(unknown, id)
		}
		delete(stale, id)
	}
	return stale, unknown
}

func (w *writer) leave(ctx context.Context) error {
	w.mu.Lock()
	w.lease.left = true
	w.mu.Unlock()
	defer w.forgetAll()
	_, err := w.submit(ctx, op{name: "leave"}, 0)
	return err
}
