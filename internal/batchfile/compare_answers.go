package batchfile

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"golang.org/x/text/unicode/norm"

	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// This file says when two answers are the same, and when an answer is the expected one. An answer is a value as
// encoding/json decodes it, with json.Number for numbers. One that is not JSON is a string.

func hasAnswer(result *runnelv1.BatchResult) bool {
	return result.GetState() == runnelv1.RunState_RUN_STATE_SUCCEEDED
}

func hasEnded(result *runnelv1.BatchResult) bool {
	state := result.GetState()
	return hasAnswer(result) || state == runnelv1.RunState_RUN_STATE_FAILED ||
		state == runnelv1.RunState_RUN_STATE_CANCELLED
}

// valueOf reads a text as JSON if it is structured, or is an object or a list all the same.
func valueOf(text string, structured bool) any {
	text = strings.TrimSpace(text)
	if (structured || strings.IndexAny(text, "{[") == 0) && json.Valid([]byte(text)) {
		decoder := json.NewDecoder(strings.NewReader(text))
		decoder.UseNumber()
		var value any
		if decoder.Decode(&value) == nil {
			return value
		}
	}
	return text
}

func answerOf(result *runnelv1.BatchResult) any {
	return valueOf(result.GetOutput(), result.GetStructured())
}

// sameValue compares objects whatever the order of their fields, lists in order, and all else with sameScalar.
func sameValue(a, b any, sameScalar func(a, b any) bool) bool {
	same := func(a, b any) bool { return sameValue(a, b, sameScalar) }
	switch a := a.(type) {
	case map[string]any:
		b, ok := b.(map[string]any)
		return ok && maps.EqualFunc(a, b, same)
	case []any:
		b, ok := b.([]any)
		return ok && slices.EqualFunc(a, b, same)
	}
	switch b.(type) {
	case map[string]any, []any:
		return false
	}
	return sameScalar(a, b)
}

func sameNumber(a, b string) bool {
	x, isNumberA := parseDecimal(a)
	y, isNumberB := parseDecimal(b)
	return isNumberA && isNumberB && x == y
}

// identical compares two scalars exactly, but for the way in which a number is written.
func identical(a, b any) bool {
	x, _ := a.(json.Number)
	y, _ := b.(json.Number)
	return a == b || sameNumber(string(x), string(y))
}

// alike compares two scalars as a person would: without regard to case, spacing, or the way in which a number is
// written. A cell is read as it is shown, so 7 is like "7" and "$7.00".
func alike(a, b any) bool {
	return a == b || plainText(a) == plainText(b) || sameAmount(fmt.Sprint(a), fmt.Sprint(b))
}

func plainText(scalar any) string {
	if scalar == nil {
		return "null"
	}
	return norm.NFC.String(foldCase(strings.Join(strings.Fields(fmt.Sprint(scalar)), " ")))
}

// FieldDifference is a field in which two answers differ.
type FieldDifference struct {
	Name string `json:"name"`
	// A and B are its values, or nil where an answer lacks the field.
	A *any `json:"a,omitempty"`
	B *any `json:"b,omitempty"`
}

// differingFields returns the innermost fields in which two values differ, by name. There are none unless both are
// objects.
func differingFields(a, b any, prefix string, depth int) (found []FieldDifference) {
	x, isObjectA := a.(map[string]any)
	y, isObjectB := b.(map[string]any)
	if !isObjectA || !isObjectB || depth == maxDepth || len(prefix) > maxFieldName {
		return nil
	}
	union := maps.Clone(x)
	maps.Copy(union, y)
	for _, name := range slices.Sorted(maps.Keys(union)) {
		field := FieldDifference{Name: prefix + name, A: member(x, name), B: member(y, name)}
		if field.A != nil && field.B != nil && sameValue(x[name], y[name], identical) {
			continue
		}
		inner := differingFields(x[name], y[name], field.Name+".", depth+1)
		if len(inner) == 0 {
			inner = []FieldDifference{field}
		}
		found = append(found, inner...)
	}
	return found
}

func member(object map[string]any, name string) *any {
	if value, ok := object[name]; ok {
		return &value
	}
	return nil
}

// fieldAt returns the field with a name such as "address.city", or nil. A name may itself contain dots.
func fieldAt(value any, path string) *any {
	object, _ := value.(map[string]any)
	if found := member(object, path); found != nil {
		return found
	}
	for i, c := range path {
		if c != '.' || object[path[:i]] == nil {
			continue
		}
		if found := fieldAt(object[path[:i]], path[i+1:]); found != nil {
			return found
		}
	}
	return nil
}
