package queue

import (
	"context"
	"fmt"
	"strings"
)

// OpenPatched is Open with a faulty script: each of its texts given is replaced by the one after it.
func OpenPatched(ctx context.Context, opts Options, patches ...string) (*Queue, error) {
	source := assemble(!opts.InProcess)
	for i := 0; i < len(patches); i += 2 {
		if strings.Count(source, patches[i]) != 1 {
			return nil, fmt.Errorf("the script must have %q once", patches[i])
		}
		source = strings.Replace(source, patches[i], patches[i+1], 1)
	}
	return open(ctx, opts, source)
}

// SweepInTurn does now what a worker does every few minutes.
func (q *Queue) SweepInTurn() { q.sweepInTurn() }

// QueuedRunsHome returns a key of the partition that has the lock on a tenant's queued runs.
func (q *Queue) QueuedRunsHome(tenant string) string {
	return q.place(tenant, queuedRuns(tenant, 0).name).prefix + "meta"
}
