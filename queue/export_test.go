package queue

import (
	"fmt"
	"strings"

	"github.com/runnel-dev/runnel/internal/store"
)

// NewPatched is New with a faulty script: each of its texts given is replaced by the one after it.
func NewPatched(s *store.Store, opts Options, patches ...string) (*Queue, error) {
	source := assemble()
	for i := 0; i < len(patches); i += 2 {
		if strings.Count(source, patches[i]) != 1 {
			return nil, fmt.Errorf("the script must have %q once", patches[i])
		}
		source = strings.Replace(source, patches[i], patches[i+1], 1)
	}
	return newQueue(s, opts, scriptOf(source)), nil
}

// Close ends the process that the queue belongs to, as far as the store can tell.
func (q *Queue) Close() error { return q.store.Close() }

// Partitions returns how many the store has.
func (q *Queue) Partitions() int { return len(q.partitions) }

// SweepInTurn does now what a worker does every few minutes.
func (q *Queue) SweepInTurn() { q.sweepInTurn() }

// QueuedRunsHome returns a key of the partition that has the lock on a tenant's queued runs.
func (q *Queue) QueuedRunsHome(tenant string) string {
	return q.place(tenant, queuedRuns(tenant, 0).name).stored.Prefix() + "meta"
}
