package queue

import (
	"cmp"
	"encoding/json"

	"github.com/runnel-dev/runnel/internal/agent/runsignal"
	"github.com/runnel-dev/runnel/internal/store"
	storev1 "github.com/runnel-dev/runnel/proto/runnel/store/v1"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// A run's children are in its own partition. So each of these is one step, which no crash can split:
//
//   - The commit that has a call's intent stores the call's child. A child is thus made exactly once.
//   - A child's commit signals its parent, if an entry is to be reported or ends the child: see tree_news.go.
//   - A child's commit adds what it has spent to its root's record, and learns whether the root's budget is used up.
//   - A cancellation reaches all descendants, and an answer to a child's call reaches all ancestors.
//
// lua/lib/trees.lua and lua/ops/commit.lua carry that out.

// treeChange is what a commit's entries mean for their run's tree.
type treeChange struct {
	// Children are to be stored. The commit has their logs in a list of its own.
	Children []*newChild `json:"children,omitempty"`
	// Reports are the sequences of the entries that a child's parent is to be told of.
	Reports []int64 `json:"reports,omitempty"`
	// IsUrgent says that one of those changes which calls are pending, and that no copy of an answer has said so.
	IsUrgent bool `json:"is_urgent,omitempty"`
	// Spent is what a child's entries have spent.
	Spent *treeSums `json:"spent,omitempty"`
	// Budget is what a root's descendants may spend from now on.
	Budget *treeBudget `json:"budget,omitempty"`
}

type newChild struct {
	ID      string    `json:"id"`
	Record  runRecord `json:"record"`
	MaxRuns int32     `json:"max_runs"`
	// Reports is as in treeChange, for a child that continues a failed one.
	Reports []int64 `json:"reports,omitempty"`

	// entries and data are the two lists of lua/lib/logs.lua.
	entries, data store.List
}

type treeBudget struct {
	Tokens  *float64 `json:"tokens,omitempty"`
	CostUSD *float64 `json:"cost,omitempty"`
}

// treeSums is usage as a root's record has it.
type treeSums struct {
	Input      float64 `json:"input,omitempty"`
	Output     float64 `json:"output,omitempty"`
	CacheRead  float64 `json:"cache_read,omitempty"`
	CacheWrite float64 `json:"cache_write,omitempty"`
	Reasoning  float64 `json:"reasoning,omitempty"`
	CostUSD    float64 `json:"cost,omitempty"`
}

func (s *treeSums) add(usage *runnelv1.Usage) {
	s.Input = addSpent(s.Input, float64(usage.GetInputTokens()))
	s.Output = addSpent(s.Output, float64(usage.GetOutputTokens()))
	s.CacheRead = addSpent(s.CacheRead, float64(usage.GetCacheReadTokens()))
	s.CacheWrite = addSpent(s.CacheWrite, float64(usage.GetCacheWriteTokens()))
	s.Reasoning = addSpent(s.Reasoning, float64(usage.GetReasoningTokens()))
	s.CostUSD = addSpent(s.CostUSD, usage.GetCostUsd())
}

// decodeTreeSums returns nil for an empty text.
func decodeTreeSums(text string) *runnelv1.Usage {
	var sums treeSums
	if text == "" || json.Unmarshal([]byte(text), &sums) != nil {
		return nil
	}
	return &runnelv1.Usage{
		InputTokens:      store.Count(sums.Input),
		OutputTokens:     store.Count(sums.Output),
		CacheReadTokens:  store.Count(sums.CacheRead),
		CacheWriteTokens: store.Count(sums.CacheWrite),
		ReasoningTokens:  store.Count(sums.Reasoning),
		CostUsd:          sums.CostUSD,
	}
}

// treeWrite is what one write means for its run's tree, apart from its usage.
type treeWrite struct {
	child      *newChild
	isReported bool
	budget     *storev1.TreeBudget
}

// addTreeWrite notes what a write means for its run's tree.
func (c *change) addTreeWrite(w *write, isChild bool) {
	var usage *runnelv1.Usage
	if isChild {
		usage = usageOf(w.event)
	}
	if usage == nil && w.tree == (treeWrite{}) {
		return
	}
	c.Tree = cmp.Or(c.Tree, new(treeChange))
	if usage != nil {
		c.Tree.Spent = cmp.Or(c.Tree.Spent, new(treeSums))
		c.Tree.Spent.add(usage)
	}
	if w.tree.child != nil {
		c.Tree.Children = append(c.Tree.Children, w.tree.child)
	}
	if w.tree.isReported {
		c.Tree.Reports = append(c.Tree.Reports, w.event.GetSequence())
		c.Tree.IsUrgent = c.Tree.IsUrgent || w.event.GetToolCallPending() != nil ||
			w.event.GetToolCallResolved().GetResolvedBy() == runsignal.ByOnAsk
	}
	if budget := w.tree.budget; budget != nil {
		c.Tree.Budget = &treeBudget{Tokens: budget.Tokens, CostUSD: budget.CostUsd}
	}
}

// childLogs returns the list that goes with the change's children, or nil if it has none.
func (c *change) childLogs() (logs store.List) {
	if c.Tree == nil {
		return nil
	}
	for _, child := range c.Tree.Children {
		logs = append(logs, child.entries, child.data)
	}
	return logs
}

// NewChildID returns an ID for a child of the claimed run.
func (c *Claim) NewChildID() string { return newID(runKind, c.p.index) }

// Delegate is [Claim.Stage] for a call's intent, which is stored together with the child that it names. childLog is
// the start of the child's log. If the tree has too many runs, the run gets a signal in place of a child.
func (c *Claim) Delegate(intent *storev1.Entry, childLog []*storev1.Entry) {
	id := intent.GetEvent().GetToolCallStarted().GetChildRunId()
	stampCreation(id, childLog[0])
	writes, size, err := encodeAll(id, 0, childLog)
	child := describeChild(id, childLog[0], writes)
	isBuffered := c.bufferWith(func() error {
		if err = cmp.Or(err, c.encodePending([]*storev1.Entry{intent}, change{}, nil)); err != nil {
			return err
		}
		last := &c.pending[len(c.pending)-1]
		last.tree.child = child
		last.size += size
		return nil
	})
	if isBuffered {
		c.p.writer.flushSoon(c)
	}
}

func describeChild(id string, created *storev1.Entry, writes []write) *newChild {
	parent := created.GetOrigin().GetParent()
	child := &newChild{ID: id, Record: NewRun{Created: created}.record(), MaxRuns: parent.GetMaxRuns()}
	child.Record.Parent = parent.GetRunId()
	child.Record.Call = parent.GetCallId()
	child.Record.Root = parent.GetRootId()
	child.Record.RootSession = parent.GetSessionId()

	for _, w := range writes {
		child.entries = append(child.entries, w.entry)
		child.data = append(child.data, w.data...)
		if w.tree.isReported {
			child.Reports = append(child.Reports, w.event.GetSequence())
		}
	}
	return child
}

// AwaitChildren is [Claim.Park] for a children_awaited. The run is then in no lane and has no place under its
// tenant's cap, but is shown as running while any worker lives.
func (c *Claim) AwaitChildren(awaited *storev1.Entry, affinity bool) {
	c.appendAndFlush([]*storev1.Entry{awaited}, change{To: stateDelegating, Affinity: c.thisWorkerIf(affinity)}, nil)
}

// AwaitChildrenInPlace is AwaitChildren for a run that must keep its worker. The next signal, or Resume, ends the wait.
func (c *Claim) AwaitChildrenInPlace(awaited *storev1.Entry) {
	c.appendAndFlush([]*storev1.Entry{awaited}, change{To: stateDelegating, InPlace: true}, nil)
	c.GivePermitBack()
}

// ParkBlocked is [Claim.Park] for a child that waits until its root's budget is raised.
func (c *Claim) ParkBlocked(waiting *storev1.Entry, affinity bool) {
	parking := change{To: stateWaiting, Blocked: true, Affinity: c.thisWorkerIf(affinity)}
	c.appendAndFlush([]*storev1.Entry{waiting}, parking, nil)
}

// IsTreeSpent reports whether the run is a child whose tree had spent its root's budget at the last commit.
// A budget that is first set while the child runs counts from the child's next turn.
func (c *Claim) IsTreeSpent() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.spent.tree
}
