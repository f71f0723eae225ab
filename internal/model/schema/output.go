package schema

import (
	"errors"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

// Output is an answer's schema as a provider takes it.
type Output struct {
	JSON   string // "" if the provider cannot take it, and it has to go in the system text
	Strict bool   // the schema is one that OpenAI's strict mode can enforce
}

// ForOutput adapts the schema of an answer.
func ForOutput(original []byte, d Dialect) Output {
	if len(original) == 0 {
		return Output{}
	}
	key := outputKey{string(original), d}
	out, ok := outputs.get(key)
	if !ok {
		out = adaptOutput(strings.TrimSpace(key.schema), d)
		outputs.put(key, out)
	}
	return out
}

var errUnsupported = errors.New("the provider cannot enforce the schema")

func adaptOutput(raw string, d Dialect) Output {
	if !strings.HasPrefix(raw, "{") || !wellFormed(raw) {
		return Output{}
	}
	raw, err := adapt(raw, d)
	if err != nil {
		return Output{}
	}
	switch root := parse(raw); d {
	case OpenAI:
		if root.get("type") != `"object"` || root.get("properties") == "" ||
			has(root, "oneOf", "anyOf", "allOf", "enum", "not") {
			return Output{}
		}
		_, err = rewrite(raw, 0, strictForOpenAI)
		return Output{JSON: raw, Strict: err == nil}
	case Anthropic:
		if recursive(root) {
			return Output{}
		}
		raw, err = rewrite(raw, 0, closeForAnthropic)
		if err != nil || tooComplexForAnthropic(raw) {
			return Output{}
		}
	case Gemini:
		if recursive(root) {
			return Output{}
		}
		raw, _ = rewrite(raw, 0, func(o *object) error { // adapt has checked its depth
			stripReference(o)
			return nil
		})
	}
	return Output{JSON: raw}
}

func has(o object, keys ...string) bool {
	return slices.ContainsFunc(o, func(m member) bool { return slices.Contains(keys, m.key) })
}

var (
	// structural are the keywords that both OpenAI and Anthropic can enforce.
	structural = []string{"type", "properties", "required", "additionalProperties", "items", "enum", "const", "anyOf",
		"$ref", "$defs", "definitions", "description", "title"}
	openAIBounds = []string{
		"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minItems", "maxItems",
	}
)

// strictForOpenAI fails on anything that strict mode might reject. It changes nothing, since making
// optional properties required would change the answers.
func strictForOpenAI(o *object) error {
	for _, m := range *o {
		if !slices.Contains(structural, m.key) && !slices.Contains(openAIBounds, m.key) {
			return errUnsupported
		}
	}
	if !has(*o, "type", "anyOf", "$ref") || has(*o, "$ref") && len(*o) > 1 {
		return errUnsupported
	}
	if !o.allows("object") {
		return nil
	}
	var names, required []string
	for _, p := range parse(o.get("properties")) {
		names = append(names, p.key)
	}
	for _, name := range elements(o.get("required")) {
		required = append(required, unquote(name))
	}
	slices.Sort(names)
	slices.Sort(required)
	if o.get("additionalProperties") != "false" || !has(*o, "properties") || !slices.Equal(names, required) {
		return errUnsupported
	}
	return nil
}

// stripReference drops the keywords beside a $ref, except for definitions. It leaves any other schema alone.
func stripReference(o *object) {
	if !has(*o, "$ref") {
		return
	}
	*o = slices.DeleteFunc(*o, func(m member) bool {
		return m.key != "$ref" && m.key != "$defs" && m.key != "definitions"
	})
}

// closeForAnthropic sets additionalProperties to false on objects, as Anthropic demands, and moves constraints into
// descriptions. It fails where that would forbid the very content that the schema asks for, as in a map.
func closeForAnthropic(o *object) error {
	if has(*o, "$ref") {
		stripReference(o)
		return nil
	}
	if branches := o.get("oneOf"); branches != "" && !has(*o, "anyOf") {
		o.remove("oneOf")
		o.set("anyOf", branches)
	}
	if !has(*o, "type", "anyOf", "enum", "const") || has(*o, "allOf", "patternProperties", "prefixItems") {
		return errUnsupported
	}
	if o.allows("object") {
		extra := o.get("additionalProperties")
		if !has(*o, "properties") || has(*o, "anyOf") || extra != "" && extra != "false" {
			return errUnsupported
		}
		o.set("additionalProperties", "false")
	}
	if has(*o, "anyOf") && has(*o, "items") {
		return errUnsupported
	}
	for _, value := range append(elements(o.get("enum")), o.get("const")) {
		if strings.HasPrefix(value, "{") || strings.HasPrefix(value, "[") {
			return errUnsupported
		}
	}
	if has(*o, "anyOf", "enum", "const") { // Anthropic refuses a type beside these, which imply it anyway
		o.remove("type")
	}
	var others []string
	for _, m := range *o {
		if !slices.Contains(structural, m.key) {
			others = append(others, m.key)
		}
	}
	if len(others) > maxBranches {
		return errUnsupported
	}
	describe(o, others...)
	return nil
}

// tooComplexForAnthropic reports whether a schema is past the limits of what Anthropic compiles.
func tooComplexForAnthropic(raw string) bool {
	const maxOptional, maxUnions = 24, 16
	optional, unions := 0, 0
	_, _ = rewrite(raw, 0, func(o *object) error { // adapt has checked its depth
		optional += max(0, len(parse(o.get("properties")))-len(elements(o.get("required"))))
		if has(*o, "anyOf") || len(elements(o.get("type"))) > 1 {
			unions++
		}
		return nil
	})
	return optional > maxOptional || unions > maxUnions
}

// recursive reports whether the schema may contain itself. It follows references to definitions,
// and takes any other reference for a cycle.
func recursive(root object) bool {
	targets := map[string][]string{}
	for _, section := range []string{"$defs", "definitions"} {
		for _, def := range parse(root.get(section)) {
			targets["#/"+section+"/"+def.key] = references(def.value)
		}
	}
	finished := map[string]bool{} // false while a definition is being walked
	var cycles func(ref string) bool
	cycles = func(ref string) bool {
		if done, entered := finished[ref]; entered {
			return !done
		}
		finished[ref] = false
		next, known := targets[ref]
		finished[ref] = known && !slices.ContainsFunc(next, cycles)
		return !finished[ref]
	}
	return slices.ContainsFunc(references(root.String()), cycles)
}

// references returns the value of every $ref in a schema.
func references(raw string) (refs []string) {
	_, _ = rewrite(raw, 0, func(o *object) error { // adapt has checked its depth
		if ref := gjson.Parse(o.get("$ref")); ref.Exists() {
			refs = append(refs, ref.Str)
		}
		return nil
	})
	return refs
}
