package batchfile

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// This file finds the header of a CSV file or a sheet. Spreadsheets often have a title or notes above it.

// headerLines is how far down a header is looked for.
const headerLines = 30

// candidate is a line of a file or a row of a sheet, read as if it were the header.
type candidate struct {
	row
	separator rune // 0 in a sheet
	hasGaps   bool // a cell before the last is blank
	length    int  // of its record, with the blank cells at the end
	lines     int  // more than 1 if a quoted cell contains a line end
}

func newCandidate(line int, record []string) candidate {
	hasGaps := slices.Contains(record[:filled(record)], "")
	return candidate{row: headerRow(line, record), hasGaps: hasGaps, length: len(record), lines: 1}
}

func (c candidate) names(needed []string) bool { return c.lacks(needed) == nil }

// findHeader returns the first line that names all the needed columns. What is above it is taken for titles and
// notes. It fails if there is no such line, or if a neighbouring line could as well be the header. unit is what a
// line is called.
func findHeader(lines []candidate, needed []string, unit string) (candidate, error) {
	at := slices.IndexFunc(lines, func(c candidate) bool { return c.names(needed) })
	if at < 0 {
		header := likeliestHeader(lines)
		return header, header.lacks(needed)
	}
	return lines[at], ambiguity(lines, at, needed, unit)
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
func ambiguity(lines []candidate, at int, needed []string, unit string) error {
	header := lines[at]
	if at+1 < len(lines) && len(header.cells) == 1 {
		below := lines[at+1]
		if len(below.cells) > 1 && below.names(needed) {
			return mistakef(header.line, "this or line %d could be the header; remove this line if it is a title, "+
				"or put quotes around line %[1]d if that is a row", below.line)
		}
	}
	if at > 0 && len(header.cells) > 1 {
		above := lines[at-1]
		adjacent := above.line+above.lines == header.line
		sameShape := above.separator == header.separator && len(above.cells) == len(header.cells) && !above.hasGaps
		if adjacent && sameShape {
			return mistakef(header.line, "this names the columns %q, but %s %d looks like part of the same table; "+
				"correct the header, or remove what is above it", needed, unit, above.line)
		}
	}
	return nil
}

// headerRow turns a record into columns.
func headerRow(line int, record []string) row {
	r := row{line: line}
	for i, name := range record[:filled(record)] {
		r.cells = append(r.cells, titledColumn(name, i))
	}
	return r
}

// titledColumn returns the column at an index. Without a title, it is called after its position, as in "column_3".
func titledColumn(title string, index int) cell {
	return newCell(cmp.Or(strings.TrimSpace(title), fmt.Sprint("column_", index+1)))
}

// filled returns the length of a record without the blank cells at its end.
func filled(record []string) int {
	n := len(record)
	for n > 0 && strings.TrimSpace(record[n-1]) == "" {
		n--
	}
	return n
}

// heading is the columns of a header, ready to be filled with each record below it.
type heading struct {
	row
	written []string // their keys before repeated ones were told apart
}

func newHeading(header row, opts Options) (heading, error) {
	c := heading{row: header}
	for _, column := range header.cells {
		c.written = append(c.written, column.key)
	}
	return c, header.tellApart(opts.used())
}

// trimCell drops the spaces around a text of one line. In a longer text, indentation may matter.
func trimCell(text string) string {
	if strings.Contains(text, "\n") {
		return text
	}
	return strings.Trim(text, " ")
}

// fill returns a record as a row, without the cells that have no column. It is a mistake if it repeats the header.
func (c heading) fill(line int, record []string) (row, error) {
	r := row{line: line, cells: slices.Clone(c.cells)}
	headerAgain := len(c.cells) > 1 && len(record) >= len(c.cells)
	for i, text := range record[:min(len(record), len(c.cells))] {
		r.cells[i].text = trimCell(text)
		headerAgain = headerAgain && keyOf(text) == c.written[i]
	}
	if headerAgain {
		return r, mistakef(line, "this repeats the header")
	}
	return r, nil
}
