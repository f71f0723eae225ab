package openai

import (
	"net/http"
	"strings"

	"github.com/runnel-dev/runnel/api/httpcall"
	"github.com/runnel-dev/runnel/internal/base/rawjson"
	"github.com/runnel-dev/runnel/internal/service"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// completion folds a segment's events into a chat completion or, if it has a stream, into chunks.
type completion struct {
	*source
	stream     *stream
	sendsUsage bool

	turn     strings.Builder // the text of the current turn
	lastText string          // of the latest turn that has finished
	hasSent  bool            // any text
	// voided is why text that has been sent no longer counts. A stream cannot take it back, and so must fail. That
	// waits for what comes next, which may be a failure of the run that says more.
	voided *runnelv1.TurnVoided
	head   []byte // what every chunk begins with

	// What the segment has ended with.
	content, refusal, finishReason string
	calls                          []pendingCall
}

// read folds in the source's events, until they end or the stream cannot go on.
func (c *completion) read() error {
	if c.created != 0 && c.After > 0 { // a new run has no segment yet
		c.OnResume = c.start // until then, a refusal can have its own status
	}
	for event, err := range c.events {
		if err != nil {
			return err
		}
		goesOn := event.GetTextDelta() != nil || event.GetTurnFinished() != nil || event.GetRunDelayed() != nil
		if c.voided != nil && goesOn {
			break
		}
		c.apply(event)
		if c.stream != nil && c.stream.broken {
			return httpcall.ErrClientLeft
		}
	}
	return nil
}

func (c *completion) start() {
	if c.stream != nil {
		c.head = c.writeHead(new(rawjson.Builder).Raw("data: "), "chat.completion.chunk").Bytes()
		c.sendDelta(`"role":"assistant","content":`, "")
	}
}

func (c *completion) apply(event *runnelv1.Event) {
	switch kind := event.GetKind().(type) {
	case *runnelv1.Event_RunCreated:
		c.start()
	case *runnelv1.Event_TextDelta:
		if !c.note.HoldsText {
			c.addText(kind.TextDelta.GetText())
		}
	case *runnelv1.Event_ReasoningDelta:
		c.sendDelta(`"reasoning_content":`, kind.ReasoningDelta.GetText())
	case *runnelv1.Event_TurnFinished:
		c.lastText = c.turn.String()
		c.turn.Reset()
	case *runnelv1.Event_TurnVoided:
		if c.stream != nil && c.turn.Len() > 0 {
			c.voided = kind.TurnVoided
		}
		c.turn.Reset()
	}
}

// addText makes a paragraph of each turn, since a stream has only one message.
func (c *completion) addText(text string) {
	if c.hasSent && c.turn.Len() == 0 {
		c.sendDelta(`"content":`, "\n\n")
	}
	c.hasSent = true
	c.turn.WriteString(text)
	c.sendDelta(`"content":`, text)
}

// end finds how the completion ends, and sends the rest of a stream. It fails if the run has no answer to show.
func (c *completion) end() error {
	c.finishReason = "stop"
	end := c.Finished
	isCutOff := c.stream != nil && (c.voided != nil || c.turn.Len() > 0)
	hasFailed := end != nil && end.GetState() != runnelv1.RunState_RUN_STATE_SUCCEEDED
	switch {
	case isCutOff && !hasFailed:
		return service.Errorf(service.Unavailable, "TURN_VOIDED",
			"the model's answer broke off, so discard the text since its last call; run %s goes on: %s",
			c.RunID, c.voided.GetReason())
	case c.Waiting != nil:
		c.endAtWait()
	case !hasFailed:
		if lacksOutput(end, c.lastText) {
			c.addText(end.GetOutput())
		}
		c.content = end.GetOutput()
	case !isCutOff && end.GetEndReason() == runnelv1.EndReason_END_REASON_OUTPUT_TRUNCATED:
		c.finishReason = "length"
	case !isCutOff && end.GetEndReason() == runnelv1.EndReason_END_REASON_REFUSED:
		c.finishReason = "content_filter"
	default:
		return c.failure()
	}
	if c.stream != nil {
		c.sendEnd()
	}
	return nil
}

func (c *completion) endAtWait() {
	var needsMore bool
	c.calls, needsMore = pendingCalls(c.Segment, note{}) // a completion has no place for an approval
	c.content = c.lastText
	if len(c.calls) > 0 {
		c.finishReason = "tool_calls"
	}
	switch {
	case !needsMore:
	case !c.note.HoldsText:
		explanation := explainWait(c.Segment, c.calls)
		c.addText(explanation)
		c.content = joinTexts(c.content, explanation)
	case len(c.calls) == 0: // the client expects the content to have a format
		c.refusal = explainWait(c.Segment, nil)
		c.sendDelta(`"refusal":`, c.refusal)
	}
}

// failure is the error for a run without an answer. It is never a 5xx, whatever the cause: libraries that do their own
// retries go by the status alone, and each of their tries would be a new run that repeats the calls of this one.
func (c *completion) failure() error {
	end := c.Finished
	failure := service.Errorf(service.Aborted, reasonOf(end), "run %s has no answer: %s", c.RunID, end.GetError())
	if end.GetState() == runnelv1.RunState_RUN_STATE_CANCELLED {
		return httpcall.WithStatus(http.StatusConflict, failure)
	}
	return httpcall.WithStatus(http.StatusBadRequest, failure)
}
