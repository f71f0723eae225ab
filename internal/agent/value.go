package agent

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

// value is what flows from task to task: a text, a JSON document or a conversation. A run's input
// is both a text and a conversation.
type value struct {
	text string // of a conversation, its last message that has any
	data any    // a tool's structured content or parsed text, if that is a JSON object or array

	messages []*message // nil unless it is a conversation
	system   []string   // the instructions of the chat tasks that it has passed, latest first
	rooted   bool       // it continues the session's history
	isInput  bool
}

// conversation returns v as one: a text becomes one message from the user.
func (v value) conversation() value {
	if v.messages == nil {
		v.messages = []*message{{text: v.text}}
	}
	return v
}

// with returns the conversation followed by one more message. Values share their messages.
func (v value) with(m *message) value {
	v = v.conversation()
	// A turn that only calls tools leaves the model's last words standing, but never the user's.
	if m.text != "" || len(m.calls) == 0 || !v.last().assistant {
		v.text = m.text
	}
	v.messages, v.data, v.isInput = append(slices.Clip(v.messages), m), nil, false
	return v
}

func (v value) last() *message {
	if len(v.messages) == 0 {
		return nil
	}
	return v.messages[len(v.messages)-1]
}

// object prints as JSON in a template, and still lets one pick its fields.
type object map[string]any

func (o object) String() string {
	data, _ := json.Marshal(map[string]any(o)) // it was parsed from JSON
	return string(data)
}

// list is to an array what object is to an object.
type list []any

func (l list) String() string {
	data, _ := json.Marshal([]any(l)) // it was parsed from JSON
	return string(data)
}

// toolValue parses a result for templates: its structured content, or else its text. Numbers keep their digits.
func toolValue(text, structured string) value {
	v := value{text: text}
	for _, source := range []string{structured, strings.TrimSpace(text)} {
		if strings.HasPrefix(source, "{") || strings.HasPrefix(source, "[") {
			v.data, _ = jsonschema.UnmarshalJSON(strings.NewReader(source)) // else it is only text
			break
		}
	}
	return v
}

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

// capped returns v with at most limit bytes of text. Of a conversation it keeps the first message
// and as many of the last as fit.
func (v value) capped(limit int) value {
	if v.messages == nil || v.isInput {
		if len(v.text) > limit {
			return value{text: Cut(v.text, limit)}
		}
		return v
	}
	first := *v.messages[0]
	first.text = Cut(first.text, limit/2)
	from := len(v.messages)
	for room := limit - len(first.text); from > 1; from-- {
		room -= v.messages[from-1].tokens() * bytesPerToken
		if room < 0 {
			break
		}
	}
	v.messages, v.rooted = append([]*message{&first}, v.messages[from:]...), false
	return v
}

// compose merges a variable into a task's output.
func compose(output, with value, strategy string) (value, error) {
	outputMap, _ := output.data.(map[string]any)
	withMap, _ := with.data.(map[string]any)
	if strategy == "" {
		switch {
		case output.messages != nil && with.messages != nil:
			strategy = MergeHistories
		case output.messages != nil || with.messages != nil:
			strategy = AppendString
		default:
			strategy = Override
		}
	}
	switch strategy {
	case MergeHistories:
		merged := with.conversation()
		for _, m := range output.conversation().messages {
			if !slices.Contains(merged.messages, m) {
				merged = merged.with(m)
			}
		}
		return merged, nil
	case AppendString:
		if output.messages != nil && !output.isInput && (with.messages == nil || with.isInput) {
			output, with = with, output
		}
		return with.with(&message{assistant: true, text: output.text}), nil
	case Override:
		if outputMap == nil || withMap == nil {
			return output, nil
		}
		merged := maps.Clone(withMap)
		maps.Copy(merged, outputMap)
		return value{text: object(merged).String(), data: merged}, nil
	default:
		return value{}, fmt.Errorf("compose has no strategy %q", strategy)
	}
}
