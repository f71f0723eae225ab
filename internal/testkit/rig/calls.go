package rig

import (
	"slices"

	"google.golang.org/protobuf/proto"

	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// This file holds the judge's rules for tool calls.

// call is what a stream says of one tool call.
type call struct {
	*runnelv1.ToolCall
	tool      string
	intents   []string // the operation ID of each
	unsent    int      // how many of those provably did not leave
	ends      []*runnelv1.ToolCallFinished
	refetched bool // it has an intent after its end
}

func (c *call) ended(states ...runnelv1.ToolCallState) bool {
	return len(c.ends) > 0 && slices.Contains(states, c.ends[0].GetState())
}

// sendings returns how often the call may have reached its server.
func (c *call) sendings() int { return len(c.intents) - c.unsent }

// calls returns the calls in the order asked for.
func (s Stream) calls() (calls []*call) {
	byID := map[string]*call{}
	for _, event := range s {
		for _, asked := range event.GetTurnFinished().GetToolCalls() {
			byID[asked.GetId()] = &call{ToolCall: asked, tool: toolOf(asked.GetName())}
			calls = append(calls, byID[asked.GetId()])
		}
		if c := byID[event.GetToolCallStarted().GetCallId()]; c != nil {
			c.refetched = len(c.ends) > 0
			c.intents = append(c.intents, event.GetToolCallStarted().GetOperationId())
		}
		if c := byID[event.GetToolCallUnsent().GetCallId()]; c != nil {
			c.unsent++
		}
		if c := byID[event.GetToolCallFinished().GetCallId()]; c != nil {
			c.ends = append(c.ends, event.GetToolCallFinished())
		}
	}
	return calls
}

// judgeErrand trusts nothing that Runnel recorded: the errand says which calls were due, the ledger
// which were made, the client which it refused, and the model which it answered in doubt of.
func (r *Run) judgeErrand(deliveries []Delivery) {
	for i, step := range r.steps {
		for k, name := range step {
			arguments := r.arguments(i, k)
			made := slices.ContainsFunc(deliveries, func(d Delivery) bool {
				return ownName(d.Tool) == name && Arguments(d.Key) == arguments
			})
			_, inDoubt := r.load.toldUnknown.Load(arguments)
			if !made && !inDoubt && !r.refused[arguments] {
				r.report(Missing, "the ledger has no %s %s", name, arguments)
			}
		}
	}
}

// judgeRepeats trusts nothing that Runnel recorded: the ledger counts the effects on each key, and
// the client counts its approvals.
func (r *Run) judgeRepeats(deliveries []Delivery) {
	approvals, effects := map[string]int{}, map[string]int{}
	for _, call := range r.events.calls() {
		if r.approved[call.GetId()] {
			approvals[call.GetArgumentsJson()]++
		}
	}
	for _, d := range deliveries {
		key := Arguments(d.Key)
		effects[key]++
		allowed := approvals[key]
		if d.Tool != Refund {
			allowed++ // the first needs no approval
		}
		if unsafe(d.Tool) && effects[key] > max(allowed, 1) {
			r.report(Repeated, "%s %s was executed %d times, with %d approvals",
				d.Tool, d.Key, effects[key], approvals[key])
		}
	}
}

func (r *Run) judgeCalls(deliveries []Delivery) {
	unclaimed := map[string][]Delivery{}
	for _, d := range deliveries {
		unclaimed[d.OperationID] = append(unclaimed[d.OperationID], d)
	}
	for _, c := range r.events.calls() {
		var own []Delivery
		if len(c.intents) > 0 {
			own = unclaimed[c.intents[0]]
			delete(unclaimed, c.intents[0])
		}
		r.judgeCall(c, own)
	}
	for _, operation := range unclaimed {
		r.report(Unrecorded, "%+v", operation[0])
	}
}

func (r *Run) judgeCall(c *call, own []Delivery) {
	foreign := func(d Delivery) bool {
		return d.Tool != c.tool || Arguments(d.Key) != c.GetArgumentsJson() ||
			d.Tool == Note && d.OperationArgument != d.OperationID
	}
	gaveResult := func(d Delivery) bool { return d.Receipt == c.ends[0].GetResult().GetText() }
	switch {
	case len(c.ends) != 1 || c.refetched:
		r.report(WrongRecord, "%s ended %d times, or was sent after its end", c.GetId(), len(c.ends))
	case c.unsent > 0 && len(own) > c.sendings():
		r.report(FalseUnsent, "%s has %d intents, %d of them unsent, and %d deliveries",
			c.GetId(), len(c.intents), c.unsent, len(own))
	case unsafe(c.tool) && max(len(own), c.sendings()) > 1:
		r.report(Repeated, "%s has %d sendings and %d deliveries", c.GetId(), c.sendings(), len(own))
	case len(own) > len(c.intents):
		r.report(Unrecorded, "%s has %d intents and %d deliveries", c.GetId(), len(c.intents), len(own))
	case len(c.intents) > 0 && c.tool == Refund && !r.approved[c.GetId()]:
		r.report(Unapproved, "%s of %s", c.GetId(), c.GetName())
	case len(slices.Compact(slices.Clone(c.intents))) > 1 || slices.ContainsFunc(own, foreign):
		r.report(WrongRecord, "%s has the operation IDs %v, and the ledger has %+v", c.GetId(), c.intents, own)
	case c.ended(succeeded) && !slices.ContainsFunc(own, gaveResult), !c.ended(succeeded, unknown) && len(own) > 0:
		r.report(WrongRecord, "%v, but the ledger has %+v", c.ends[0], own)
	}
}

// judgeRetries requires that each call which had succeeded when a run failed is just the same in its last
// retry. With judgeCalls, it follows that the ledger has not had the call again.
func (r *Run) judgeRetries() {
	last := r.events.calls()
	for _, failed := range r.failed {
		for i, before := range failed.calls() {
			kept := i < len(last) && slices.Equal(last[i].intents, before.intents) && last[i].ended(succeeded)
			if before.ended(succeeded) && (!kept || !proto.Equal(last[i].ends[0], before.ends[0])) {
				r.report(Redone, "%s had succeeded in %s", before.GetId(), failed[0].GetRunId())
			}
		}
	}
}

// judgeTurns requires that writes to the stdio server did not overlap, whichever workers made them. It
// leaves out those whose workers did not wait for the result, and so gave up their turns early.
func (l *Load) judgeTurns() {
	runOf := map[string]*Run{} // by receipt
	for _, run := range l.runs {
		for _, c := range run.events.calls() {
			if c.tool == Save && c.ended(succeeded) {
				runOf[c.ends[0].GetResult().GetText()] = run
			}
		}
	}
	var previous Delivery
	for index, d := range l.Ledger.Deliveries() {
		if run := runOf[d.Receipt]; run != nil {
			if previous.EndedAfter > index {
				run.report(Overlap, "%+v began during %+v", d, previous)
			}
			previous = d
		}
	}
}
