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
	// headerLines is how far down a header is looked for.
	headerLines = 30
	// noSeparator reads each line as one cell. A spreadsheet saves a single column without quoting
	// the separators of other locales.
	noSeparator = '\x1f'
)

type csvRows struct {
	lines  *lineReader
	reader *csv.Reader
	header row
	offset int // the lines that reader has not seen
}

func newCSVReader(text io.Reader, separator rune) *csv.Reader {
	reader := csv.NewReader(text)
	reader.Comma, reader.FieldsPerRecord, reader.TrimLeadingSpace = separator, -1, separator != '\t'
	return reader
}

// findHeader returns the widest of the first lines that names all the needed columns, and the
// separator with which it does. Titles and notes above it are narrower, or lack those names.
func findHeader(head []byte, needed []string) (header row, separator rune, err error) {
	var widest row
	for line := 1; line <= headerLines && len(head) > 0; line++ {
		text, rest, _ := bytes.Cut(head, []byte("\n"))
		for _, candidate := range ",;\t|" {
			if len(bytes.TrimSpace(text)) == 0 {
				break
			}
			record, _ := newCSVReader(bytes.NewReader(head), candidate).Read() // a title need not be CSV
			r := headerRow(line, record)
			if len(r.cells) > len(header.cells) && r.lacks(needed) == nil {
				header, separator = r, candidate
				if len(record) == 1 {
					separator = noSeparator
				}
			}
			if len(r.cells) > len(widest.cells) && len(widest.cells) < 2 || len(r.cells) > len(widest.cells) && line == widest.line {
				widest = r
			}
		}
		head = rest
	}
	if header.cells == nil {
		widest.line = max(widest.line, 1)
		header, err = widest, widest.lacks(needed)
	}
	if slices.ContainsFunc(header.cells, func(c cell) bool { return !utf8.ValidString(c.name) || strings.Contains(c.name, "\x00") }) {
		return header, 0, problemf(header.line, notUTF8)
	} else if err != nil {
		return header, 0, err
	}
	return header, separator, header.repeats()
}

func headerRow(line int, record []string) row {
	r := row{line: line}
	for i, name := range record[:filled(record)] {
		if name = strings.TrimSpace(name); name == "" {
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
	header, separator, err := findHeader(head, needed)
	if err != nil {
		return nil, 0, err
	}
	text, skipped := bufio.NewReader(lines), 0
	for range header.line - 1 {
		line, err := text.ReadString('\n')
		if err != nil {
			return nil, 0, err
		} else if strings.Trim(line, ",;|\t\r\n ") != "" {
			skipped++
		}
	}
	c := &csvRows{lines: lines, reader: newCSVReader(text, separator), header: header, offset: header.line - 1}
	_, err = c.reader.Read()
	return c, skipped, err
}

func (c *csvRows) next() (row, error) {
	var record []string
	for filled(record) == 0 {
		var err error
		c.lines.taken = 0
		if record, err = c.reader.Read(); err != nil {
			return row{}, c.explain(err, record)
		}
	}
	line, _ := c.reader.FieldPos(0)
	r, width := row{line: line + c.offset, cells: slices.Clone(c.header.cells)}, len(c.header.cells)
	switch {
	case filled(record) > width:
		return r, problemf(r.line, "there are %d cells, and the header has %d; a cell that holds %q needs quotes around it", filled(record), width, c.reader.Comma)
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
		return problemf(bad.StartLine+c.offset, `a cell holds a " and is not in quotes; put quotes around it and double those within`)
	default:
		return problemf(bad.StartLine+c.offset, `a quote is left open, or one within a cell is not doubled`)
	}
}
