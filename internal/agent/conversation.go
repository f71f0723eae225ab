package agent

import (
	"encoding/binary"
	"fmt"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/runnel-dev/runnel/internal/model"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// A conversation is the messages of one run that a model is to continue. The first is from the user.
type conversation struct {
	messages []*message
	// inSession says that the messages continue the session's history. The history is then sent before them, and
	// the session remembers the turns that follow.
	inSession bool
}

// A message is a user's message, or a model's turn together with the results of its calls.
type message struct {
	assistant   bool
	text        string
	attachments []*runnelv1.Attachment
	calls       []*Call
	// native is the turn in the provider's own format, which can include signed reasoning.
	native []byte
	// binding is the hash of the request that the turn answered. See [renderMessages].
	binding uint64
}

// The figures from which tokens are estimated. No provider's tokenizer is used.
const (
	bytesPerToken    = 4
	tokensPerMessage = 4    // for the role and the delimiters
	tokensPerMedium  = 1500 // for an image, a sound or a document
)

// tokens estimates a message's share of the context window.
func (m *message) tokens() int {
	textBytes := len(m.text)
	tokens := tokensPerMessage
	for _, attachment := range m.attachments {
		if IsTextType(attachment.GetMediaType()) {
			textBytes += len(attachment.GetData())
		} else {
			tokens += tokensPerMedium
		}
	}
	for _, call := range m.calls {
		textBytes += len(call.Name) + len(call.Arguments) + call.outcome.size()
		tokens += 2 * tokensPerMessage // the call and its result
		if call.outcome.mediaResult != nil {
			tokens += tokensPerMedium
		}
	}
	return tokens + textBytes/bytesPerToken
}

func countTokens(messages []*message) (sum int) {
	for _, m := range messages {
		sum += m.tokens()
	}
	return sum
}

// IsTextType reports whether an attachment of a media type reaches the model as text.
func IsTextType(mediaType string) bool {
	return strings.HasPrefix(mediaType, "text/") || mediaType == "application/json"
}

// renderMessages turns messages into those of a model request. It also returns the request's binding, which is a
// hash of all that the provider will see. seed must cover the model, the system prompt and the tools.
//
// Providers sign a turn's native blocks over everything before them, and reject the blocks if any of that has changed.
// So each turn stores the binding of its request, and its blocks are replayed only if the messages before it still
// hash to that value. Other blocks are passed as unbound, because some providers demand their unsigned reasoning back
// whatever has changed.
func renderMessages(
	messages []*message, seed uint64, readMedia func([]byte) []model.Media,
) (rendered []model.Message, binding uint64) {
	var hash xxhash.Digest
	hash.ResetWithSeed(seed)
	rendered = make([]model.Message, 0, 2*len(messages))
	for _, m := range messages {
		if !m.assistant {
			rendered = append(rendered, m.renderUser())
			m.addTo(&hash)
			continue
		}
		turn := m.renderTurn()
		if len(m.native) > 0 && m.binding == hash.Sum64() {
			turn.Native = m.native
			_, _ = hash.WriteString("native") // later turns are also signed over these blocks
		} else {
			turn.Unbound = m.native
		}
		m.addTo(&hash)
		rendered = append(rendered, turn)
		for _, call := range m.calls {
			rendered = append(rendered, call.renderResult(readMedia))
		}
	}
	return rendered, hash.Sum64()
}

func (m *message) renderUser() model.Message {
	user := model.Message{Role: model.User, Text: m.text}
	for _, attachment := range m.attachments {
		if IsTextType(attachment.GetMediaType()) {
			user.Text += fmt.Sprintf("\n\nAttached file %q:\n%s", attachment.GetName(), attachment.GetData())
			continue
		}
		user.Media = append(user.Media, model.Media{
			Type: attachment.GetMediaType(),
			Name: attachment.GetName(),
			Data: attachment.GetData(),
		})
	}
	return user
}

func (m *message) renderTurn() model.Message {
	turn := model.Message{Role: model.Assistant, Text: m.text}
	for _, call := range m.calls {
		turn.Calls = append(turn.Calls, model.Call{ID: call.providerID, Name: call.Name, Arguments: call.Arguments})
	}
	return turn
}

func (c *Call) renderResult(readMedia func([]byte) []model.Media) model.Message {
	result := model.Message{Role: model.ToolResult, CallID: c.providerID, Name: c.Name}
	if !c.Finished() {
		// The flow went on without running the call, but providers require a result for every call.
		result.Text = "The call was not made."
		result.IsError = true
		return result
	}
	result.Text = c.outcome.textForModel()
	result.IsError = c.outcome.result.GetIsError()
	result.Media = c.outcome.mediaForModel(readMedia)
	return result
}

// addTo adds all that a provider sees of a message to a hash. Stored bindings depend on exactly what it writes.
// Writing to a hash never fails.
func (m *message) addTo(hash *xxhash.Digest) {
	var size [8]byte
	add := func(s string) {
		binary.LittleEndian.PutUint64(size[:], uint64(len(s)))
		_, _ = hash.Write(size[:])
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
		add(call.outcome.textForModel())
		_, _ = hash.Write(call.outcome.mediaResult)
	}
}
