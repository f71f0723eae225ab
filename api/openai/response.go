package openai

import (
	"strings"

	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// The statuses of a response. An item has three of them.
const (
	queued     = "queued"
	inProgress = "in_progress"
	completed  = "completed"
	incomplete = "incomplete"
	failed     = "failed"
	cancelled  = "cancelled"
)

// The phases of a message.
const (
	commentary  = "commentary"
	finalAnswer = "final_answer"
)

// response folds a segment's events into a response and, if it has a stream, into the events of that. Both depend on
// the run's log and note alone, so a replay has the same IDs and numbers.
type response struct {
	*source
	status           string
	incompleteReason string
	completedAt      int64
	// items has an item for each index of the stream, with the void ones.
	items []*item
	// turnStart is the index of the current turn's first item. message and reasoning are its open items, if any.
	turnStart          int
	message, reasoning *item
	lastText           string // of the latest turn that has finished

	stream        *stream // nil if the response is not streamed
	sequence      int     // of the next event
	startingAfter int
}

// item is one of a response's output.
type item struct {
	kind   string // that of its ID
	id     string
	index  int
	status string
	phase  string
	text   strings.Builder
	call   pendingCall
	// isVoid says that its turn broke off. The stream ends it as incomplete, and the response's output lacks it.
	isVoid bool
}

func newResponse(src *source) *response {
	r := &response{source: src, status: inProgress}
	if src.note.Background {
		r.status = queued
	}
	return r
}

// read folds in the source's events, until they end or the stream's client has gone.
func (r *response) read() error {
	if r.created != 0 && r.After > 0 { // a new run has no segment yet
		r.OnResume = func() { // until then, a refusal can have its own status
			r.start()
			r.progress()
		}
	}
	for event, err := range r.events {
		if err != nil {
			return err
		}
		r.apply(event)
		if r.stream != nil && r.stream.broken {
			break
		}
	}
	return nil
}

func (r *response) start() {
	r.sendStatus("response.created")
	if r.status == queued {
		r.sendStatus("response.queued")
	} else {
		r.sendStatus("response.in_progress")
	}
}

func (r *response) progress() {
	if r.status == queued {
		r.status = inProgress
		r.sendStatus("response.in_progress")
	}
}

func (r *response) apply(event *runnelv1.Event) {
	switch kind := event.GetKind().(type) {
	case *runnelv1.Event_RunCreated:
		r.start()
	case *runnelv1.Event_RunStarted:
		r.progress()
	case *runnelv1.Event_TextDelta:
		if !r.note.HoldsText {
			r.addText(kind.TextDelta.GetText())
		}
	case *runnelv1.Event_ReasoningDelta:
		r.addReasoning(kind.ReasoningDelta.GetText())
	case *runnelv1.Event_TurnFinished:
		phase := finalAnswer
		if len(kind.TurnFinished.GetToolCalls()) > 0 {
			phase = commentary
		}
		r.endTurn(completed, phase)
	case *runnelv1.Event_TurnVoided:
		r.voidTurn()
	case *runnelv1.Event_RunWaiting:
		r.endAtWait()
		r.end(event)
	case *runnelv1.Event_RunFinished:
		r.endWithRun(kind.RunFinished)
		r.end(event)
	}
}

func (r *response) addItem(kind string, call pendingCall) *item {
	it := &item{kind: kind, index: len(r.items), status: inProgress, call: call}
	it.id = place{runID: r.RunID, wait: r.After, index: it.index}.id(kind)
	if kind == approvalKind {
		it.id = call.publicID() // its answer names nothing else
	}
	r.items = append(r.items, it)
	r.sendAdded(it)
	return it
}

func (r *response) addText(text string) {
	r.endReasoning()
	if r.message == nil {
		r.message = r.addItem(messageKind, pendingCall{})
	}
	r.message.text.WriteString(text)
	r.sendDelta(r.message, text)
}

func (r *response) addReasoning(text string) {
	if r.reasoning == nil {
		r.reasoning = r.addItem(reasoningKind, pendingCall{})
	}
	r.reasoning.text.WriteString(text)
	r.sendDelta(r.reasoning, text)
}

func (r *response) endReasoning() {
	if r.reasoning != nil {
		r.sendDone(r.reasoning)
		r.reasoning = nil
	}
}

func (r *response) endTurn(status, phase string) {
	r.endReasoning()
	r.lastText = ""
	if message := r.message; message != nil {
		message.status = status
		message.phase = phase
		if !message.isVoid {
			r.lastText = message.text.String()
		}
		r.sendDone(message)
	}
	r.message = nil
	r.turnStart = len(r.items)
}

func (r *response) voidTurn() {
	for _, it := range r.items[r.turnStart:] {
		it.isVoid = true
	}
	r.endTurn(incomplete, "")
}

// say adds a whole message that no turn has streamed.
func (r *response) say(text, phase string) {
	r.addText(text)
	r.endTurn(completed, phase)
}

func (r *response) endAtWait() {
	r.voidTurn()
	r.status = completed
	calls, needsMore := pendingCalls(r.Segment, r.note)
	// Clients parse every message of a completed response that has a format.
	if needsMore && (len(calls) == 0 || !r.note.HoldsText) {
		r.say(explainWait(r.Segment, calls), commentary)
	}
	if len(calls) == 0 {
		r.status = incomplete
		r.incompleteReason = "run_waiting"
	}
	for _, call := range calls {
		kind := approvalKind
		if call.isFunction() {
			kind = functionKind
		}
		it := r.addItem(kind, call)
		if call.isFunction() {
			r.sendDelta(it, call.arguments())
		}
		it.status = completed
		r.sendDone(it)
	}
}

func (r *response) endWithRun(end *runnelv1.RunFinished) {
	needsOutput := lacksOutput(end, r.lastText)
	r.voidTurn() // a run that the queue itself has failed can end in the middle of a turn
	switch {
	case end.GetState() == runnelv1.RunState_RUN_STATE_SUCCEEDED:
		r.status = completed
		if needsOutput {
			r.say(end.GetOutput(), finalAnswer)
		}
	case end.GetState() == runnelv1.RunState_RUN_STATE_CANCELLED:
		r.status = cancelled
	case end.GetEndReason() == runnelv1.EndReason_END_REASON_OUTPUT_TRUNCATED:
		r.status = incomplete
		r.incompleteReason = "max_output_tokens"
	case end.GetEndReason() == runnelv1.EndReason_END_REASON_REFUSED:
		r.status = incomplete
		r.incompleteReason = "content_filter"
	default:
		r.status = failed
	}
}

func (r *response) end(last *runnelv1.Event) {
	switch r.status {
	case completed:
		r.completedAt = last.GetTime().GetSeconds()
		r.sendStatus("response.completed")
	case failed:
		r.sendStatus("response.failed")
	default: // there is no event for a cancelled response
		r.sendStatus("response.incomplete")
	}
}
