package agent

import (
	"maps"
	"slices"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

// hiddenArguments names the arguments that the operator sets. They are added only when a call is sent, so they
// are missing when the model's arguments are checked against the tool's schema.
type hiddenArguments []string

func (h hiddenArguments) has(name string) bool {
	return slices.ContainsFunc(h, func(hidden string) bool { return strings.EqualFold(name, hidden) })
}

func (h hiddenArguments) removeFrom(names []string) []string {
	return slices.DeleteFunc(slices.Clone(names), h.has)
}

// relax returns a schema without the rules that cannot be judged while the hidden arguments are missing.
//
// It copies each subschema that applies to the arguments as a whole, and changes only the copy. So a nested value
// keeps all its rules, even if it refers to the same subschema. copies holds the copies made so far, because
// references may form a cycle.
func (h hiddenArguments) relax(
	schema *jsonschema.Schema, copies map[*jsonschema.Schema]*jsonschema.Schema,
) *jsonschema.Schema {
	if schema == nil || copies[schema] != nil {
		return copies[schema]
	}
	s := new(*schema)
	copies[schema] = s
	relaxAll := func(parts []*jsonschema.Schema) (relaxed []*jsonschema.Schema) {
		for _, part := range parts {
			relaxed = append(relaxed, h.relax(part, copies))
		}
		return relaxed
	}

	s.Required = h.removeFrom(s.Required)
	if s.MinProperties != nil {
		s.MinProperties = new(*s.MinProperties - len(h))
	}
	s.Ref = h.relax(s.Ref, copies)
	s.Then = h.relax(s.Then, copies)
	s.Else = h.relax(s.Else, copies)
	s.AllOf = relaxAll(s.AllOf)
	s.AnyOf = relaxAll(s.AnyOf)
	s.OneOf = relaxAll(s.OneOf)
	if len(s.OneOf) > 0 {
		// A hidden argument may be all that tells the branches of a oneOf apart, so several may match without it.
		// The MCP pool has already removed hidden arguments from the branches, so every oneOf is treated that way.
		if len(s.AnyOf) == 0 {
			s.AnyOf = s.OneOf
		}
		s.OneOf = nil
	}
	if h.mentionedIn(s.Not) {
		s.Not = nil
	}
	if h.mentionedIn(s.If) {
		s.If = nil
	}
	if h.mentionedIn(schema) {
		s.UnevaluatedProperties = nil // what counts as evaluated may depend on a condition that was removed
	}

	s.DependentRequired = maps.Clone(s.DependentRequired)
	for name, required := range s.DependentRequired {
		s.DependentRequired[name] = h.removeFrom(required)
	}
	s.DependentSchemas = maps.Clone(s.DependentSchemas)
	for name, part := range s.DependentSchemas {
		s.DependentSchemas[name] = h.relax(part, copies)
	}
	// Older drafts of JSON Schema have one keyword in place of the two above.
	s.Dependencies = maps.Clone(s.Dependencies)
	for name, dependency := range s.Dependencies {
		switch dependency := dependency.(type) {
		case []string:
			s.Dependencies[name] = h.removeFrom(dependency)
		case *jsonschema.Schema:
			s.Dependencies[name] = h.relax(dependency, copies)
		}
	}
	return s
}

// mentionedIn reports whether a schema for the arguments as a whole has a rule about a hidden argument.
func (h hiddenArguments) mentionedIn(schema *jsonschema.Schema) bool {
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
