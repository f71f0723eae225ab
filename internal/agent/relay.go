package agent

import (
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/runnel-dev/runnel/internal/agent/lifecycle"
	"github.com/runnel-dev/runnel/internal/agent/runsignal"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// Once a child's call has needed an answer, the queue reports each of that call's entries to the parent. The parent
// copies them to its own log as those of a relayed call, whose ID is that of the delegating call, a dot, and the
// child's ID for it. If the parent is a child too, its copies are reported in turn. So a client of the root sees
// every pending call of the tree as one of the root's own.
//
// Only the run that made a call decides which answer stands. An answer is stored there, and the queue gives each
// ancestor a copy in the same step, under the key that the relayed call has in that ancestor.

const (
	relaySeparator = "."
	// relayedResultBytes is how much of a relayed call's result is copied.
	relayedResultBytes = 2 << 10
	// listedRelayedBytes is after how many bytes of relayed calls a run_waiting lists no more of those.
	// There is a new one after each answer, so without this limit the log would grow with the square of the calls.
	listedRelayedBytes = 64 << 10
)

// asideCalls are a run's calls that its model has not made, and never hears of: the relayed ones, and a child's
// requests for budget.
type asideCalls struct {
	calls []*Call
	byID  map[string]*Call
	// lastReport is the key of the latest report that has been copied. Those before it are done with too.
	lastReport string
}

// add begins a call from its first tool_call_pending.
func (a *asideCalls) add(view *runnelv1.ToolCall) {
	call := &Call{
		ID: view.GetId(), Name: view.GetName(), Arguments: view.GetArgumentsJson(), OperationID: view.GetOperationId(),
		isAside: true, path: view.GetPath(),
	}
	if a.byID == nil {
		a.byID = map[string]*Call{}
	}
	a.byID[call.ID] = call
	a.calls = append(a.calls, call)
}

func isRelayedID(callID string) bool { return strings.Contains(callID, relaySeparator) }

// allCalls returns the run's own calls, and then those aside. The slice must not be changed.
func (r *Record) allCalls() []*Call { return append(slices.Clip(r.calls), r.aside.calls...) }

func (r *Record) pendingRelayedCalls() (pending []*Call) {
	for _, call := range r.aside.calls {
		if call.pending() && len(call.path) > 0 {
			pending = append(pending, call)
		}
	}
	return pending
}

// Maker returns the descendant that has made a relayed call, and its ID for the call. For any other call, runID is "".
func (c *Call) Maker() (runID, callID string) {
	if len(c.path) == 0 {
		return "", c.ID
	}
	return c.path[len(c.path)-1].GetRunId(), c.ID[strings.LastIndex(c.ID, relaySeparator)+1:]
}

// agentOf returns the agent of the run that has made a call.
func (r *Record) agentOf(call *Call) string {
	if len(call.path) == 0 {
		return r.Agent()
	}
	return call.path[len(call.path)-1].GetAgent()
}

// AnswerPlace returns the run that an answer of this run's must be stored with, and its key there.
func (r *Record) AnswerPlace(answer runsignal.Signal) (runID, key string) {
	callID, round, _ := strings.Cut(answer.Key, "/")
	runID, callID = r.Call(callID).Maker()
	if runID == "" {
		return r.ID, answer.Key
	}
	return runID, callID + "/" + round
}

// concernsParent reports whether a child's entry, which has been applied, is to be reported. The entries that end a
// run are not. A retry leaves them out, and it could not tell them from the others among the parent's copies.
func (r *Record) concernsParent(entry *Entry) bool {
	call := r.Call(lifecycle.CallIDOf(entry.GetEvent()))
	return call != nil && call.wait.entry != nil && !entry.GetClosing()
}

// LastReport returns the key of the latest report that the log has a copy of, or "".
func (r *Record) LastReport() string { return r.aside.lastReport }

// Relay returns the run's copy of an entry that a child has reported under a key, or nil if it needs none.
func (r *Record) Relay(key, childID string, reported *Entry) *Entry {
	delegation := r.openCallOf(childID)
	if delegation == nil {
		return nil
	}
	entry := relayedEntry(delegation, reported)
	call := r.Call(lifecycle.CallIDOf(entry.GetEvent()))
	switch event := entry.GetEvent(); {
	case event.GetToolCallPending() != nil:
	case call == nil:
		return nil
	case event.GetToolCallResolved() != nil && !call.pending(),
		event.GetToolCallClaimed() != nil && call.wait.isClaimed:
		return nil // the signal's copy has come first
	}
	entry.Signal = key
	return entry
}

func relayedEntry(delegation *Call, reported *Entry) *Entry {
	event := &runnelv1.Event{Kind: proto.CloneOf(reported.GetEvent()).GetKind()}
	id := delegation.ID + relaySeparator + lifecycle.CallIDOf(event)
	switch kind := event.GetKind().(type) {
	case *runnelv1.Event_ToolCallPending:
		call := kind.ToolCallPending.GetCall()
		first := &runnelv1.Descendant{RunId: delegation.ChildID(), Agent: delegation.Delegation().Agent}
		call.Id = id
		call.Path = slices.Insert(call.Path, 0, first)
	case *runnelv1.Event_ToolCallClaimed:
		kind.ToolCallClaimed.CallId = id
	case *runnelv1.Event_ToolCallResolved:
		kind.ToolCallResolved.CallId = id
	case *runnelv1.Event_ToolCallStarted:
		kind.ToolCallStarted.CallId = id
		kind.ToolCallStarted.ChildRunId = "" // that run is not a child of this one
	case *runnelv1.Event_ToolCallUnsent:
		kind.ToolCallUnsent.CallId = id
	case *runnelv1.Event_ToolCallFinished:
		finished := kind.ToolCallFinished
		finished.CallId = id
		finished.ChildRunId = ""
		finished.ChildUsage = nil
		if result := finished.GetResult(); len(result.GetText()) > relayedResultBytes {
			result.Text = strings.Clone(Cut(result.GetText(), relayedResultBytes))
			result.Truncated = true
		}
	}
	return &Entry{Event: event}
}

// closeRelayedCalls returns the outcomes of the calls that a delegating call's child has left open.
func (r *Record) closeRelayedCalls(delegation *Call) (entries []*Entry) {
	var outcomes []*Entry
	if end := delegation.child.end; end != nil {
		outcomes = end.Outcomes
	}
	for _, call := range r.aside.calls {
		inChild, isRelayed := strings.CutPrefix(call.ID, delegation.ID+relaySeparator)
		if !isRelayed || call.Finished() {
			continue
		}
		i := slices.IndexFunc(outcomes, func(outcome *Entry) bool {
			return lifecycle.CallIDOf(outcome.GetEvent()) == inChild
		})
		if i >= 0 {
			entries = append(entries, relayedEntry(delegation, outcomes[i]))
		} else {
			entries = append(entries, call.cutShort())
		}
	}
	return entries
}
