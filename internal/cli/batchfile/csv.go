package batchfile

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"
)

const (
	// headerLines is how far down a header is looked for.
	headerLines = 30
	// noSeparator reads each line as one cell. A spreadsheet saves a single column without quoting
	// the separators of other locales.
	noSeparator = '\x1f'
	// blank is what a line without content consists of.
	blank = ",;|\t\r\n "
)

type csvRows struct {
	lines  *lineReader
	text   *bufio.Reader
	reader *csv.Reader // of text, which it takes a line at a time
	line   int         // in a file of one column, the latest line read
	header row
	offset int // the lines that reader has not seen
}

func newCSVReader(text io.Reader, separator rune) *csv.Reader {
	reader := csv.NewReader(text)
	reader.Comma, reader.FieldsPerRecord, reader.TrimLeadingSpace = separator, -1, separator != '\t'
	return reader
}

// reading is one line of a file, taken as a header.
type reading struct {
	row
	separator rune
	gaps      bool // a cell before the last is blank
	lines     int  // more than one if a quoted cell goes on
}

// readLine splits the line at the start of text so that it names the needed columns, if any
// separator does that, and into as many cells as possible.
func readLine(text []byte, line int, needed []string) (best reading) {
	best = reading{row: row{line: line}, lines: 1}
	if first, _, _ := bytes.Cut(text, []byte("\n")); len(bytes.Trim(first, blank)) == 0 {
		return best
	}
	for _, separator := range ",;\t|" {
		record, _ := newCSVReader(bytes.NewReader(text), separator).Read() // a title need not be CSV
		r := reading{
			headerRow(line, record), separator, slices.Contains(record[:filled(record)], ""),
			1 + strings.Count(strings.Join(record, ""), "\n"),
		}
		if len(record) == 1 {
			r.separator = noSeparator
		}
		if fits, fitted := r.lacks(needed) == nil, best.lacks(needed) == nil; fits && !fitted ||
			fits == fitted && len(r.cells) > len(best.cells) {
			best = r
		}
	}
	return best
}

// findHeader returns the first line that names all the needed columns. What is above it is taken
// for titles and notes, unless a neighbour could as well be the header.
func findHeader(head []byte, needed []string) (header reading, err error) {
	var lines []reading
	for line := 1; line <= headerLines && len(head) > 0; {
		r := readLine(head, line, needed)
		line += r.lines
		if len(r.cells) > 0 {
			lines = append(lines, r)
		}
		for range r.lines {
			_, head, _ = bytes.Cut(head, []byte("\n"))
		}
	}
	header.line = 1
	if at := slices.IndexFunc(lines, func(r reading) bool { return r.lacks(needed) == nil }); at >= 0 {
		header, err = lines[at], ambiguity(lines, at, needed)
	} else {
		if len(lines) > 0 {
			header = lines[max(slices.IndexFunc(lines, func(r reading) bool { return len(r.cells) > 1 }), 0)]
		}
		err = header.lacks(needed)
	}
	if slices.ContainsFunc(header.cells, func(c cell) bool {
		return !utf8.ValidString(c.name) || strings.Contains(c.name, "\x00")
	}) {
		return header, problemf(header.line, notUTF8)
	}
	return header, cmp.Or(err, header.repeats())
}

// ambiguity reports a header that may be a title over the real one, or a row under it.
func ambiguity(lines []reading, at int, needed []string) error {
	header := lines[at]
	if at+1 < len(lines) && len(header.cells) == 1 {
		if below := lines[at+1]; len(below.cells) > 1 && below.lacks(needed) == nil {
			return problemf(header.line,
				"this or line %d could be the header; remove this line if it is a title, "+
					"or put quotes around line %[1]d if that is a row", below.line)
		}
	}
	if at > 0 && len(header.cells) > 1 {
		above := lines[at-1]
		if above.line+above.lines == header.line && above.separator == header.separator &&
			len(above.cells) == len(header.cells) && !above.gaps {
			return problemf(header.line,
				"this names the columns %q, but line %d looks like part of the same table; "+
					"correct the header, or remove what is above it", needed, above.line)
		}
	}
	return nil
}

func headerRow(line int, record []string) row {
	r := row{line: line}
	for i, name := range record[:filled(record)] {
		name = strings.TrimSpace(name)
		if name == "" {
			name = fmt.Sprint("column_", i+1)
		}
		r.cells = append(r.cells, newCell(name))
	}
	return r
}

// filled returns the length of a record without the blank cells at its end.
func filled(record []string) int {
	n := len(record)
	for n > 0 && strings.TrimSpace(record[n-1]) == "" {
		n--
	}
	return n
}

func newCSVRows(lines *lineReader, head []byte, needed []string) (rows, int, error) {
	header, err := findHeader(head, needed)
	if err != nil {
		return nil, 0, err
	}
	text, skipped := bufio.NewReader(lines), 0
	for range header.line - 1 {
		line, err := text.ReadString('\n')
		if err != nil {
			return nil, 0, err
		} else if strings.Trim(line, blank) != "" {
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
	_, _, err = c.read()
	return c, skipped, err
}

// read returns the next record and its line. In a file of one column, a line that does not start
// with a quote is the cell as it stands, whatever quotes it holds.
func (c *csvRows) read() (record []string, line int, err error) {
	c.lines.taken = 0
	if start, _ := c.text.Peek(64); c.reader.Comma == noSeparator &&
		!bytes.HasPrefix(bytes.TrimLeft(start, " \t"), []byte(`"`)) {
		text, err := c.text.ReadString('\n')
		c.line, c.offset = c.line+1, c.offset+1
		if errors.Is(err, errRowTooLong) {
			return nil, 0, fmt.Errorf("line %d: %w", c.line, err)
		} else if text != "" && errors.Is(err, io.EOF) {
			err = nil
		}
		return []string{strings.TrimSpace(text)}, c.line, err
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
	r, width := row{line: line, cells: slices.Clone(c.header.cells)}, len(c.header.cells)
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
		r.cells[i].text, headerAgain = text, headerAgain && keyOf(text) == r.cells[i].key
	}
	if headerAgain {
		return r, problemf(r.line, "this repeats the header")
	}
	return r, nil
}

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
