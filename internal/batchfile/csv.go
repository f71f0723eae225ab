package batchfile

import (
	"bufio"
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"
)

const (
	// noSeparator is a separator that no text contains, so that each line is read as one cell. A file of a single
	// column needs it, because a spreadsheet does not quote the separators of other locales in such a file.
	noSeparator = '\x1f'
	// blank is what a line without content consists of.
	blank = ",;|\t\r\n "
)

// csvRows reads the rows of a CSV file.
//
// In a file of one column, most lines are read straight from text, and only the quoted ones through reader. The two
// can alternate because a csv.Reader uses a bufio.Reader as it is, and reads no further than the end of a record.
type csvRows struct {
	lines  *lineReader
	text   *bufio.Reader
	reader *csv.Reader
	header row
	line   int // the number of the latest line that was read; kept only for a file of one column
	offset int // the number of lines that reader has not seen, and that its line numbers therefore lack
}

func newCSVReader(text io.Reader, separator rune) *csv.Reader {
	reader := csv.NewReader(text)
	reader.Comma = separator
	reader.FieldsPerRecord = -1 // csvRows checks the number, with a better message
	reader.TrimLeadingSpace = separator != '\t'
	return reader
}

// filled returns the length of a record without the blank cells at its end.
func filled(record []string) int {
	n := len(record)
	for n > 0 && strings.TrimSpace(record[n-1]) == "" {
		n--
	}
	return n
}

// newCSVRows returns the rows below the header, and the number of lines with content above it. head is the start
// of the file.
func newCSVRows(lines *lineReader, head []byte, needed []string) (rows, int, error) {
	header, err := findHeader(head, needed)
	if err != nil {
		return nil, 0, err
	}
	text := bufio.NewReader(lines)
	skipped := 0
	for range header.line - 1 {
		line, err := text.ReadString('\n')
		if err != nil {
			return nil, 0, err
		}
		if strings.Trim(line, blank) != "" {
			skipped++
		}
	}
	c := &csvRows{
		lines:  lines,
		text:   text,
		reader: newCSVReader(text, header.separator),
		header: header.row,
		line:   header.line - 1,
		offset: header.line - 1,
	}
	_, _, err = c.read() // the header itself
	return c, skipped, err
}

// read returns the next record and its line. In a file of one column, a line that does not start
// with a quote is the cell as it stands, whatever quotes it holds.
func (c *csvRows) read() (record []string, line int, err error) {
	c.lines.taken = 0
	if c.reader.Comma == noSeparator && !c.atQuote() {
		return c.readBareLine()
	}
	record, err = c.reader.Read()
	if err != nil {
		if bad, ok := errors.AsType[*csv.ParseError](err); ok {
			c.line = bad.Line + c.offset
		}
		return nil, 0, c.explain(err, record)
	}
	line, _ = c.reader.FieldPos(0)
	c.line = line + c.offset + strings.Count(record[0], "\n")
	return record, line + c.offset, nil
}

// atQuote reports whether the next line starts with a quote.
func (c *csvRows) atQuote() bool {
	start, _ := c.text.Peek(64) // less is there near the end of the file
	return bytes.HasPrefix(bytes.TrimLeft(start, " \t"), []byte(`"`))
}

// readBareLine reads a line as a record of one cell.
func (c *csvRows) readBareLine() (record []string, line int, err error) {
	text, err := c.text.ReadString('\n')
	c.line++
	c.offset++
	if errors.Is(err, errRowTooLong) {
		return nil, 0, fmt.Errorf("line %d: %w", c.line, err)
	}
	if text != "" && errors.Is(err, io.EOF) {
		err = nil // the last line has no line end
	}
	return []string{strings.TrimSpace(text)}, c.line, err
}

func (c *csvRows) next() (row, error) {
	var record []string
	var line int
	for filled(record) == 0 {
		var err error
		record, line, err = c.read()
		if err != nil {
			return row{}, err
		}
	}
	r := row{line: line, cells: slices.Clone(c.header.cells)}
	width := len(c.header.cells)
	switch {
	case filled(record) > width:
		return r, problemf(r.line,
			"there are %d cells, and the header has %d; a cell that holds %q needs quotes around it",
			filled(record), width, c.reader.Comma)
	case len(record) < width:
		return r, problemf(r.line, "there are %d cells, and the header has %d", len(record), width)
	}
	headerAgain := width > 1
	for i := range r.cells {
		text := record[i]
		if !utf8.ValidString(text) {
			return r, problemf(r.line, notUTF8)
		}
		if !strings.Contains(text, "\n") { // in a longer text, indentation may matter
			text = strings.Trim(text, " ")
		}
		r.cells[i].text = text
		headerAgain = headerAgain && keyOf(text) == r.cells[i].key
	}
	if headerAgain {
		return r, problemf(r.line, "this repeats the header")
	}
	return r, nil
}

// explain puts an error of the CSV reader into words that say how to mend the file.
func (c *csvRows) explain(err error, partial []string) error {
	bad, malformed := errors.AsType[*csv.ParseError](err)
	switch {
	case errors.Is(err, errRowTooLong) && len(partial) > 0:
		line, _ := c.reader.FieldPos(0)
		return fmt.Errorf("line %d: %w; is a quote left open?", line+c.offset, err)
	case !malformed:
		return err
	case errors.Is(err, csv.ErrBareQuote):
		return problemf(bad.StartLine+c.offset,
			`a cell holds a " and is not in quotes; put quotes around it and double those within`)
	default:
		return problemf(bad.StartLine+c.offset, `a quote is left open, or one within a cell is not doubled`)
	}
}
