package batchfile

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode/utf8"
)

const (
	// A plain name has no braces, and no quotes but inch marks, so that JSON in a prompt stays text.
	plainName  = `\.?((?:\d"|[^{}"\s])(?:\d"|[^{}"])*?)`
	quotedName = `\.("(?:[^"\\]|\\.)*")`
)

var placeholder = regexp.MustCompile(`\{\{\s*(?:` + quotedName + `|` + plainName + `)\s*\}\}`)

// Template builds a prompt from a row. What a cell holds is never taken for a placeholder.
type Template struct {
	columns []string
	between []string // the text before, between and after the columns
}

// ParseTemplate reads a text in which {{name}} stands for the column of that name. Any name at all can be written as
// a JSON string behind a dot, as in {{."a {b}"}}.
func ParseTemplate(text string) (*Template, error) {
	if !utf8.ValidString(text) {
		return nil, errors.New("the template is not UTF-8")
	}
	t := &Template{between: placeholder.Split(text, -1)}
	for _, match := range placeholder.FindAllStringSubmatch(text, -1) {
		quoted, name := match[1], match[2]
		if quoted != "" && json.Unmarshal([]byte(quoted), &name) != nil {
			return nil, fmt.Errorf("the name in %.60s is not a JSON string", match[0])
		}
		t.columns = append(t.columns, name)
	}
	return t, nil
}

// render returns a row's prompt. It measures it first, since a template can repeat a cell any number of times.
func (t *Template) render(r row) (string, error) {
	pieces := append(make([]string, 0, 2*len(t.columns)+1), t.between[0])
	size := int64(len(t.between[0]))
	for i, column := range t.columns {
		text, after := r.text(column), t.between[i+1]
		pieces = append(pieces, text, after)
		size += int64(len(text) + len(after))
	}
	if size > maxText {
		return "", promptTooLong(r.line, size)
	}
	return strings.Join(pieces, ""), nil
}

// checkQuoting refuses a template that has a column's name in braces where that is no placeholder. A nil one has none.
func (t *Template) checkQuoting(columns []string) error {
	if t == nil {
		return nil
	}
	text := strings.Join(t.between, "\x00")
	for _, name := range columns {
		if name != "" && strings.Contains(text, "{{"+name+"}}") {
			return fmt.Errorf("{{%s}} would stay in the prompts as it is; for that column, write {{.%[1]q}}", name)
		}
	}
	return nil
}
