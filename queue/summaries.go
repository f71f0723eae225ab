package queue

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/runnel-dev/runnel/internal/store"
	storev1 "github.com/runnel-dev/runnel/proto/runnel/store/v1"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// Summary is a run's state and the two ends of its log.
type Summary struct {
	State       runnelv1.RunState
	First, Last *storev1.Entry
	Situation
}

// IsGone reports whether Redis does not have the run.
func (s Summary) IsGone() bool { return s.First == nil }

// Summarize calls visit for each valid ID, with its index in ids. It visits one run at a time, those of a
// partition in order, and reads a bounded number of bytes at a time.
func (q *Queue) Summarize(ctx context.Context, ids []string, visit func(int, Summary) error) error {
	indexes := map[*partition][]int{}
	for i, id := range ids {
		if p, err := q.locate(runKind, id); err == nil {
			indexes[p] = append(indexes[p], i)
		}
	}
	var visiting sync.Mutex
	visitAlone := func(i int, summary Summary) error {
		visiting.Lock()
		defer visiting.Unlock()
		return visit(i, summary)
	}
	return eachPartition(ctx, slices.Collect(maps.Keys(indexes)), func(ctx context.Context, p *partition) error {
		return p.summarize(ctx, ids, indexes[p], visitAlone)
	})
}

// summarize visits the runs at some indexes of ids. A reply may cover only the first few of them.
func (p *partition) summarize(ctx context.Context, ids []string, indexes []int, visit func(int, Summary) error) error {
	for len(indexes) > 0 {
		wanted := make(store.List, len(indexes))
		for n, i := range indexes {
			wanted[n] = ids[i]
		}
		reply, err := p.runner.Call(ctx, "summarize", wanted, p.opts.Lease.Milliseconds())
		if err != nil {
			return err
		}
		var rows store.Reply
		reply.Scan(&rows)
		for n, i := range indexes[:len(rows)] {
			summary, err := decodeSummary(ids[i], rows.Row(n))
			if err != nil {
				return err
			}
			if err := visit(i, summary); err != nil {
				return err
			}
		}
		indexes = indexes[len(rows):]
	}
	return nil
}

func decodeSummary(runID string, row store.Reply) (summary Summary, err error) {
	if len(row) == 0 {
		return Summary{}, nil
	}
	var state string
	var length int64
	var first, last []byte
	var situation store.Reply
	row.Scan(&state, &length, &first, &last, &situation)
	summary.Situation = decodeSituation(situation)
	summary.State = apiStates[state]
	summary.First, err = DecodeEntry(runID, 1, first)
	if err != nil {
		return summary, err
	}
	summary.Last, err = DecodeEntry(runID, length, last)
	return summary, err
}
