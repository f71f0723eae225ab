package agent

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

// A value is what passes from task to task in a chain: a text, a JSON document or a conversation. Every value can
// also be read as a text. Its methods return changed copies, which share their messages.
type value struct {
	// text is, for a conversation, the text of the latest message that says anything.
	text string
	// data is set if a tool returned a JSON object or array.
	data any

	// conversation has no messages unless the value is a conversation.
	conversation
	// system holds the instructions of the Chat tasks that the conversation has been through, latest first.
	system []string
	// isRunInput says that this is the run's input, unchanged. It counts both as a text and as a conversation.
	isRunInput bool
}

func inputValue(input *message) value {
	return value{
		text:         input.text,
		conversation: conversation{messages: []*message{input}, inSession: true},
		isRunInput:   true,
	}
}

// toolValue returns a tool's result as a value. Its data is the structured content, or else the text if that is JSON.
// Numbers keep all their digits.
func toolValue(text, structured string) value {
	v := value{text: text}
	for _, source := range []string{structured, strings.TrimSpace(text)} {
		if strings.HasPrefix(source, "{") || strings.HasPrefix(source, "[") {
			v.data, _ = jsonschema.UnmarshalJSON(strings.NewReader(source)) // if it is not JSON, data stays nil
			break
		}
	}
	return v
}

func (v value) isConversation() bool { return v.messages != nil }

// countsAsText is true for a text or a document, and for the run's input.
func (v value) countsAsText() bool { return !v.isConversation() || v.isRunInput }

// asConversation turns a text into a conversation of one message from the user.
func (v value) asConversation() value {
	if !v.isConversation() {
		v.messages = []*message{{text: v.text}}
	}
	return v
}

// with returns the value as a conversation, followed by one more message.
func (v value) with(m *message) value {
	v = v.asConversation()
	// After a turn that only calls tools, the model's previous words remain the text. The user's words never do,
	// or a chain that ended here would answer with its own input.
	onlyCalls := m.text == "" && len(m.calls) > 0
	if !onlyCalls || !v.last().assistant {
		v.text = m.text
	}
	v.messages = append(slices.Clip(v.messages), m)
	v.data = nil
	v.isRunInput = false
	return v
}

// last returns the conversation's last message, or nil if the value is not a conversation.
func (v value) last() *message {
	if len(v.messages) == 0 {
		return nil
	}
	return v.messages[len(v.messages)-1]
}

// capped returns the value with at most about limit bytes of text. Of a conversation it keeps the first message and
// as many of the latest as fit, and leaves out the session's history.
func (v value) capped(limit int) value {
	if v.countsAsText() {
		if len(v.text) > limit {
			return value{text: Cut(v.text, limit)}
		}
		return v
	}
	first := *v.messages[0]
	first.text = Cut(first.text, limit/2)
	room := limit - len(first.text)
	keepFrom := len(v.messages)
	for keepFrom > 1 {
		room -= v.messages[keepFrom-1].tokens() * bytesPerToken
		if room < 0 {
			break
		}
		keepFrom--
	}
	v.conversation = conversation{messages: append([]*message{&first}, v.messages[keepFrom:]...)}
	return v
}

// forTemplate returns the value as a template sees it.
func (v value) forTemplate() any {
	switch data := v.data.(type) {
	case map[string]any:
		return object(data)
	case []any:
		return list(data)
	default:
		return v.text
	}
}

// object is a JSON object in a template. The template can pick its fields, or print it whole as JSON.
type object map[string]any

func (o object) String() string {
	data, _ := json.Marshal(map[string]any(o)) // parsed JSON always encodes
	return string(data)
}

// list is a JSON array in a template. The template can pick its items, or print it whole as JSON.
type list []any

func (l list) String() string {
	data, _ := json.Marshal([]any(l)) // parsed JSON always encodes
	return string(data)
}

// compose merges a variable into a task's output. An empty strategy is chosen from the kinds of the two values.
func compose(output, variable value, strategy string) (value, error) {
	if strategy == "" {
		strategy = defaultStrategy(output, variable)
	}
	switch strategy {
	case MergeHistories:
		return mergeHistories(output, variable), nil
	case AppendString:
		return appendString(output, variable), nil
	case Override:
		return override(output, variable), nil
	default:
		return value{}, fmt.Errorf("compose has no strategy %q", strategy)
	}
}

func defaultStrategy(output, variable value) string {
	switch {
	case output.isConversation() && variable.isConversation():
		return MergeHistories
	case output.isConversation() || variable.isConversation():
		return AppendString
	default:
		return Override
	}
}

// mergeHistories returns the variable's messages, followed by those of the output that it lacks.
func mergeHistories(output, variable value) value {
	merged := variable.asConversation()
	for _, m := range output.asConversation().messages {
		if !slices.Contains(merged.messages, m) {
			merged = merged.with(m)
		}
	}
	return merged
}

// appendString adds the output's text to the variable's conversation, as a message from the model. If only the output
// is a conversation, the two swap roles.
func appendString(output, variable value) value {
	if !output.countsAsText() && variable.countsAsText() {
		return output.with(&message{assistant: true, text: variable.text})
	}
	return variable.with(&message{assistant: true, text: output.text})
}

// override returns the variable's fields with the output's laid over them. Unless both are JSON objects, it returns
// the output.
func override(output, variable value) value {
	outputFields, _ := output.data.(map[string]any)
	variableFields, _ := variable.data.(map[string]any)
	if outputFields == nil || variableFields == nil {
		return output
	}
	merged := maps.Clone(variableFields)
	maps.Copy(merged, outputFields)
	return value{text: object(merged).String(), data: merged}
}
