package batchfile

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/runnel-dev/runnel/internal/batchfile/excel"
)

// sheetRows reads the rows of a sheet.
type sheetRows struct {
	sheet   *chosenSheet
	cursor  *excel.Cursor
	ahead   []excel.Row // rows below the header that were read while it was looked for
	heading heading
	columns []int // where in the sheet each of the heading's columns is
	used    []int // where those are that decide what is run

	skipped, hidden, uncalculated int
}

func newSheetRows(sheet *chosenSheet, opts Options) (rows, error) {
	s := &sheetRows{sheet: sheet, cursor: sheet.Rows()}
	top, err := s.cursor.Take(headerLines)
	if err != nil {
		return nil, err
	}
	if len(top) == 0 {
		return nil, errors.New("it is empty")
	}
	header, err := findHeader(sheetCandidates(top, opts.needed()), opts.needed(), "row")
	if err != nil {
		return nil, err
	}
	s.skipped = slices.IndexFunc(top, func(r excel.Row) bool { return r.Number == header.line })
	titles := slices.Clone(top[s.skipped].Texts)
	s.ahead = top[s.skipped+1:]
	lower := lowerHeaderRows(header, s.ahead, opts.needed())
	for _, r := range s.ahead[:lower] {
		titles = overlay(titles, r.Texts) // the lowest text names a column
	}
	s.ahead = s.ahead[lower:]
	// A column is left out only if it has neither a title nor content.
	s.columns = sheet.ColumnsUsedFrom(header.line)
	for i, title := range titles {
		if title != "" {
			s.columns = append(s.columns, i) // a merged title may come from the row above
		}
	}
	slices.Sort(s.columns)
	s.columns = slices.Compact(s.columns)
	header.cells = nil
	for i, title := range s.pick(titles) {
		header.cells = append(header.cells, titledColumn(title, s.columns[i]))
	}
	s.heading, err = newHeading(header.row, opts)
	for _, name := range opts.used() {
		if i := s.heading.index(name); i >= 0 {
			s.used = append(s.used, s.columns[i])
		}
	}
	return s, cmp.Or(err, s.heading.lacks(opts.needed()))
}

// maxLowerRows is how many rows a header is taken to have below its first, if only other columns suggest it.
const maxLowerRows = 2

// lowerHeaderRows returns how many of the rows below a header are part of it. A header is as high as the merged cells
// in it. But a cell that is much higher, or that reaches the table's end, is a label or a margin beside the table.
// Then only the needed titles tell the height.
func lowerHeaderRows(header candidate, below []excel.Row, needed []string) int {
	joined := 0
	for joined < len(below) && below[joined].MergedFrom > 0 && below[joined].MergedFrom <= header.line {
		joined++
	}
	if joined <= maxLowerRows && joined < len(below) {
		return joined
	}
	for i, r := range below[:joined] {
		lower := headerRow(r.Number, r.Texts)
		if !slices.ContainsFunc(needed, func(name string) bool { return lower.index(name) == header.index(name) }) {
			return i
		}
	}
	return joined
}

// sheetCandidates returns the rows that could be the header. A lone cell is not, if the row below it is wider and
// has the needed columns: it is a title that happens to be a column's name.
func sheetCandidates(top []excel.Row, needed []string) (all []candidate) {
	count := func(r excel.Row) int {
		return len(slices.DeleteFunc(slices.Clone(r.Texts), func(text string) bool { return text == "" }))
	}
	for i, r := range top {
		c := newCandidate(r.Number, r.Texts)
		if i > 0 && count(top[i-1]) == 1 && count(r) > 1 && c.names(needed) {
			all = all[:len(all)-1]
		}
		all = append(all, c)
	}
	return all
}

// pick returns the texts of a row that are in the sheet's columns.
func (s *sheetRows) pick(texts []string) []string {
	picked := make([]string, len(s.columns))
	for i, column := range s.columns {
		if column < len(texts) {
			picked[i] = texts[column]
		}
	}
	return picked
}

// overlay replaces texts with those of lower that are not blank.
func overlay(texts, lower []string) []string {
	texts = append(texts, make([]string, max(0, len(lower)-len(texts)))...)
	for i, text := range lower {
		texts[i] = cmp.Or(strings.TrimSpace(text), texts[i])
	}
	return texts
}

func (s *sheetRows) next() (row, error) {
	if len(s.ahead) == 0 {
		found, err := s.cursor.Next()
		if err != nil {
			return row{}, err
		}
		s.ahead = append(s.ahead, found)
	}
	found := s.ahead[0]
	s.ahead = s.ahead[1:]
	if found.Hidden {
		s.hidden++
	}
	r, err := s.heading.fill(found.Number, s.pick(found.Texts))
	for _, column := range found.Numbers {
		if i, ok := slices.BinarySearch(s.columns, column); ok {
			r.cells[i].json = r.cells[i].text
		}
	}
	for _, fault := range found.Faults {
		isUsed := slices.Contains(s.used, fault.Column)
		switch {
		case isUsed && fault.Uncalculated:
			return r, mistakef(r.line, "the formula in %s has no saved result; "+
				"open the workbook in a spreadsheet, calculate it and save it", fault.Cell)
		case isUsed:
			return r, mistakef(r.line, "the cell %s shows the error %s", fault.Cell, found.Texts[fault.Column])
		case fault.Uncalculated:
			s.uncalculated++
		}
	}
	return r, err
}

func (s *sheetRows) notices() (all []string) {
	if len(s.sheet.others) > 0 {
		all = append(all, fmt.Sprintf("reading the sheet %q, since %q lack its columns", s.sheet.Name, s.sheet.others))
	}
	if s.skipped > 0 {
		all = append(all, fmt.Sprintf("skipping what is above the header (rows: %d)", s.skipped))
	}
	if s.hidden > 0 {
		all = append(all, fmt.Sprintf("hidden and filtered rows are run like the others (rows: %d)", s.hidden))
	}
	if s.uncalculated > 0 {
		all = append(all, fmt.Sprintf("formulas without a saved result are blank in the results (cells: %d)",
			s.uncalculated))
	}
	return all
}
