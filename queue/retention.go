package queue

import (
	"errors"
	"time"

	"github.com/runnel-dev/runnel/internal/store"
)

// expiryInterval returns how often to look for what has outlived a retention.
func expiryInterval(retention time.Duration) time.Duration {
	return min(max(retention/4, 100*time.Millisecond), 10*time.Minute)
}

// expire deletes what has outlived the retention. It goes by the indexes, and not by timers set when a run
// ends, so that a retention also covers what ended before it was turned on.
func (q *Queue) expire() {
	for _, p := range q.partitions {
		err := p.expire()
		if err != nil && q.life.Err() == nil && !errors.Is(err, ErrUnavailable) {
			q.log.Error("deleting expired runs failed", "partition", p.index, "error", err)
		}
	}
}

func (p *partition) expire() error {
	tenants, err := p.tenants()
	if err != nil {
		return err
	}
	// IDs sort by age, and what was made after the cutoff cannot have ended before it.
	cutoff := time.Now().Add(-p.opts.Retention)
	retention := p.opts.Retention.Milliseconds()
	for _, tenant := range tenants {
		for state := range endedStates() {
			err := p.callSlices(runKind, func(after string) store.Op {
				return store.NewOp("expire_runs", tenant, state, after, firstIDAt(runKind, cutoff), retention)
			})
			if err != nil {
				return err
			}
		}
		err := p.callSlices(batchKind, func(after string) store.Op {
			return store.NewOp("expire_batches", tenant, after, firstIDAt(batchKind, cutoff), retention)
		})
		if err != nil {
			return err
		}
	}
	return nil
}
