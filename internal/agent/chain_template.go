package agent

import (
	"errors"
	"strconv"
	"strings"
	"text/template"
)

// chainTemplate is a task's Prompt, Print or Output, parsed as a Go template. Each macro in it has become a call of
// the template function "macro", so what a macro expands to is never parsed as a template.
type chainTemplate struct{ parsed *template.Template }

// parseTemplate returns nil for an empty source.
func parseTemplate(source string) (*chainTemplate, error) {
	if source == "" {
		return nil, nil
	}
	pieces := parseMacros(source)
	for i := 1; i < len(pieces); i += 2 {
		pieces[i] = "{{macro " + strconv.Quote(pieces[i]) + "}}"
	}
	// Parsing only needs the function to exist. render supplies the real one.
	placeholder := template.FuncMap{"macro": new(macroExpander).macro}
	parsed, err := template.New("template").Funcs(placeholder).Parse(strings.Join(pieces, ""))
	if err != nil {
		return nil, err
	}
	return &chainTemplate{parsed}, nil
}

// CheckTemplate returns an error if a text cannot be used as a task's Prompt, Print or Output.
func CheckTemplate(text string) error {
	_, err := parseTemplate(text)
	return err
}

func (t *chainTemplate) render(macros *macroExpander, data any) (string, error) {
	// Many runs share the parsed template, so this run's macros are bound to a copy.
	bound, err := t.parsed.Clone()
	if err != nil {
		return "", err
	}
	bound.Option("missingkey=error").Funcs(template.FuncMap{"macro": macros.macro})
	var out boundedBuilder
	err = bound.Execute(&out, data)
	return strings.ToValidUTF8(out.text.String(), "\uFFFD"), err
}

// boundedBuilder collects a template's result up to a limit. A chain that doubles its text in a loop would otherwise
// use up the worker's memory.
type boundedBuilder struct{ text strings.Builder }

func (b *boundedBuilder) Write(p []byte) (int, error) {
	if b.text.Len()+len(p) > 2*MaxText {
		return 0, errors.New("the template's result is larger than 2 MiB")
	}
	return b.text.Write(p)
}
