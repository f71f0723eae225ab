package excel

import (
	"cmp"
	"slices"
	"strings"

	"github.com/xuri/excelize/v2"
)

const maxMerges = 2_000_000

// area is a rectangle of cells. Its rows count from 1, its columns from 0, and all four edges belong to it.
type area struct{ top, bottom, left, right int32 }

// parseArea reads a range such as "A2:B7".
func parseArea(cells string) (area, error) {
	first, last, _ := strings.Cut(cells, ":")
	left, top, firstErr := excelize.CellNameToCoordinates(first)
	right, bottom, lastErr := excelize.CellNameToCoordinates(cmp.Or(last, first))
	return area{int32(top), int32(bottom), int32(left - 1), int32(right - 1)}, cmp.Or(firstErr, lastErr)
}

// mergedCell is an area that shows the value of its top left cell.
type mergedCell struct {
	area
	text     string
	isNumber bool
	faults   []Fault
}

// cover blanks the area's other cells in a row. They can still hold values, which nobody sees.
func (m mergedCell) cover(r *Row) {
	first := int(m.left)
	if r.Number == int(m.top) {
		first++
	}
	for i := first; i <= int(m.right) && i < len(r.Texts); i++ {
		r.Texts[i] = ""
	}
	isCovered := func(column int) bool { return column >= first && column <= int(m.right) }
	r.Numbers = slices.DeleteFunc(r.Numbers, isCovered)
	r.Faults = slices.DeleteFunc(r.Faults, func(f Fault) bool { return isCovered(f.Column) })
}

// repeatIn puts the value in a row below the area's first.
func (m mergedCell) repeatIn(r *Row) {
	if r.Number == int(m.top) {
		return
	}
	r.MergedFrom = min(cmp.Or(r.MergedFrom, int(m.top)), int(m.top))
	if m.text == "" && len(m.faults) == 0 {
		return
	}
	r.Texts = append(r.Texts, make([]string, max(0, int(m.left)+1-len(r.Texts)))...)
	r.Texts[m.left] = m.text
	if m.isNumber {
		r.Numbers = append(r.Numbers, int(m.left))
	}
	r.Faults = append(r.Faults, m.faults...)
}
