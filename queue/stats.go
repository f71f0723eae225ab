package queue

import (
	"context"
	"time"
)

// Backlog is the runs that only lack a worker, or room under their tenant's cap. One that is
// cancelled while it waits still counts until a worker reaches it.
type Backlog struct {
	Runs       int64
	OldestWait time.Duration // by Redis's clock
}

// Stats is the backlog of the whole store, over all tenants.
type Stats struct {
	Interactive, Batch Backlog
}

// Stats measures the backlog. Its cost grows with the tenants that have one, not with the runs.
func (q *Queue) Stats(ctx context.Context) (Stats, error) {
	replies := make([]reply, len(q.partitions))
	err := eachPartition(ctx, q.partitions, func(ctx context.Context, p *partition) (err error) {
		replies[p.index], err = p.call(ctx, "stats")
		return err
	})
	var stats Stats
	if err != nil {
		return stats, err
	}
	for _, r := range replies {
		for i, backlog := range []*Backlog{&stats.Interactive, &stats.Batch} {
			backlog.Runs += r.int(2 * i)
			backlog.OldestWait = max(backlog.OldestWait, time.Duration(r.int(2*i+1))*time.Millisecond)
		}
	}
	return stats, nil
}
