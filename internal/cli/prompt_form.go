package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/runnel-dev/runnel/internal/cli/terminal"
)

// This file fills in the forms of an MCP server's input request, a field at a time. A form has a message, and a
// JSON Schema of simple fields under "requestedSchema".

// fillForms returns the answer to an input request as JSON. The request is one form, or an object of several
// forms by ID, and the answer has the same shape.
func (p prompter) fillForms(ctx context.Context, request gjson.Result) (string, error) {
	if request.Get("message").Type == gjson.String {
		return p.fillForm(ctx, request)
	}
	var members []string
	for id, form := range request.ForEach {
		values, err := p.fillForm(ctx, form)
		if err != nil {
			return "", err
		}
		members = append(members, id.Raw+":"+values)
	}
	return "{" + strings.Join(members, ",") + "}", nil
}

func (p prompter) fillForm(ctx context.Context, form gjson.Result) (string, error) {
	introduction := form.Get("message").String() + "\n" + form.Get("url").String()
	p.out.Printf("%s\n", terminal.Indent(introduction, "  "))
	if err := p.confirm(ctx, "Answer it?"); err != nil {
		return "", err
	}
	var members []string
	requiredNames := form.Get("requestedSchema.required").Array()
	for name, schema := range form.Get("requestedSchema.properties").ForEach {
		required := slices.ContainsFunc(requiredNames, func(r gjson.Result) bool { return r.Str == name.Str })
		value, err := p.fillField(ctx, formField{name: name.Str, schema: schema, required: required})
		if err != nil {
			return "", err
		}
		if value != "" {
			members = append(members, name.Raw+":"+value)
		}
	}
	return "{" + strings.Join(members, ",") + "}", nil
}

// fillField prompts until the line suits the field, and returns its value as JSON. An empty line gives the
// field's default, or "" for an optional field that has none.
func (p prompter) fillField(ctx context.Context, field formField) (string, error) {
	defaultValue := field.schema.Get("default").Raw
	for {
		line, err := p.keyboard.ReadLine(ctx, "  "+field.prompt())
		if err != nil {
			return "", err
		}
		if line == "" && (defaultValue != "" || !field.required) {
			return defaultValue, nil
		}
		if value, ok := field.parse(line); ok {
			return value, nil
		}
	}
}

type formField struct {
	name     string
	schema   gjson.Result
	required bool
}

// prompt returns a line such as "Seat: where you sit (12A, 12B; optional):".
func (f formField) prompt() string {
	label := cmp.Or(f.schema.Get("title").Str, f.name)
	if description := f.schema.Get("description").Str; description != "" {
		label += ": " + description
	}
	hint := cmp.Or(strings.Join(f.choices(), ", "), f.schema.Get("type").Str, "text")
	if defaultValue := f.schema.Get("default"); defaultValue.Exists() {
		hint += "; default " + defaultValue.String()
	} else if !f.required {
		hint += "; optional"
	}
	return terminal.OneLine(fmt.Sprintf("%s (%s):", label, hint))
}

// choices returns the values that the field, or each item of it, is limited to. It is nil if there is no such limit.
func (f formField) choices() []string {
	var choices []string
	for _, path := range []string{"enum", "oneOf.#.const", "items.enum", "items.anyOf.#.const"} {
		for _, choice := range f.schema.Get(path).Array() {
			choices = append(choices, choice.String())
		}
	}
	return choices
}

func (f formField) allows(text string) bool {
	choices := f.choices()
	return text != "" && (choices == nil || slices.Contains(choices, text))
}

// parse turns a typed line into JSON of the field's type. A number keeps the digits that were typed.
func (f formField) parse(line string) (value string, ok bool) {
	switch f.schema.Get("type").Str {
	case "boolean":
		return parseBoolean(line)
	case "number":
		return line, isJSONNumber(line) && f.allows(line)
	case "integer":
		return line, isJSONNumber(line) && f.allows(line) && !strings.ContainsAny(line, ".eE")
	case "array":
		items := strings.Split(line, ",")
		for i := range items {
			items[i] = strings.TrimSpace(items[i])
			if !f.allows(items[i]) {
				return "", false
			}
		}
		data, _ := json.Marshal(items) // strings always encode
		return string(data), true
	}
	data, _ := json.Marshal(line) // a string always encodes
	return string(data), f.allows(line)
}

func parseBoolean(line string) (value string, ok bool) {
	switch strings.ToLower(line) {
	case "y", "yes", "true":
		return "true", true
	case "n", "no", "false":
		return "false", true
	}
	return "", false
}

func isJSONNumber(text string) bool {
	return json.Valid([]byte(text)) && gjson.Parse(text).Type == gjson.Number
}
