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
	perPartition := make([]Stats, len(q.partitions))
	err := eachPartition(ctx, q.partitions, func(ctx context.Context, p *partition) error {
		reply, err := p.runner.Call(ctx, "measure_backlog")
		s := &perPartition[p.index]
		reply.Scan(&s.Interactive.Runs, &s.Interactive.OldestWait, &s.Batch.Runs, &s.Batch.OldestWait)
		return err
	})
	if err != nil {
		return Stats{}, err
	}
	var total Stats
	for _, s := range perPartition {
		total.Interactive.add(s.Interactive)
		total.Batch.add(s.Batch)
	}
	return total, nil
}

func (b *Backlog) add(other Backlog) {
	b.Runs += other.Runs
	b.OldestWait = max(b.OldestWait, other.OldestWait)
}
