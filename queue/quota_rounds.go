package queue

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/runnel-dev/runnel/internal/store"
)

// This file admits what is beyond a partition's share of a quota: see [quota].

const (
	// countTimeout is how long a round waits for a partition's count, or for an answer about the lock.
	countTimeout = time.Second
	// lockTime is longer than any round, which counts twice and then waits for what it has admitted.
	lockTime  = 3*countTimeout + store.CallTimeout
	lockRetry = 2 * time.Millisecond
)

// inRound is withinQuota for what is known to be beyond the partition's share.
func (p *partition) inRound(ctx context.Context, of quota, need int, add boundedAdd) error {
	request := &admission{p: p, need: need, bound: make(chan bound, 1), done: make(chan struct{})}
	defer close(request.done)
	if p.rounds.join(of, request) {
		go p.runRounds(of)
	}
	select {
	case within := <-request.bound:
		return add(context.WithoutCancel(ctx), within) // the round must not end before what it admits is stored
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// admission is a request that waits for a round.
type admission struct {
	p     *partition
	need  int
	bound chan bound    // gets the round's decision
	done  chan struct{} // is closed once the request has been stored or refused
}

// rounds has the requests that wait, so that one round serves all that have gathered. A quota has an
// entry for exactly as long as a goroutine runs its rounds.
type rounds struct {
	mu      sync.Mutex
	waiting map[quota][]*admission
}

// join adds a request to a quota's rounds. It reports whether it is the first, and so must start them.
func (r *rounds) join(of quota, request *admission) (first bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.waiting == nil {
		r.waiting = map[quota][]*admission{}
	}
	waiting, running := r.waiting[of]
	r.waiting[of] = append(waiting, request)
	return !running
}

// next returns the requests left from the last round and those that have come since. If there are
// none, the rounds are over.
func (r *rounds) next(of quota, left []*admission) []*admission {
	r.mu.Lock()
	defer r.mu.Unlock()
	requests := append(left, r.waiting[of]...)
	r.waiting[of] = nil
	if len(requests) == 0 {
		delete(r.waiting, of)
	}
	return requests
}

func (q *Queue) runRounds(of quota) {
	for requests := q.rounds.next(of, nil); len(requests) > 0; {
		unlock := q.lockQuota(of)
		left := q.runRound(of, requests)
		unlock()
		requests = q.rounds.next(of, left)
	}
}

// lockQuota waits until it has a quota's lock, or until the partition with the lock fails to answer.
func (q *Queue) lockQuota(of quota) (unlock func()) {
	runner := q.partitionFor(of.tenant, of.name).runner
	lockFor := func(d time.Duration) (locked bool, _ error) {
		ctx, cancel := context.WithTimeout(q.life, countTimeout)
		defer cancel()
		reply, err := runner.Call(ctx, "lock_quota", of.name, of.tenant, store.Millis(d))
		reply.Scan(&locked)
		return locked, err
	}
	for {
		locked, err := lockFor(lockTime)
		if locked || err != nil || !q.sleep(lockRetry) {
			return func() { _, _ = lockFor(0) } // if this fails, the lock runs out by itself
		}
	}
}

// runRound admits or refuses requests in order, and returns those that must wait for another count.
func (q *Queue) runRound(of quota, requests []*admission) (left []*admission) {
	need := 0
	for _, request := range requests {
		need += request.need
	}
	counts, free := q.roomUnder(of, need)

	var storing []*admission
	for i, request := range requests {
		if request.need > free && len(storing) > 0 {
			// Those before it may be repeated requests, which take less than they were given.
			left = requests[i:]
			break
		}
		switch {
		case request.need <= free:
			free -= request.need
			request.bound <- unbounded
			storing = append(storing, request)
		case free > 0: // some of an upload's items fit
			request.bound <- atMost(counts[request.p.index].count + free)
			free = 0
			storing = append(storing, request)
		default:
			request.bound <- atMost(0) // a repeated request still gets its earlier answer
		}
	}

	// The next count must find what this round has admitted.
	ctx, cancel := context.WithTimeout(q.life, store.CallTimeout)
	defer cancel()
	for _, request := range storing {
		if counts[request.p.index].answered {
			select {
			case <-request.done:
			case <-ctx.Done():
			}
		}
	}
	return left
}

// quotaCount is what one partition has of a quota.
type quotaCount struct {
	answered  bool
	count     int
	withdrawn bool
}

func (c quotaCount) hasShare() bool    { return c.answered && !c.withdrawn }
func (c quotaCount) isWithdrawn() bool { return c.withdrawn }

// mostUsed returns the most that the partitions can come to have without a round.
func mostUsed(counts []quotaCount, share int) (used int) {
	for _, c := range counts {
		if c.hasShare() {
			used += max(c.count, share)
		} else {
			used += c.count
		}
	}
	return used
}

// What count_quota can do to a partition's share before it counts.
const (
	keepShare     = ""
	withdrawShare = "withdraw"
	restoreShare  = "restore"
)

// roomUnder returns how much can be added to a quota. If that is less than need, it is exact.
func (q *Queue) roomUnder(of quota, need int) (counts []quotaCount, free int) {
	share := q.share(of.limit)
	counts = q.countQuota(of, keepShare)
	usedIfRestored := 0
	for _, c := range counts {
		usedIfRestored += max(c.count, share)
	}
	// The shares are restored only well below the limit, or they would be withdrawn again at once.
	restoreBelow := of.limit / 8 * 7
	switch {
	case share == 0:
	case need > of.limit-mostUsed(counts, share) && slices.ContainsFunc(counts, quotaCount.hasShare):
		counts = q.countQuota(of, withdrawShare)
	case need <= restoreBelow-usedIfRestored && slices.ContainsFunc(counts, quotaCount.isWithdrawn):
		counts = q.countQuota(of, restoreShare)
	}
	return counts, of.limit - mostUsed(counts, share)
}

// countQuota calls all partitions at once, so that those which hang keep no other from answering.
func (q *Queue) countQuota(of quota, shareChange string) []quotaCount {
	ctx, cancel := context.WithTimeout(q.life, countTimeout)
	defer cancel()
	counts := make([]quotaCount, len(q.partitions))
	var calls sync.WaitGroup
	for _, p := range q.partitions {
		calls.Go(func() {
			reply, err := p.runner.Call(ctx, "count_quota", of.name, of.tenant, shareChange)
			c := &counts[p.index]
			c.answered = err == nil
			reply.Scan(&c.count, &c.withdrawn)
		})
	}
	calls.Wait()
	return counts
}
