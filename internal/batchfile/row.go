package batchfile

import (
	"bytes"
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/tidwall/gjson"

	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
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
	line  int
	cells []cell
}

// find returns the cell of a column. Of two that differ only in spelling, the exact one wins.
func (r row) find(name string) (cell, bool) {
	i := slices.IndexFunc(r.cells, func(c cell) bool { return c.name == name })
	if i < 0 {
		key := keyOf(name)
		i = slices.IndexFunc(r.cells, func(c cell) bool { return c.key == key })
		if i < 0 {
			return cell{}, false
		}
	}
	return r.cells[i], true
}

// needed returns the columns that every row must have.
func (o Options) needed() []string {
	if o.Template == nil {
		return append([]string{inputKey}, o.Variables...)
	}
	return slices.Concat(o.Template.columns, o.Variables)
}

// lacks returns a problem that names the first of the needed columns that a row does not have, or nil.
func (r row) lacks(needed []string) error {
	for _, name := range needed {
		if _, ok := r.find(name); ok {
			continue
		}
		var have []string
		for _, c := range r.cells[:min(len(r.cells), 20)] {
			have = append(have, c.name)
		}
		hint := ""
		if name == inputKey {
			hint = `; rename one, or build the prompt with --template "… {{column}} …"`
		}
		return problemf(r.line, "there is no column %q, only %.40q%s", name, have, hint)
	}
	return nil
}

// repeats returns a problem if two columns cannot be told apart, or if there are too many.
func (r row) repeats() error {
	seen := make(map[string]bool, len(r.cells))
	for _, c := range r.cells {
		name := c.name
		if c.key == idKey {
			name = "custom_id"
		}
		if seen[name] {
			return problemf(r.line, "two columns are named %.40q", name)
		}
		seen[name] = true
	}
	if len(r.cells) > maxColumns {
		return problemf(r.line, "there are more than %d columns", maxColumns)
	}
	return nil
}

// item turns the row with a given number, counting from 1, into an item.
func (r row) item(number int64, opts Options) (*runnelv1.BatchItem, error) {
	if err := r.lacks(opts.needed()); err != nil {
		return nil, err
	}
	text := func(name string) string {
		c, _ := r.find(name)
		return c.text
	}
	item := &runnelv1.BatchItem{CustomId: strings.TrimSpace(text("custom_id")), Input: text(inputKey)}
	if item.GetCustomId() == "" {
		item.CustomId = strconv.FormatInt(number, 10)
	}
	prompted := []string{inputKey} // the columns that the prompt is made of
	if opts.Template != nil {
		item.Input = opts.Template.render(text)
		prompted = opts.Template.columns
	}
	variableBytes := 0
	if len(opts.Variables) > 0 {
		item.Variables = map[string]string{}
		for _, name := range opts.Variables {
			item.Variables[name] = text(name)
			variableBytes += len(name) + len(text(name))
		}
	}
	// The results carry the ID and the input anyway, so the metadata need not.
	kept := slices.DeleteFunc(slices.Clone(r.cells), func(c cell) bool {
		return c.key == idKey || c.key == inputKey && opts.Template == nil
	})
	if len(kept) > 0 {
		var metadata bytes.Buffer
		appendObject(&metadata, kept)
		item.MetadataJson = metadata.String()
	}

	switch {
	case !slices.ContainsFunc(prompted, func(name string) bool { return strings.TrimSpace(text(name)) != "" }):
		return nil, problemf(r.line, "there is nothing under %s, so the row has no prompt",
			strings.Join(prompted, " or "))
	case len(item.GetCustomId()) > maxID || strings.ContainsFunc(item.GetCustomId(), unicode.IsControl):
		return nil, problemf(r.line, "the custom_id %.40q must be at most %d bytes, without control characters",
			item.GetCustomId(), maxID)
	case len(item.GetInput()) > maxText:
		return nil, problemf(r.line, "the prompt is %d bytes, over the limit of 1 MiB", len(item.GetInput()))
	case len(item.GetMetadataJson()) > maxText:
		return nil, problemf(r.line, "the other columns are %d bytes, over the limit of 1 MiB",
			len(item.GetMetadataJson()))
	case variableBytes > maxValues:
		return nil, problemf(r.line, "the variables are %d bytes, over the limit of 512 KiB", variableBytes)
	}
	return item, nil
}
