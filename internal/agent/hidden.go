package agent

import (
	"maps"
	"slices"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

// hiddenArguments names the arguments that the operator sets. They are added when a call is sent, which is
// after its arguments are checked.
type hiddenArguments []string

func (h hiddenArguments) has(name string) bool {
	return slices.ContainsFunc(h, func(hidden string) bool { return strings.EqualFold(name, hidden) })
}

func (h hiddenArguments) removeFrom(names []string) []string {
	return slices.DeleteFunc(slices.Clone(names), h.has)
}

// excuse returns a schema without the rules that need a hidden argument to be judged. It copies the parts that
// apply to the arguments as a whole, so a nested value keeps all its rules, even if it refers to the same part.
// copies holds those made so far, since references may form a cycle.
func (h hiddenArguments) excuse(
	schema *jsonschema.Schema, copies map[*jsonschema.Schema]*jsonschema.Schema,
) *jsonschema.Schema {
	if schema == nil || copies[schema] != nil {
		return copies[schema]
	}
	s := new(*schema)
	copies[schema] = s
	excuseAll := func(parts []*jsonschema.Schema) (excused []*jsonschema.Schema) {
		for _, part := range parts {
			excused = append(excused, h.excuse(part, copies))
		}
		return excused
	}

	s.Required = h.removeFrom(s.Required)
	if s.MinProperties != nil {
		s.MinProperties = new(*s.MinProperties - len(h))
	}
	s.Ref, s.Then, s.Else = h.excuse(s.Ref, copies), h.excuse(s.Then, copies), h.excuse(s.Else, copies)
	s.AllOf, s.AnyOf, s.OneOf = excuseAll(s.AllOf), excuseAll(s.AnyOf), excuseAll(s.OneOf)
	if len(s.OneOf) > 0 {
		// A hidden argument may be all that tells the branches apart, so several may match. The pool has taken it
		// out of them already, which leaves no way to know.
		if len(s.AnyOf) == 0 {
			s.AnyOf = s.OneOf
		}
		s.OneOf = nil
	}
	if h.namedBy(s.Not) {
		s.Not = nil
	}
	if h.namedBy(s.If) {
		s.If = nil
	}
	if h.namedBy(schema) {
		s.UnevaluatedProperties = nil // which properties count as evaluated may depend on such a condition
	}

	s.DependentRequired = maps.Clone(s.DependentRequired)
	for name, required := range s.DependentRequired {
		s.DependentRequired[name] = h.removeFrom(required)
	}
	s.DependentSchemas = maps.Clone(s.DependentSchemas)
	for name, part := range s.DependentSchemas {
		s.DependentSchemas[name] = h.excuse(part, copies)
	}
	s.Dependencies = maps.Clone(s.Dependencies) // which is both of those, in older drafts
	for name, dependency := range s.Dependencies {
		switch dependency := dependency.(type) {
		case []string:
			s.Dependencies[name] = h.removeFrom(dependency)
		case *jsonschema.Schema:
			s.Dependencies[name] = h.excuse(dependency, copies)
		}
	}
	return s
}

// namedBy reports whether a schema for the arguments as a whole has a rule about a hidden one.
func (h hiddenArguments) namedBy(schema *jsonschema.Schema) bool {
	seen := map[*jsonschema.Schema]bool{nil: true}
	for open := []*jsonschema.Schema{schema}; len(open) > 0; open = open[1:] {
		s := open[0]
		if seen[s] {
			continue
		}
		seen[s] = true
		names := slices.Concat(s.Required, slices.Collect(maps.Keys(s.Properties)))
		if slices.ContainsFunc(names, h.has) {
			return true
		}
		open = append(open, s.Ref, s.Not, s.If, s.Then, s.Else)
		open = append(open, slices.Concat(s.AllOf, s.AnyOf, s.OneOf)...)
	}
	return false
}
