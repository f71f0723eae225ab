package queue

import (
	"context"
	"time"

	"github.com/runnel-dev/runnel/internal/store"
)

const (
	// A worker sends a partition a heartbeat every beatInterval. It uses idleInterval for one of several
	// partitions in which it has no runs, unless a timer is due there soon. Heartbeats fire the timers.
	beatInterval = 250 * time.Millisecond
	idleInterval = time.Second
	soon         = idleInterval + beatInterval

	// silence is how long a worker whose subscription has gone may also miss heartbeats. The two together
	// mean that its process is gone, so there is no need to wait out its lease.
	silence = 3 * beatInterval
)

// lease is the state of a writer's heartbeats. The writer's mutex guards it.
type lease struct {
	sent     time.Time // the last heartbeat; zero makes one due at once
	answered time.Time
	// inTouchSince is when this process's unbroken contact with Redis began. It declares other workers dead
	// only after a whole lease of that, so that an outage of Redis is not taken for the death of them all.
	inTouchSince time.Time
	unsubscribed bool
	// inDoubt says that a reply was lost, so the writer's claims may be the wrong ones even if their number is right.
	inDoubt bool
	left    bool // the worker has given the lease up
	// timerIsNear says that a timer that is due soon has been heard of since the last heartbeat was sent.
	timerIsNear bool
}

// mayDeclareDead reports whether this process has been in touch with Redis for long enough, and still is.
func (l *lease) mayDeclareDead(now time.Time, length time.Duration) bool {
	return !l.inTouchSince.IsZero() && now.Sub(l.inTouchSince) > length && now.Sub(l.answered) < length/2
}

func (w *writer) beatNow() {
	w.mu.Lock()
	w.lease.sent = time.Time{}
	w.mu.Unlock()
	w.hasWork.Notify()
}

// noteNearTimer makes the next heartbeat come within beatInterval.
func (w *writer) noteNearTimer() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.lease.timerIsNear = true
}

// doubt notes that Redis may have done, or lost, things that this process does not know of.
func (w *writer) doubt() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.lease.sent = time.Time{}
	w.lease.inTouchSince = time.Time{}
	w.lease.inDoubt = true
	w.storedPlans = planCache{}
}

func (w *writer) noteSubscribed(subscribed bool) {
	w.mu.Lock()
	w.lease.unsubscribed = !subscribed
	w.mu.Unlock()
	w.doubt()
	w.hasWork.Notify()
}

// addHeartbeat adds a heartbeat to a group if one is due. A process that is no worker sends a ping in its place.
func (w *writer) addHeartbeat(group []job) []job {
	w.mu.Lock()
	defer w.mu.Unlock()
	l, length := &w.lease, w.p.opts.Lease
	interval := min(idleInterval, length/4)
	if len(w.claims) > 0 || len(w.p.partitions) == 1 || l.timerIsNear {
		interval = beatInterval
	}
	now := time.Now()
	if now.Sub(l.sent) < interval-beatInterval/5 { // the margin is for a tick that comes a little early
		return group
	}
	l.sent = now
	l.timerIsNear = false
	consumer := w.p.consumer.Load()
	if consumer == nil || l.left {
		return append(group, job{op: store.Op{Name: "ping"}, done: ignoreReply})
	}

	var deadAfter time.Duration
	if l.mayDeclareDead(now, length) {
		deadAfter = length
	}
	claimCount := len(w.claims)
	if l.inDoubt {
		claimCount = -1 // this is always wrong, so the reply lists the worker's runs
	}
	op := store.NewOp("heartbeat", consumer.accepting(), deadAfter.Milliseconds(), claimCount)
	return append(group, job{op: op, done: w.heartbeatAnswered}, w.p.allotmentCheck())
}

func (w *writer) heartbeatAnswered(reply store.Reply, err error) {
	if err != nil {
		return
	}
	var runsWait, listsOwned bool
	var signalled, owned []string
	var timersDue string
	reply.Scan(&timersDue, &runsWait, &signalled, &listsOwned, &owned)

	w.mu.Lock()
	l, now := &w.lease, time.Now()
	if l.inTouchSince.IsZero() || l.unsubscribed || now.Sub(l.answered) > w.p.opts.Lease/2 {
		l.inTouchSince = now
	}
	l.answered = now
	if listsOwned {
		l.inDoubt = false
	}
	l.timerIsNear = l.timerIsNear || timersDue != ""
	w.mu.Unlock()

	if timersDue == "now" {
		w.beatNow()
	}
	if runsWait {
		w.wantClaim()
	} else if permits := w.p.consumer.Load().permits; permits != nil {
		permits.noneWait(w.p)
	}
	for _, id := range signalled {
		w.fetchSignals(id)
	}
	if listsOwned {
		w.reconcile(owned)
	}
}

// reconcile compares the writer's claims with the runs that Redis says are this worker's. It drops the claims
// that are lost, and notes the runs that have none.
func (w *writer) reconcile(owned []string) {
	lost := w.copyClaims()
	w.unknownRuns = nil
	for _, id := range owned {
		if lost[id] == nil {
			w.unknownRuns = append(w.unknownRuns, id)
		}
		delete(lost, id)
	}
	for _, c := range lost {
		c.Drop()
	}
}

// addRevocations gives back the runs that the last heartbeat found this worker to have without knowing it.
// It spares any that the heartbeat's own group has since claimed anew.
func (w *writer) addRevocations(group []job) []job {
	for _, id := range w.unknownRuns {
		if w.claimOf(id) == nil {
			group = append(group, job{op: store.NewOp("revoke", id), done: ignoreReply})
		}
	}
	w.unknownRuns = nil
	return group
}

func (w *writer) leave(ctx context.Context) error {
	w.mu.Lock()
	w.lease.left = true
	w.mu.Unlock()
	defer w.forgetAll()
	_, err := w.submit(ctx, store.Op{Name: "leave"}, 0)
	return err
}
