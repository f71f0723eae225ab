package wire

import (
	"encoding/json"
	"strings"

	"github.com/runnel-dev/runnel/internal/base/jsonvalue"
)

// unwrapped undoes a second encoding: if arguments are a JSON string that holds an object, it returns that object.
// Otherwise it returns arguments.
func unwrapped(arguments string) string {
	if inner := Unquote(Raw(arguments)); OpensArguments(inner) && json.Valid([]byte(inner)) {
		return inner
	}
	return arguments
}

// extends reports whether the arguments later have every member of the arguments earlier, with the same value.
func extends(later, earlier string) bool {
	if later == earlier || noArguments(earlier) {
		return true
	}
	all := readObject(later)
	some := readObject(earlier)
	if all == nil || some == nil {
		return false
	}
	for key, value := range some {
		if other, ok := all[key]; !ok || !jsonvalue.Equal(value, other) {
			return false
		}
	}
	return true
}

// SameArguments reports whether a and b differ at most in how they are written.
func SameArguments(a, b string) bool { return extends(a, b) && extends(b, a) }

// noArguments reports whether arguments are missing or an empty object, which may be encoded twice.
func noArguments(arguments string) bool {
	arguments = strings.TrimSpace(arguments)
	if rest, ok := strings.CutPrefix(arguments, "{"); ok {
		return strings.TrimSpace(rest) == "}"
	}
	return arguments == "" || arguments == "null" || arguments == `"{}"`
}

// readObject decodes arguments, and returns nil if they are not an object.
func readObject(arguments string) map[string]any {
	value, ok := jsonvalue.Decode(unwrapped(arguments))
	if !ok {
		return nil
	}
	object, _ := value.(map[string]any)
	return object
}
