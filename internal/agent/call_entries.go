package agent

import (
	"cmp"
	"fmt"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// This file makes the entries that move a call from state to state. record_calls.go applies them.

// PreviewBytes is how much of a tool's result the model and the events get.
const PreviewBytes = 100 << 10

// maxProgressMessage bounds the message of a progress report.
const maxProgressMessage = 1 << 10

// intent returns the entry that says that the call is about to be sent.
func (c *Call) intent(operationID string, repeat Repeat) *Entry {
	started := &runnelv1.ToolCallStarted{
		CallId:        c.ID,
		Name:          c.Name,
		ArgumentsJson: c.ArgumentsToSend(),
		OperationId:   operationID,
	}
	return &Entry{
		Event:            &runnelv1.Event{Kind: &runnelv1.Event_ToolCallStarted{ToolCallStarted: started}},
		Repeatable:       repeat != RepeatNever,
		NeedsOperationId: repeat == RepeatWithOperationID,
	}
}

// repeatOf returns the Repeat that an intent was made with.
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

// Result is what a tool returned.
type Result struct {
	Text     string
	Data     []byte // the structured content, as JSON; nil if there is only Text
	IsError  bool
	Whole    []byte // the whole MCP result; nil if Text and IsError are all of it
	HasMedia bool
	Took     time.Duration
	// TextWithMedia is the tool's own text, if Text lacks encoded media that it had. A chain's next task gets this.
	TextWithMedia string
	// LoadedTools are those that a search has found.
	LoadedTools []string
}

// Returned is the entry for a call's result. Of a large result, the model gets the start and a note that says so.
func (c *Call) Returned(result Result) *Entry {
	state := succeeded
	if result.IsError {
		state = failed
	}
	if c.isDirect() && result.TextWithMedia != "" {
		result.Text = result.TextWithMedia
	}
	entry := c.end(state, result.Text)
	entry.Payload = result.Whole
	entry.HasMedia = result.HasMedia
	entry.LoadedTools = result.LoadedTools
	finished := entry.GetEvent().GetToolCallFinished()
	finished.Result.SizeBytes = int64(len(result.Whole))
	if result.Took > 0 {
		finished.Duration = durationpb.New(result.Took.Round(time.Microsecond))
	}

	limit := PreviewBytes
	if c.isDirect() {
		limit = MaxText // the result goes to the next task, so it takes no room in a context window
	}
	// Text is cut only if the payload keeps all of it.
	truncated := len(result.Text) > limit && result.Whole != nil
	if truncated {
		preview := Cut(result.Text, limit)
		finished.Result.Truncated = true
		finished.Result.Text = fmt.Sprintf("%s\n\n[Truncated: these are the first %d of %d bytes.]",
			preview, len(preview), len(result.Text))
	}
	if c.isDirect() && !truncated && string(result.Data) != result.Text {
		entry.DataJson = string(result.Data)
	}
	entry.ResultHash = result.hashToStore(truncated)
	return entry
}

// Failed is the entry for a call that the server answered with an error in place of a result.
func (c *Call) Failed(why string) *Entry { return c.end(failed, Cut(why, maxMessage)) }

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

// cutShort is the entry for a call without a child that is still open when its run ends.
func (c *Call) cutShort() *Entry {
	switch answer := c.wait.answers[firstRound]; {
	case c.mayHaveActed():
		return c.Unknown("the run ended first")
	case c.state == awaitingResult:
		return c.end(cancelled, "The run ended before the caller gave this call's result. "+
			"The caller may have carried it out, so check before calling again.")
	case c.isAside && isDenial(answer):
		return c.end(denied, "The call was denied.")
	default:
		return c.end(cancelled, "The call was not made: the run ended first.")
	}
}

// end returns the entry that finishes the call in a state, with text as its result.
func (c *Call) end(state runnelv1.ToolCallState, text string) *Entry {
	finished := &runnelv1.ToolCallFinished{
		CallId: c.ID,
		Name:   c.Name,
		State:  state,
		Result: &runnelv1.ToolResult{Text: text, IsError: state != succeeded},
	}
	return &Entry{Event: &runnelv1.Event{Kind: &runnelv1.Event_ToolCallFinished{ToolCallFinished: finished}}}
}

// Unsent is the entry that takes back a call's intent, because the call did not reach its tool. The call is then
// still to be made. Do not use it if an earlier sending of the same call may have taken effect.
func (c *Call) Unsent(why string) *Entry { return unsentEntry(c.ID, why) }

func unsentEntry(callID, why string) *Entry {
	unsent := &runnelv1.ToolCallUnsent{CallId: callID, Reason: Cut(why, maxMessage)}
	return &Entry{Event: &runnelv1.Event{Kind: &runnelv1.Event_ToolCallUnsent{ToolCallUnsent: unsent}}}
}

// Progress is the entry for a server's report of how far the call has come.
func (c *Call) Progress(done, total float64, message string) *Entry {
	progress := &runnelv1.ToolCallProgress{
		CallId:   c.ID,
		Progress: done,
		Total:    total,
		Message:  Cut(message, maxProgressMessage),
	}
	return &Entry{Event: &runnelv1.Event{Kind: &runnelv1.Event_ToolCallProgress{ToolCallProgress: progress}}}
}

// AwaitResult is the entry for a call whose result must come from outside, as that of a caller tool does.
func (c *Call) AwaitResult() *Entry {
	entry := c.await(awaitingResult)
	pendingView(entry).OperationId = cmp.Or(c.OperationID, c.ownOperationID())
	// If the call has been approved, this wait needs a round of its own, or the approval would answer it.
	if c.wait.answers[c.round()] != nil {
		pendingView(entry).InputRound++
	}
	return entry
}

// await returns the entry that makes the call wait for an answer in one of the pending states.
func (c *Call) await(state runnelv1.ToolCallState) *Entry {
	view := c.view()
	view.State = state
	view.AnswerDeadline = nil // each wait has its own
	pending := &runnelv1.ToolCallPending{Call: view}
	return &Entry{Event: &runnelv1.Event{Kind: &runnelv1.Event_ToolCallPending{ToolCallPending: pending}}}
}

// InputRequest is an MCP server's question during a call.
type InputRequest struct {
	JSON  string // what the client is shown
	State []byte // what the worker needs to continue the call with the answer
	Live  bool   // the server keeps the call open, so the answer must reach the same worker
}

// InputRequested is the entry for a server's input request. It begins the call's next round.
func (c *Call) InputRequested(request InputRequest) *Entry {
	entry := c.await(awaitingInput)
	entry.Payload = request.State
	entry.Live = request.Live
	view := pendingView(entry)
	view.InputRound++
	view.InputRequestJson = request.JSON
	return entry
}

// InputAnswer is a client's answer to an input request, or the result of a caller tool.
type InputAnswer struct {
	InputRequest // without its JSON
	Round        int32
	Declined     bool
	Text         string
	// IsError says that the caller's tool failed.
	IsError bool
}

// InputAnswer returns the input or the result that the call last waited for. It returns nil if that has not been
// given yet, or if the call has waited for nothing but approval.
func (c *Call) InputAnswer() *InputAnswer {
	round := c.round()
	answer := c.wait.answers[round]
	if answer == nil || pendingView(c.wait.entry).GetState() == awaitingApproval {
		return nil
	}
	return &InputAnswer{
		InputRequest: InputRequest{State: c.wait.entry.GetPayload(), Live: c.wait.entry.GetLive()},
		Round:        round,
		Declined:     isDenial(answer),
		Text:         string(answer.GetPayload()),
		IsError:      answer.GetIsError(),
	}
}
