package batchfile

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"
)

// This file finds a CSV file's header and its separator. Spreadsheets often have a title or notes above the header.

// headerLines is how far down a header is looked for.
const headerLines = 30

// candidate is a line of the file, read as if it were the header.
type candidate struct {
	row
	separator rune
	hasGaps   bool // a cell before the last is blank
	lines     int  // more than 1 if a quoted cell contains a line end
}

func (c candidate) names(needed []string) bool { return c.lacks(needed) == nil }

// isBetterThan prefers the candidate that names the needed columns, and after that the one with more cells.
func (c candidate) isBetterThan(other candidate, needed []string) bool {
	if c.names(needed) != other.names(needed) {
		return c.names(needed)
	}
	return len(c.cells) > len(other.cells)
}

// readCandidate reads the line at the start of text with each possible separator, and returns the best result.
// A blank line has no cells.
func readCandidate(text []byte, line int, needed []string) candidate {
	best := candidate{row: row{line: line}, lines: 1}
	first, _, _ := bytes.Cut(text, []byte("\n"))
	if len(bytes.Trim(first, blank)) == 0 {
		return best
	}
	for _, separator := range ",;\t|" {
		record, _ := newCSVReader(bytes.NewReader(text), separator).Read() // a title need not be valid CSV
		c := candidate{
			row:       headerRow(line, record),
			separator: separator,
			hasGaps:   slices.Contains(record[:filled(record)], ""),
			lines:     1 + strings.Count(strings.Join(record, ""), "\n"),
		}
		if len(record) == 1 {
			c.separator = noSeparator
		}
		if c.isBetterThan(best, needed) {
			best = c
		}
	}
	return best
}

// readCandidates returns those of the first headerLines lines that are not blank.
func readCandidates(head []byte, needed []string) []candidate {
	var all []candidate
	for line := 1; line <= headerLines && len(head) > 0; {
		c := readCandidate(head, line, needed)
		if len(c.cells) > 0 {
			all = append(all, c)
		}
		line += c.lines
		for range c.lines {
			_, head, _ = bytes.Cut(head, []byte("\n"))
		}
	}
	return all
}

// findHeader returns the first line that names all the needed columns. What is above it is taken for titles and
// notes. It fails if there is no such line, or if a neighbouring line could as well be the header.
func findHeader(head []byte, needed []string) (header candidate, err error) {
	lines := readCandidates(head, needed)
	at := slices.IndexFunc(lines, func(c candidate) bool { return c.names(needed) })
	if at >= 0 {
		header = lines[at]
		err = ambiguity(lines, at, needed)
	} else {
		header = likeliestHeader(lines)
		err = header.lacks(needed)
	}
	isNotText := func(c cell) bool { return !utf8.ValidString(c.name) || strings.Contains(c.name, "\x00") }
	if slices.ContainsFunc(header.cells, isNotText) {
		return header, problemf(header.line, notUTF8)
	}
	return header, cmp.Or(err, header.repeats())
}

// likeliestHeader picks the line whose columns are shown to the user when none has the needed ones: the first with
// several cells, or else the first.
func likeliestHeader(lines []candidate) candidate {
	if len(lines) == 0 {
		return candidate{row: row{line: 1}}
	}
	at := slices.IndexFunc(lines, func(c candidate) bool { return len(c.cells) > 1 })
	return lines[max(at, 0)]
}

// ambiguity returns an error if lines[at] may be a title above the real header, or a row of data below it.
func ambiguity(lines []candidate, at int, needed []string) error {
	header := lines[at]
	if at+1 < len(lines) && len(header.cells) == 1 {
		below := lines[at+1]
		if len(below.cells) > 1 && below.names(needed) {
			return problemf(header.line, "this or line %d could be the header; remove this line if it is a title, "+
				"or put quotes around line %[1]d if that is a row", below.line)
		}
	}
	if at > 0 && len(header.cells) > 1 {
		above := lines[at-1]
		adjacent := above.line+above.lines == header.line
		sameShape := above.separator == header.separator && len(above.cells) == len(header.cells) && !above.hasGaps
		if adjacent && sameShape {
			return problemf(header.line, "this names the columns %q, but line %d looks like part of the same table; "+
				"correct the header, or remove what is above it", needed, above.line)
		}
	}
	return nil
}

// headerRow turns a record into columns. A column without a name is called after its position, as in "column_3".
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
