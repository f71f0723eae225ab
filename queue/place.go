package queue

import (
	"cmp"
	"hash/fnv"
)

// streak is how many runs in a row go to one partition, if they may go anywhere. Runs that start
// together then share their commits, which they can only do within a partition.
const streak = 128

// place picks the partition for a tenant's session or request ID, or the next in turn for an empty
// key. The hash is part of the store format.
func (q *Queue) place(tenant, key string) *partition {
	if key == "" {
		return q.partition(q.rotation.Add(1))
	}
	hash := fnv.New64a()
	_, _ = hash.Write([]byte(tenant + "\n" + key)) // it never fails
	return q.partition(hash.Sum64())
}

func (q *Queue) placeRun(run NewRun) *partition {
	origin := run.Created.GetOrigin()
	if p, err := q.locate(runKind, origin.GetRetryOf()); err == nil {
		return p // one step stores a retry and marks the failed run
	}
	key := cmp.Or(origin.GetRequest().GetSessionId(), origin.GetRequest().GetRequestId())
	// A streak would soon use up a small share of a quota. Permits go to the partitions in turn, so a
	// capped tenant's runs start in about the order of their coming only if they are spread.
	tight := run.Capped || run.MaxQueued > 0 && q.share(run.MaxQueued) < 8*streak
	if key == "" && !tight {
		// A caller that tries again must not be sent to a master that is down for a whole streak.
		if p := q.partition(q.streaks.Add(1) / streak); p.stored.Outage() == nil {
			return p
		}
	}
	return q.place(origin.GetTenant(), key)
}

func (q *Queue) partition(n uint64) *partition { return q.partitions[n%uint64(len(q.partitions))] }
