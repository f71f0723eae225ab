package segment_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/api/segment"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

type calls = []*runnelv1.ToolCall

// The doors must agree on what a run needs, whether they go by its events or by the run.
func TestEventsAndTheRunTellOfTheSameWait(t *testing.T) {
	approval := &runnelv1.ToolCall{Id: "call_1", State: segment.AwaitingApproval}
	input := &runnelv1.ToolCall{Id: "call_2", State: segment.AwaitingInput, InputRound: 1}
	for _, test := range []struct {
		name          string
		pending, open calls
		rests         bool
	}{
		{name: "an approval is held back while the run works", pending: calls{approval}},
		{name: "a server's question is not", pending: calls{input}, open: calls{input}},
		{name: "a run that rests asks all", pending: calls{approval, input}, open: calls{approval, input}, rests: true},
	} {
		t.Run(test.name, func(t *testing.T) {
			run := &runnelv1.Run{State: runnelv1.RunState_RUN_STATE_RUNNING, ToolCalls: test.pending}
			if test.rests {
				run.State = runnelv1.RunState_RUN_STATE_WAITING
			}
			require.Equal(t, test.open, segment.WaitOf(run).GetPendingCalls())

			tracker, last := track(test.pending, test.rests)
			require.Equal(t, test.open != nil, segment.Asks(last))
			require.Equal(t, test.open != nil, tracker.Waits())
			if tracker.Waits() {
				require.Equal(t, test.open, tracker.Wait().GetPendingCalls())
			}
		})
	}
}

func TestATrackerLearnsWhatHasBeenAnswered(t *testing.T) {
	asked := &runnelv1.ToolCall{Id: "call_1", State: segment.AwaitingApproval}
	for name, now := range map[string]*runnelv1.ToolCall{
		"answered":       {Id: "call_1", State: runnelv1.ToolCallState_TOOL_CALL_STATE_REQUESTED},
		"another round":  {Id: "call_1", State: segment.AwaitingApproval, InputRound: 1},
		"another reason": {Id: "call_1", State: segment.AwaitingApproval, ApprovalReason: "It was restored."},
		"open":           asked,
	} {
		tracker, last := track(calls{asked}, true)
		require.False(t, tracker.KnowsAnswers())
		tracker.Learn(&runnelv1.Run{LastSequence: last.GetSequence(), ToolCalls: calls{now}})
		require.Equal(t, now == asked, tracker.Waits(), name)
	}
}

// track applies the events with which calls come to be pending and, if the run rests, the one that says so.
func track(pending calls, rests bool) (tracker *segment.Tracker, last *runnelv1.Event) {
	tracker = new(segment.Tracker)
	apply := func(event *runnelv1.Event) {
		event.Sequence = last.GetSequence() + 1
		last = event
		tracker.Apply(event)
	}
	for _, call := range pending {
		kind := &runnelv1.Event_ToolCallPending{ToolCallPending: &runnelv1.ToolCallPending{Call: call}}
		apply(&runnelv1.Event{Kind: kind})
	}
	if rests {
		wait := &runnelv1.RunWaiting{PendingCalls: pending}
		apply(&runnelv1.Event{Kind: &runnelv1.Event_RunWaiting{RunWaiting: wait}})
	}
	return tracker, last
}
