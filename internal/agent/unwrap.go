package agent

import (
	"encoding/json"
	"errors"
	"slices"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/santhosh-tekuri/jsonschema/v6/kind"
	"github.com/tidwall/gjson"
)

// maxWrappings bounds how deep strings within strings are followed.
const maxWrappings = 4

// unwrapArguments decodes the values that a model has encoded once too often, as in {"fields":"{\"size\":2}"}.
// It does so only where the tool's schema refuses a string, and only if the arguments then satisfy the
// schema. All other bytes stay as they are. tool may be nil.
func unwrapArguments(written string, tool *Tool) string {
	if tool == nil || !holdsWrapped(gjson.Parse(written), 0) || !json.Valid([]byte(written)) {
		return written
	}
	arguments := written
	for range maxWrappings + 1 {
		refused, valid := tool.refusedStrings(arguments)
		if valid {
			return arguments
		}
		if len(refused) == 0 {
			break
		}
		arguments = unwrapAt(gjson.Parse(arguments), refused)
	}
	return written
}

// holdsWrapped reports whether some string in a value is itself JSON. Few are, so most calls need no more.
func holdsWrapped(value gjson.Result, depth int) (found bool) {
	const maxDepth = 64
	if value.Type == gjson.String {
		return gjson.Valid(value.Str)
	}
	if value.Type == gjson.JSON && depth < maxDepth {
		value.ForEach(func(_, member gjson.Result) bool {
			found = holdsWrapped(member, depth+1)
			return !found
		})
	}
	return found
}

// refusedStrings returns the paths at which arguments have a string and the schema wants another type.
func (t *Tool) refusedStrings(arguments string) (paths [][]string, valid bool) {
	document, _ := jsonschema.UnmarshalJSON(strings.NewReader(arguments)) // the caller has checked it
	members, isObject := document.(map[string]any)
	if !isObject {
		return [][]string{nil}, false
	}
	invalid, ok := errors.AsType[*jsonschema.ValidationError](t.validate(members))
	if !ok {
		return nil, true
	}
	for open := []*jsonschema.ValidationError{invalid}; len(open) > 0; open = append(open[1:], open[0].Causes...) {
		if wrong, ok := open[0].ErrorKind.(*kind.Type); ok && wrong.Got == "string" {
			paths = append(paths, open[0].InstanceLocation)
		}
	}
	return paths, false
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
