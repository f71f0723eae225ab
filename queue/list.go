package queue

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/runnel-dev/runnel/internal/store"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// Filter selects runs. Zero fields select all.
type Filter struct {
	Agent, Session, User, Batch string
	State                       runnelv1.RunState
	Labels                      map[string]string
	// Parent selects the children of that run, and OnlyRoots the runs that have no parent.
	Parent    string
	OnlyRoots bool
	// Awaiting selects the runs that wait, and those that have asks: see asks.go.
	Awaiting bool
	// Only the runs that were created at or after Since, and before Until, are selected.
	Since, Until time.Time
}

// Bounds returns the two texts between which the IDs of a page sort, given its cursor. Each is empty for no bound.
func (f Filter) Bounds(cursor string) (above, below string) {
	if !f.Since.IsZero() {
		above = firstIDAt(runKind, f.Since)
	}
	below = cursor
	if cursor == "" && !f.Until.IsZero() {
		below = firstIDAt(runKind, f.Until)
	}
	return above, below
}

// Page is some IDs, newest first, from a list that can be longer.
type Page struct {
	IDs []string
	// Next is the cursor to go on from, or "" at the end. The page lacks no ID of the list that sorts at or above it.
	Next string
}

// MergePages returns the first page of the lists that some pages are from, with at most count IDs.
func MergePages(count int, pages ...Page) (merged Page) {
	for _, page := range pages {
		merged.IDs = append(merged.IDs, page.IDs...)
		merged.Next = max(merged.Next, page.Next)
	}
	// A list whose page ends early may have older IDs than it has shown, so the merged page must end there.
	merged.IDs = slices.DeleteFunc(merged.IDs, func(id string) bool { return id < merged.Next })
	slices.Sort(merged.IDs)
	merged.IDs = slices.Compact(merged.IDs)
	slices.Reverse(merged.IDs)
	if len(merged.IDs) > count {
		merged = Page{IDs: merged.IDs[:count], Next: merged.IDs[count-1]}
	}
	return merged
}

// filterRecord is what scan_index in lua/ops/lists.lua checks each run against. The zero value takes all.
type filterRecord struct {
	Agent   string          `json:"agent,omitempty"`
	Session string          `json:"session,omitempty"`
	Batch   string          `json:"batch,omitempty"`
	Parent  string          `json:"parent,omitempty"`
	Roots   bool            `json:"roots,omitempty"`
	States  map[string]bool `json:"states,omitempty"`
	Labels  []string        `json:"labels,omitempty"`

	Awaiting bool `json:"awaiting,omitempty"`
	// Lease goes with States, to tell whether a run's worker is dead. It is in milliseconds.
	Lease int64 `json:"lease,omitempty"`
}

// List returns up to count IDs of a tenant's runs, newest first, from below the cursor before, and
// the cursor to go on from, which is empty at the end. One call looks at a bounded number of runs,
// so a rare combination of filters can give a short page with a cursor.
func (q *Queue) List(
	ctx context.Context, tenant string, filter Filter, before string, count int,
) (ids []string, next string, err error) {
	partitions := q.partitions
	if filter.Session != "" {
		partitions = []*partition{q.partitionFor(tenant, filter.Session)}
	}
	for kind, id := range map[string]string{batchKind: filter.Batch, runKind: filter.Parent} {
		if id == "" {
			continue
		}
		p, err := q.locate(kind, id)
		if err != nil {
			return nil, "", nil //nolint:nilerr // nothing can have that ID, so no run belongs to it
		}
		partitions = []*partition{p}
	}
	var mu sync.Mutex
	var pages []Page
	err = eachPartition(ctx, partitions, func(ctx context.Context, p *partition) error {
		found, stoppedAt, err := p.scan(ctx, tenant, filter, before, count)
		mu.Lock()
		defer mu.Unlock()
		pages = append(pages, Page{IDs: found, Next: stoppedAt})
		return err
	})
	page := MergePages(count, pages...)
	return page.IDs, page.Next, err
}

// scan finds runs in one partition. stoppedAt is the newest ID at which the walk of an index stopped early, or "".
func (p *partition) scan(
	ctx context.Context, tenant string, filter Filter, before string, count int,
) (ids []string, stoppedAt string, _ error) {
	indexes, check, err := p.chooseIndexes(ctx, tenant, filter)
	if err != nil {
		return nil, "", err
	}
	check.Batch = filter.Batch
	check.Roots = filter.OnlyRoots
	above, below := filter.Bounds(before)
	ops := make([]store.Op, len(indexes))
	for i, index := range indexes {
		ops[i] = store.NewOp("scan_index", tenant, index, below, above, count, toJSON(check))
	}
	results, err := p.runner.CallAll(ctx, ops)
	if err != nil {
		return nil, "", err
	}
	for i := range ops {
		reply, err := results.At(i)
		if err != nil {
			return nil, "", err
		}
		var lastSeen string
		var found []string
		reply.Scan(&lastSeen, &found)
		ids = append(ids, found...)
		stoppedAt = max(stoppedAt, lastSeen)
	}
	return ids, stoppedAt, nil
}

// chooseIndexes returns the smallest indexes that have all runs which match a filter, and what their runs must
// still be checked against.
func (p *partition) chooseIndexes(
	ctx context.Context, tenant string, filter Filter,
) (indexes []string, check filterRecord, _ error) {
	check = filterRecord{Agent: filter.Agent, Session: filter.Session, Labels: labelLines(filter.Labels, filter.User)}
	check.Parent = filter.Parent
	check.Awaiting = filter.Awaiting
	others := check.indexes()
	anyState := filter.State == runnelv1.RunState_RUN_STATE_UNSPECIFIED
	if anyState && len(others) == 1 && !filter.Awaiting {
		return others, filterRecord{Parent: filter.Parent}, nil // a root's index also has its children's children
	}
	states := storedStates(func(state runnelv1.RunState) bool { return anyState || state == filter.State })
	byState, isExact, err := p.indexesByState(ctx, filter, states)
	switch {
	case err != nil:
		return nil, check, err
	case len(byState) == 0 || len(others) == 0 && isExact:
		return byState, filterRecord{}, nil
	case !anyState:
		check.States = states
		check.Lease = p.opts.Lease.Milliseconds()
	}
	if len(others) == 0 {
		return byState, check, nil
	}

	reply, err := p.runner.Call(ctx, "index_sizes", tenant, store.ListOf(slices.Concat(others, byState)))
	if err != nil {
		return nil, check, err
	}
	var sizes []int64
	reply.Scan(&sizes)
	indexes = byState
	var smallest int64
	for _, size := range sizes[len(others):] {
		smallest += size
	}
	for i, size := range sizes[:len(others)] {
		if size <= smallest {
			smallest = size
			indexes = others[i : i+1]
		}
	}
	return indexes, check, nil
}

// indexesByState returns indexes that together have all runs in some states which await what the filter asks for.
// isExact says that they have no others. Every run is in exactly one index by state.
func (p *partition) indexesByState(
	ctx context.Context, filter Filter, states map[string]bool,
) (indexes []string, isExact bool, _ error) {
	if filter.Awaiting {
		return []string{"state:" + stateWaiting, askingIndex}, false, nil
	}
	for state := range states {
		indexes = append(indexes, "state:"+state)
	}
	if states[stateQueued] == states[stateRunning] {
		return indexes, true, nil
	}
	// Runs that lack a worker are shown as queued, but stay in their indexes: see views.state in lua/lib/views.lua.
	reply, err := p.runner.Call(ctx, "lacks_workers", p.opts.Lease.Milliseconds())
	var lacksWorkers bool
	reply.Scan(&lacksWorkers)
	if lacksWorkers && states[stateQueued] {
		indexes = append(indexes, "state:"+stateRunning, "state:"+stateDelegating)
	}
	return indexes, !lacksWorkers, err
}

// indexes returns an index for each part of the filter other than its states.
func (f filterRecord) indexes() (indexes []string) {
	if f.Agent != "" {
		indexes = append(indexes, "agent:"+f.Agent)
	}
	if f.Session != "" {
		indexes = append(indexes, "session:"+f.Session)
	}
	if f.Parent != "" {
		indexes = append(indexes, "below:"+f.Parent)
	}
	for _, label := range f.Labels {
		indexes = append(indexes, "label:"+label)
	}
	return indexes
}
