package batchfile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/runnel-dev/runnel/internal/batchfile/excel"
)

// openSheet reads the sheet that the options name, or else the only one that fits them.
func openSheet(ctx context.Context, file io.ReaderAt, size int64, opts Options) (*chosenSheet, error) {
	book, err := excel.Open(ctx, file, size)
	if err != nil {
		return nil, err
	}
	defer book.Close()
	chosen := new(chosenSheet)
	var name string
	if opts.Sheet == "" {
		name, chosen.others, err = chooseSheet(ctx, book, opts.needed())
	} else {
		name, err = findSheet(book, opts.Sheet)
	}
	if err != nil {
		return nil, err
	}
	chosen.Sheet, err = book.Read(ctx, name)
	if err != nil {
		return nil, &Mistake{Sheet: name, Message: err.Error()}
	}
	return chosen, nil
}

// chosenSheet is the sheet that holds a batch's rows.
type chosenSheet struct {
	*excel.Sheet
	others []string // the visible sheets with content that were passed over without being asked to
}

func findSheet(book *excel.Book, wanted string) (string, error) {
	var all []string
	for _, tab := range book.Tabs {
		if strings.EqualFold(tab.Name, wanted) { // Excel does not let names differ only by case
			return tab.Name, nil
		}
		all = append(all, tab.Name)
	}
	return "", sheetMistakef("there is no sheet %q, only %q", wanted, all)
}

// chooseSheet returns the only visible sheet with content, or else the only one that has the needed columns.
func chooseSheet(ctx context.Context, book *excel.Book, needed []string) (name string, others []string, err error) {
	var visible, fitting, hidden []string
	for _, tab := range book.Tabs {
		if tab.Hidden {
			hidden = append(hidden, tab.Name)
			continue
		}
		top, err := book.Top(ctx, tab.Name, headerLines)
		if err != nil {
			return "", nil, &Mistake{Sheet: tab.Name, Message: err.Error()}
		}
		if len(top) > 0 {
			visible = append(visible, tab.Name)
		}
		if slices.ContainsFunc(sheetCandidates(top), func(c candidate) bool { return c.names(needed) }) {
			fitting = append(fitting, tab.Name)
		}
	}
	switch {
	case len(fitting) == 1:
		return fitting[0], slices.DeleteFunc(visible, func(name string) bool { return name == fitting[0] }), nil
	case len(fitting) > 1:
		return "", nil, sheetMistakef("the sheets %q all have the columns %q; name the sheet to read", fitting, needed)
	case len(visible) == 1:
		return visible[0], nil, nil // reading it tells which column it lacks
	case len(visible) > 1:
		return "", nil, sheetMistakef("none of the sheets %q has the columns %q; name one to see what it has",
			visible, needed)
	case len(hidden) > 0:
		return "", nil, sheetMistakef("every visible sheet is empty; name one of the hidden sheets %q", hidden)
	}
	return "", nil, errors.New("the workbook is empty")
}

func sheetMistakef(format string, args ...any) error {
	return &Mistake{Message: fmt.Sprintf(format, args...), Setting: SettingSheet}
}

func sheetCandidates(top []excel.Row) (all []candidate) {
	for _, r := range top {
		all = append(all, newCandidate(r.Number, r.Texts))
	}
	return all
}

// sheetRows reads the rows of a sheet.
type sheetRows struct {
	sheet   *chosenSheet
	cursor  *excel.Cursor
	ahead   []excel.Row // rows below the header that were read while it was looked for
	heading heading
	used    []int // the positions of the columns that decide what is run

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
	candidates := sheetCandidates(top)
	// Cells cannot be split in more than one way, so a single cell above a header with its name is a title.
	if len(top) > 1 && len(candidates[0].cells) == 1 && len(candidates[1].cells) > 1 {
		if candidates[1].names(opts.needed()) {
			candidates = candidates[1:]
		}
	}
	header, err := findHeader(candidates, opts.needed(), "row")
	if err != nil {
		return nil, err
	}
	s.skipped = slices.IndexFunc(top, func(r excel.Row) bool { return r.Number == header.line })
	titles := slices.Clone(top[s.skipped].Texts)
	s.ahead = top[s.skipped+1:]
	// A header is as high as the merged cells in it. Its lowest text names a column.
	for len(s.ahead) > 0 && s.ahead[0].MergedFrom > 0 && s.ahead[0].MergedFrom <= header.line {
		titles = overlay(titles, s.ahead[0].Texts)
		s.ahead = s.ahead[1:]
	}
	// As in a CSV file that is saved from the sheet, a column is there if it has content below a blank title.
	header.row = headerRow(header.line, titles)
	for i := len(header.cells); i < min(sheet.WidthBelow(header.line), maxColumns+1); i++ {
		header.cells = append(header.cells, unnamedColumn(i))
	}
	s.heading, err = newHeading(header.row, opts)
	for _, name := range opts.used() {
		s.used = append(s.used, s.heading.index(name))
	}
	return s, cmp.Or(err, s.heading.lacks(opts.needed()))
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
	r, err := s.heading.fill(found.Number, found.Texts)
	for _, fault := range found.Faults {
		isUsed := slices.Contains(s.used, fault.Column)
		switch {
		case isUsed && fault.Uncalculated:
			return r, mistakef(r.line, "the formula in %s has no saved result; "+
				"open the workbook in a spreadsheet, calculate it and save it", fault.Cell)
		case isUsed:
			return r, mistakef(r.line, "the cell %s shows the error %s", fault.Cell, r.cells[fault.Column].text)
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
