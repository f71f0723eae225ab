package batchfile

import (
	"io"
	"slices"
	"strconv"
	"strings"
)

// differenceTable writes the rows in which two batches differ.
type differenceTable struct {
	*table
	inputs columnGroup
	added  []string // the columns behind the input's own
	graded bool
}

// newDifferenceTable returns a table that the caller must close. graded adds the columns a.correct and b.correct.
func newDifferenceTable(out io.Writer, format Format, columns []string, graded bool) (*differenceTable, error) {
	d := &differenceTable{graded: graded}
	for _, c := range d.addedCells([2]*joinedItem{{}, {}}, Difference{}) {
		d.added = append(d.added, c.name)
	}
	var err error
	d.table, err = newTable(out, format, append([]string{"custom_id"}, d.added...))
	if err != nil {
		return nil, err
	}
	if _, err := d.placeInputs(&d.inputs, emptyCells(columns)); err != nil {
		d.close()
		return nil, err
	}
	return d, nil
}

// addedCells returns what is said of a row, with the two batches' values side by side.
func (d *differenceTable) addedCells(items [2]*joinedItem, difference Difference) []cell {
	var fields []string
	for _, field := range difference.Fields {
		fields = append(fields, field.Name)
	}
	cells := []cell{{name: "difference", text: difference.Kind}, {name: "fields", text: strings.Join(fields, ", ")}}
	ofA := d.itemCells(items[0])
	ofB := d.itemCells(items[1])
	for i := range ofA {
		ofA[i].name = "a." + ofA[i].name
		ofB[i].name = "b." + ofB[i].name
		cells = append(cells, ofA[i], ofB[i])
	}
	return cells
}

func (d *differenceTable) itemCells(item *joinedItem) []cell {
	outcome := outcomeOf(item)
	cells := []cell{{name: "output", text: outcome.Output}}
	if d.graded {
		correct := cell{name: "correct", json: "null"}
		if item.correct != nil {
			correct.json = strconv.FormatBool(*item.correct)
		}
		cells = append(cells, correct)
	}
	return append(cells,
		cell{name: "state", text: outcome.State},
		cell{name: "error", text: outcome.Error},
		cell{name: "model", text: item.result.GetModel()},
		cell{name: "run_id", text: item.result.GetRunId()},
	)
}

// add writes a row with the input of A, and with those columns that only B has.
func (d *differenceTable) add(items [2]*joinedItem, difference Difference) error {
	inputs := slices.Clone(items[0].inputs)
	inA := make(map[string]bool, len(inputs))
	for _, c := range inputs {
		inA[c.name] = true
	}
	for _, c := range items[1].inputs {
		if !inA[c.name] {
			inputs = append(inputs, c)
		}
	}
	inputs, err := d.placeInputs(&d.inputs, inputs)
	if err != nil {
		return err
	}
	id := cell{name: "custom_id", text: difference.CustomID}
	return d.write(slices.Concat([]cell{id}, inputs, d.addedCells(items, difference)))
}

func (d *differenceTable) header() []string {
	return slices.Concat([]string{"custom_id"}, d.inputs.header, d.added)
}
