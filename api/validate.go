package api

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
	// MaxRequestBytes bounds any message that the frontend receives.
	MaxRequestBytes = 16 << 20

	maxName        = 256
	maxLabels      = 16
	maxListed      = 128 // variables, tools, caller tools and operation IDs
	maxAttachments = 16
	maxSettings    = 512 << 10 // all variables together; all caller tools together; an output schema
	maxJSONDepth   = 64
)

var (
	labelKey   = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._/-]{0,62}$`)
	callerName = regexp.MustCompile(`^[A-Za-z0-9_-]{1,64}$`)
)

// checkName accepts what is safe in a key, a header and a log line. It accepts an empty name.
func checkName(field, name string) error {
	switch {
	case len(name) > maxName:
		return tooLarge(field, "is longer than %d bytes", maxName)
	case strings.ContainsFunc(name, unicode.IsControl):
		return invalid(field, "must not hold control characters")
	}
	return nil
}

func require(field, value string) error {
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

func checkInput(field, input string, attachments int) error {
	if strings.TrimSpace(input) == "" && attachments == 0 {
		return invalid(field, "is required")
	}
	return checkText(field, input)
}

func checkJSON(field, text string, object bool) error {
	depth, inString := 0, false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case inString && c == '\\':
			i++
		case c == '"':
			inString = !inString
		case !inString && (c == '{' || c == '['):
			depth++
			if depth > maxJSONDepth {
				return tooLarge(field, "is nested more than %d deep", maxJSONDepth)
			}
		case !inString && (c == '}' || c == ']'):
			depth--
		}
	}
	if err := json.Unmarshal([]byte(text), new(json.RawMessage)); err != nil {
		return invalid(field, "is not JSON: %v", err)
	}
	if object && !strings.HasPrefix(strings.TrimSpace(text), "{") {
		return invalid(field, "must be a JSON object")
	}
	return nil
}

func checkLabels(labels map[string]string) error {
	if len(labels) > maxLabels {
		return tooLarge("labels", "has more than %d entries", maxLabels)
	}
	for key, value := range labels {
		if !labelKey.MatchString(key) {
			return invalid("labels",
				`the key %q must be 1 to 63 letters, digits, ".", "_", "/" or "-", starting with a letter or digit`,
				agent.Cut(key, 100))
		}
		if err := checkName("labels."+key, value); err != nil {
			return err
		}
	}
	return nil
}

func checkVariables(field string, variables map[string]string) error {
	size := 0
	for name, value := range variables {
		if agent.IsBuiltinVariable(name) {
			return invalid(field, "%q comes from the agent; to pick a model, set the request's model", name)
		}
		size += len(name) + len(value)
	}
	if len(variables) > maxListed || size > maxSettings {
		return tooLarge(field, "has more than %d entries or 512 KiB", maxListed)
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

func checkEnum(field string, value int32, names map[int32]string) error {
	if _, ok := names[value]; !ok {
		return invalid(field, "%d is not one of its values", value)
	}
	return nil
}
