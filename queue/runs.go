package queue

import (
	"context"

	"github.com/runnel-dev/runnel/internal/agent/runsignal"
	"github.com/runnel-dev/runnel/internal/base/allowance"
	"github.com/runnel-dev/runnel/internal/store"
	storev1 "github.com/runnel-dev/runnel/proto/runnel/store/v1"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// Log is a run as stored.
type Log struct {
	State     runnelv1.RunState
	Entries   []*storev1.Entry   // without the payloads that LoadPayloads fetches
	Signals   []runsignal.Signal // in the order in which they were stored
	RetriedBy string             // the run that continues it, if any
	// TreeUsage is what the descendants of a root have spent, until the root ends. It is nil if that is nothing.
	TreeUsage *runnelv1.Usage
	Situation
}

// logPage is the reply of read_log.
type logPage struct {
	state, retriedBy string
	treeSpent        string
	length           int64
	signals          store.Reply
	situation        store.Reply
	entries          []string
}

func scanLogPage(reply store.Reply) (page logPage) {
	reply.Scan(&page.state, &page.length, &page.signals, &page.entries,
		&page.retriedBy, &page.treeSpent, &page.situation)
	return page
}

// readPage reads some of the entries after a sequence, and the length of the whole log. With watch, the run's
// later entries are published to this process, and the page is short. Within an [allowance.Read], it counts the
// entries before it decompresses them.
func (p *partition) readPage(
	ctx context.Context, tenant, id string, after int64, watch bool,
) (_ *Log, length int64, _ error) {
	reply, err := p.runner.Call(ctx, "read_log", tenant, id, after, watch, p.opts.Lease.Milliseconds())
	if err != nil {
		return nil, 0, err
	}
	page := scanLogPage(reply)
	log := &Log{State: apiStates[page.state], Signals: decodeSignals(page.signals), RetriedBy: page.retriedBy}
	log.TreeUsage = decodeTreeSums(page.treeSpent)
	log.Situation = decodeSituation(page.situation)
	var unpacked int
	for i, text := range page.entries {
		if watch && unpacked > watchBytes {
			break // read_log goes by stored sizes, which can be far smaller
		}
		data := []byte(text)
		size := unpackedSize(data)
		unpacked += size
		if size > len(data) { // the runner has counted the rest
			if err := allowance.Count(ctx, int64(size-len(data))); err != nil {
				return nil, 0, err
			}
		}
		entry, err := DecodeEntry(id, after+int64(i)+1, data)
		if err != nil {
			return nil, 0, err
		}
		log.Entries = append(log.Entries, entry)
	}
	return log, page.length, nil
}

// Read returns a run's state and the entries after a sequence, as they were at one moment. In this and
// every method that takes a tenant, another tenant's run is ErrNotFound, and an empty tenant stands for any.
func (q *Queue) Read(ctx context.Context, tenant, id string, after int64) (*Log, error) {
	p, err := q.locate(runKind, id)
	if err != nil {
		return nil, err
	}
	var entries []*storev1.Entry
	for {
		log, length, err := p.readPage(ctx, tenant, id, after+int64(len(entries)), false)
		if err != nil {
			return nil, err
		}
		if length == 0 && after == 0 {
			return nil, NoLogError(id)
		}
		entries = append(entries, log.Entries...)
		if after+int64(len(entries)) >= length {
			log.Entries = entries
			return log, nil
		}
	}
}

// End appends a run's last entries in place of a worker. It fails with ErrLost if a living worker has the run, or
// if its log no longer ends at after. It also does if the log already ends with a run_finished, which a worker
// must see to: see [Claim.FinishIfEnded].
func (q *Queue) End(
	ctx context.Context, id string, after int64, entries []*storev1.Entry, exchange *storev1.Exchange,
) error {
	p, err := q.locate(runKind, id)
	if err != nil {
		return err
	}
	log, err := q.Read(ctx, "", id, 0)
	if err != nil {
		return err
	}
	if log.Entries[len(log.Entries)-1].GetEvent().GetRunFinished() != nil {
		return ErrLost
	}
	writes, _, err := encodeAll(id, after, entries)
	if err != nil {
		return err
	}
	if err := writes[len(writes)-1].addExchange(exchange); err != nil {
		return err
	}
	ending := toJSON(endingOf(entries[len(entries)-1]))
	meter := newMeter(log.Entries)
	args := argsWithWrites(writes, id, after, p.opts.Lease.Milliseconds(), ending, meter.charges(writes))
	if _, err := p.runner.Call(ctx, "end_unclaimed", args...); err != nil {
		return err
	}
	p.hub.deliver(id, writes)
	return nil
}

// Delete deletes an ended run.
func (q *Queue) Delete(ctx context.Context, tenant, id string) error {
	_, err := q.callAt(ctx, runKind, id, "delete_run", tenant, id)
	return err
}
