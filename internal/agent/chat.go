package agent

import (
	"slices"
	"strings"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/runnel-dev/runnel/internal/agent/lifecycle"
	"github.com/runnel-dev/runnel/internal/agent/runsignal"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// This file shows a run to the person who is in the conversation. That differs from its exchange, which is for the
// model: the person sees a run that has not ended and a question that got no answer, but no correction of an answer.

// ChatMessage is a message as a chat page shows it.
type ChatMessage struct {
	*runnelv1.Message
	// Position orders a run's messages, and stays the same while the run goes on. It is made of how many messages
	// the user had written by then, and how many turns had followed the last of those.
	Position int64
}

// perUserMessage is the step in the position from one of the user's messages to the next.
const perUserMessage = 1 << 32

// ChatMessages returns a run's messages in order. Of the payloads, the log needs only the first entry's.
func ChatMessages(log []*Entry, signals []runsignal.Signal, state runnelv1.RunState) ([]ChatMessage, error) {
	record, err := NewRecord(log[:1])
	if err != nil {
		return nil, err
	}
	c := chat{record: record, state: state, times: map[*message]*timestamppb.Timestamp{}}
	c.times[record.input()] = record.created.GetTime()
	for _, entry := range log[1:] {
		c.apply(entry)
	}
	record.Anticipate(signals)

	c.addImported()
	if lifecycle.RunEnded(state) {
		c.addEnded()
	} else {
		c.addInProgress(signals)
	}
	for _, shown := range c.messages {
		shown.RunId = record.ID
		shown.RunState = state
		shown.LastSequence = int64(len(log))
	}
	last := c.messages[len(c.messages)-1]
	last.RunError = record.finished.GetRunFinished().GetError()
	last.RunEndReason = record.finished.GetRunFinished().GetEndReason()
	return c.messages, nil
}

type chat struct {
	record    *Record
	state     runnelv1.RunState
	times     map[*message]*timestamppb.Timestamp
	turnBegan *timestamppb.Timestamp // of the turn that is arriving
	messages  []ChatMessage
	position  int64 // of the latest message, whether or not it is shown
}

// apply folds an entry in, and notes the time of what it adds.
func (c *chat) apply(entry *Entry) {
	r, event := c.record, entry.GetEvent()
	if !r.streaming {
		c.turnBegan = event.GetTime()
	}
	r.Apply(entry)
	switch {
	case event.GetTurnFinished() != nil:
		c.times[r.lastTurn] = c.turnBegan
	case event.GetMessageAdded() != nil:
		c.times[r.messages[len(r.messages)-1]] = event.GetTime()
	}
}

func (c *chat) addImported() {
	for _, m := range loadMessages(c.record.ID, c.record.imported) {
		shown := c.show(m)
		shown.Imported = true
		shown.CreateTime = c.record.created.GetTime()
		c.position++
		c.messages = append(c.messages, ChatMessage{Message: shown, Position: c.position})
	}
}

func (c *chat) addEnded() {
	r := c.record
	// The queue fails a run after faults without ending its calls, and a request's history needs their results.
	for _, entry := range r.close(new(runnelv1.RunFinished)) {
		if entry.GetEvent().GetToolCallFinished() != nil {
			r.Apply(entry)
		}
	}
	end := r.finished.GetRunFinished()
	c.addOwn(end.GetEndReason() == runnelv1.EndReason_END_REASON_INVALID_OUTPUT)

	// The run's answer is missing so far if it came from a task outside the conversation.
	last := r.messages[len(r.messages)-1]
	if !last.assistant || !strings.Contains(last.text, end.GetOutput()) {
		c.addTurn(&runnelv1.Message{Text: end.GetOutput(), CreateTime: r.finished.GetTime()})
	}
}

func (c *chat) addInProgress(signals []runsignal.Signal) {
	r := c.record
	c.addOwn(false)
	// A chain's task outside the conversation is shown only while it has calls, which someone may have to answer.
	if turn := r.lastTurn; turn != nil && !allFinished(turn.calls) && !slices.Contains(r.messages, turn) {
		shown := c.show(turn)
		shown.Text = ""
		c.addTurn(shown)
	} else {
		c.addTurn(&runnelv1.Message{Text: r.partial.String(), Partial: true, CreateTime: c.turnBegan})
	}
	// The calls for which descendants need an answer are shown with the turn that has delegated.
	for _, shown := range slices.Backward(c.messages) {
		if len(shown.GetToolCalls()) > 0 {
			shown.ToolCalls = append(shown.ToolCalls, r.showCalls(r.pendingRelayedCalls(), c.state)...)
			break
		}
	}
	for _, entry := range r.AddedMessages(signals) {
		c.addFromUser(&runnelv1.Message{Text: entry.GetEvent().GetMessageAdded().GetText(), Pending: true})
	}
}

// addOwn adds the messages that the run has so far, without the answers that broke its output schema.
func (c *chat) addOwn(isLastRejected bool) {
	messages := c.record.messages
	for i, m := range messages {
		isRejected := isLastRejected
		if i+1 < len(messages) {
			isRejected = messages[i+1].repair
		}
		switch {
		case m.isFromUser():
			c.addFromUser(c.show(m))
		case m.repair:
		case isRejected && len(m.calls) == 0:
			c.position++
		default:
			c.addTurn(c.show(m))
		}
	}
}

func (c *chat) addFromUser(shown *runnelv1.Message) {
	shown.Role = runnelv1.Role_ROLE_USER
	c.position = (c.position/perUserMessage + 1) * perUserMessage
	c.messages = append(c.messages, ChatMessage{Message: shown, Position: c.position})
}

// addTurn leaves out a finished turn that says nothing, which a request's history would refuse.
func (c *chat) addTurn(shown *runnelv1.Message) {
	shown.Role = runnelv1.Role_ROLE_ASSISTANT
	c.position++
	if strings.TrimSpace(shown.GetText()) != "" || len(shown.GetToolCalls()) > 0 || shown.Partial && shown.Text != "" {
		c.messages = append(c.messages, ChatMessage{Message: shown, Position: c.position})
	}
}

func (c *chat) show(m *message) *runnelv1.Message {
	shown := &runnelv1.Message{Role: runnelv1.Role_ROLE_USER, Text: m.text, CreateTime: c.times[m]}
	if m.assistant {
		shown.Role = runnelv1.Role_ROLE_ASSISTANT
	}
	if m == c.record.input() {
		shown.Attachments = c.record.attachments()
	}
	for _, attachment := range shown.GetAttachments() {
		shown.AttachmentTypes = append(shown.AttachmentTypes, attachment.GetMediaType())
	}
	shown.ToolCalls = c.record.showCalls(m.calls, c.state)
	return shown
}
