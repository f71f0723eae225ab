package agent

import (
	"slices"
	"time"

	storev1 "github.com/runnel-dev/runnel/proto/runnel/store/v1"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// A call's intent names its child, and the queue stores both in one step. So a call that has a child is never in
// doubt: whichever worker has the parent next goes on waiting for the same child.

// family is what a run's log says of its children.
type family struct {
	// delegations are the calls that have a child.
	delegations []*Call
	// The children whose calls have finished, with their descendants, have spent usage and have had such calls.
	usage                     runnelv1.Usage
	unknownCalls, deniedCalls int32
	// inheritedUsage is, in a retry, what the failed run's descendants had spent.
	inheritedUsage *runnelv1.Usage

	// The fields below are not in the log. The queue knows them.

	// liveUsage is what a root's descendants have spent so far, or nil if that has not been noted.
	liveUsage *runnelv1.Usage
	// blocked is the wait of a root one of whose descendants lacks budget, or nil.
	blocked *runnelv1.RunWaiting
}

// child is the run that carries out a call.
type child struct {
	runID string
	// usedBefore is the parent's running time when the child was made.
	usedBefore time.Duration
	// isInherited says that the child belongs to the failed run which this one continues.
	isInherited bool
	// isAbandoned says that the call's task has failed, so the call only needs its outcome.
	isAbandoned bool
	// end is set once the child is known to have ended. It is not in the log until the call has finished.
	end *ChildEnd
}

// ChildID returns the ID of the run that carries the call out, or "".
func (c *Call) ChildID() string {
	if c.child == nil {
		return ""
	}
	return c.child.runID
}

// awaitsChild reports whether the call has a child of this run's own, and no outcome yet.
func (c *Call) awaitsChild() bool { return c.child != nil && !c.child.isInherited && !c.Finished() }

// Parent returns where the run is in its tree, or nil if it is a root.
func (r *Record) Parent() *storev1.Parent { return r.Origin.GetParent() }

// IsInTree reports whether the run has a parent or can have children. The tools that its request names may then be
// meant for another of the tree's agents.
func (r *Record) IsInTree(definition *Definition) bool {
	return r.Parent() != nil || definition != nil && len(definition.Delegates) > 0
}

// HasChildren reports whether the run has delegated.
func (r *Record) HasChildren() bool { return len(r.family.delegations) > 0 }

// OpenChildren returns the children whose calls have not finished, and whose ends have not been noted.
func (r *Record) OpenChildren() (ids []string) {
	for _, call := range r.family.delegations {
		if !call.Finished() && call.child.end == nil {
			ids = append(ids, call.child.runID)
		}
	}
	return ids
}

func (r *Record) children() (ids []string) {
	for _, call := range r.family.delegations {
		ids = append(ids, call.child.runID)
	}
	return ids
}

// openCallOf returns the call that a child carries out, or nil if that has finished.
func (r *Record) openCallOf(childID string) *Call {
	for _, call := range slices.Backward(r.family.delegations) {
		if call.child.runID == childID && !call.Finished() {
			return call
		}
	}
	return nil
}

func (r *Record) applyChildStart(call *Call, childID string) {
	if call.child == nil {
		r.family.delegations = append(r.family.delegations, call)
	}
	call.child = &child{runID: childID, usedBefore: r.clock.used}
}

func (r *Record) applyChildOutcome(call *Call, entry *Entry) {
	finished := entry.GetEvent().GetToolCallFinished()
	if entry.GetNotSent() {
		r.forgetChild(call)
		return
	}
	ending := entry.GetChildEnding()
	addUsage(&r.family.usage, finished.GetChildUsage())
	r.family.unknownCalls += ending.GetUnknownCallCount()
	r.family.deniedCalls += ending.GetDeniedCallCount()
	r.guards.noteChild(call, ending)
	r.clock.used = max(r.clock.used, call.child.timeAfter(ending))
	call.child.end = nil // it has the whole answer
}

// forgetChild is for a call whose child the queue has refused to make.
func (r *Record) forgetChild(call *Call) {
	call.child = nil
	r.family.delegations = slices.DeleteFunc(r.family.delegations, func(other *Call) bool { return other == call })
}

// timeAfter returns the parent's running time once it is charged for the child's. Children run side by side, so
// their times do not add up.
func (c *child) timeAfter(ending *storev1.ChildEnding) time.Duration {
	if c.isInherited {
		return 0 // a retry gets its time afresh
	}
	return c.usedBefore + ending.GetRunningTime().AsDuration()
}

// totalUsage returns what the run and its descendants have spent, as far as that is known.
func (r *Record) totalUsage() *runnelv1.Usage {
	total := r.usage()
	if live := r.family.liveUsage; live != nil && !allFinished(r.family.delegations) {
		addUsage(total, r.family.inheritedUsage)
		addUsage(total, live)
	} else {
		addUsage(total, &r.family.usage)
	}
	return total
}

// NoteDescendantsUsage tells a root what the queue has counted for its descendants, ended or not. usage may be nil.
func (r *Record) NoteDescendantsUsage(usage *runnelv1.Usage) { r.family.liveUsage = usage }

// awaitChildren returns the entry with which the run leaves its worker while only its children have work to do.
func (m *Machine) awaitChildren() *Entry {
	if monthly := m.family.blocked.GetMonthlyBudget(); monthly != nil {
		return m.WaitForBudget(monthly)
	}
	if m.family.blocked != nil {
		return m.waitForOwnBudget()
	}
	awaited := &runnelv1.ChildrenAwaited{RunIds: m.OpenChildren()}
	return &Entry{
		Event:    &runnelv1.Event{Kind: &runnelv1.Event_ChildrenAwaited{ChildrenAwaited: awaited}},
		Children: m.children(),
	}
}

// Annotate adds to an entry, which has just been applied, what readers of the log must know of the run's limits, and
// what the queue must pass on within the run's tree.
func (m *Machine) Annotate(entry *Entry) {
	event := entry.GetEvent()
	if event.GetToolCallPending() != nil {
		m.noteLimits(entry)
	}
	if m.Parent() != nil {
		entry.Reported = m.concernsParent(entry)
		return
	}
	makesChild := event.GetToolCallStarted().GetChildRunId() != ""
	if makesChild || event.GetBudgetChanged() != nil && m.HasChildren() {
		entry.TreeBudget = m.treeBudget()
	}
}
