package scripted

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/runnel-dev/runnel/internal/model"
)

// limits are where the protocols' common rules differ.
var limits = map[string]struct {
	name, callID *regexp.Regexp
	tools        int
}{
	"openai-chat":      {regexp.MustCompile(`^[\w-]{1,64}$`), regexp.MustCompile(`^.{1,40}$`), 128},
	"openai-responses": {regexp.MustCompile(`^[\w-]{1,64}$`), regexp.MustCompile(`^.{1,64}$`), 128},
	"anthropic":        {regexp.MustCompile(`^[\w-]{1,128}$`), regexp.MustCompile(`^[\w-]+$`), 10000},
	"gemini":           {regexp.MustCompile(`^[a-zA-Z_][\w.:-]{0,127}$`), regexp.MustCompile(``), 512},
	"converse":         {regexp.MustCompile(`^[\w-]{1,64}$`), regexp.MustCompile(`^[\w.:-]{1,64}$`), 10000},
}

func checkConversation(c *Conversation) error {
	if c.Model == "" {
		return errors.New("no model is named")
	}
	if len(c.Messages) == 0 || c.Messages[0].Role != model.User || c.Last().Role == model.Assistant {
		return errors.New("the conversation must start and end on the user's side")
	}
	if err := errors.Join(checkModel(c), checkTools(c)); err != nil {
		return err
	}
	return checkCalls(c)
}

func checkCalls(c *Conversation) error {
	limit := limits[c.Protocol]
	seen := map[string]bool{}
	var open []model.Call
	for i := range c.Messages {
		m := &c.Messages[i]
		if m.Role == model.ToolResult {
			k := slices.IndexFunc(open, func(call model.Call) bool { return call.ID == m.CallID })
			if k < 0 || m.Name != "" && m.Name != open[k].Name {
				return fmt.Errorf("the result for %q answers no call of the turn before it", m.CallID)
			}
			m.Name = open[k].Name
			open = slices.Delete(open, k, k+1)
			continue
		}
		if len(open) > 0 {
			break
		}
		if strings.TrimSpace(m.Text) == "" && len(m.Media)+len(m.Calls) == 0 {
			return fmt.Errorf("message %d is empty", i)
		}
		for _, call := range m.Calls {
			switch {
			case !limit.callID.MatchString(call.ID) || seen[call.ID]:
				return fmt.Errorf("the call ID %q is invalid or repeated", call.ID)
			case !limit.name.MatchString(call.Name):
				return fmt.Errorf("a call has the invalid name %q", call.Name)
			case !isObject(call.Arguments):
				return fmt.Errorf("the arguments of call %q are not a JSON object", call.ID)
			}
			seen[call.ID] = true
		}
		open = slices.Clone(m.Calls)
	}
	if len(open) > 0 {
		return fmt.Errorf("the call %q has no result directly after it", open[0].ID)
	}
	return nil
}

func isObject(s string) bool { return json.Valid([]byte(s)) && strings.TrimSpace(s)[0] == '{' }

func checkTools(c *Conversation) error {
	limit := limits[c.Protocol]
	if len(c.Tools) > limit.tools {
		return fmt.Errorf("there are more than %d tools", limit.tools)
	}
	rule := forbid()
	if strings.HasPrefix(c.Protocol, "openai") {
		rule = pythonPatterns
	}
	seen := map[string]bool{}
	for _, t := range c.Tools {
		if !limit.name.MatchString(t.Name) || seen[t.Name] {
			return fmt.Errorf("the tool name %q is invalid or repeated", t.Name)
		}
		seen[t.Name] = true
		if err := checkSchema(t.Schema, rule); err != nil {
			return fmt.Errorf("tool %s: %w", t.Name, err)
		}
	}
	return nil
}

// checkSchema requires a plain object at the root, and applies rule to every schema within.
func checkSchema(raw []byte, rule func(object) error) error {
	var root object
	_ = json.Unmarshal(raw, &root) // anything else fails the next test
	if root["type"] != "object" || root["properties"] == nil {
		return errors.New("the schema must have type object and properties")
	}
	for _, key := range []string{"oneOf", "anyOf", "allOf", "enum", "not"} {
		if root[key] != nil {
			return fmt.Errorf("the schema has %s at its root", key)
		}
	}
	return eachSchema(root, func(s object) error {
		if _, tuple := s["items"].([]any); tuple || s["type"] == "array" && s["items"] == nil {
			return errors.New("an array schema needs one schema as its items")
		}
		if required, given := s["required"]; given {
			if _, ok := required.([]any); !ok {
				return errors.New("required must be an array")
			}
		}
		return rule(s)
	})
}

func eachSchema(v any, rule func(object) error) error {
	s, ok := v.(object)
	if !ok {
		return nil
	}
	err := rule(s)
	inner := []any{s["items"], s["additionalProperties"]}
	for _, key := range []string{"anyOf", "oneOf", "allOf"} {
		list, _ := s[key].([]any)
		inner = append(inner, list...)
	}
	for _, key := range []string{"properties", "$defs", "definitions"} {
		named, _ := s[key].(object)
		for _, schema := range named {
			inner = append(inner, schema)
		}
	}
	for _, schema := range inner {
		err = errors.Join(err, eachSchema(schema, rule))
	}
	return err
}

func forbid(keywords ...string) func(object) error {
	return func(s object) error {
		for _, keyword := range keywords {
			if s[keyword] != nil {
				return fmt.Errorf("the schema keyword %s is not supported", keyword)
			}
		}
		return nil
	}
}

func closed(s object) error {
	if s["type"] == "object" && s["additionalProperties"] != false {
		return errors.New("every object must set additionalProperties to false")
	}
	return nil
}

// openAIFormat is a response format in either of OpenAI's protocols.
type openAIFormat struct {
	Type, Name string
	Strict     bool
	Schema     json.RawMessage
}

func (f *openAIFormat) read(c *Conversation) error {
	if f == nil {
		return nil
	}
	if f.Name == "" {
		return errors.New("the response format has no name")
	}
	c.OutputSchema = f.Schema
	return checkSchema(f.Schema, func(s object) error {
		if !f.Strict {
			return pythonPatterns(s)
		}
		properties, _ := s["properties"].(object)
		if required, _ := s["required"].([]any); len(required) != len(properties) {
			return errors.New("a strict schema must require every property")
		}
		return errors.Join(closed(s), forbid("oneOf", "allOf", "not")(s))
	})
}

var imageTypes = []string{"image/png", "image/jpeg", "image/gif", "image/webp"}

func addMedia(m *model.Message, media model.Media, allowed ...string) error {
	if len(media.Data) == 0 || !slices.Contains(allowed, media.Type) {
		return fmt.Errorf("the media of type %q is empty or not supported here", media.Type)
	}
	m.Media = append(m.Media, media)
	return nil
}

func fromDataURL(url, name string) model.Media {
	kind, encoded, _ := strings.Cut(strings.TrimPrefix(url, "data:"), ";base64,")
	data, _ := base64.StdEncoding.DecodeString(encoded) // addMedia rejects what is left empty
	return model.Media{Type: kind, Name: name, Data: data}
}

// textOr reads content that is a string or a list of parts.
func textOr[Part any](content json.RawMessage) (text string, parts []Part, err error) {
	if len(content) > 0 && content[0] == '[' {
		err = unmarshal(content, &parts)
	} else if len(content) > 0 {
		err = unmarshal(content, &text)
	}
	return text, parts, err
}

// markError reads the prefix that stands for an error flag where the protocol has none.
func markError(m *model.Message) { m.Text, m.IsError = strings.CutPrefix(m.Text, "Error: ") }
