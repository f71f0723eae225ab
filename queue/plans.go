package queue

import (
	"context"
	"slices"

	"github.com/runnel-dev/runnel/internal/store"
)

const storePlanOp = "store_plan"

// KeepPlan sees to it that a plan is stored under its hash before anything that is appended later.
func (c *Claim) KeepPlan(hash, content []byte) {
	w := c.p.writer
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.storedPlans[string(hash)] {
		return
	}
	w.storedPlans[string(hash)] = true
	// At the front of the jobs, it goes in the next group, and so no later than a commit that names it.
	plan := job{op: store.NewOp(storePlanOp, hash, content), size: len(content), resend: true, done: ignoreReply}
	w.jobs = slices.Insert(w.jobs, 0, plan)
}

// Plan returns the plan that is stored under a hash in a run's partition.
func (q *Queue) Plan(ctx context.Context, runID string, hash []byte) (content []byte, _ error) {
	reply, err := q.callAt(ctx, runKind, runID, "read_plan", hash)
	reply.Scan(&content)
	return content, err
}
