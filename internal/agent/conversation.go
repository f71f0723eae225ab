package agent

import (
	"encoding/binary"
	"fmt"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/runnel-dev/runnel/internal/model"
	storev1 "github.com/runnel-dev/runnel/proto/runnel/store/v1"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// message is a user's message, or a model's turn together with the results of its calls.
type message struct {
	assistant   bool
	text        string
	attachments []*runnelv1.Attachment
	calls       []*Call
	native      []byte
	binding     uint64
}

type loadedMedia struct{ media []model.Media }

func (m *message) unanswered() bool {
	for _, call := range m.calls {
		if !call.Finished() {
			return true
		}
	}
	return false
}

// tokens estimates a message's share of the context window.
func (m *message) tokens() int {
	const framing, medium = 4, 1500
	size, tokens := len(m.text), framing
	for _, attachment := range m.attachments {
		if isText(attachment) {
			size += len(attachment.GetData())
		} else {
			tokens += medium
		}
	}
	for _, call := range m.calls {
		size += len(call.Name) + len(call.Arguments) + call.resultSize()
		tokens += 2 * framing
		if call.media != nil {
			tokens += medium
		}
	}
	return tokens + size/bytesPerToken
}

const bytesPerToken = 4

func isText(attachment *runnelv1.Attachment) bool { return IsTextType(attachment.GetMediaType()) }

// IsTextType reports whether an attachment of a media type reaches the model as text.
func IsTextType(mediaType string) bool {
	return strings.HasPrefix(mediaType, "text/") || mediaType == "application/json"
}

// digest adds all that a provider sees of a message to a hash.
func (m *message) digest(hash *xxhash.Digest) {
	var size [8]byte
	add := func(s string) {
		binary.LittleEndian.PutUint64(size[:], uint64(len(s)))
		_, _ = hash.Write(size[:]) // hashes never fail
		_, _ = hash.WriteString(s)
	}
	add(m.text)
	for _, attachment := range m.attachments {
		add(attachment.GetMediaType())
		_, _ = hash.Write(attachment.GetData())
	}
	for _, call := range m.calls {
		add(call.providerID)
		add(call.Arguments)
		add(call.resultForModel())
		_, _ = hash.Write(call.media)
	}
}

// render turns a conversation into a provider's messages, and returns the binding of the turn that
// will follow.
//
// Providers sign their native blocks over everything before them, and reject a block whose prefix
// has changed. So a turn keeps the hash of that prefix (seed covers the model, system text and
// tools), and its blocks are replayed only where the hash still matches. Elsewhere they are handed
// over as unbound, since some servers demand their unsigned reasoning back whatever has changed.
func render(conversation []*message, seed uint64, readMedia func([]byte) []model.Media) ([]model.Message, uint64) {
	var hash xxhash.Digest
	hash.ResetWithSeed(seed)
	messages := make([]model.Message, 0, 2*len(conversation))
	for _, m := range conversation {
		if !m.assistant {
			messages = append(messages, m.userMessage())
			m.digest(&hash)
			continue
		}
		turn := model.Message{Role: model.Assistant, Text: m.text}
		if len(m.native) > 0 && m.binding == hash.Sum64() {
			turn.Native = m.native
			_, _ = hash.WriteString("native")
		} else {
			turn.Unbound = m.native
		}
		m.digest(&hash)
		for _, call := range m.calls {
			turn.Calls = append(turn.Calls, model.Call{ID: call.providerID, Name: call.Name, Arguments: call.Arguments})
		}
		messages = append(messages, turn)
		for _, call := range m.calls {
			result := model.Message{
				Role:    model.ToolResult,
				CallID:  call.providerID,
				Name:    call.Name,
				Text:    call.resultForModel(),
				IsError: call.result.GetIsError(),
			}
			if !call.Finished() { // a chain went on without running it
				result.Text, result.IsError = "The call was not made.", true
			} else if call.media != nil {
				if call.loaded == nil {
					call.loaded = &loadedMedia{readMedia(call.media)}
				}
				result.Media = call.loaded.media
			}
			messages = append(messages, result)
		}
	}
	return messages, hash.Sum64()
}

func (m *message) userMessage() model.Message {
	user := model.Message{Role: model.User, Text: m.text}
	for _, attachment := range m.attachments {
		if isText(attachment) {
			user.Text += fmt.Sprintf("\n\nAttached file %q:\n%s", attachment.GetName(), attachment.GetData())
		} else {
			user.Media = append(user.Media, model.Media{
				Type: attachment.GetMediaType(),
				Name: attachment.GetName(),
				Data: attachment.GetData(),
			})
		}
	}
	return user
}

// maxTurnMedia bounds the tools' media that a session keeps of one run: the latest that fit.
const maxTurnMedia = 16 << 20

// Exchange returns what an ended run adds to its session, or nil.
//
// Whatever a provider may have rejected is left out, or it would fail every later run too: the
// input of a run that failed before any answer, and media that no turn has followed.
func (r *Record) Exchange() *storev1.Exchange {
	end := r.finished.GetRunFinished()
	answered := len(r.messages) > 1 || end.GetState() == runnelv1.RunState_RUN_STATE_SUCCEEDED
	interrupted := end.GetState() == runnelv1.RunState_RUN_STATE_CANCELLED && r.PlanHash != nil ||
		end.GetEndReason() == runnelv1.EndReason_END_REASON_INTERRUPTED
	if r.Origin.GetRequest().GetSessionId() == "" || !answered && !interrupted {
		return nil
	}
	turn := &storev1.Exchange{Instances: r.Instances}
	if r.trim != nil {
		turn.KeptExchanges = new(r.trim.GetKeptExchanges())
	}
	media := 0 // in this call and the later ones
	for _, m := range r.messages {
		for _, call := range m.calls {
			media += len(call.media)
		}
	}
	for i, m := range r.messages {
		accepted := i < len(r.messages)-1
		stored := &storev1.Message{Assistant: m.assistant, Text: m.text, Native: m.native, Binding: m.binding}
		if accepted {
			stored.Attachments = m.attachments
		}
		for _, call := range m.calls {
			exchange := &storev1.StoredCall{
				Call:       call.view(),
				ProviderId: call.providerID,
				ShownBytes: int32(call.shownBytes),
			}
			media -= len(call.media)
			if accepted && media+len(call.media) <= maxTurnMedia {
				exchange.MediaResult = call.media
			}
			stored.Calls = append(stored.Calls, exchange)
		}
		turn.Messages = append(turn.Messages, stored)
	}
	// A chain can end on a task that is no part of the conversation.
	if last := r.messages[len(r.messages)-1]; end.GetOutput() != "" &&
		(!last.assistant || !strings.Contains(last.text, end.GetOutput())) {
		turn.Messages = append(turn.Messages, &storev1.Message{Assistant: true, Text: end.GetOutput()})
	}
	return turn
}

func fromTurn(turn *storev1.Exchange) []*message {
	messages := make([]*message, len(turn.GetMessages()))
	for i, stored := range turn.GetMessages() {
		messages[i] = &message{
			assistant: stored.GetAssistant(), text: stored.GetText(), attachments: stored.GetAttachments(),
			native: stored.GetNative(), binding: stored.GetBinding(),
		}
		for _, exchange := range stored.GetCalls() {
			view := exchange.GetCall()
			call := &Call{
				Name:       view.GetName(),
				Arguments:  view.GetArgumentsJson(),
				providerID: exchange.GetProviderId(),
				state:      view.GetState(),
				result:     view.GetResult(),
			}
			call.shownBytes = int(exchange.GetShownBytes())
			if len(exchange.GetMediaResult()) > 0 {
				call.media = exchange.GetMediaResult()
			}
			messages[i].calls = append(messages[i].calls, call)
		}
	}
	return messages
}
