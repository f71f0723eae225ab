package batchfile

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/runnel-dev/runnel/internal/batchfile/excel"
)

// openSheet reads the sheet that the options name, or else the only one that fits them.
func (in *Input) openSheet(ctx context.Context) (*chosenSheet, error) {
	book, err := excel.Open(ctx, in.file, in.size)
	if err != nil {
		return nil, err
	}
	defer book.Close()
	for _, tab := range book.Tabs {
		in.Sheets = append(in.Sheets, tab.Name)
	}
	opts := in.opts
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
		return nil, sheetFailure(name, err, "")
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
		top, err := topOf(ctx, book, tab.Name, needed)
		if err != nil {
			// It may be the one with the rows, so no other is taken in its place unless the user names that.
			return "", nil, sheetFailure(tab.Name, err, SettingSheet)
		}
		if len(top) > 0 {
			visible = append(visible, tab.Name)
		}
		if hasHeader(top, needed) {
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

func hasHeader(top []excel.Row, needed []string) bool {
	return slices.ContainsFunc(top, func(r excel.Row) bool { return newCandidate(r.Number, r.Texts).names(needed) })
}

// topOf returns the rows of a sheet among which its header must be. Merged cells are known only at a sheet's end, so
// all of it is read only if they could bring the needed titles into one row.
func topOf(ctx context.Context, book *excel.Book, name string, needed []string) ([]excel.Row, error) {
	top, err := book.Top(ctx, name, headerLines)
	isMissing := func(column string) bool { return !hasHeader(top, []string{column}) }
	if err != nil || hasHeader(top, needed) || slices.ContainsFunc(needed, isMissing) {
		return top, err
	}
	sheet, err := book.Read(ctx, name)
	if err != nil {
		return nil, err
	}
	defer sheet.Close()
	return sheet.Rows().Take(headerLines)
}

func sheetMistakef(format string, args ...any) error {
	return &Mistake{Message: fmt.Sprintf(format, args...), Setting: SettingSheet}
}
