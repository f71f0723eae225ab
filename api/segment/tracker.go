package segment

import (
	"slices"

	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// Tracker says what a run needs of someone, event by event. The zero value is that of a run before its first event.
//
// The events alone do not tell that. An answer is stored at once, but is an event only once a worker has the run again.
// So a tracker also learns from the run itself what is still open.
type Tracker struct {
	calls    []*runnelv1.ToolCall // those without an answer
	asks     bool                 // the calls are put to the client
	budget   *runnelv1.RunWaiting // set while the run waits for one
	changes  int
	sequence int64 // of the latest event
	known    knownRun
}

// knownRun is what a run said of itself when it was read.
type knownRun struct {
	sequence       int64
	open           Questions
	waitsForBudget bool
}

// Waits reports whether the run needs someone.
func (t *Tracker) Waits() bool { return t.asks || t.budget != nil }

// Wait returns the calls that are open or, if there are none, the budget that is spent. It is for a run that waits.
func (t *Tracker) Wait() *runnelv1.RunWaiting {
	if t.asks {
		return &runnelv1.RunWaiting{PendingCalls: t.calls}
	}
	return &runnelv1.RunWaiting{Reason: forBudget, MonthlyBudget: t.budget.GetMonthlyBudget()}
}

// Changes returns a number that grows whenever the open calls change.
func (t *Tracker) Changes() int { return t.changes }

// KnowsAnswers reports whether the run has been learnt since the latest event. If not, that event may be an old one,
// whose question has had its answer.
func (t *Tracker) KnowsAnswers() bool { return t.sequence <= t.known.sequence }

// Learn takes note of a run, with all of its calls, that has been read no earlier than the latest event.
func (t *Tracker) Learn(run *runnelv1.Run) {
	t.known = knownRun{run.GetLastSequence(), QuestionsOf(run.GetToolCalls()), run.GetWaitReason() == forBudget}
	t.dropAnswered()
}

// Apply takes note of the run's next event.
func (t *Tracker) Apply(event *runnelv1.Event) {
	t.sequence = event.GetSequence()
	t.budget = nil
	switch kind := event.GetKind().(type) {
	case *runnelv1.Event_ToolCallPending:
		call := kind.ToolCallPending.GetCall()
		t.dropCall(call.GetId())
		t.calls = append(t.calls, call)
		t.changes++
		t.asks = t.asks || isUrgent(call)
		t.dropAnswered()
	case *runnelv1.Event_RunWaiting:
		t.asks = len(t.calls) > 0
		if kind.RunWaiting.GetReason() == forBudget {
			t.budget = kind.RunWaiting
		}
		t.dropAnswered()
	case *runnelv1.Event_ToolCallResolved:
		t.dropCall(kind.ToolCallResolved.GetCallId())
	case *runnelv1.Event_ToolCallStarted:
		t.dropCall(kind.ToolCallStarted.GetCallId())
	case *runnelv1.Event_ToolCallFinished:
		t.dropCall(kind.ToolCallFinished.GetCallId())
	}
}

func (t *Tracker) dropAnswered() {
	if !t.KnowsAnswers() {
		return
	}
	t.drop(func(call *runnelv1.ToolCall) bool { return !t.known.open.Has(call) })
	if !t.known.waitsForBudget {
		t.budget = nil
	}
}

func (t *Tracker) dropCall(id string) {
	t.drop(func(call *runnelv1.ToolCall) bool { return call.GetId() == id })
}

func (t *Tracker) drop(isOver func(*runnelv1.ToolCall) bool) {
	before := len(t.calls)
	t.calls = slices.DeleteFunc(t.calls, isOver)
	t.changes += before - len(t.calls)
	t.asks = t.asks && len(t.calls) > 0
}
