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

// maxArgumentBytes is below 10 MiB, the size at which a server built on the TypeScript SDK drops its stdio
// connection. That would fail every other call on the connection too.
const maxArgumentBytes = 8 << 20

// schemaBranches are the JSON Schema keywords whose subschemas describe the same object as their parent.
var schemaBranches = []string{"allOf", "anyOf", "oneOf"}

// injection is an argument that the pool sets. Its value is JSON, in which variables are not yet expanded.
type injection struct{ name, value string }

// hide sets the tool's hidden and injected arguments, and its Schema without them. forServer and forTool are the
// Inject settings. One of the server's is not sent to a tool whose schema forbids it, but is still hidden.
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

// hides reports whether an argument is hidden. It ignores case, because many servers' JSON decoders do.
func (t *tool) hides(name string) bool {
	return slices.ContainsFunc(t.hidden, func(hidden string) bool { return strings.EqualFold(hidden, name) })
}

// declares reports whether a schema, or one of its branches, has a property of that name.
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

// visibleMembers copies the members of an object whose names are not hidden.
func (t *tool) visibleMembers(object gjson.Result) rawjson.Object {
	var out rawjson.Object
	for name, value := range object.ForEach {
		if !t.hides(name.Str) {
			out = out.Member(name, value)
		}
	}
	return out
}

// arguments returns the arguments to send: the given ones without any that are hidden, and then those that the
// pool sets.
func (t *tool) arguments(given json.RawMessage, owner Caller, operationID string) (json.RawMessage, error) {
	given = bytes.TrimSpace(given)
	switch {
	case len(given) == 0 || string(given) == "null":
		given = json.RawMessage("{}")
	case len(given) > maxArgumentBytes:
		return nil, fmt.Errorf("the arguments take %d bytes, over the limit of %d", len(given), maxArgumentBytes)
	case given[0] != '{' || !json.Valid(given):
		return nil, errors.New("the arguments are not a JSON object")
	}
	// Invalid UTF-8 is repaired before names are compared, so that the names which are checked are those which are
	// sent.
	given = rawjson.Repair(given)
	if len(t.hidden) == 0 {
		return given, nil
	}

	out := t.visibleMembers(gjson.ParseBytes(given))
	for _, argument := range t.injected {
		value := argument.value
		if owner.User == "" && strings.Contains(value, userVariable) {
			return nil, fmt.Errorf("argument %q is filled with the user, and the caller names none", argument.name)
		}
		if strings.Contains(value, "${") {
			tenant := rawjson.Escape(owner.Tenant)
			user := rawjson.Escape(owner.User)
			value = strings.NewReplacer(tenantVariable, tenant, userVariable, user).Replace(value)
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
