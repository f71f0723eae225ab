package schema

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/runnel-dev/runnel/internal/base/rawjson"
)

// maxBranches bounds the work of flattening, which references could make endless or exponential.
const maxBranches = 256

var errNotObject = errors.New("its arguments are not an object")

// flatten turns a root that is a reference, a union or an intersection into one object with every
// property of its branches.
func flatten(raw string) (object, error) {
	root := parse(raw)
	f := flattener{document: raw, forms: map[string][]string{}, seen: map[member]bool{}}
	required, err := f.visit(root)
	if err != nil {
		return nil, err
	}
	root.remove("not", "enum", "const", "if", "then", "else")
	root.set("type", `"object"`)
	var properties object
	for _, name := range f.names {
		if forms := f.forms[name]; len(forms) == 1 {
			properties = append(properties, member{name, forms[0]})
		} else {
			properties = append(properties, member{name, `{"anyOf":` + rawjson.Array(forms) + "}"})
		}
	}
	root.set("properties", properties.String())
	if f.visited > 1 {
		root, err = removeBranches(root)
		if err != nil {
			return nil, err
		}
		root.remove("$ref", "discriminator", "required")
		if len(required) > 0 {
			root.set("required", rawjson.Array(required))
		}
		if len(f.notes) > 0 {
			root.note(strings.Join(f.notes, "\n"))
		}
	}
	return root, nil
}

// removeBranches takes the combinators off the root. Generators write a repeated schema as a
// reference into the branch where it first appeared, so such branches move to $defs.
func removeBranches(root object) (object, error) {
	for _, key := range []string{"allOf", "anyOf", "oneOf"} {
		branches := root.get(key)
		from := "#/" + key + "/"
		name := "root_" + key
		root.remove(key)
		if branches == "" || !strings.Contains(root.String(), from) {
			continue
		}
		defs := parse(root.get("$defs"))
		defs.set(name, object{{key, branches}}.String())
		root.set("$defs", defs.String())
		raw, err := rewrite(root.String(), 0, func(o *object) error {
			if ref := unquote(o.get("$ref")); strings.HasPrefix(ref, from) {
				o.set("$ref", rawjson.Quote("#/$defs/"+name+ref[1:]))
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
		root = parse(raw)
	}
	return root, nil
}

// flattener gathers the properties of all the branches of a root.
type flattener struct {
	document string              // the whole schema, in which references are resolved
	visited  int                 // the branches so far, the root included
	names    []string            // properties in order of first appearance
	forms    map[string][]string // the distinct schemas that each property has
	seen     map[member]bool     // the pairs of a name and a schema that are in forms
	notes    []string            // lines for the root's description
}

// visit gathers the properties of a branch, and returns the names, as JSON, that it always requires.
func (f *flattener) visit(o object) ([]string, error) {
	f.visited++
	if f.visited > maxBranches {
		return nil, errors.New("its root is circular or has too many branches")
	}
	if o.get("type") != "" && !o.allows("object") {
		return nil, errNotObject
	}
	for _, p := range parse(o.get("properties")) {
		if f.forms[p.key] == nil {
			f.names = append(f.names, p.key)
		}
		if !f.seen[p] {
			f.seen[p] = true
			f.forms[p.key] = append(f.forms[p.key], p.value)
		}
	}
	required := elements(o.get("required"))
	parts := elements(o.get("allOf"))
	if ref := o.get("$ref"); ref != "" {
		target, err := resolve(f.document, unquote(ref))
		if err != nil {
			return nil, err
		}
		parts = append(parts, target)
	}
	for _, part := range parts {
		more, err := f.visit(parse(part))
		if err != nil {
			return nil, err
		}
		required = append(required, more...)
	}
	for _, key := range []string{"oneOf", "anyOf"} {
		more, err := f.union(elements(o.get(key)))
		if err != nil {
			return nil, err
		}
		required = append(required, more...)
	}
	slices.Sort(required)
	return slices.Compact(required), nil
}

// union returns what all of the branches require, and notes the choice for the model.
func (f *flattener) union(branches []string) ([]string, error) {
	var common, choices []string
	for _, branch := range branches {
		required, err := f.visit(parse(branch))
		if errors.Is(err, errNotObject) { // arguments are an object, so they never match a branch such as null
			continue
		}
		if err != nil {
			return nil, err
		}
		if choices == nil {
			common = required
		}
		choices = append(choices, rawjson.Array(required))
		common = slices.DeleteFunc(common, func(name string) bool {
			_, found := slices.BinarySearch(required, name)
			return !found
		})
	}
	if len(branches) > 0 && choices == nil {
		return nil, errNotObject
	}
	choices = slices.Compact(choices)
	if len(choices) > 1 {
		f.notes = append(f.notes, "Give one of these sets of properties: "+strings.Join(choices, " or ")+".")
	}
	return common, nil
}

var pointerEscapes = strings.NewReplacer("~1", "/", "~0", "~")

// resolve returns the part of document that a reference such as #/$defs/a points to.
func resolve(document, ref string) (string, error) {
	pointer, err := url.PathUnescape(ref)
	if err != nil || !strings.HasPrefix(pointer, "#/") {
		return "", fmt.Errorf("the reference %q cannot be followed", ref)
	}
	for step := range strings.SplitSeq(pointer[2:], "/") {
		document = gjson.Get(document, gjson.Escape(pointerEscapes.Replace(step))).Raw
		if document == "" {
			return "", fmt.Errorf("the reference %q leads nowhere", ref)
		}
	}
	return document, nil
}
