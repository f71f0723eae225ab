package queue

import "context"

// A batch waits out an outage for as long as that lasts, so its items must not keep seats and places
// under a cap from runs that could go on. All but one of them step aside: they leave their workers, and
// are queued again when the one that has stayed stops waiting. An outage is any text that tells
// one such wait from another.

// ShouldStepAside reports whether other runs wait for room, and another item stays for the outage.
func (c *Claim) ShouldStepAside(ctx context.Context, outage string) bool {
	if !c.p.consumer.Load().crowded() {
		return false
	}
	r, err := c.p.call(ctx, "may_step_aside", c.RunID, outage)
	return err == nil && r.int(0) == 1 // the queue logs an outage of the store
}

// StepAside is Release for an item that need not run again until the outage is over.
func (c *Claim) StepAside(outage string, affinity bool) {
	c.add(nil, change{To: "queued", Aside: outage, Affinity: c.ownNode(affinity)}, nil)
}

// crowded reports whether runs wait that this worker has lacked seats or permits for.
func (c *Consumer) crowded() bool {
	for _, p := range c.q.partitions {
		if p.writer.backlog.Load() {
			return true
		}
	}
	return c.permits != nil && c.permits.anyWait()
}
