package mcppool

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/runnel-dev/runnel/internal/base/rawjson"
)

// maxArgumentBytes stays under the 10 MiB at which the TypeScript SDK drops a
// stdio connection, and with it every other caller's call.
const maxArgumentBytes = 8 << 20

var schemaBranches = []string{"allOf", "anyOf", "oneOf"}

type injection struct{ name, value string }

// hide works out the tool's hidden arguments, and the schema without them.
func (t *tool) hide(schema gjson.Result, forServer, forTool map[string]json.RawMessage) {
	values := map[string]json.RawMessage{}
	closed := schema.Get("additionalProperties").Type == gjson.False
	for name, value := range forServer {
		if !closed || declares(schema, name) {
			values[name] = value
		}
	}
	maps.Copy(values, forTool)
	delete(values, t.OperationIDArgument)
	for _, name := range slices.Sorted(maps.Keys(values)) {
		t.injected = append(t.injected, injection{name, string(values[name])})
	}

	t.hidden = slices.Concat(slices.Collect(maps.Keys(forServer)), slices.Collect(maps.Keys(forTool)))
	if t.OperationIDArgument != "" {
		t.hidden = append(t.hidden, t.OperationIDArgument)
	}
	slices.Sort(t.hidden)
	t.Schema = json.RawMessage(schema.Raw)
	if len(t.hidden) > 0 {
		t.Schema = t.visibleSchema(schema)
	}
}

// hides ignores case because many servers' JSON decoders do.
func (t *tool) hides(name string) bool {
	return slices.ContainsFunc(t.hidden, func(hidden string) bool { return strings.EqualFold(hidden, name) })
}

func declares(schema gjson.Result, name string) bool {
	if schema.Get("properties." + gjson.Escape(name)).Exists() {
		return true
	}
	return slices.ContainsFunc(schemaBranches, func(keyword string) bool {
		return slices.ContainsFunc(schema.Get(keyword).Array(), func(branch gjson.Result) bool {
			return declares(branch, name)
		})
	})
}

// visibleSchema copies a schema without the hidden arguments, keeping all other bytes.
func (t *tool) visibleSchema(schema gjson.Result) json.RawMessage {
	if !schema.IsObject() {
		return json.RawMessage(schema.Raw)
	}
	var out rawjson.Object
	for keyword, value := range schema.ForEach {
		var items [][]byte
		switch {
		case keyword.Str == "properties" && value.IsObject():
			out = out.Raw(keyword.Str, t.visibleMembers(value).Close())
			continue
		case keyword.Str == "required" && value.IsArray():
			for _, name := range value.Array() {
				if !t.hides(name.Str) {
					items = append(items, []byte(name.Raw))
				}
			}
		case slices.Contains(schemaBranches, keyword.Str) && value.IsArray():
			for _, branch := range value.Array() {
				items = append(items, t.visibleSchema(branch))
			}
		default:
			out = out.Member(keyword, value)
			continue
		}
		out = out.Raw(keyword.Str, slices.Concat([]byte("["), bytes.Join(items, []byte(",")), []byte("]")))
	}
	return out.Close()
}

func (t *tool) visibleMembers(object gjson.Result) rawjson.Object {
	var out rawjson.Object
	for name, value := range object.ForEach {
		if !t.hides(name.Str) {
			out = out.Member(name, value)
		}
	}
	return out
}

// arguments returns what to send: the caller's arguments, with every hidden one
// replaced by the operator's value.
func (t *tool) arguments(given json.RawMessage, c Caller, operationID string) (json.RawMessage, error) {
	given = bytes.TrimSpace(given)
	switch {
	case len(given) == 0 || string(given) == "null":
		given = json.RawMessage("{}")
	case len(given) > maxArgumentBytes:
		return nil, fmt.Errorf("the arguments take %d bytes, over the limit of %d", len(given), maxArgumentBytes)
	case given[0] != '{' || !json.Valid(given):
		return nil, errors.New("the arguments are not a JSON object")
	}
	// Repaired first, so that the names compared are the names sent.
	given = rawjson.Repair(given)
	if len(t.hidden) == 0 {
		return given, nil
	}

	out := t.visibleMembers(gjson.ParseBytes(given))
	for _, argument := range t.injected {
		value := argument.value
		if c.User == "" && strings.Contains(value, userVariable) {
			return nil, fmt.Errorf("argument %q is filled with the user, and the caller names none", argument.name)
		}
		if strings.Contains(value, "${") {
			value = strings.NewReplacer(tenantVariable, rawjson.Escape(c.Tenant), userVariable,
				rawjson.Escape(c.User)).Replace(value)
		}
		out = out.Raw(argument.name, []byte(value))
	}
	if t.OperationIDArgument != "" {
		if operationID == "" {
			operationID = rand.Text()
		}
		out = out.String(t.OperationIDArgument, operationID)
	}
	return out.Close(), nil
}
