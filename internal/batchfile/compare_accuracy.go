package batchfile

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// Accuracy says how many of a batch's answers are the expected ones.
type Accuracy struct {
	Score
	// InBoth is the score of the rows that count in both batches, which is the one to compare.
	InBoth Score `json:"in_both"`
	// These rows are left out of the score.
	WithoutExpected int `json:"without_expected"`
	Unfinished      int `json:"unfinished"`
}

// Score counts the correct ones among some rows. A row that has ended without an answer is wrong.
type Score struct {
	Correct int      `json:"correct"`
	Rows    int      `json:"rows"`
	Share   *float64 `json:"share"` // from 0 to 1, and nil without rows
}

func (s *Score) add(correct bool) {
	s.Rows++
	if correct {
		s.Correct++
	}
	s.Share = new(float64(s.Correct) / float64(s.Rows))
}

// UnknownNameError says that the options name a column or a field that neither batch has.
type UnknownNameError struct {
	Kind, Name string
	Known      []string
}

func (e *UnknownNameError) Error() string {
	const shown = 30
	message := fmt.Sprintf("neither batch has the %s %q", e.Kind, e.Name)
	switch {
	case len(e.Known) == 0:
		return fmt.Sprintf("%s, or any other %s", message, e.Kind)
	case len(e.Known) > shown:
		return fmt.Sprintf("%s, only %.60q and more", message, e.Known[:shown])
	}
	return fmt.Sprintf("%s, only %.60q", message, e.Known)
}

// grader checks answers against a column of the input.
type grader struct {
	column, field string
	// What was found so far, and the names to offer if the wanted one never is.
	hasColumn, hasField bool
	columns, fields     names
	answers             int // that were checked
	unpicked            int // objects that were checked whole against a plain value
	conflicts           int // rows for which the batches expect different answers
}

// checkColumn fails early if the batches list their columns, and the expected one is not among them.
func (g *grader) checkColumn(a, b []string) error {
	g.expectedOf(emptyCells(slices.Concat(a, b)))
	if len(a) == 0 || len(b) == 0 {
		return nil // only the rows can tell
	}
	return g.unknownName()
}

func (g *grader) unknownName() error {
	switch {
	case !g.hasColumn:
		return &UnknownNameError{Kind: "column", Name: g.column, Known: g.columns.list}
	case g.field != "" && !g.hasField && g.answers > 0:
		return &UnknownNameError{Kind: "answer field", Name: g.field, Known: g.fields.list}
	}
	return nil
}

// expectedOf returns the expected answer among an item's cells, or "".
func (g *grader) expectedOf(inputs []cell) string {
	for i, c := range inputs {
		inputs[i].key = keyOf(c.name)
		if !g.hasColumn {
			g.columns.add(strings.Clone(c.name))
		}
	}
	r := row{cells: inputs}
	g.hasColumn = g.hasColumn || r.index(g.column) >= 0
	return strings.TrimSpace(r.text(g.column))
}

// grade sets the verdicts of a row's items, either of which may lack a result, and adds them to the accuracies.
func (g *grader) grade(items [2]*joinedItem, accuracies [2]*Accuracy) {
	own := [2]string{g.expectedOf(items[0].inputs), g.expectedOf(items[1].inputs)}
	if own[0] != "" && own[1] != "" && !sameValue(valueOf(own[0], false), valueOf(own[1], false), alike) {
		g.conflicts++
	}
	for i, item := range items {
		expected := own[i]
		if expected == "" {
			expected = own[1-i] // the labels may have been added between the two batches
		}
		switch {
		case item.result == nil:
		case expected == "":
			accuracies[i].WithoutExpected++
		case !hasEnded(item.result):
			accuracies[i].Unfinished++
		default:
			item.correct = new(hasAnswer(item.result) && g.matches(item.result, valueOf(expected, false)))
			accuracies[i].add(*item.correct)
		}
	}
	if items[0].correct != nil && items[1].correct != nil {
		accuracies[0].InBoth.add(*items[0].correct)
		accuracies[1].InBoth.add(*items[1].correct)
	}
}

func (g *grader) matches(result *runnelv1.BatchResult, expected any) bool {
	g.answers++
	if g.field == "" {
		return sameValue(g.pick(answerOf(result), expected), expected, alike)
	}
	answer := answerOf(result)
	value := fieldAt(answer, g.field)
	if value == nil {
		value = fieldAt(answer, strings.TrimPrefix(g.field, fieldPrefix)) // as the results name it
	}
	g.hasField = g.hasField || value != nil
	if !g.hasField && isObject(result.GetOutput()) {
		fields, nested := spread(result.GetOutput())
		for _, field := range slices.Concat(fields, nested) {
			g.fields.add(strings.TrimPrefix(field.name, fieldPrefix))
		}
	}
	return value != nil && sameValue(*value, expected, alike)
}

// pick returns the part of an answer to check if no field is named. An object cannot equal a plain value, so its
// only field is taken, or else the one that is named like the column.
func (g *grader) pick(answer, expected any) any {
	object, isObject := answer.(map[string]any)
	if _, expectsObject := expected.(map[string]any); !isObject || expectsObject {
		return answer
	}
	for _, name := range slices.Sorted(maps.Keys(object)) {
		if len(object) == 1 || keyOf(name) == keyOf(g.column) {
			return object[name]
		}
	}
	g.unpicked++
	return answer
}
