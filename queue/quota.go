package queue

import (
	"context"
	"errors"
)

// quota is a tenant's limit on its queued runs or on its unfinished items. With one partition, the script
// checks it exactly. With several, no script sees the whole count, so it works like this:
//
//   - Each partition has a standing share, and admits by itself whatever fits that. The shares together are
//     three quarters of the limit. A tenant that is far from its limit needs nothing more.
//   - What does not fit its partition's share is admitted in a round. Under a lock, all partitions are
//     counted, each as at least its share, and the request is stored if it fits the limit.
//   - If it does not fit, the shares are withdrawn, and the true counts decide. Every request then needs a
//     round, until a round finds enough room to restore the shares.
//
// A partition that does not answer counts as empty, and a round goes on without a lock that cannot be reached.
// So a master that is down blocks no other, at the price that the limit can be passed meanwhile.
type quota struct {
	name   string
	tenant string
	limit  int // 0 is none
}

// The names of the quotas, which are part of their keys.
const (
	runsQuota  = "runs"
	itemsQuota = "items"
)

func queuedRuns(tenant string, limit int) quota      { return quota{runsQuota, tenant, limit} }
func unfinishedItems(tenant string, limit int) quota { return quota{itemsQuota, tenant, limit} }

// bound is the two arguments with which an operation checks a quota: see lua/lib/quotas.lua.
type bound struct {
	most    any
	isShare bool
}

var unbounded = bound{most: ""}

func atMost(count int) bound { return bound{most: count} }

// share returns a partition's standing share of a limit.
func (q *Queue) share(limit int) int { return limit / 4 * 3 / len(q.partitions) }

// boundedAdd stores something that counts towards a quota, or fails with ErrQueueFull if its bound forbids that.
type boundedAdd func(context.Context, bound) error

// withinQuota calls add, which adds up to need to a quota in this partition. It may call it twice.
func (p *partition) withinQuota(ctx context.Context, of quota, need int, add boundedAdd) error {
	switch share := p.share(of.limit); {
	case of.limit <= 0:
		return add(ctx, unbounded)
	case len(p.partitions) == 1:
		return add(ctx, atMost(of.limit))
	case need <= share:
		err := add(ctx, bound{most: share, isShare: true})
		if !errors.Is(err, ErrQueueFull) {
			return err
		}
	}
	return p.inRound(ctx, of, need, add)
}
