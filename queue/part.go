package queue

import (
	"context"
	"strings"

	"github.com/runnel-dev/runnel/internal/store"
)

// A store can belong to a history, which keeps what has ended. The queue does not know the history. It hands
// out copies and drops what has been copied (export.go), takes things back (recall.go), and lists what has been
// deleted. Redis is the authority on whatever it has.
//
// Two rules keep the two stores in agreement, whatever is killed or delayed:
//
//   - Each copy has a version, and each deletion covers the versions so far. So a late copy loses to a deletion.
//   - An operation that relies on what its caller found in history takes the version that was current before
//     the caller looked. If the thing has moved or been deleted since, it refuses with ErrMoved.

// movedBits is the size of the Bloom filter that spares most new request IDs and sessions a look in history.
// With a million of those in a partition, one in seven needs that look. It is part of the store format.
const movedBits = 1 << 22

// deletionsPerCall is the most deletions that [Part.SettleDeletions] returns.
const deletionsPerCall = 1000

// Version orders the copies, moves and deletions of one partition.
type Version int64

// Asked is the version that was current before a caller looked in history. The zero value says that it has not looked.
type Asked struct {
	version Version
	isSet   bool
}

func (a Asked) arg() any {
	if !a.isSet {
		return ""
	}
	return int64(a.version)
}

// Part is one partition of the queue, as the code that works with a history sees it.
type Part struct{ p *partition }

// Parts returns all partitions.
func (q *Queue) Parts() []Part {
	parts := make([]Part, len(q.partitions))
	for i, p := range q.partitions {
		parts[i] = Part{p}
	}
	return parts
}

// PartOfRun returns a run's partition, or ErrNotFound if no run can have that ID.
func (q *Queue) PartOfRun(id string) (Part, error) {
	p, err := q.locate(runKind, id)
	return Part{p}, err
}

// PartOfBatch is PartOfRun for a batch.
func (q *Queue) PartOfBatch(id string) (Part, error) {
	p, err := q.locate(batchKind, id)
	return Part{p}, err
}

// PartOfKey returns the partition of a tenant's session, or of a request ID that is in no session.
func (q *Queue) PartOfKey(tenant, key string) Part { return Part{q.partitionFor(tenant, key)} }

// Deletion is something that history must delete, with every copy of it up to a version.
type Deletion struct {
	Kind         string // run, session, batch or user
	Tenant, Name string
	Version      Version
}

// SettleDeletions takes note that history has carried out some deletions. It returns the next of those that
// remain, and the version to pass on after a look in history that begins now.
func (part Part) SettleDeletions(ctx context.Context, done []Deletion) (remaining []Deletion, _ Asked, _ error) {
	var list store.List
	for _, deletion := range done {
		list = append(list, deletion.Kind+"\n"+deletion.Tenant+"\n"+deletion.Name, int64(deletion.Version))
	}
	reply, err := part.p.runner.Call(ctx, "settle_deletions", list, deletionsPerCall)
	var version int64
	var pairs store.Reply
	reply.Scan(&version, &pairs)
	for i := 0; i < len(pairs); i += 2 {
		var subject string
		var upTo int64
		pairs[i:].Scan(&subject, &upTo)
		deletion := Deletion{Version: Version(upTo)}
		deletion.Kind, subject, _ = strings.Cut(subject, "\n")
		deletion.Tenant, deletion.Name, _ = strings.Cut(subject, "\n")
		remaining = append(remaining, deletion)
	}
	return remaining, Asked{version: Version(version), isSet: true}, err
}

// DeleteMovedRun deletes a run that the caller has found in history. Its session must have been recalled.
func (part Part) DeleteMovedRun(ctx context.Context, tenant, id, session string, asked Asked) error {
	_, err := part.p.runner.Call(ctx, "delete_moved_run", tenant, id, session, asked.arg())
	return err
}

// DeleteMoved deletes a session or a batch that the caller has found in history. kind is as in [Deletion].
// It fails with ErrMoved if Redis has it too.
func (part Part) DeleteMoved(ctx context.Context, kind, tenant, id string, asked Asked) error {
	_, err := part.p.runner.Call(ctx, "delete_moved", kind, tenant, id, asked.arg())
	return err
}

// CountDeletion takes note of a deletion that no other operation counts. Redis's files may still hold its content.
func (q *Queue) CountDeletion(ctx context.Context) error {
	_, err := q.partitions[0].runner.Call(ctx, "count_deletion")
	return err
}

// HistoryID returns the ID of the history that the store belongs to, or "".
func (q *Queue) HistoryID(ctx context.Context) (string, error) {
	return q.partitions[0].pairHistory(ctx, "")
}

// PairHistory makes the store belong to a history, unless it belongs to another. It returns the one that stands.
func (q *Queue) PairHistory(ctx context.Context, id string) (standing string, _ error) {
	standing, err := q.partitions[0].pairHistory(ctx, id)
	if err != nil || standing != id {
		return standing, err
	}
	return standing, eachPartition(ctx, q.partitions[1:], func(ctx context.Context, p *partition) error {
		_, err := p.pairHistory(ctx, id)
		return err
	})
}

func (p *partition) pairHistory(ctx context.Context, id string) (standing string, _ error) {
	reply, err := p.runner.Call(ctx, "pair_history", id)
	reply.Scan(&standing)
	return standing, err
}

// AdoptHistory makes the store belong to a history that may hold things which the store has never had.
func (q *Queue) AdoptHistory(ctx context.Context, id string) error {
	return eachPartition(ctx, q.partitions, func(ctx context.Context, p *partition) error {
		_, err := p.runner.Call(ctx, "adopt_history", id)
		return err
	})
}
