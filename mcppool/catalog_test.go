package mcppool_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/runnel-dev/runnel/mcppool"
)

func inject(pairs ...string) map[string]json.RawMessage {
	values := map[string]json.RawMessage{}
	for i := 0; i < len(pairs); i += 2 {
		values[pairs[i]] = json.RawMessage(pairs[i+1])
	}
	return values
}

// mirror offers the tools, and answers a call with its parameters as structured content.
func mirror(t *testing.T, tools string) mcppool.Server {
	return remote(t, "", script{Tools: tools, Call: func(request gjson.Result) string {
		return `"result":{"structuredContent":` + request.Get("params").Raw + `}`
	}})
}

func received(t *testing.T, lease *mcppool.Lease, tool, arguments string) string {
	t.Helper()
	result, err := lease.Call(t.Context(), mcppool.Call{
		Tool:        tool,
		Arguments:   json.RawMessage(arguments),
		OperationID: "op-1",
	})
	require.NoError(t, err)
	return gjson.Get(result.Text, "arguments").Raw
}

func TestSchemasAndOddNamesAreKept(t *testing.T) {
	t.Parallel()
	const schema = `{ "oneOf":[{"$ref":"#/definitions/z"},{"type":"object"}],` +
		` "definitions":{"z":{"maximum":9223372036854775807},"a":{}} }`
	long := strings.Repeat("n", 100)
	lease := connect(t,
		mirror(t,
			`[{"name":"union","inputSchema":`+schema+`},`+toolsNamed("a.b", "a_b", long+"1", long+"2", `q\"__x`)[1:]))

	union, _ := lease.Catalog().Lookup("union")
	require.Equal(t, schema, string(union.Schema))
	require.Len(t, lease.Catalog().Tools, 6)
	for _, tool := range lease.Catalog().Tools {
		require.Equal(t, tool.Tool, gjson.Get(text(t, lease, tool.Name, ""), "name").Str)
	}
	require.Equal(t, `{"id":9007199254740993}`, received(t, lease, "a.b", `{"id":9007199254740993}`))
}

func TestABadToolCostsOnlyItself(t *testing.T) {
	t.Parallel()
	s := mirror(t, `[{"name":"good","description":"caf`+"\xe9"+`"},{"name":"good"},{"name":"s__good"},7,
		{"name":"schema","inputSchema":"x"},{"name":"task","execution":{"taskSupport":"required"}}]`)
	s.Tools = map[string]mcppool.ToolSettings{"god": {}, "good": {OperationIDArgument: "op"}}
	catalog := connect(t, s).Catalog()
	require.Equal(t, []mcppool.Tool{{
		Name: "s__good", Server: "s", Tool: "good", Description: "caf\uFFFD", Schema: []byte(`{"type":"object"}`),
		OperationIDArgument: "op",
	}}, catalog.Tools)
	require.Equal(t, []string{
		`tool "" is left out: it has no name`,
		`tool "good" does not declare its operation ID argument "op", and may ignore it`,
		`tool "good" is listed twice; the first is used`,
		`tool "s__good" is left out: that is the full name of tool "good"`,
		`tool "schema" is left out: its input schema is not an object`,
		`tool "task" is left out: it runs only as an MCP task`,
		`there are settings for tool "god", which the server does not offer`,
	}, catalog.Warnings)
}

func TestHashIgnoresTheOrderOfListing(t *testing.T) {
	t.Parallel()
	hash := func(names ...string) string { return connect(t, mirror(t, toolsNamed(names...))).Catalog().Hash }
	require.Equal(t, hash("a", "b"), hash("b", "a"))
	require.NotEqual(t, hash("a", "b"), hash("a", "c"))
}

func TestWhichToolsAreRepeatable(t *testing.T) {
	t.Parallel()
	s := mirror(t, `[{"name":"plain"},{"name":"declared"},{"name":"keyed"},
		{"name":"reads","annotations":{"readOnlyHint":true}},{"name":"distrusted","annotations":{"readOnlyHint":true}},
		{"name":"idempotent","annotations":{"idempotentHint":true}},
		{"name":"sloppy","annotations":{"readOnlyHint":"true"}}]`)
	s.Tools = map[string]mcppool.ToolSettings{
		"declared": {Idempotent: new(true)}, "keyed": {OperationIDArgument: "op"}, "distrusted": {ReadOnly: new(false)},
	}
	var repeatable []string
	for _, tool := range connect(t, s).Catalog().Tools {
		if tool.Repeatable() {
			repeatable = append(repeatable, tool.Tool)
		}
	}
	require.Equal(t, []string{"declared", "idempotent", "keyed", "reads"}, repeatable)
}

func TestHiddenArguments(t *testing.T) {
	t.Parallel()
	s := mirror(t, `[
		{"name":"save","inputSchema":{"properties":{"z":{"max":9007199254740993},"account":{},"op":{},
			"in":{"properties":{"account":{}}}},
			"required":["account","z","op"],"anyOf":[{"properties":{"account":{}},"required":["account"]}]}},
		{"name":"closed","inputSchema":{"properties":{"z":{}},"additionalProperties":false}}]`)
	s.Inject = inject("account", `"${tenant}/${user}"`, "limit", "1")
	s.Tools = map[string]mcppool.ToolSettings{"save": {
		OperationIDArgument: "op",
		Inject:              inject("limit", "9007199254740993"),
	}}
	pool := newPool(t, s)
	lease := acquire(t, pool, mcppool.Caller{Tenant: "${user}", User: `x","admin":"\`})

	save, _ := lease.Catalog().Lookup("s__save")
	require.Equal(t,
		`{"properties":{"z":{"max":9007199254740993},"in":{"properties":{"account":{}}}},`+
			`"required":["z"],"anyOf":[{"properties":{},"required":[]}]}`,
		string(save.Schema))

	const forged = `{"account":1,"z":1.0,"account":2,"\u0061ccount":3,"ACCOUNT":4,"op":"mine","in":{"account":5}}`
	require.Equal(t,
		`{"z":1.0,"in":{"account":5},"account":"${user}/x\",\"admin\":\"\\","limit":9007199254740993,"op":"op-1"}`,
		received(t, lease, "save", forged))
	require.Equal(t, `{"z":1}`, received(t, lease, "closed", `{"account":1,"z":1}`))
	require.NotEqual(t, text(t, lease, "save", ""), text(t, lease, "save", ""),
		"calls without an operation ID are distinct operations")

	_, err := try(t, acquire(t, pool, mcppool.Caller{}), "save", "")
	require.ErrorIs(t, err, mcppool.ErrNotSent)
	require.ErrorContains(t, err, "the caller names none")
}
