package terminal

import (
	"cmp"
	"fmt"
	"strings"
	"text/tabwriter"
)

// Table prints aligned columns. Nothing appears until [Table.Flush].
type Table struct{ columns *tabwriter.Writer }

// NewTable starts a table. Without headings it suits a list of names and values.
func (o *Output) NewTable(headings ...any) Table {
	t := Table{tabwriter.NewWriter(o, 0, 0, 2, ' ', 0)}
	if len(headings) > 0 {
		t.Row(headings...)
	}
	return t
}

// Row adds a line. An empty cell shows a dash, so that awk still finds each column.
func (t Table) Row(cells ...any) {
	line := make([]string, len(cells))
	for i, cell := range cells {
		line[i] = cmp.Or(OneLine(fmt.Sprint(cell)), "-")
	}
	fmt.Fprintln(t.columns, strings.Join(line, "\t"))
}

// Field adds a line with a name and its value, unless the value is empty.
func (t Table) Field(name, value string) {
	if value != "" {
		t.Row(name+":", value)
	}
}

// Flush prints the table.
func (t Table) Flush() error { return t.columns.Flush() }
