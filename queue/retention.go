package queue

import (
	"errors"
	"time"
)

// expire deletes what has outlived the retention. It goes by the indexes, not by deadlines set
// beforehand, so that retention also covers what ended before it was turned on.
func (q *Queue) expire() {
	for _, p := range q.partitions {
		if err := p.expire(); err != nil && q.life.Err() == nil && !errors.Is(err, ErrUnavailable) {
			q.log.Error("deleting expired runs failed", "partition", p.index, "error", err)
		}
	}
}

func (p *partition) expire() error {
	tenants, err := p.call(p.life, "tenants")
	if err != nil {
		return err
	}
	cutoff := time.Now().Add(-p.opts.Retention)
	for _, tenant := range tenants.list(0).texts() {
		for index, kind := range map[string]string{
			"state:succeeded": runKind, "state:failed": runKind, "state:cancelled": runKind, "batches": batchKind,
		} {
			for after := kind; after != ""; {
				r, err := p.call(p.life, "expire", tenant, index, after, firstIDAt(kind, cutoff),
					p.opts.Retention.Milliseconds())
				if err != nil {
					return err
				}
				after = r.text(0)
			}
		}
	}
	return nil
}
