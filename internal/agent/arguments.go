package agent

import (
	"maps"
	"regexp"
	"strings"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/runnel-dev/runnel/internal/base/secret"
)

// maxArgumentFault bounds what the model is told of its mistakes in one call.
const maxArgumentFault = 2 << 10

// argumentFault returns what is wrong with a call's arguments, for the model to read, or nothing.
func argumentFault(call *Call, tool *Tool) string {
	if call.checked {
		return ""
	}
	document, err := jsonschema.UnmarshalJSON(strings.NewReader(call.Arguments))
	arguments, isObject := document.(map[string]any)
	if err != nil || !isObject {
		return "its arguments are not a JSON object."
	}
	if strings.Contains(call.Arguments, secret.Mask) {
		return "its arguments hold " + secret.Mask + ", which stands for a secret that was removed. " +
			"Sending that could overwrite the real value."
	}
	// A chain's direct call has no model to mend it, and its values are all text, which servers may convert.
	if call.task.handler() != DirectTool {
		if err := tool.validate(arguments); err != nil {
			return "its arguments do not satisfy the tool's schema:\n" + Cut(causes(err), maxArgumentFault)
		}
	}
	call.checked = true
	return ""
}

// validate checks arguments against the tool's schema. What cannot be checked is left to the tool.
func (t *Tool) validate(arguments map[string]any) error {
	hidden := hiddenArguments(t.Hidden)
	// The operator's values replace these.
	maps.DeleteFunc(arguments, func(name string, _ any) bool { return hidden.has(name) })
	key := toolSchemaKey{text: t.Schema, hidden: strings.Join(hidden, "\x00")}
	schema, ok := toolSchemas.Get(key)
	if !ok {
		schema, _ = compile([]byte(t.Schema), lenientPattern) // nil if it is not a valid schema
		if len(hidden) > 0 {
			schema = hidden.excuse(schema, map[*jsonschema.Schema]*jsonschema.Schema{})
		}
		toolSchemas.Add(key, schema)
	}
	if schema == nil {
		return nil
	}
	return schema.Validate(arguments)
}

type toolSchemaKey struct{ text, hidden string }

// toolSchemas holds compiled schemas by their text, since many plans and requests have the same tools.
var toolSchemas, _ = lru.New[toolSchemaKey, *jsonschema.Schema](1024) // the size is valid

// lenientPattern lets any text match a pattern that Go cannot compile, such as one with a lookahead,
// so that the rest of its schema is still checked.
func lenientPattern(pattern string) (jsonschema.Regexp, error) {
	if compiled, err := regexp.Compile(pattern); err == nil {
		return compiled, nil
	}
	return regexp.Compile("")
}
