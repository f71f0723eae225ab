package agent

import (
	"encoding/json"
	"errors"
	"reflect"
	"slices"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/santhosh-tekuri/jsonschema/v6/kind"
	"github.com/tidwall/gjson"
)

// maxWrappings bounds how deep strings within strings are followed.
const maxWrappings = 4

// unwrapArguments decodes the values that a model has encoded once too often, as in {"fields":"{\"size\":2}"}.
// It does so only where no branch of the tool's schema takes a string, and only if the arguments then satisfy
// the schema. All other bytes stay as they are. tool may be nil.
func unwrapArguments(written string, tool *offeredTool) string {
	if tool == nil || !holdsWrapped(gjson.Parse(written), 0) || !json.Valid([]byte(written)) {
		return written
	}
	arguments := written
	for range maxWrappings + 1 {
		refused, valid := tool.refusedPlaces(arguments)
		if valid {
			return arguments
		}
		unwrapped := unwrapAt(gjson.Parse(arguments), refused)
		if unwrapped == arguments {
			break
		}
		arguments = unwrapped
	}
	return written
}

// holdsWrapped reports whether some string in a value is itself JSON. This quick test spares most calls the
// validation that unwrapping needs.
func holdsWrapped(value gjson.Result, depth int) (found bool) {
	if value.Type == gjson.String {
		return gjson.Valid(value.Str)
	}
	if value.Type == gjson.JSON && depth < maxJSONDepth {
		value.ForEach(func(_, member gjson.Result) bool {
			found = holdsWrapped(member, depth+1)
			return !found
		})
	}
	return found
}

// refusedPlaces returns the paths in the arguments whose values have a type that no branch of the schema takes.
// valid says that the arguments satisfy the schema.
func (t *offeredTool) refusedPlaces(arguments string) (paths [][]string, valid bool) {
	members, isObject := parseArguments(arguments)
	if !isObject {
		return [][]string{nil}, false // the empty path stands for the arguments as a whole
	}
	invalid, ok := errors.AsType[*jsonschema.ValidationError](t.validate(members))
	if !ok {
		return nil, true
	}
	return refusedBy(invalid), false
}

// refusedBy returns the paths of the values whose type a schema has refused. A path also stands for everything within
// its value. A string that only has the wrong pattern, length or wording is not among them.
func refusedBy(invalid *jsonschema.ValidationError) (paths [][]string) {
	here := invalid.InstanceLocation
	switch fault := invalid.ErrorKind.(type) {
	case *kind.Type, *kind.FalseSchema:
		return [][]string{here}
	case *kind.Const:
		if !hasTypeOf([]any{fault.Want}, fault.Got) {
			return [][]string{here}
		}
	case *kind.Enum:
		if !hasTypeOf(fault.Want, fault.Got) {
			return [][]string{here}
		}
	case *kind.AdditionalProperties:
		for _, name := range fault.Properties {
			paths = append(paths, append(slices.Clip(here), name))
		}
	case *kind.AnyOf, *kind.OneOf:
		// A value is refused only if every branch refuses it, or something that contains it.
		for i, branch := range invalid.Causes {
			refused := refusedBy(branch)
			if i > 0 {
				refused = slices.Concat(within(paths, refused), within(refused, paths))
			}
			slices.SortFunc(refused, slices.Compare)
			paths = slices.CompactFunc(refused, slices.Equal)
		}
	case *kind.Schema, *kind.Group, *kind.Reference, *kind.AllOf:
		for _, cause := range invalid.Causes {
			paths = append(paths, refusedBy(cause)...)
		}
	}
	return paths
}

func hasTypeOf(choices []any, value any) bool {
	return slices.ContainsFunc(choices, func(choice any) bool {
		return reflect.TypeOf(choice) == reflect.TypeOf(value)
	})
}

// within returns those paths that are at or below one of the roots.
func within(paths, roots [][]string) (found [][]string) {
	roots = slices.SortedFunc(slices.Values(roots), slices.Compare)
	for _, path := range paths {
		for length := range len(path) + 1 {
			if _, isRoot := slices.BinarySearchFunc(roots, path[:length], slices.Compare); isRoot {
				found = append(found, path)
				break
			}
		}
	}
	return found
}

// unwrapAt returns a value's JSON, with the strings at some paths replaced by the JSON that they hold.
func unwrapAt(value gjson.Result, paths [][]string) string {
	if value.Type == gjson.String {
		here := slices.ContainsFunc(paths, func(path []string) bool { return len(path) == 0 })
		if here && json.Valid([]byte(value.Str)) {
			return strings.TrimSpace(value.Str)
		}
	}
	if value.Type != gjson.JSON {
		return value.Raw
	}
	below := map[string][][]string{}
	for _, path := range paths {
		if len(path) > 0 {
			below[path[0]] = append(below[path[0]], path[1:])
		}
	}
	var out strings.Builder
	copied := 0
	value.ForEach(func(key, member gjson.Result) bool {
		if paths := below[key.String()]; paths != nil {
			start := member.Index - value.Index
			out.WriteString(value.Raw[copied:start])
			out.WriteString(unwrapAt(member, paths))
			copied = start + len(member.Raw)
		}
		return true
	})
	return out.String() + value.Raw[copied:]
}
