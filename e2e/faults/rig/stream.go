package rig

import (
	"slices"

	"google.golang.org/protobuf/proto"

	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// Stream is the events that a client has received of one run.
type Stream []*runnelv1.Event

// End returns the run_finished, or nil.
func (s Stream) End() *runnelv1.RunFinished {
	if len(s) == 0 {
		return nil
	}
	return s[len(s)-1].GetRunFinished()
}

// Equal reports whether two streams have the same events.
func (s Stream) Equal(other Stream) bool {
	return slices.EqualFunc(s, other, func(a, b *runnelv1.Event) bool { return proto.Equal(a, b) })
}

// Turns returns the text of each finished turn, as a client that honours voids would show it.
func (s Stream) Turns() (turns []string) {
	text := ""
	for _, event := range s {
		text += event.GetTextDelta().GetText()
		if event.GetTurnFinished() != nil {
			turns = append(turns, text)
		}
		if event.GetTurnFinished() != nil || event.GetTurnVoided() != nil {
			text = ""
		}
	}
	return turns
}

// Effect is a trace that a fault, or a client, leaves on a run.
type Effect string

// The effects.
const (
	Takeover Effect = "takeovers"  // a worker took the run from one that was lost
	HandOver Effect = "hand-overs" // a worker got the run from one that gave it up
	Void     Effect = "voids"
	Unknown  Effect = "unknown" // a call's outcome
	Resend   Effect = "resends" // of a call
	Approval Effect = "approvals"
	Cancel   Effect = "cancels"
	Resume   Effect = "resumes" // the client's stream broke; this is not among the events
)

// Effects lists every effect.
var Effects = []Effect{Takeover, HandOver, Void, Unknown, Resend, Resume, Approval, Cancel}

// Tally counts effects. It has no entry for one that did not occur.
type Tally map[Effect]int

// Tally counts the effects that the events show.
func (s Stream) Tally() Tally {
	tally, sent, owned := Tally{}, map[string]bool{}, false
	count := func(effect Effect, occurred bool) {
		if occurred {
			tally[effect]++
		}
	}
	for _, event := range s {
		switch kind := event.GetKind().(type) {
		case *runnelv1.Event_RunStarted:
			count(Takeover, kind.RunStarted.GetTakeover())
			count(HandOver, owned && !kind.RunStarted.GetTakeover())
			owned = true
		case *runnelv1.Event_RunWaiting:
			owned = false
		case *runnelv1.Event_TurnVoided:
			count(Void, true)
		case *runnelv1.Event_ToolCallStarted:
			count(Resend, sent[kind.ToolCallStarted.GetCallId()])
			sent[kind.ToolCallStarted.GetCallId()] = true
		case *runnelv1.Event_ToolCallResolved:
			count(Approval, !kind.ToolCallResolved.GetDenied())
		case *runnelv1.Event_ToolCallFinished:
			count(Unknown, kind.ToolCallFinished.GetState() == runnelv1.ToolCallState_TOOL_CALL_STATE_UNKNOWN)
		}
	}
	if s.End().GetState() == runnelv1.RunState_RUN_STATE_CANCELLED {
		// A cancel leaves these too, and they must not pass for the work of a fault.
		delete(tally, Void)
		delete(tally, Unknown)
		tally[Cancel]++
	}
	return tally
}
