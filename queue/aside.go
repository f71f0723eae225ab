package queue

import "context"

// A batch waits out an outage for as long as that lasts, so its items must not keep seats and places
// under a cap from runs that could go on. All but one of them step aside: they leave their workers, and
// are queued again when the one that has stayed stops waiting. An outage is any text that tells
// one such wait from another.

// MaySuspend reports whether another item stays for an outage. If not, this one now does. It ends its
// stay for any other outage, and an empty outage does only that.
func (c *Claim) MaySuspend(ctx context.Context, outage string) (bool, error) {
	r, err := c.p.call(ctx, "may_step_aside", c.RunID, outage)
	return err == nil && r.int(0) == 1, err
}

// Suspend is Release for an item that need not run again until the outage is over.
func (c *Claim) Suspend(outage string, affinity bool) {
	c.add(nil, change{To: "queued", Aside: outage, Affinity: c.ownNode(affinity)}, nil)
}

// HasRunsWaiting reports whether runs wait that this worker has lacked seats or permits for.
func (q *Queue) HasRunsWaiting() bool {
	for _, p := range q.partitions {
		if p.writer.backlog.Load() {
			return true
		}
	}
	permits := q.consumer.Load().permits
	return permits != nil && permits.anyWait()
}
