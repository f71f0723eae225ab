package batchfile

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

const (
	// fieldPrefix begins the name of each column that has a field of a structured answer.
	fieldPrefix = "output."
	// maxDepth is how many levels of an answer are spread. An object on the last level stays JSON.
	maxDepth = 8
	// maxFieldName is the longest name, in bytes, for which a field gets a column in a header.
	maxFieldName = 1000
)

// outcomeColumns are the columns that follow the input's own.
var outcomeColumns = []string{"state", "output", "error", "run_id", "input_tokens", "output_tokens", "cost_usd"}

// Results passes each result of a batch to visit, in input order, and stops at the first error.
type Results func(visit func(*runnelv1.BatchResult) error) error

// WriteResults writes a batch's results in one of [ResultFormats], in little memory whatever their number. Only
// JSON Lines reaches out before the last result has arrived. The notes tell a person what did not fit the format.
func WriteResults(out io.Writer, format Format, spec *runnelv1.BatchSpec, results Results) (notes []string, err error) {
	w, err := NewWriter(out, format, spec.GetColumns())
	if err != nil {
		return nil, err
	}
	defer w.Close()
	if err := results(w.Write); err != nil {
		return nil, err
	}
	err = w.Finish()
	return w.Notes(), err
}

// Writer writes results, one row each.
//
// Programs may count columns. So the nested fields and the model come last, behind all that release 0.1.0 wrote.
type Writer struct {
	table                  *table
	columns                []string
	inputs, fields, nested columnGroup
	leftOut                bool // some field of an answer has no column
}

// NewWriter returns a writer for a batch whose input had the given columns. Close must be called.
func NewWriter(out io.Writer, format Format, columns []string) (*Writer, error) {
	t, err := newTable(out, format, append([]string{"custom_id", "model"}, outcomeColumns...))
	if err != nil {
		return nil, err
	}
	w := &Writer{table: t, columns: columns}
	if _, err := t.placeInputs(&w.inputs, emptyCells(columns)); err != nil {
		t.close()
		return nil, err
	}
	return w, nil
}

func emptyCells(names []string) []cell {
	cells := make([]cell, len(names))
	for i, name := range names {
		cells[i].name = name
	}
	return cells
}

func isObject(text string) bool {
	return strings.HasPrefix(strings.TrimSpace(text), "{") && json.Valid([]byte(text))
}

// inputCells returns an item's own cells. columns are those of its batch.
func inputCells(result *runnelv1.BatchResult, columns []string) (cells []cell) {
	if metadata := result.GetMetadataJson(); isObject(metadata) {
		cells = members(metadata)
	} else if metadata != "" {
		cells = []cell{{name: "metadata", text: metadata}}
	}
	// Without a template, the column "input" was the prompt, and the metadata leaves it out. It is put back.
	hadInput := len(columns) == 0 || slices.Contains(columns, inputKey)
	if hadInput && !slices.ContainsFunc(cells, func(c cell) bool { return c.name == inputKey }) {
		position := min(max(slices.Index(columns, inputKey), 0), len(cells))
		cells = slices.Insert(cells, position, cell{name: inputKey, text: result.GetInput()})
	}
	return cells
}

func stateOf(result *runnelv1.BatchResult) string {
	return strings.ToLower(strings.TrimPrefix(result.GetState().String(), "RUN_STATE_"))
}

// errorOf returns why an item has no answer, or why its answer does not show that its work was done.
func errorOf(result *runnelv1.BatchResult) string {
	if result.GetError() == "" && result.GetUnknownCallCount() > 0 {
		return "a tool call has an unknown outcome, so it may not have taken effect"
	}
	return result.GetError()
}

// outcomeCells returns a cell for each of outcomeColumns.
func outcomeCells(result *runnelv1.BatchResult) []cell {
	usage := result.GetUsage()
	cells := []cell{
		{text: stateOf(result)},
		{text: result.GetOutput()},
		{text: errorOf(result)},
		{text: result.GetRunId()},
		{json: strconv.FormatInt(usage.GetInputTokens(), 10)},
		{json: strconv.FormatInt(usage.GetOutputTokens(), 10)},
		{json: strconv.FormatFloat(usage.GetCostUsd(), 'g', 10, 64)},
	}
	for i := range cells {
		cells[i].name = outcomeColumns[i]
	}
	return cells
}

// fieldsOf returns the members of a cell that holds an object. Their names are joined with dots, and their keys
// keep a dot within a name apart from one between two names.
func fieldsOf(parent cell) []cell {
	fields := members(parent.json)
	for i, field := range fields {
		fields[i].key = parent.key + strconv.Quote(field.name)
		fields[i].name = parent.name + "." + field.name
	}
	return fields
}

// spread returns an answer's top-level fields, and the innermost fields of those that are objects. A list stays
// whole, because its length would differ from row to row.
func spread(object string) (fields, nested []cell) {
	var descend func(parent cell, depth int)
	descend = func(parent cell, depth int) {
		isBranch := strings.HasPrefix(parent.json, "{") && depth < maxDepth && len(parent.name) <= maxFieldName
		var children []cell
		if isBranch {
			children = fieldsOf(parent)
		}
		if len(children) == 0 && depth > 1 {
			nested = append(nested, parent)
		}
		for _, child := range children {
			if len(nested) <= maxColumns { // one more than fits, to show that some are left out
				descend(child, depth+1)
			}
		}
	}
	fields = fieldsOf(cell{name: "output", json: object})
	for _, field := range fields {
		descend(field, 1)
	}
	return fields, nested
}

// fieldCells returns the cells for the fields of a structured answer.
func (w *Writer) fieldCells(result *runnelv1.BatchResult) []cell {
	if !result.GetStructured() || !isObject(result.GetOutput()) {
		return nil
	}
	fields, nested := spread(result.GetOutput())
	count := len(fields) + len(nested)
	if w.table.hasHeader() {
		hasLongName := func(c cell) bool { return len(c.name) > maxFieldName }
		fields = slices.DeleteFunc(fields, hasLongName)
		nested = slices.DeleteFunc(nested, hasLongName)
	}
	fields, extra := w.table.names.place(&w.fields, fields)
	if !w.table.hasHeader() {
		fields = append(fields, extra...)
	}
	nested, _ = w.table.names.place(&w.nested, nested)
	w.leftOut = w.leftOut || len(fields)+len(nested) < count
	return append(fields, nested...)
}

// Write adds a result.
func (w *Writer) Write(result *runnelv1.BatchResult) error {
	inputs, err := w.table.placeInputs(&w.inputs, inputCells(result, w.columns))
	if err != nil {
		return err
	}
	return w.table.write(slices.Concat(
		[]cell{{name: "custom_id", text: result.GetCustomId()}},
		inputs,
		outcomeCells(result),
		w.fieldCells(result),
		[]cell{{name: "model", text: result.GetModel()}},
	))
}

// Finish writes whatever is still held back. For a format with a header, that is everything.
func (w *Writer) Finish() error {
	if w.leftOut {
		w.table.notes = append(w.table.notes, fmt.Sprintf("The answers have more than %d fields, or very long names "+
			`for them, so not all have a column. The column "output" has each answer whole.`, maxColumns))
	}
	return w.table.finish(slices.Concat(
		[]string{"custom_id"}, w.inputs.header, outcomeColumns, w.fields.header, w.nested.header, []string{"model"},
	))
}

// Notes tell a person what did not fit the format. They are complete once Finish has returned.
func (w *Writer) Notes() []string { return w.table.notes }

// Close frees the writer's temporary file.
func (w *Writer) Close() { w.table.close() }
