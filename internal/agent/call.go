package agent

import (
	"cmp"
	"time"

	"github.com/runnel-dev/runnel/internal/agent/lifecycle"
	"github.com/runnel-dev/runnel/internal/model"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// Shorter names for the states of a call. The package comment has a diagram of them.
const (
	requested        = runnelv1.ToolCallState_TOOL_CALL_STATE_REQUESTED
	awaitingApproval = runnelv1.ToolCallState_TOOL_CALL_STATE_AWAITING_APPROVAL
	awaitingResult   = runnelv1.ToolCallState_TOOL_CALL_STATE_AWAITING_RESULT
	awaitingInput    = runnelv1.ToolCallState_TOOL_CALL_STATE_AWAITING_INPUT
	running          = runnelv1.ToolCallState_TOOL_CALL_STATE_RUNNING
	succeeded        = runnelv1.ToolCallState_TOOL_CALL_STATE_SUCCEEDED
	failed           = runnelv1.ToolCallState_TOOL_CALL_STATE_FAILED
	denied           = runnelv1.ToolCallState_TOOL_CALL_STATE_DENIED
	unknown          = runnelv1.ToolCallState_TOOL_CALL_STATE_UNKNOWN
	cancelled        = runnelv1.ToolCallState_TOOL_CALL_STATE_CANCELLED
)

// Call is a tool call as the log has it so far. Its exported methods change nothing: many of them return an entry,
// and the call changes when that entry is applied.
type Call struct {
	ID, Name, Arguments string
	OperationID         string // set by its first intent, or when it begins to await its result

	// editedArguments are those that an approver gave in place of the model's, or "".
	editedArguments string

	runID      string // the run whose log has the call
	providerID string // the model provider's own ID for the call
	state      runnelv1.ToolCallState
	task       *task // the task that made the call; nil in a Record that has no Machine
	// argumentsValid remembers that the arguments have passed their check, so that it is made only once.
	argumentsValid bool

	// fromFailedRun says that this run is a retry, and that the failed run made the call.
	fromFailedRun bool
	// renamed is the tool's name in the retry's plan, if its server has been renamed since the call was made.
	renamed string

	// isAside says that the call is among the run's [asideCalls]. path is set if it is relayed.
	isAside bool
	path    []*runnelv1.Descendant
	// child is set once a call of a delegate has one.
	child *child

	sending callSending
	wait    callWait
	outcome callOutcome
}

// callSending is what is known about the latest time that a call was sent.
type callSending struct {
	repeat Repeat
	// orphaned says that no result will be recorded, because the worker or task that sent the call is gone.
	orphaned bool
}

// callWait holds the answers that a call has waited for. Each belongs to a round. The first round is the call's
// approval, or the result of a caller tool. Rounds 1 and up are the server's input requests.
type callWait struct {
	entry      *Entry           // the latest tool_call_pending
	answers    map[int32]*Entry // the tool_call_resolved of each round
	resolvedBy string           // who gave the latest answer
	// unknownsBefore is how many unknown outcomes the run had when the latest wait began. See [guards].
	unknownsBefore int

	// restore is the latest restore that the call's approver was told about, or "". See [restores].
	restore string
	// restarts counts the times that a restore has made the call begin again with its first round.
	restarts int
	// steering is the first message that the user has added while this relayed call was pending, or nil.
	steering *Entry
	// isClaimed says that a client has claimed the call. isClaimLost says that it will answer the failed run, which
	// this one continues.
	isClaimed, isClaimLost bool
}

const firstRound int32 = 0

// callOutcome is a finished call's result, and how the model is to see it.
type callOutcome struct {
	entry  *Entry // the tool_call_finished; nil for a call from the session's history
	result *runnelv1.ToolResult

	// mediaResult is the whole MCP result if it has media for the model, and otherwise nil.
	mediaResult []byte
	// media is extracted from mediaResult when a model request first needs it.
	media     []model.Media
	mediaRead bool

	// shownBytes is how much of the text is sent, if it was cut to fit the context window. Zero is all of it.
	shownBytes int
	// cleared says that the result is no longer sent at all.
	cleared bool
	// loadedTools are those that the call, a search, has found.
	loadedTools []string
	// repeats is how often the same call has had this result, if the model is to be warned of that.
	repeats int
}

// Repeat says whether a call may be sent again when its outcome is unknown.
type Repeat uint8

const (
	// RepeatNever is for a tool that could act twice.
	RepeatNever Repeat = iota
	// RepeatWithOperationID is for a tool that recognises a repeat by its operation ID. The same call is safe to
	// send again, but a new call has another ID and would act again.
	RepeatWithOperationID
	// RepeatFreely is for a tool that is read-only or idempotent.
	RepeatFreely
)

// Finished reports whether the call has its result.
func (c *Call) Finished() bool { return lifecycle.CallFinished(c.state) }

// InFlight reports whether the call has been sent and has no outcome yet.
func (c *Call) InFlight() bool {
	return c.state == running || c.awaitsLiveInput()
}

// awaitsLiveInput reports whether the call's server keeps it open until an answer comes.
func (c *Call) awaitsLiveInput() bool { return c.state == awaitingInput && c.wait.entry.GetLive() }

// Outcome returns the call's tool_call_finished entry, or nil.
func (c *Call) Outcome() *Entry { return c.outcome.entry }

// pending reports whether the call waits for an answer from a client.
func (c *Call) pending() bool { return lifecycle.CallPending(c.state) }

func allFinished(calls []*Call) bool {
	for _, call := range calls {
		if !call.Finished() {
			return false
		}
	}
	return true
}

// ArgumentsToSend returns the arguments that the tool gets: an approver's, or else the model's.
func (c *Call) ArgumentsToSend() string { return cmp.Or(c.editedArguments, c.Arguments) }

// toolName returns the name that the call's tool has in the run's plan.
func (c *Call) toolName() string { return cmp.Or(c.renamed, c.Name) }

// isDirect reports whether a task made the call without a model.
func (c *Call) isDirect() bool { return c.task != nil && c.task.direct }

// pendingView returns the call as a tool_call_pending entry shows it, or nil for a nil entry.
func pendingView(entry *Entry) *runnelv1.ToolCall {
	return entry.GetEvent().GetToolCallPending().GetCall()
}

// round returns the round of the call's latest wait. See [callWait].
func (c *Call) round() int32 { return pendingView(c.wait.entry).GetInputRound() }

func (c *Call) pendingSince() time.Time { return c.wait.entry.GetEvent().GetTime().AsTime() }

func (c *Call) approvalReason() string { return pendingView(c.wait.entry).GetApprovalReason() }

// approved reports whether the call has waited for approval and was given it.
func (c *Call) approved() bool {
	answer := c.wait.answers[firstRound]
	return answer != nil && !isDenial(answer)
}

// isDenial reports whether a tool_call_resolved entry denies its call. It is false for nil.
func isDenial(answer *Entry) bool { return answer.GetEvent().GetToolCallResolved().GetDenied() }

// view returns the call as clients see it.
func (c *Call) view() *runnelv1.ToolCall {
	view := &runnelv1.ToolCall{
		Id:             c.ID,
		Name:           c.Name,
		ArgumentsJson:  c.Arguments,
		State:          c.state,
		Result:         c.outcome.result,
		OperationId:    c.OperationID,
		ApprovalReason: c.approvalReason(),
		ResolvedBy:     c.wait.resolvedBy,
		InputRound:     c.round(),
		Duration:       c.outcome.entry.GetEvent().GetToolCallFinished().GetDuration(),

		EditedArgumentsJson: c.editedArguments,
		ChildRunId:          c.ChildID(),
		Path:                c.path,
		Claimed:             c.wait.isClaimed,
	}
	if c.pending() {
		view.AnswerDeadline = pendingView(c.wait.entry).GetAnswerDeadline()
	}
	if c.state == awaitingInput {
		view.InputRequestJson = pendingView(c.wait.entry).GetInputRequestJson()
	}
	return view
}
