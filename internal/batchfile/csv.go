package batchfile

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
)

const (
	// noSeparator is a separator that no text contains, so that each line is read as one cell. A file of a single
	// column needs it, because a spreadsheet does not quote the separators of other locales in such a file.
	noSeparator = '\x1f'
	// blank is what a line without content consists of.
	blank = ",;|\t\r\n "
)

// csvRows reads the rows of a CSV file.
type csvRows struct {
	records *recordReader
	heading heading
	length  int // of the header's record, with the untitled cells at its end
	used    []string
	charset charset
	skipped int // the lines with content above the header

	// Two mistakes can add up to valid CSV: a quote that is left open, and an inch mark in a later row that closes it.
	// doubtful is the first line where that may have happened.
	doubtful   int
	bareQuotes bool // the file has quotes outside quoted cells, so no program has paired them up

	// A spreadsheet makes every record as long as the header. In any other file, a cell under the header's untitled
	// end is more likely the result of a separator that lacks its quotes.
	firstUntitled   int // the first line with such a cell
	hasShortRecords bool
}

// newCSVRows returns the rows below the header. head is the start of the file.
func newCSVRows(lines *lineReader, head []byte, decoded charset, opts Options) (rows, error) {
	header, err := findHeader(readCandidates(head, opts.needed()), opts.needed(), "line")
	for _, column := range header.cells {
		if strings.Contains(column.name, "\x00") {
			return nil, notUTF8(header.line)
		}
		err = cmp.Or(decoded.check(header.line, column.name), err)
	}
	if err != nil {
		return nil, err
	}
	records := newRecordReader(lines, header.separator)
	c := &csvRows{records: records, length: header.length, used: opts.used(), charset: decoded}
	c.heading, err = newHeading(header.row, opts)
	if err != nil {
		return nil, err
	}
	for range header.line - 1 {
		line, err := c.records.readLine()
		if err != nil {
			return nil, err
		}
		if strings.Trim(line, blank) != "" {
			c.skipped++
		}
	}
	_, err = c.records.read() // the header itself
	return c, err
}

func (c *csvRows) next() (row, error) {
	var found record
	var err error
	for err == nil && filled(found.cells) == 0 {
		found, err = c.records.read()
	}
	width := len(c.heading.cells)
	// In a file of one column, every cell of several lines looks like rows, so that is no proof.
	if errors.Is(err, io.EOF) && c.doubtful > 0 && c.bareQuotes && width > 1 {
		return row{}, closedByInchMark(c.doubtful)
	}
	if errors.Is(err, io.EOF) && c.firstUntitled > 0 && c.hasShortRecords {
		message := fmt.Sprintf("a cell is in a column without a title; give the column one, "+
			"or put quotes around a cell that holds %q", c.records.separator[0])
		return row{}, &Mistake{Line: c.firstUntitled, Message: message} // of the whole file, so that reading stops
	}
	r, repeatsHeader := c.heading.fill(found.line, found.cells)
	if err != nil {
		return r, err
	}
	c.bareQuotes = c.bareQuotes || found.bareQuote
	c.hasShortRecords = c.hasShortRecords || width <= len(found.cells) && len(found.cells) < c.length
	switch {
	case filled(found.cells) > width && len(found.cells) > c.length:
		err = mistakef(r.line, "there are %d cells, and the header has %d; a cell that holds %q needs quotes around it",
			len(found.cells), c.length, c.records.separator[0])
	case filled(found.cells) > width:
		c.firstUntitled = cmp.Or(c.firstUntitled, r.line)
		r.cells = append(r.cells, untitledCells(found.cells, width)...)
		err = r.tellApart(c.used)
	case len(found.cells) < width:
		err = mistakef(r.line, "there are %d cells, and the header has %d", len(found.cells), width)
	}
	if c.mayHoldRows(found) {
		if err != nil {
			return r, closedByInchMark(r.line)
		}
		c.doubtful = cmp.Or(c.doubtful, r.line)
	}
	for _, text := range found.cells {
		err = cmp.Or(c.charset.check(r.line, text), err)
	}
	return r, cmp.Or(err, repeatsHeader)
}

// untitledCells returns a record's cells from an index on, but for the blank ones. Spreadsheets also save columns that
// are blank throughout, and those are no part of the rows.
func untitledCells(record []string, from int) (cells []cell) {
	for i := from; i < len(record); i++ {
		if strings.TrimSpace(record[i]) != "" {
			c := titledColumn("", i)
			c.text = trimCell(record[i])
			cells = append(cells, c)
		}
	}
	return cells
}

// closedByInchMark returns a mistake of the whole file.
func closedByInchMark(line int) error {
	return &Mistake{Line: line, Message: "a quote seems to be left open, and closed by an inch mark in a later row; " +
		"put quotes around each cell that holds a quote, and double those within"}
}

var endsInDigit = regexp.MustCompile(`[0-9]$`)

// mayHoldRows reports whether a record could as well be several rows: a cell of several lines ends in a digit, so
// that its closing quote may be an inch mark, and each of the record's lines has cells enough for a row.
func (c *csvRows) mayHoldRows(found record) bool {
	isCutShort := func(text string) bool { return strings.Contains(text, "\n") && endsInDigit.MatchString(text) }
	width := len(c.heading.cells)
	if c.records.line == found.line || !slices.ContainsFunc(found.cells, isCutShort) {
		return false
	}
	for line := range strings.Lines(strings.Join(found.cells, c.records.separator)) {
		if strings.TrimSpace(line) != "" && strings.Count(line, c.records.separator) < width-1 {
			return false
		}
	}
	return true
}

func (c *csvRows) notices() (all []string) {
	if c.skipped > 0 {
		all = append(all, fmt.Sprintf("skipping what is above the header (lines: %d)", c.skipped))
	}
	if c.doubtful > 0 {
		all = append(all, fmt.Sprintf("line %d: a cell in quotes takes in lines that look like rows; "+
			"check that its quote was not left open", c.doubtful))
	}
	return all
}
