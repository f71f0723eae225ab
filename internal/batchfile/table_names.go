package batchfile

import (
	"slices"
	"strconv"
	"strings"

	"golang.org/x/text/cases"
)

// foldCase returns the form that texts share if they differ only by case.
func foldCase(text string) string { return cases.Fold().String(text) }

// namer names a table's columns. No two names differ only by case, because spreadsheets, SQL and PowerShell cannot
// tell such columns apart.
type namer struct {
	fixed []string        // the columns that every row has, in lower case
	taken map[string]bool // the folded names of all columns
	// inRow has the folded names of the current row's cells that found no room in their group. They are forgotten
	// after the row, so that memory does not grow with rows that all have different names.
	inRow map[string]bool
}

func newNamer(fixed []string) *namer {
	n := &namer{fixed: fixed, taken: map[string]bool{}, inRow: map[string]bool{}}
	for _, name := range fixed {
		n.taken[name] = true
	}
	return n
}

// columnGroup is a run of at most maxColumns columns that the rows bring, in the order of their first appearance.
type columnGroup struct {
	header []string
	nameOf map[source]string
}

// source is where a column's values come from: a cell's key, and how many cells before it in a row have that key.
type source struct {
	key    string
	repeat int
}

// inputName returns the name that a column of the input asks for. It gets the prefix "input." if it could
// otherwise be taken for one of the columns that are added to it.
func (n *namer) inputName(name string) string {
	folded := foldCase(name)
	if slices.Contains(n.fixed, folded) || strings.HasPrefix(folded, fieldPrefix) ||
		strings.HasPrefix(folded, "input.") {
		return "input." + name
	}
	return name
}

// place renames a row's cells after their columns, and adds the columns that the group lacks. A source has the same
// column in every row. The cells for which the group has no room are extra; their names are unique within the row.
func (n *namer) place(group *columnGroup, cells []cell) (placed, extra []cell) {
	var unnamed []int
	sources := make([]source, len(cells))
	repeats := map[string]int{}
	for i, c := range cells {
		sources[i] = source{c.key, repeats[c.key]}
		repeats[c.key]++
		if name, ok := group.nameOf[sources[i]]; ok {
			cells[i].name = name
		} else {
			unnamed = append(unnamed, i)
		}
	}
	if len(unnamed) == 0 {
		return cells, nil
	}

	n.claimNames(cells, unnamed)
	if group.nameOf == nil {
		group.nameOf = map[source]string{}
	}
	for _, i := range unnamed[:min(len(unnamed), maxColumns-len(group.header))] {
		name := strings.Clone(cells[i].name) // a part of a row would keep all of the row in memory
		group.header = append(group.header, name)
		group.nameOf[source{strings.Clone(sources[i].key), sources[i].repeat}] = name
		n.taken[foldCase(name)] = true
	}
	for i, c := range cells {
		if _, ok := group.nameOf[sources[i]]; ok {
			placed = append(placed, c)
		} else {
			extra = append(extra, c)
		}
	}
	return placed, extra
}

// claimNames makes the names of the cells at some positions unique, with the suffix _2, _3 and so on. Free names
// are claimed first, so that a suffix never takes the name that another cell has of its own.
func (n *namer) claimNames(cells []cell, positions []int) {
	var clashing []int
	for _, i := range positions {
		if !n.claim(cells[i].name) {
			clashing = append(clashing, i)
		}
	}
	tries := map[string]int{}
	for _, i := range clashing {
		name := cells[i].name
		folded := foldCase(name)
		for !n.claim(cells[i].name) {
			tries[folded]++
			cells[i].name = name + "_" + strconv.Itoa(tries[folded]+1)
		}
	}
}

// claim takes a name for the current row, and reports whether it was free.
func (n *namer) claim(name string) bool {
	folded := foldCase(name)
	if n.taken[folded] || n.inRow[folded] {
		return false
	}
	n.inRow[folded] = true
	return true
}

func (n *namer) endRow() { clear(n.inRow) }
