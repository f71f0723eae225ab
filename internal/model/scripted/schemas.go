package scripted

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
)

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

// eachSchema applies rule to a decoded schema and to every schema within it.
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

// forbid returns a rule that rejects a schema with any of the keywords.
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

// closed is the rule that an object must allow no further properties.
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

// pythonLacks matches the commonest syntax of JavaScript's patterns that Python's lack.
var pythonLacks = regexp.MustCompile(`\\[pP]\{|\(\?<\w|\\u\{`)

// pythonPatterns is OpenAI's rule for every schema: its patterns must compile in Python.
func pythonPatterns(s object) error {
	patterns, _ := s["patternProperties"].(object)
	pattern, _ := s["pattern"].(string)
	for key := range patterns {
		pattern += "|" + key
	}
	if pythonLacks.MatchString(pattern) {
		return fmt.Errorf("%q is not a 'regex'", pattern)
	}
	return nil
}

// checkAnthropicFormat applies Anthropic's rules for the types of an output schema, and its limits.
func checkAnthropicFormat(root any) error {
	optional, unions := 0, 0
	err := eachSchema(root, func(s object) error {
		properties, _ := s["properties"].(object)
		required, _ := s["required"].([]any)
		optional += len(properties) - len(required)
		_, manyTypes := s["type"].([]any)
		if manyTypes || s["anyOf"] != nil {
			unions++
		}
		if manyTypes && s["enum"] != nil || s["type"] != nil && s["anyOf"] != nil {
			return errors.New("output_config.format.schema: a type does not match the enum or anyOf beside it")
		}
		return nil
	})
	if optional > 24 || unions > 16 {
		return errors.New("the schema is too complex for compilation")
	}
	return err
}
