package batchfile

import (
	"errors"
	"regexp"
	"strings"
	"unicode/utf8"
)

var placeholder = regexp.MustCompile(`\{\{\s*\.?([^{}"\s][^{}"]*?)\s*\}\}`)

// Template builds a prompt from a row. What a cell holds is never taken for a placeholder.
type Template struct {
	columns []string
	between []string // the text before, between and after the columns
}

// ParseTemplate reads a text in which {{name}} stands for the column of that name.
func ParseTemplate(text string) (*Template, error) {
	t := &Template{between: placeholder.Split(text, -1)}
	for _, match := range placeholder.FindAllStringSubmatch(text, -1) {
		t.columns = append(t.columns, match[1])
	}
	if !utf8.ValidString(text) {
		return nil, errors.New("the template is not UTF-8")
	}
	return t, nil
}

func (t *Template) render(text func(column string) string) string {
	var prompt strings.Builder
	for i, column := range t.columns {
		prompt.WriteString(t.between[i])
		prompt.WriteString(text(column))
	}
	prompt.WriteString(t.between[len(t.columns)])
	return prompt.String()
}
