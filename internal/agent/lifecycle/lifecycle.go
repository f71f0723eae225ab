// Package lifecycle says what the states of runs, tool calls and batches mean. Code asks it in place of
// comparing enum numbers, because a new state takes the next free number wherever it comes in a life cycle.
//
// It imports only the API's types, so every layer may use it.
package lifecycle

import runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"

// RunEnded reports whether a run in this state has ended. Its state will not change again.
func RunEnded(state runnelv1.RunState) bool {
	switch state {
	case runnelv1.RunState_RUN_STATE_SUCCEEDED,
		runnelv1.RunState_RUN_STATE_FAILED,
		runnelv1.RunState_RUN_STATE_CANCELLED:
		return true
	default:
		return false
	}
}

// CallPending reports whether a call in this state needs an answer through ResolveToolCall.
func CallPending(state runnelv1.ToolCallState) bool {
	switch state {
	case runnelv1.ToolCallState_TOOL_CALL_STATE_AWAITING_APPROVAL,
		runnelv1.ToolCallState_TOOL_CALL_STATE_AWAITING_RESULT,
		runnelv1.ToolCallState_TOOL_CALL_STATE_AWAITING_INPUT:
		return true
	default:
		return false
	}
}

// CallFinished reports whether a call in this state has the result that the model will see.
func CallFinished(state runnelv1.ToolCallState) bool {
	switch state {
	case runnelv1.ToolCallState_TOOL_CALL_STATE_SUCCEEDED,
		runnelv1.ToolCallState_TOOL_CALL_STATE_FAILED,
		runnelv1.ToolCallState_TOOL_CALL_STATE_DENIED,
		runnelv1.ToolCallState_TOOL_CALL_STATE_UNKNOWN,
		runnelv1.ToolCallState_TOOL_CALL_STATE_CANCELLED:
		return true
	default:
		return false
	}
}

// BatchEnded reports whether every item of a batch in this state has ended.
func BatchEnded(state runnelv1.BatchState) bool {
	return state == runnelv1.BatchState_BATCH_STATE_COMPLETED || state == runnelv1.BatchState_BATCH_STATE_CANCELLED
}

// CallIDOf returns the call whose state an event changes, or "".
func CallIDOf(event *runnelv1.Event) string {
	switch kind := event.GetKind().(type) {
	case *runnelv1.Event_ToolCallPending:
		return kind.ToolCallPending.GetCall().GetId()
	case *runnelv1.Event_ToolCallClaimed:
		return kind.ToolCallClaimed.GetCallId()
	case *runnelv1.Event_ToolCallResolved:
		return kind.ToolCallResolved.GetCallId()
	case *runnelv1.Event_ToolCallStarted:
		return kind.ToolCallStarted.GetCallId()
	case *runnelv1.Event_ToolCallUnsent:
		return kind.ToolCallUnsent.GetCallId()
	case *runnelv1.Event_ToolCallFinished:
		return kind.ToolCallFinished.GetCallId()
	default:
		return ""
	}
}
