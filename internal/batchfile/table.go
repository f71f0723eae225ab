package batchfile

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
)

// CSVWithBOM is a format of results: CSV behind a byte-order mark. Excel needs the mark to read the file as UTF-8,
// and many programs take it for a part of the first column's name.
const CSVWithBOM Format = "csv-bom"

// ResultFormats are the formats in which results can be written.
var ResultFormats = []Format{JSONL, CSV, CSVWithBOM, XLSX}

// Extension returns the end of the name of a file of results in this format, with the dot.
func (f Format) Extension() string {
	if f == CSVWithBOM {
		return CSV.Extension()
	}
	return "." + string(f)
}

// ContentType returns the media type of results in this format.
func (f Format) ContentType() string {
	switch f {
	case CSV, CSVWithBOM:
		return "text/csv; charset=utf-8"
	case XLSX:
		return "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"
	}
	return "application/x-ndjson"
}

// table writes rows of named cells in one of ResultFormats.
//
// A header must name the columns of all rows. So for a format that has one, the rows are first written to a
// temporary file as JSON Lines, and nothing reaches out before finish.
type table struct {
	format  Format
	out     *bufio.Writer
	names   *namer
	line    bytes.Buffer
	spool   *os.File // nil for JSON Lines
	spooled *bufio.Writer
	sheet   *sheetLayout // only for a workbook
	notes   []string
}

// newTable returns a table that has the fixed columns. The caller must close it.
func newTable(out io.Writer, format Format, fixed []string) (*table, error) {
	t := &table{format: format, out: bufio.NewWriterSize(out, 64<<10), names: newNamer(fixed)}
	switch format {
	case JSONL:
		return t, nil
	case XLSX:
		t.sheet = &sheetLayout{sizes: map[string]columnSize{}}
	case CSV, CSVWithBOM:
	default:
		return nil, fmt.Errorf("there is no format %q, only %q", format, ResultFormats)
	}
	spool, err := TempFile()
	if err != nil {
		return nil, err
	}
	t.spool = spool
	t.spooled = bufio.NewWriterSize(spool, 64<<10)
	return t, nil
}

// TempFile returns a private file without a name, which is gone once it is closed or the process ends.
func TempFile() (*os.File, error) {
	file, err := os.CreateTemp("", "runnel-batch-")
	if err != nil {
		return nil, err
	}
	return file, os.Remove(file.Name())
}

func (t *table) hasHeader() bool { return t.format != JSONL }

// placeInputs gives an item's own cells their columns in a group. No other column has their values, so it is an
// error if one does not fit.
func (t *table) placeInputs(group *columnGroup, cells []cell) ([]cell, error) {
	for i, c := range cells {
		cells[i].key = c.name
		cells[i].name = t.names.inputName(c.name)
	}
	placed, extra := t.names.place(group, cells)
	if len(extra) > 0 && t.hasHeader() {
		return nil, fmt.Errorf("the rows have more than %d different columns, too many for a table; "+
			"fetch the results as JSON Lines", maxColumns)
	}
	return append(placed, extra...), nil
}

// write adds a row, whose cells have their columns' names.
func (t *table) write(cells []cell) error {
	t.names.endRow()
	if t.sheet != nil {
		if err := t.sheet.measure(cells); err != nil {
			return err
		}
	}
	t.line.Reset()
	appendObject(&t.line, cells)
	t.line.WriteByte('\n')
	_, err := cmp.Or(t.spooled, t.out).Write(t.line.Bytes())
	return err
}

// finish writes whatever is still held back.
func (t *table) finish(header []string) error {
	var err error
	switch t.format {
	case CSV, CSVWithBOM:
		err = t.writeCSV(header)
	case XLSX:
		err = t.writeWorkbook(header)
	}
	if err != nil {
		return err
	}
	return t.out.Flush()
}

// eachRow reads the spooled rows back, each with one cell for every column of the header.
func (t *table) eachRow(header []string, visit func([]cell) error) error {
	if err := t.spooled.Flush(); err != nil {
		return err
	}
	if _, err := t.spool.Seek(0, io.SeekStart); err != nil {
		return err
	}
	positions := make(map[string]int, len(header))
	for i, name := range header {
		positions[name] = i
	}
	cells := make([]cell, len(header))
	lines := bufio.NewReaderSize(t.spool, 64<<10)
	for {
		line, err := lines.ReadString('\n')
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		clear(cells)
		for _, c := range members(line) {
			if i, ok := positions[c.name]; ok {
				cells[i] = c
			}
		}
		if err := visit(cells); err != nil {
			return err
		}
	}
}

func (t *table) close() {
	if t.spool != nil {
		_ = t.spool.Close() // nothing in it is wanted any more
	}
}
