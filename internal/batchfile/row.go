package batchfile

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/tidwall/gjson"
)

// The keys of the columns "custom_id" and "input", which are the only ones that Runnel itself reads.
const (
	idKey    = "customid"
	inputKey = "input"
)

// keyOf returns the form in which columns' names are compared. "Custom ID", "custom-id" and "customId" have one key.
func keyOf(name string) string {
	return strings.Map(func(c rune) rune {
		if unicode.IsSpace(c) || c == '_' || c == '-' {
			return -1
		}
		return unicode.ToLower(c)
	}, name)
}

// cell is a named value.
type cell struct {
	name, key string
	text      string
	json      string // the value as JSON; empty if it is only text
}

// newCell returns an empty cell for a column of the input. Every spelling of "input" gets that exact name.
func newCell(name string) cell {
	c := cell{name: name, key: keyOf(name)}
	if c.key == inputKey {
		c.name = inputKey
	}
	return c
}

// members returns the members of a valid JSON object, in order. null is empty text, and anything
// else but a string is the text that it is written as.
func members(object string) (cells []cell) {
	gjson.Parse(object).ForEach(func(name, value gjson.Result) bool {
		c := cell{name: name.Str, text: value.Str, json: value.Raw}
		if value.Type != gjson.String && value.Type != gjson.Null {
			c.text = value.Raw
		}
		cells = append(cells, c)
		return true
	})
	return cells
}

// appendObject appends cells as a JSON object on one line. An item's digest covers these bytes, and a batch that is
// submitted again under its request ID must have the same digest, so their escaping and spacing must not change.
func appendObject(b *bytes.Buffer, cells []cell) {
	encoder := json.NewEncoder(b)
	encoder.SetEscapeHTML(false)
	put := func(value any, then byte) {
		_ = encoder.Encode(value) // a string, or JSON that has been checked
		b.Truncate(b.Len() - 1)
		b.WriteByte(then)
	}
	b.WriteByte('{')
	for _, c := range cells {
		put(c.name, ':')
		if c.json == "" {
			put(c.text, ',')
		} else {
			put(json.RawMessage(c.json), ',')
		}
	}
	b.Truncate(b.Len() - min(len(cells), 1))
	b.WriteByte('}')
}

type row struct {
	line  int // or, in a sheet, the row's number
	cells []cell
}

// index returns the position of a column, or -1. Of two that differ only in spelling, the exact one wins.
func (r row) index(name string) int {
	if i := slices.IndexFunc(r.cells, func(c cell) bool { return c.name == name }); i >= 0 {
		return i
	}
	key := keyOf(name)
	return slices.IndexFunc(r.cells, func(c cell) bool { return c.key == key })
}

// text returns the text in a column, or "" if there is no such column.
func (r row) text(name string) string {
	if i := r.index(name); i >= 0 {
		return r.cells[i].text
	}
	return ""
}

// columns returns the names of a row's cells, but for its ID.
func (r row) columns() (all []string) {
	for _, c := range r.cells {
		if c.key != idKey {
			all = append(all, c.name)
		}
	}
	return all
}

// lacks returns a mistake that names the first of the needed columns that a row does not have, or nil.
func (r row) lacks(needed []string) error {
	for _, name := range needed {
		if r.index(name) >= 0 {
			continue
		}
		var have []string
		for _, c := range r.cells[:min(len(r.cells), 20)] {
			have = append(have, c.name)
		}
		mistake := mistakef(r.line, "there is no column %q, only %.40q", name, have)
		mistake.columns = r.columns()
		if name == inputKey {
			mistake.Message += "; rename one, or build the prompt with a template"
			mistake.Setting = SettingTemplate
		}
		return mistake
	}
	return nil
}

// tellApart gives each column a name of its own: a second "Notes" becomes "Notes_2". It returns a mistake if there
// are too many columns, or if a used name could mean more than one.
func (r row) tellApart(used []string) error {
	if len(r.cells) > maxColumns {
		return mistakef(r.line, "there are more than %d columns", maxColumns)
	}
	keys := make(map[string]int, len(r.cells)) // how many columns have each
	for _, c := range r.cells {
		keys[c.key]++
	}
	if len(keys) == len(r.cells) {
		return nil
	}
	for _, name := range used {
		key := keyOf(name)
		if keys[key] > 1 && (key == idKey || r.count(name) != 1) {
			return mistakef(r.line, "two columns are named %.40q; rename one", name)
		}
	}
	seen := make(map[string]int, len(r.cells)) // for each name, the last number that was tried after it
	for i, c := range r.cells {
		seen[c.name]++
		if seen[c.name] == 1 {
			continue
		}
		for keys[keyOf(fmt.Sprint(c.name, "_", seen[c.name]))] > 0 {
			seen[c.name]++
		}
		r.cells[i].name = fmt.Sprint(c.name, "_", seen[c.name])
		r.cells[i].key = keyOf(r.cells[i].name)
		keys[r.cells[i].key]++
	}
	return nil
}

// count returns how many columns have exactly this name.
func (r row) count(name string) (n int) {
	for _, c := range r.cells {
		if c.name == name {
			n++
		}
	}
	return n
}
