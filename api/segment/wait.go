package segment

import (
	"cmp"

	"github.com/runnel-dev/runnel/internal/agent/lifecycle"
	"github.com/runnel-dev/runnel/internal/service"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// The states in which a call needs an answer.
const (
	AwaitingApproval = runnelv1.ToolCallState_TOOL_CALL_STATE_AWAITING_APPROVAL
	AwaitingInput    = runnelv1.ToolCallState_TOOL_CALL_STATE_AWAITING_INPUT
	AwaitingResult   = runnelv1.ToolCallState_TOOL_CALL_STATE_AWAITING_RESULT
)

const forBudget = runnelv1.WaitReason_WAIT_REASON_BUDGET

// NeedsApprover reports whether a call waits for a decision that the scope approve can give. A child's request for
// more budget does not, since only an admin can grant it.
func NeedsApprover(call *runnelv1.ToolCall) bool {
	return call.GetState() == AwaitingApproval && call.GetName() != service.BudgetTool
}

// ArgumentsOf returns the arguments that a call's tool gets, and so those to show to whoever answers it. A call that
// waits again after an approval keeps the approver's edit.
func ArgumentsOf(call *runnelv1.ToolCall) string {
	return cmp.Or(call.GetEditedArgumentsJson(), call.GetArgumentsJson())
}

// isUrgent reports whether a call is put to the client although its run is still at work. A server of an older MCP
// revision gives up on its question after a while, and the run does not wait while other calls go on. Any other call is
// held back until the run waits, so that the client gets them all at once.
func isUrgent(call *runnelv1.ToolCall) bool { return call.GetState() == AwaitingInput }

// Asks reports whether a run comes to need someone with an event.
func Asks(event *runnelv1.Event) bool {
	return event.GetRunWaiting() != nil || isUrgent(event.GetToolCallPending().GetCall())
}

// WaitOf returns what a run needs of someone now, or nil if it goes on by itself.
func WaitOf(run *runnelv1.Run) *runnelv1.RunWaiting {
	wait := &runnelv1.RunWaiting{Reason: run.GetWaitReason(), MonthlyBudget: run.GetMonthlyBudget()}
	isWaiting := run.GetState() == runnelv1.RunState_RUN_STATE_WAITING
	for _, call := range run.GetToolCalls() {
		if isUrgent(call) || isWaiting && lifecycle.CallPending(call.GetState()) {
			wait.PendingCalls = append(wait.PendingCalls, call)
		}
	}
	if len(wait.GetPendingCalls()) > 0 || isWaiting && wait.GetReason() == forBudget {
		return wait
	}
	return nil
}

// question tells one request for an answer from the same call's earlier and later ones.
type question struct {
	callID string
	state  runnelv1.ToolCallState
	round  int32
	reason string
}

func questionOf(call *runnelv1.ToolCall) question {
	return question{call.GetId(), call.GetState(), call.GetInputRound(), call.GetApprovalReason()}
}

// Questions are what some calls ask at one moment. The zero value has none.
type Questions struct{ asked map[question]bool }

// QuestionsOf returns what the calls of a wait have asked or, given those of a run, what is still open.
func QuestionsOf(calls []*runnelv1.ToolCall) Questions {
	asked := map[question]bool{}
	for _, call := range calls {
		if lifecycle.CallPending(call.GetState()) {
			asked[questionOf(call)] = true
		}
	}
	return Questions{asked}
}

// Has reports whether the questions include the one that a call asks, as an event shows it.
func (q Questions) Has(call *runnelv1.ToolCall) bool { return q.asked[questionOf(call)] }
