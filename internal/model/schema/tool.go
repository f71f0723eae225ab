// Package schema adapts JSON Schemas to what each provider accepts. It works on raw JSON, so the
// order of properties and the digits of numbers are kept. An adapted tool schema may allow more
// than the original does, so a call's arguments must be validated against the original.
package schema

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/runnel-dev/runnel/internal/base/rawjson"
)

// Dialect is the part of JSON Schema that one provider accepts.
type Dialect uint8

// The dialects.
const (
	OpenAI Dialect = iota + 1
	Anthropic
	Gemini
)

var (
	anthropicProperty = regexp.MustCompile(`^[a-zA-Z0-9_.-]{1,64}$`)
	anyText           = regexp.MustCompile("")
)

// ForTool returns a tool's schema as a draft 2020-12 object with properties and no combinator at
// its root, or says why there is no such form.
func ForTool(original []byte, d Dialect) (string, error) {
	raw := strings.TrimSpace(string(original))
	if raw == "" || raw == "null" || raw == "true" {
		raw = "{}"
	}
	if raw[0] != '{' || !wellFormed(raw) {
		return "", errors.New("it is not a JSON object")
	}
	root, err := flatten(raw)
	if err != nil {
		return "", err
	}
	if d == Anthropic {
		for _, p := range parse(root.get("properties")) {
			if !anthropicProperty.MatchString(p.key) {
				return "", fmt.Errorf("the provider does not allow the property name %q", p.key)
			}
		}
	}
	return adapt(root.String(), d)
}

// adapt makes the changes that the schemas of tools and of answers both need, and checks the result.
func adapt(raw string, d Dialect) (string, error) {
	raw, err := rewrite(raw, 0, func(o *object) error {
		if ref := unquote(o.get("$ref")); ref != "" && ref[0] != '#' {
			return fmt.Errorf("it refers to another document, %q", ref)
		}
		modernize(o)
		if o.allows("array") && o.get("items") == "" {
			o.set("items", "{}")
		}
		switch d {
		case OpenAI:
			portablePatterns(o)
		case Gemini:
			simplifyForGemini(o)
		}
		return nil
	})
	if err != nil {
		return "", err
	}
	return raw, check(raw)
}

// modernize rewrites the keywords of older drafts, and common mistakes of generators, as draft 2020-12.
func modernize(o *object) {
	o.remove("$schema", "$id")
	for _, key := range []string{"required", "properties", "items", "enum", "description", "additionalProperties"} {
		if o.get(key) == "null" {
			o.remove(key)
		}
	}
	if required := o.get("required"); required == "true" || required == "false" {
		o.remove("required")
	}
	if items := o.get("items"); strings.HasPrefix(items, "[") {
		if len(elements(items)) > 0 {
			o.set("prefixItems", items)
		}
		o.remove("items", "additionalItems")
	}
	for _, pair := range [][2]string{{"exclusiveMinimum", "minimum"}, {"exclusiveMaximum", "maximum"}} {
		// Draft 4 has a flag beside the bound, where later drafts put the bound in the flag's place.
		flag := o.get(pair[0])
		bound := o.get(pair[1])
		if flag == "true" && bound != "" {
			o.set(pair[0], bound)
			o.remove(pair[1])
		} else if flag == "true" || flag == "false" {
			o.remove(pair[0])
		}
	}
}

func simplifyForGemini(o *object) {
	if value := o.get("const"); strings.HasPrefix(value, `"`) {
		o.set("enum", rawjson.Array([]string{value}))
		o.remove("const")
	}
	o.remove("examples", "discriminator")
	describe(o, "const", "format", "exclusiveMinimum", "exclusiveMaximum")
}

// describe moves keywords into the description.
func describe(o *object, keys ...string) {
	for _, key := range keys {
		if value := o.get(key); value != "" {
			o.remove(key)
			o.note(key + ": " + value)
		}
	}
}

// check compiles the schema, because one invalid schema fails the whole request.
func check(raw string) error {
	const location = "urn:schema"
	doc, err := jsonschema.UnmarshalJSON(strings.NewReader(raw))
	if err != nil {
		return err
	}
	c := jsonschema.NewCompiler()
	c.DefaultDraft(jsonschema.Draft2020)
	c.UseLoader(jsonschema.SchemeURLLoader{}) // with no loaders, a reference cannot make us read a file
	// Patterns are not compiled. It is the provider that runs them, and they may use syntax that Go lacks.
	c.UseRegexpEngine(func(string) (jsonschema.Regexp, error) { return anyText, nil })
	err = c.AddResource(location, doc)
	if err == nil {
		_, err = c.Compile(location)
	}
	if err != nil {
		return errors.New(strings.Join(strings.Fields(err.Error()), " "))
	}
	return nil
}
