package queue

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/runnel-dev/runnel/internal/store"
)

// A quota is a tenant's limit on its queued runs or on its unfinished items. With one partition the
// script checks it exactly. With several, no script sees the whole count, so:
//
//   - Each partition has a standing share, and admits what fits that by itself. The shares together
//     leave a quarter of the limit over. A tenant that is far from its limit needs nothing more.
//   - What does not fit its partition's share is admitted in a round: under a lock, all partitions are
//     counted, each as at least its share, and the request is stored if it fits the limit.
//   - If it does not, the shares are withdrawn, and the true counts decide. Everything then needs a
//     round, until one finds room to give the shares back.
//
// A partition that does not answer counts as empty, and a lock that cannot be reached is done
// without. So a master that is down blocks nothing elsewhere, and the limit can be passed meanwhile.
type quota struct {
	name   string // see lua/lib/7_quotas.lua
	tenant string
	limit  int // 0 is none
}

func queuedRuns(tenant string, limit int) quota      { return quota{"runs", tenant, limit} }
func unfinishedItems(tenant string, limit int) quota { return quota{"items", tenant, limit} }

const (
	// countTimeout is how long a round waits for a partition's count, or for an answer about the lock.
	countTimeout = time.Second
	// lockTime outlasts a round.
	lockTime  = 3*countTimeout + store.CallTimeout
	lockRetry = 2 * time.Millisecond
)

// bound is described in lua/lib/7_quotas.lua.
type bound struct {
	most    any
	isShare int
}

var unbounded = bound{most: ""}

func atMost(count int) bound { return bound{most: count} }

// share is a partition's standing share of a limit.
func (q *Queue) share(limit int) int { return limit / 4 * 3 / len(q.partitions) }

// boundedStore adds to a quota, or fails with ErrQueueFull if its bound does not allow that.
type boundedStore func(context.Context, bound) error

// withinQuota has store add up to need to a quota in this partition. It may call it twice.
func (p *partition) withinQuota(ctx context.Context, of quota, need int, add boundedStore) error {
	switch share := p.share(of.limit); {
	case of.limit <= 0:
		return add(ctx, unbounded)
	case len(p.partitions) == 1:
		return add(ctx, atMost(of.limit))
	case need <= share:
		if err := add(ctx, bound{most: share, isShare: 1}); !errors.Is(err, ErrQueueFull) {
			return err
		}
	}
	return p.inRound(ctx, of, need, add)
}

// inRound is withinQuota for what is known to be beyond the partition's share.
func (p *partition) inRound(ctx context.Context, of quota, need int, add boundedStore) error {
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
	bound chan bound
	done  chan struct{}
}

// rounds holds the requests that wait, so that one round serves all that have gathered. A quota has
// an entry for as long as a goroutine runs its rounds.
type rounds struct {
	mu      sync.Mutex
	waiting map[quota][]*admission
}

// join reports whether the caller must start the quota's rounds.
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

func (q *Queue) lockQuota(of quota) (unlock func()) {
	home := q.place(of.tenant, of.name)
	lock := func(d time.Duration) (reply, error) {
		ctx, cancel := context.WithTimeout(q.life, countTimeout)
		defer cancel()
		return home.call(ctx, "quota_lock", of.name, of.tenant, store.Millis(d))
	}
	for {
		r, err := lock(lockTime)
		if err != nil || r.int(0) == 1 || !q.sleep(lockRetry) {
			return func() { _, _ = lock(0) } // or else it runs out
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
		count := counts[request.p.index]
		if request.need <= free {
			free -= request.need
			request.bound <- unbounded
		} else if len(storing) > 0 {
			left = requests[i:] // those before it may be repeats, and take less than they were given
			break
		} else if free > 0 {
			request.bound <- atMost(count.held + free)
			free = 0
		} else {
			request.bound <- atMost(0) // which still answers a repeated request
			continue
		}
		storing = append(storing, request)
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

// quotaCount is a partition's answer to quota_count.
type quotaCount struct {
	answered  bool
	held      int
	withdrawn bool
}

// roomUnder returns how much can be added to a quota. If that is less than need, it is exact.
func (q *Queue) roomUnder(of quota, need int) (counts []quotaCount, free int) {
	const leave, withdraw, giveBack = "", "1", "0"
	share := q.share(of.limit)
	// used counts each partition as what it may come to without a round, and withShares as if none was withdrawn.
	sum := func() (used, withShares int) {
		for _, count := range counts {
			if count.withdrawn {
				used += count.held
			} else if count.answered {
				used += max(count.held, share)
			}
			withShares += max(count.held, share)
		}
		return used, withShares
	}

	counts = q.countQuota(of, leave)
	used, withShares := sum()
	standing := func(count quotaCount) bool { return count.answered && !count.withdrawn }
	withdrawn := func(count quotaCount) bool { return count.withdrawn }
	switch {
	case share == 0:
	case need > of.limit-used && slices.ContainsFunc(counts, standing):
		counts = q.countQuota(of, withdraw)
	case need <= of.limit/8*7-withShares && slices.ContainsFunc(counts, withdrawn): // or they would come and go
		counts = q.countQuota(of, giveBack)
	}
	used, _ = sum()
	return counts, of.limit - used
}

// countQuota asks all partitions at once, so that those which hang keep no other from answering.
func (q *Queue) countQuota(of quota, near string) []quotaCount {
	ctx, cancel := context.WithTimeout(q.life, countTimeout)
	defer cancel()
	counts := make([]quotaCount, len(q.partitions))
	var calls sync.WaitGroup
	for _, p := range q.partitions {
		calls.Go(func() {
			if r, err := p.call(ctx, "quota_count", of.name, of.tenant, near); err == nil {
				counts[p.index] = quotaCount{answered: true, held: int(r.int(0)), withdrawn: r.int(1) == 1}
			}
		})
	}
	calls.Wait()
	return counts
}
