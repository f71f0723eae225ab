package queue

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"

	storev1 "github.com/runnel-dev/runnel/proto/runnel/store/v1"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// Filter selects runs. Zero fields select all.
type Filter struct {
	Agent, Session, User string
	State                runnelv1.RunState
	Labels               map[string]string
}

// filterRecord is a filter as lua/ops/scan.lua reads it.
type filterRecord struct {
	Agent   string `json:"agent,omitempty"`
	Session string `json:"session,omitempty"`
	State   string `json:"state,omitempty"`
	Labels  string `json:"labels,omitempty"`
}

// List returns up to count IDs of a tenant's runs, newest first, from below the cursor before, and
// the cursor to go on from, which is empty at the end. One call looks at a bounded number of runs,
// so a rare combination of filters can give a short page with a cursor.
func (q *Queue) List(
	ctx context.Context, tenant string, filter Filter, before string, count int,
) (ids []string, next string, err error) {
	partitions := q.partitions
	if filter.Session != "" {
		partitions = []*partition{q.place(tenant, filter.Session)}
	}
	var mu sync.Mutex
	err = eachPartition(ctx, partitions, func(ctx context.Context, p *partition) error {
		scans, err := p.scan(ctx, tenant, filter, before, count)
		mu.Lock()
		defer mu.Unlock()
		for _, scan := range scans {
			next = max(next, scan.text(0))
			ids = append(ids, scan[1:].texts()...)
		}
		return err
	})
	if err != nil {
		return nil, "", err
	}
	// Below the highest point at which a scan stopped, that scan may hold IDs that were not seen.
	ids = slices.DeleteFunc(ids, func(id string) bool { return id < next })
	slices.Sort(ids)
	slices.Reverse(ids)
	if len(ids) > count {
		ids, next = ids[:count], ids[count-1]
	}
	return ids, next, nil
}

// scan walks the smallest of the indexes that a filter names. Every run is in exactly one of the
// indexes by state, so together they serve as the index of all.
func (p *partition) scan(ctx context.Context, tenant string, filter Filter, before string, count int) ([]reply, error) {
	var byState []string
	for name, state := range states {
		if filter.State == 0 || filter.State == state {
			byState = append(byState, "state:"+name)
		}
	}
	labels := labelLines(filter.Labels, filter.User)
	var others []string
	if filter.Agent != "" {
		others = append(others, "agent:"+filter.Agent)
	}
	if filter.Session != "" {
		others = append(others, "session:"+filter.Session)
	}
	for _, label := range labels {
		others = append(others, "label:"+label)
	}

	indexes, check := byState, filterRecord{}
	if len(others) == 1 && filter.State == 0 {
		indexes = others
	} else if len(others) > 0 {
		check = filterRecord{Agent: filter.Agent, Session: filter.Session, Labels: strings.Join(labels, "\n")}
		if filter.State != 0 {
			check.State = stateName(filter.State)
		}
		sizes, err := p.sizes(ctx, tenant, slices.Concat(others, byState))
		if err != nil {
			return nil, err
		}
		var least int64
		for _, size := range sizes[len(others):] {
			least += size
		}
		for i, size := range sizes[:len(others)] {
			if size <= least {
				least, indexes = size, others[i:i+1]
			}
		}
	}

	ops := make([]op, len(indexes))
	for i, index := range indexes {
		ops[i] = newOp("scan", tenant, index, before, count, toJSON(check))
	}
	return p.callAll(ctx, ops)
}

func (p *partition) sizes(ctx context.Context, tenant string, indexes []string) ([]int64, error) {
	args := []any{tenant}
	for _, index := range indexes {
		args = append(args, index)
	}
	r, err := p.call(ctx, "sizes", args...)
	sizes := make([]int64, len(r))
	for i := range r {
		sizes[i] = r.int(i)
	}
	return sizes, err
}

// Summary is a run's state and the two ends of its log.
type Summary struct {
	State       runnelv1.RunState
	First, Last *storev1.Entry
}

// Summarize calls visit for each of the runs that still exists, with its index in ids. It visits
// one at a time, those of a partition in order, and reads a bounded number of bytes at a time.
func (q *Queue) Summarize(ctx context.Context, ids []string, visit func(int, Summary) error) error {
	places := map[*partition][]int{}
	for i, id := range ids {
		if p, err := q.locate(runKind, id); err == nil {
			places[p] = append(places[p], i)
		}
	}
	var visiting sync.Mutex
	return eachPartition(ctx, slices.Collect(maps.Keys(places)), func(ctx context.Context, p *partition) error {
		return p.summarize(ctx, ids, places[p], func(i int, summary Summary) error {
			visiting.Lock()
			defer visiting.Unlock()
			return visit(i, summary)
		})
	})
}

// summarize visits the runs at some indexes of ids.
func (p *partition) summarize(ctx context.Context, ids []string, left []int, visit func(int, Summary) error) error {
	for len(left) > 0 {
		args := make([]any, len(left))
		for n, i := range left {
			args[n] = ids[i]
		}
		r, err := p.call(ctx, "summaries", args...)
		if err != nil {
			return err
		}
		for n, i := range left[:len(r)] {
			fields := r.list(n)
			if len(fields) == 0 {
				continue
			}
			summary := Summary{State: states[fields.text(0)]}
			summary.First, err = decode(ids[i], 1, fields.bytes(2))
			if err != nil {
				return err
			}
			summary.Last, err = decode(ids[i], fields.int(1), fields.bytes(3))
			if err != nil {
				return err
			}
			if err := visit(i, summary); err != nil {
				return err
			}
		}
		left = left[len(r):]
	}
	return nil
}
