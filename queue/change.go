package queue

import (
	"cmp"

	storev1 "github.com/runnel-dev/runnel/proto/runnel/store/v1"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// change is what a commit does besides appending entries. The script cannot read protobuf, so it is told
// as JSON all that it must know of them. lua/ops/commit.lua carries it out.
type change struct {
	// To is the run's next state, if that changes. With stateQueued, the worker hands the run over.
	To string `json:"to,omitempty"`
	// Affinity is the worker that should take the run next, or its session's next run.
	Affinity string `json:"affinity,omitempty"`
	// Guards, with a state that ends the run, are its session's from now on.
	Guards string `json:"guards,omitempty"`
	// Outage, with stateQueued, suspends an item until that outage is over.
	Outage string `json:"outage,omitempty"`
	// InPlace, with stateWaiting or stateDelegating, says that the worker keeps the run meanwhile.
	InPlace bool `json:"in_place,omitempty"`
	// WakeMillis, with stateWaiting, is how long it is until the run is queued again without a signal.
	WakeMillis int64 `json:"wake,omitempty"`
	// Hold is the monthly budget that the run, or its batch, waits for: see holds.go.
	Hold string `json:"hold,omitempty"`
	// Blocked, with stateWaiting, says that the run is a child which waits for its root's budget.
	Blocked bool `json:"blocked,omitempty"`
	// Awaited, with stateWaiting, is [storev1.Entry.Awaited].
	Awaited string `json:"awaited,omitempty"`
	// Tree is what the entries mean for the run's parent, children and root: see tree.go.
	Tree *treeChange `json:"tree,omitempty"`
	// Asks are the calls that have begun or ceased to await an answer: see asks.go.
	Asks *askChanges `json:"asks,omitempty"`
	// SignalsSeen is how many signals the worker had read. A run that has more does not begin to wait.
	SignalsSeen int `json:"signals_seen,omitempty"`

	// Progress says that a turn or a tool call has finished, so the earlier crashes were not this run's doing.
	Progress bool `json:"progress,omitempty"`
	// Unseals says that a call has become pending, so the run goes on although its claim may have been sealed.
	Unseals bool `json:"unseals,omitempty"`
	// Delay is why an item is now delayed, or "" if it no longer is.
	Delay *string `json:"delay,omitempty"`

	// Grown is how many bytes an item has added to the store under this claim: see allowances.go.
	Grown int `json:"grown,omitempty"`

	batchSums
	// Serial goes with any batchSums. It rises with each such commit of a writer, so a resend is not added twice.
	Serial int64 `json:"serial,omitempty"`
}

// batchSums is what an item's entries add to its batch.
type batchSums struct {
	InputTokens  float64 `json:"input,omitempty"`
	OutputTokens float64 `json:"output,omitempty"`
	CostUSD      float64 `json:"cost,omitempty"`
	// Each is 1 if the item has succeeded although a call has an unknown outcome, or was denied.
	Unknown int64 `json:"unknown,omitempty"`
	Denied  int64 `json:"denied,omitempty"`
}

// endsClaim reports whether the worker no longer has the run after the change, which may be nil.
func (c *change) endsClaim() bool {
	return c != nil && c.To != "" && c.To != stateRunning && !c.InPlace
}

// endingOf returns the change that goes with a run_finished.
func endingOf(last *storev1.Entry) change {
	state := last.GetEvent().GetRunFinished().GetState()
	return change{To: storedState(state), Guards: encodeGuards(last.GetGuards())}
}

// usageOf returns what the model call that an event records has cost, or nil.
func usageOf(event *runnelv1.Event) *runnelv1.Usage {
	return cmp.Or(
		event.GetTurnFinished().GetUsage(), event.GetTurnVoided().GetUsage(), event.GetSummaryMade().GetUsage())
}

// addItemEvent notes what an event of an item, or of an item's descendant, means for its batch.
func (c *change) addItemEvent(event *runnelv1.Event, isChild bool) {
	usage := usageOf(event)
	c.InputTokens = addSpent(c.InputTokens, float64(usage.GetInputTokens()))
	c.OutputTokens = addSpent(c.OutputTokens, float64(usage.GetOutputTokens()))
	c.CostUSD = addSpent(c.CostUSD, usage.GetCostUsd())
	if delay := event.GetRunDelayed(); delay != nil {
		c.Delay = new(encodeDelay(delay))
	} else if event.GetRunResumed() != nil {
		c.Delay = new("")
	}
	if end := event.GetRunFinished(); end.GetState() == runnelv1.RunState_RUN_STATE_SUCCEEDED && !isChild {
		c.Unknown = int64(min(end.GetUnknownCallCount(), 1))
		c.Denied = int64(min(end.GetDeniedCallCount(), 1))
	}
}

// mostSpent is where sums of tokens and money stop rising, because JSON has no infinity.
const mostSpent = 1e300

// addSpent adds tokens or money so that the sum never falls, and stays a number that JSON can hold.
func addSpent(sum, more float64) float64 {
	if more > 0 { // this is false for NaN too
		return min(sum+more, mostSpent)
	}
	return sum
}
