package agent

import (
	"cmp"
	"fmt"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/runnel-dev/runnel/internal/agent/lifecycle"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

const callPrefix = "call_"

// PreviewBytes is how much of a tool's result the model and the events get.
const PreviewBytes = 100 << 10

// Call is a tool call as the log has it so far. Its methods return entries and change nothing.
type Call struct {
	ID, Name, Arguments string
	OperationID         string // set by its first intent

	providerID string
	carried    bool   // a failed run asked for it, and left it to its retry
	renamed    string // for such a call: its tool's name in the retry's plan, if that differs
	task       *task  // the one that asked for it; nil in a Record
	state      runnelv1.ToolCallState
	repeat     Repeat // as of its latest intent
	checked    bool   // its arguments have been found to satisfy its tool's schema
	orphaned   bool   // in flight, but whoever sent it no longer waits for it

	question          *Entry // the latest tool_call_pending
	answers           map[int32]*Entry
	resolvedBy        string
	unknownsWhenAsked int // see guards

	finish     *Entry
	result     *runnelv1.ToolResult
	media      []byte // the whole result, if the model is to see its media
	loaded     *loadedMedia
	shownBytes int // how much of the result fits the model's context window; 0 is all
	repeats    int // how many times in a row it has been made with this result, if the model is to be told
}

// Repeat says whether a call may be sent again when its outcome is unknown.
type Repeat uint8

// The ways in which a call can be safe to repeat.
const (
	RepeatNever Repeat = iota
	// RepeatWithOperationID is for a tool that recognises a repeat by its operation ID. A new call has
	// another ID, and so acts again.
	RepeatWithOperationID
	// RepeatFreely is for a tool that is read-only or idempotent.
	RepeatFreely
)

func repeatOf(intent *Entry) Repeat {
	switch {
	case !intent.GetRepeatable():
		return RepeatNever
	case intent.GetNeedsOperationId():
		return RepeatWithOperationID
	default:
		return RepeatFreely
	}
}

// approved reports whether a person has let the call go.
func (c *Call) approved() bool {
	answer := c.answers[0].GetEvent().GetToolCallResolved()
	return answer != nil && !answer.GetDenied()
}

func (c *Call) approvalReason() string {
	return c.question.GetEvent().GetToolCallPending().GetCall().GetApprovalReason()
}

// Finished reports whether the call has its result.
func (c *Call) Finished() bool { return lifecycle.CallFinished(c.state) }

// resultForModel returns the result's text as the model gets it.
func (c *Call) resultForModel() string {
	text := c.result.GetText()
	if c.shownBytes > 0 {
		shown := Cut(text, c.shownBytes)
		text = fmt.Sprintf("%s\n\n[Truncated to fit the context window: these are the first %d of %d bytes.]",
			shown, len(shown), len(text))
	}
	if c.repeats > 0 {
		text += "\n\n[" + repeatWarning(c.repeats) + "]"
	}
	return text
}

// resultSize is about the length of resultForModel.
func (c *Call) resultSize() int { return cmp.Or(c.shownBytes, len(c.result.GetText())) }

// Outcome returns the call's tool_call_finished, or nil.
func (c *Call) Outcome() *Entry { return c.finish }

func (c *Call) pending() bool { return lifecycle.CallPending(c.state) }

// InFlight reports whether the call has been sent and has no outcome yet.
func (c *Call) InFlight() bool {
	return c.state == running || c.state == awaitingInput && c.question.GetLive()
}

func (c *Call) round() int32 {
	return c.question.GetEvent().GetToolCallPending().GetCall().GetInputRound()
}

func (c *Call) view() *runnelv1.ToolCall {
	view := &runnelv1.ToolCall{
		Id: c.ID, Name: c.Name, ArgumentsJson: c.Arguments, State: c.state, Result: c.result,
		OperationId:    c.OperationID,
		ApprovalReason: c.approvalReason(),
		ResolvedBy:     c.resolvedBy, InputRound: c.round(),
		Duration: c.finish.GetEvent().GetToolCallFinished().GetDuration(),
	}
	if c.state == awaitingInput {
		view.InputRequestJson = c.question.GetEvent().GetToolCallPending().GetCall().GetInputRequestJson()
	}
	return view
}

// orphanCalls notes that no result will come for the calls that are in flight.
func (r *Record) orphanCalls() {
	for _, call := range r.calls {
		if call.InFlight() {
			call.state, call.orphaned = running, true
		}
	}
}

func (r *Record) applyToCall(entry *Entry) {
	switch kind := entry.GetEvent().GetKind().(type) {
	case *runnelv1.Event_ToolCallPending:
		if call := r.Call(kind.ToolCallPending.GetCall().GetId()); call != nil {
			call.state, call.question = kind.ToolCallPending.GetCall().GetState(), entry
			call.unknownsWhenAsked = r.guards.unknowns
		}
	case *runnelv1.Event_ToolCallResolved:
		if call := r.Call(kind.ToolCallResolved.GetCallId()); call != nil {
			if call.answers == nil {
				call.answers = map[int32]*Entry{}
			}
			call.answers[call.round()], call.resolvedBy = entry, kind.ToolCallResolved.GetResolvedBy()
			if call.state == awaitingApproval && call.approved() {
				r.guards.noteApproval(call)
			}
			call.state = requested
			if call.question.GetLive() {
				call.state = running
			}
		}
	case *runnelv1.Event_ToolCallStarted:
		if call := r.Call(kind.ToolCallStarted.GetCallId()); call != nil {
			call.state, call.orphaned = running, false
			call.OperationID, call.repeat = kind.ToolCallStarted.GetOperationId(), repeatOf(entry)
		}
	case *runnelv1.Event_ToolCallUnsent:
		if call := r.Call(kind.ToolCallUnsent.GetCallId()); call != nil {
			call.state = requested
		}
	case *runnelv1.Event_ToolCallFinished:
		if call := r.Call(kind.ToolCallFinished.GetCallId()); call != nil {
			call.state, call.result, call.finish = kind.ToolCallFinished.GetState(), kind.ToolCallFinished.GetResult(), entry
			if entry.GetHasMedia() {
				call.media = entry.GetPayload()
			}
			switch call.state {
			case unknown:
				r.guards.noteUnknown(call)
			case succeeded:
				r.guards.noteSuccess(call)
			}
		}
	}
}

// Result is what a tool returned.
type Result struct {
	Text     string
	Data     []byte // JSON: what Text says, for a program; nil if there is only Text
	IsError  bool
	Whole    []byte // the MCP result; nil if Text and IsError are all of it
	HasMedia bool
	Took     time.Duration
}

// Returned is the entry for a call's result. The model gets a marked preview of a large one.
func (c *Call) Returned(result Result) *Entry {
	state := succeeded
	if result.IsError {
		state = failed
	}
	entry := c.end(state, result.Text)
	finished := entry.GetEvent().GetToolCallFinished()
	limit := PreviewBytes
	if c.task.handler() == DirectTool {
		limit = MaxText // it is data for the next task, not reading for a model
	}
	if len(result.Text) > limit && result.Whole != nil {
		preview := Cut(result.Text, limit)
		finished.Result.Truncated = true
		finished.Result.Text = fmt.Sprintf("%s\n\n[Truncated: these are the first %d of %d bytes.]",
			preview, len(preview), len(result.Text))
	}
	if c.task.handler() == DirectTool && !finished.Result.Truncated && string(result.Data) != result.Text {
		entry.DataJson = string(result.Data)
	}
	if result.Took > 0 {
		finished.Duration = durationpb.New(result.Took.Round(time.Microsecond))
	}
	finished.Result.SizeBytes = int64(len(result.Whole))
	entry.Payload, entry.HasMedia = result.Whole, result.HasMedia
	entry.ResultHash = result.hashToStore(finished.Result.Truncated)
	return entry
}

// Unsent is the entry for a call that did not reach its tool after its intent was stored. The call is
// still to be made. It is not for one that an earlier sending may have carried out.
func (c *Call) Unsent(why string) *Entry { return unsent(c.ID, why) }

func unsent(callID, why string) *Entry {
	event := &runnelv1.ToolCallUnsent{CallId: callID, Reason: Cut(why, maxMessage)}
	return &Entry{Event: &runnelv1.Event{Kind: &runnelv1.Event_ToolCallUnsent{ToolCallUnsent: event}}}
}

// NotMade is the entry for a call that did not run and never will. The model is told why.
func (c *Call) NotMade(why string) *Entry {
	entry := c.end(failed, "The call was not made: "+Cut(why, maxMessage))
	entry.NotSent = true
	return entry
}

// Unknown is the entry for a call that was sent and gave no result.
func (c *Call) Unknown(why string) *Entry {
	return c.end(unknown, "The outcome is unknown: the call was sent, but "+Cut(why, maxMessage)+
		". It may or may not have taken effect. Check before relying on it or calling again.")
}

func (c *Call) end(state runnelv1.ToolCallState, text string) *Entry {
	finished := &runnelv1.ToolCallFinished{
		CallId: c.ID, Name: c.Name, State: state, Result: &runnelv1.ToolResult{Text: text, IsError: state != succeeded},
	}
	return &Entry{Event: &runnelv1.Event{Kind: &runnelv1.Event_ToolCallFinished{ToolCallFinished: finished}}}
}

// Failed is the entry for a call that the server answered with an error in place of a result.
func (c *Call) Failed(why string) *Entry { return c.end(failed, Cut(why, maxMessage)) }

// Progress is the entry for a server's report.
func (c *Call) Progress(done, total float64, message string) *Entry {
	progress := &runnelv1.ToolCallProgress{CallId: c.ID, Progress: done, Total: total, Message: Cut(message, 1<<10)}
	return &Entry{Event: &runnelv1.Event{Kind: &runnelv1.Event_ToolCallProgress{ToolCallProgress: progress}}}
}

// InputRequest is a server's request for input.
type InputRequest struct {
	JSON  string // for the client
	State []byte // what continuing the call needs
	Live  bool   // the call is still in flight
}

// InputRequested is the entry for a server's request for input.
func (c *Call) InputRequested(question InputRequest) *Entry {
	entry := c.await(awaitingInput)
	view := entry.GetEvent().GetToolCallPending().GetCall()
	view.InputRound++
	view.InputRequestJson, entry.Payload, entry.Live = question.JSON, question.State, question.Live
	return entry
}

// AwaitResult is the entry for a call whose result must come from outside, as that of a caller tool does.
func (c *Call) AwaitResult() *Entry { return c.await(awaitingResult) }

func (c *Call) await(state runnelv1.ToolCallState) *Entry {
	view := c.view()
	view.State = state
	return &Entry{Event: &runnelv1.Event{Kind: &runnelv1.Event_ToolCallPending{
		ToolCallPending: &runnelv1.ToolCallPending{Call: view},
	}}}
}

// InputAnswer is the answer to a server's input request, or the result of a caller tool.
type InputAnswer struct {
	InputRequest
	Round    int32
	Declined bool
	Text     string
	// IsError says that the caller's tool failed.
	IsError bool
}

// InputAnswer returns the input or the result that the call was last pending on. It is nil if that
// has not been given yet, or if the call has waited for nothing but approval.
func (c *Call) InputAnswer() *InputAnswer {
	answer := c.answers[c.round()]
	if answer == nil || c.question.GetEvent().GetToolCallPending().GetCall().GetState() == awaitingApproval {
		return nil
	}
	return &InputAnswer{
		InputRequest: InputRequest{State: c.question.GetPayload(), Live: c.question.GetLive()},
		Round:        c.round(),
		Declined:     answer.GetEvent().GetToolCallResolved().GetDenied(),
		Text:         string(answer.GetPayload()),
		IsError:      answer.GetIsError(),
	}
}
