package store

import (
	"fmt"
	"strconv"
	"time"
)

// Results are the outcomes of the operations of one script call, in order.
type Results struct {
	script  *Script
	replies Reply
}

// At returns the reply to one operation. If that refused, it returns the refusal's error as well.
func (r Results) At(index int) (Reply, error) {
	reply, _ := r.replies[index].([]any)
	var status string
	Reply(reply).Scan(&status)
	switch status {
	case "ok":
		return reply[1:], nil
	case "error":
		var message string
		Reply(reply[1:]).Scan(&message)
		return nil, r.script.failure(message)
	}
	if refusal, known := r.script.source.Refusals[status]; known {
		return reply[1:], refusal
	}
	return nil, fmt.Errorf("%w: unknown refusal %q", ErrScript, status)
}

func (s *Script) failure(message string) error {
	return fmt.Errorf("%w: %s", ErrScript, s.locate(message))
}

// Reply is a list of values from Lua: strings, integers and further lists.
type Reply []any

// Scan copies the values into the variables that the targets point to, in order. A target can be a
// *string, *[]byte, *int, *int64, *bool, *time.Duration (from milliseconds), *[]string, *[]int64 or
// *Reply. Targets beyond the last value are left as they are, so the nil reply of a failed call can be scanned.
func (r Reply) Scan(targets ...any) {
	for i, target := range targets[:min(len(targets), len(r))] {
		value := r[i]
		switch target := target.(type) {
		case *string:
			*target = toString(value)
		case *[]byte:
			*target = []byte(toString(value))
		case *int:
			*target = int(toInteger(value))
		case *int64:
			*target = toInteger(value)
		case *bool:
			*target = toInteger(value) != 0
		case *time.Duration:
			*target = fromMillis(toInteger(value))
		case *[]string:
			list, _ := value.([]any)
			*target = convertAll(list, toString)
		case *[]int64:
			list, _ := value.([]any)
			*target = convertAll(list, toInteger)
		case *Reply:
			*target, _ = value.([]any)
		default:
			panic("store: Scan has a target of a type that it does not know")
		}
	}
}

// size returns the bytes of all strings in a reply.
func (r Reply) size() (bytes int64) {
	for _, value := range r {
		switch value := value.(type) {
		case string:
			bytes += int64(len(value))
		case []any:
			bytes += Reply(value).size()
		}
	}
	return bytes
}

// Row returns one item of a reply that is a list of lists.
func (r Reply) Row(index int) Reply {
	row, _ := r[index].([]any)
	return row
}

func convertAll[T any](values []any, convert func(any) T) []T {
	converted := make([]T, len(values))
	for i, value := range values {
		converted[i] = convert(value)
	}
	return converted
}

// toString returns "" for Lua's false.
func toString(value any) string {
	text, _ := value.(string)
	return text
}

// toInteger reads a number that Redis sent as an integer or as a string. Lua's false, like any other value, is 0.
func toInteger(value any) int64 {
	if text, ok := value.(string); ok {
		n, _ := strconv.ParseInt(text, 10, 64)
		return n
	}
	n, _ := value.(int64)
	return n
}
