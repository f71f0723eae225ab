package queue

import "context"

// A batch waits out an outage for as long as that lasts, so its delayed items must not keep places from
// runs that could go on. When other runs need the room, all of those items but one are suspended: they leave
// their workers. The one that stays keeps trying, and once it is no longer delayed, the others are queued again.
// The sweep also queues them again every sweepInterval, in case the item that stayed has a fault of its own. So a
// batch that waits for an outage usually takes only one place under its tenant's max_running.
//
// An outage is named by any text that tells one such wait from another.

// MaySuspend reports whether another item of the batch stays on its worker for an outage. If none does, this
// one now does. It no longer stays for any other outage, and with an empty outage that is all that happens.
func (c *Claim) MaySuspend(ctx context.Context, outage string) (may bool, _ error) {
	reply, err := c.p.runner.Call(ctx, "may_suspend", c.RunID, outage)
	reply.Scan(&may)
	return may, err
}

// Suspend is Release for an item that need not run again until an outage is over.
func (c *Claim) Suspend(outage string, affinity bool) {
	c.appendAndFlush(nil, change{To: stateQueued, Outage: outage, Affinity: c.thisWorkerIf(affinity)}, nil)
}

// HasRunsWaiting reports whether runs wait for which this worker has lacked places or permits.
func (q *Queue) HasRunsWaiting() bool {
	for _, p := range q.partitions {
		if p.writer.wakeup.runsLeft.Load() {
			return true
		}
	}
	permits := q.consumer.Load().permits
	return permits != nil && permits.anyWait()
}
