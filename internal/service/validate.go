package service

import (
	"encoding/json"
	"regexp"
	"strings"
	"unicode"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/runnel-dev/runnel/internal/agent"
)

// The limits of a request. docs/api.md lists them.
const (
	// MaxRequestBytes is the size of the largest message that a front door should accept.
	MaxRequestBytes = 16 << 20

	maxName        = 256
	maxLabels      = 16
	maxListed      = 128 // entries in each of variables, tools, caller_tools and operation_ids
	maxAttachments = 16
	maxSettings    = 512 << 10 // bytes in each of variables, caller_tools and output_schema_json
	maxJSONDepth   = 64
)

var (
	labelKey       = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._/-]{0,62}$`)
	callerToolName = regexp.MustCompile(`^[A-Za-z0-9_-]{1,64}$`)
)

// checkName accepts a name that is safe in a Redis key, a header and a log line, or an empty one.
func checkName(field, name string) error {
	switch {
	case len(name) > maxName:
		return tooLarge(field, "is longer than %d bytes", maxName)
	case strings.ContainsFunc(name, unicode.IsControl):
		return invalid(field, "must not hold control characters")
	}
	return nil
}

// checkRequired is checkName for a name that must be given.
func checkRequired(field, value string) error {
	if value == "" {
		return invalid(field, "is required")
	}
	return checkName(field, value)
}

func checkText(field, text string) error {
	if len(text) > agent.MaxText {
		return tooLarge(field, "is %d bytes, over the limit of 1 MiB", len(text))
	}
	return nil
}

// checkInput lets a run go without input only if it has attachments.
func checkInput(input string, attachments int) error {
	if strings.TrimSpace(input) == "" && attachments == 0 {
		return invalid("input", "is required")
	}
	return checkText("input", input)
}

func checkJSON(field, text string) error {
	if nestsTooDeep(text) {
		return tooLarge(field, "is nested more than %d deep", maxJSONDepth)
	}
	if err := json.Unmarshal([]byte(text), new(json.RawMessage)); err != nil {
		return invalid(field, "is not JSON: %v", err)
	}
	return nil
}

func checkJSONObject(field, text string) error {
	if err := checkJSON(field, text); err != nil {
		return err
	}
	if !strings.HasPrefix(strings.TrimSpace(text), "{") {
		return invalid(field, "must be a JSON object")
	}
	return nil
}

// nestsTooDeep reports whether JSON has more than maxJSONDepth levels. The text need not be valid.
func nestsTooDeep(text string) bool {
	depth := 0
	inString := false
	for i := 0; i < len(text) && depth <= maxJSONDepth; i++ {
		switch c := text[i]; {
		case inString && c == '\\':
			i++ // the escaped character cannot end the string
		case c == '"':
			inString = !inString
		case !inString && (c == '{' || c == '['):
			depth++
		case !inString && (c == '}' || c == ']'):
			depth--
		}
	}
	return depth > maxJSONDepth
}

func checkLabels(labels map[string]string) error {
	if len(labels) > maxLabels {
		return tooLarge("labels", "has more than %d entries", maxLabels)
	}
	for key, value := range labels {
		if !labelKey.MatchString(key) {
			return invalid("labels",
				`the key %q must be 1 to 63 letters, digits, ".", "_", "/" or "-", starting with a letter or digit`,
				excerpt(key))
		}
		if err := checkName("labels."+key, value); err != nil {
			return err
		}
	}
	return nil
}

func checkVariables(variables map[string]string) error {
	size := 0
	for name, value := range variables {
		if agent.IsBuiltinVariable(name) {
			return invalid("variables", "%q comes from the agent; to pick a model, set the request's model", name)
		}
		size += len(name) + len(value)
	}
	if len(variables) > maxListed || size > maxSettings {
		return tooLarge("variables", "has more than %d entries or 512 KiB", maxListed)
	}
	return nil
}

func checkDuration(field string, d *durationpb.Duration) error {
	switch {
	case d.AsDuration() < 0:
		return invalid(field, "must not be negative")
	case d != nil && !d.IsValid():
		return invalid(field, "must be a valid duration of at most 10,000 years")
	}
	return nil
}

func checkEnum(field string, value int32, known map[int32]string) error {
	if _, ok := known[value]; !ok {
		return invalid(field, "%d is not one of its values", value)
	}
	return nil
}
