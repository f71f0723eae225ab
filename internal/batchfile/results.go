package batchfile

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/csv"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// outcomeColumns are the columns that follow the input's own. The fields of a structured output come last.
var outcomeColumns = []string{"state", "output", "error", "run_id", "input_tokens", "output_tokens", "cost_usd"}

// Writer writes results, one row each.
type Writer struct {
	out     *bufio.Writer
	columns []string
	line    bytes.Buffer

	// These are for CSV. Its header must name the columns of all rows, so the rows are first written to a temporary
	// file as JSON Lines, while their columns are collected.
	spool          *os.File
	spooled        *bufio.Writer
	inputs, fields names
}

// NewWriter returns a writer for a batch whose input had the given columns. Close must be called.
func NewWriter(out io.Writer, format Format, columns []string) (w *Writer, err error) {
	w = &Writer{out: bufio.NewWriterSize(out, 64<<10), columns: columns}
	if format == CSV {
		w.spool, err = TempFile()
		if err != nil {
			return nil, err
		}
		w.spooled = bufio.NewWriterSize(w.spool, 64<<10)
		for _, name := range columns {
			w.inputs.add(inputName(name))
		}
	}
	return w, nil
}

// TempFile returns a private file without a name, which is gone once it is closed or the process ends.
func TempFile() (*os.File, error) {
	file, err := os.CreateTemp("", "runnel-batch-")
	if err != nil {
		return nil, err
	}
	return file, os.Remove(file.Name())
}

// inputName returns the name that a column of the input has in the results. It gets the prefix "input." if it
// could otherwise be taken for one of the columns that the results add.
func inputName(name string) string {
	if name == "custom_id" || slices.Contains(outcomeColumns, name) || strings.HasPrefix(name, "output.") ||
		strings.HasPrefix(name, "input.") {
		return "input." + name
	}
	return name
}

func isObject(text string) bool {
	return strings.HasPrefix(strings.TrimSpace(text), "{") && json.Valid([]byte(text))
}

// inputCells returns an item's own columns.
func (w *Writer) inputCells(result *runnelv1.BatchResult) (cells []cell) {
	if metadata := result.GetMetadataJson(); isObject(metadata) {
		cells = members(metadata)
	} else if metadata != "" {
		cells = []cell{{name: "metadata", text: metadata}}
	}
	// Without a template, the column "input" was the prompt, and the metadata leaves it out. It is put back.
	hadInput := len(w.columns) == 0 || slices.Contains(w.columns, inputKey)
	if hadInput && !slices.ContainsFunc(cells, func(c cell) bool { return c.name == inputKey }) {
		position := min(max(slices.Index(w.columns, inputKey), 0), len(cells))
		cells = slices.Insert(cells, position, cell{name: inputKey, text: result.GetInput()})
	}
	for i := range cells {
		cells[i].name = inputName(cells[i].name)
	}
	return cells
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
		{text: strings.ToLower(strings.TrimPrefix(result.GetState().String(), "RUN_STATE_"))},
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

// Write adds a result.
func (w *Writer) Write(result *runnelv1.BatchResult) error {
	id := cell{name: "custom_id", text: result.GetCustomId()}
	inputs := w.inputCells(result)
	cells := slices.Concat([]cell{id}, inputs, outcomeCells(result))
	if result.GetStructured() && isObject(result.GetOutput()) {
		for _, field := range members(result.GetOutput()) {
			field.name = "output." + field.name
			cells = append(cells, field)
			w.fields.add(field.name)
		}
	}
	for _, c := range inputs {
		if !w.inputs.add(c.name) && w.spool != nil {
			return fmt.Errorf("the rows have more than %d different columns, too many for CSV; "+
				"fetch the results as JSON Lines", maxColumns)
		}
	}
	w.line.Reset()
	appendObject(&w.line, cells)
	w.line.WriteByte('\n')
	_, err := cmp.Or(w.spooled, w.out).Write(w.line.Bytes())
	return err
}

// Finish writes whatever is still buffered. For CSV that is the whole table.
func (w *Writer) Finish() error {
	if w.spool == nil {
		return w.out.Flush()
	}
	if err := w.spooled.Flush(); err != nil {
		return err
	}
	if _, err := w.spool.Seek(0, io.SeekStart); err != nil {
		return err
	}
	header := slices.Concat([]string{"custom_id"}, w.inputs.list, outcomeColumns, w.fields.list)
	positions := map[string]int{}
	record := make([]string, len(header)) // the header first, and then each row
	for i, name := range header {
		positions[name] = i
		record[i] = escapeFormulas(name, false)
	}
	table := csv.NewWriter(w.out)
	rows := bufio.NewReader(w.spool)
	for {
		if err := table.Write(record); err != nil {
			return err
		}
		line, err := rows.ReadString('\n')
		if errors.Is(err, io.EOF) {
			table.Flush()
			return cmp.Or(table.Error(), w.out.Flush())
		}
		if err != nil {
			return err
		}
		clear(record)
		for _, c := range members(line) {
			if i, ok := positions[c.name]; ok {
				record[i] = escapeFormulas(c.text, i > 0)
			}
		}
	}
}

// Close frees the writer's temporary file.
func (w *Writer) Close() {
	if w.spool != nil {
		_ = w.spool.Close() // nothing in it is wanted any more
	}
}

var number = regexp.MustCompile(`^[-+]?[0-9]+([.,][0-9]+)?([eE][-+]?[0-9]+)?$`)

// TextCell returns a text as a CSV cell that no spreadsheet takes for a formula.
func TextCell(text string) string { return escapeFormulas(text, false) }

// escapeFormulas puts an apostrophe before whatever a spreadsheet could take for a formula.
//
// A spreadsheet that splits at semicolons or tabs does not see the quotes around our cells. For it, a cell also
// begins after each semicolon, tab and line break within the text, so those places are escaped too.
//
// With keepNumber, a number such as -1 is left as it is. That is not safe in the first column, where such a
// spreadsheet reads the number together with the columns that follow.
func escapeFormulas(text string, keepNumber bool) string {
	if keepNumber && number.MatchString(text) {
		return text
	}
	var safe strings.Builder
	for text != "" {
		end := strings.IndexAny(text, ";\t\r\n") + 1
		if end == 0 {
			end = len(text)
		}
		visible := strings.TrimLeftFunc(text[:end], func(c rune) bool {
			return c == '"' || unicode.IsSpace(c) || !unicode.IsGraphic(c)
		})
		if strings.IndexAny(visible, "=+-@＝＋－＠") == 0 {
			safe.WriteByte('\'')
		}
		safe.WriteString(text[:end])
		text = text[end:]
	}
	return safe.String()
}
