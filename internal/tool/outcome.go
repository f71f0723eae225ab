package tool

import (
	"github.com/runnel-dev/runnel/internal/agent"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// Kind is a way in which a call can end on this worker.
type Kind uint8

// The kinds of outcome.
const (
	// None means that there is nothing to record.
	None Kind = iota
	// Returned means that the tool gave a result, which may report an error.
	Returned
	// Pending means that the call needs an answer from outside before it can go on.
	Pending
	// Failed means that the tool's server answered with an error in place of a result.
	Failed
	// NotMade means that the call was not made and never will be.
	NotMade
	// Unknown means that the call was sent and may have taken effect, but gave no result.
	Unknown
)

// Outcome is what came of a call. Its texts are stored and shown as they are, so the tool must
// have removed any secrets.
type Outcome struct {
	Kind Kind
	// Result is set if the kind is Returned.
	Result agent.Result
	// InputRequest is what a Pending call needs. If it is nil, the call waits for its result itself.
	InputRequest *agent.InputRequest
	// Why explains Failed, NotMade and Unknown to the model.
	Why string

	// Server is the MCP server that the call was for, if any.
	Server string
	// Instance identifies the process or session of that server, if it keeps state between calls.
	Instance string
	// ServerOmitted says why the run goes on without that server, if it does.
	ServerOmitted string
}

// Entry returns the log entry that records the outcome of a call, or nil if the kind is None.
func (o *Outcome) Entry(call *agent.Call) *agent.Entry {
	switch o.Kind {
	case Returned:
		return call.Returned(o.Result)
	case Pending:
		if o.InputRequest == nil {
			return call.AwaitResult()
		}
		return call.InputRequested(*o.InputRequest)
	case Failed:
		return call.Failed(o.Why)
	case NotMade:
		return call.NotMade(o.Why)
	case Unknown:
		return call.Unknown(o.Why)
	default:
		return nil
	}
}

// FinalState returns the state in which the outcome ends its call, or UNSPECIFIED if the call goes on.
func (o *Outcome) FinalState() runnelv1.ToolCallState {
	switch {
	case o.Kind == Returned && !o.Result.IsError:
		return runnelv1.ToolCallState_TOOL_CALL_STATE_SUCCEEDED
	case o.Kind == Returned, o.Kind == Failed, o.Kind == NotMade:
		return runnelv1.ToolCallState_TOOL_CALL_STATE_FAILED
	case o.Kind == Unknown:
		return runnelv1.ToolCallState_TOOL_CALL_STATE_UNKNOWN
	default:
		return runnelv1.ToolCallState_TOOL_CALL_STATE_UNSPECIFIED
	}
}
