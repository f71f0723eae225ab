package schema_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/model/schema"
)

var adaptations = []struct {
	name     string
	dialect  schema.Dialect
	in, want string
}{
	{"nothing", schema.OpenAI, ``, `{"type":"object","properties":{}}`},
	{"order and digits", schema.Anthropic,
		`{"type":"object","properties":{"z":{"maximum":9007199254740993},"a":{"default":1.50,"pattern":"(?!x)"}},` +
			`"required":["z","a"]}`,
		`{"type":"object","properties":{"z":{"maximum":9007199254740993},"a":{"default":1.50,"pattern":"(?!x)"}},` +
			`"required":["z","a"]}`},
	{"union", schema.OpenAI,
		`{"oneOf":[{"properties":{"k":{"const":1},"a":{}},"required":["k","a"]},{"properties":{"k":{"const":2},` +
			`"b":{}},"required":["k","b"]},{"type":"null"}]}`,
		`{"type":"object","properties":{"k":{"anyOf":[{"const":1},{"const":2}]},"a":{},"b":{}},"required":["k"],` +
			`"description":"Give one of these sets of properties: [\"a\",\"k\"] or [\"b\",\"k\"]."}`},
	{"intersection through a reference", schema.OpenAI,
		`{"$defs":{"a/b":{"properties":{"a":{}},"required":["a"]}},"allOf":[{"$ref":"#/$defs/a~1b"},` +
			`{"properties":{"b":{}},"required":["b"]}]}`,
		`{"$defs":{"a/b":{"properties":{"a":{}},"required":["a"]}},"type":"object","properties":{"a":{},"b":{}},` +
			`"required":["a","b"]}`},
	{"reference into a branch", schema.OpenAI,
		`{"anyOf":[{"properties":{"a":{}}},{"properties":{"b":{"$ref":"#/anyOf/0/properties/a"}}}]}`,
		`{"type":"object","properties":{"a":{},"b":{"$ref":"#/$defs/root_anyOf/anyOf/0/properties/a"}},` +
			`"$defs":{"root_anyOf":{"anyOf":[{"properties":{"a":{}}},` +
			`{"properties":{"b":{"$ref":"#/$defs/root_anyOf/anyOf/0/properties/a"}}}]}}}`},
	{"older drafts", schema.Anthropic,
		`{"$schema":"x","required":null,"properties":{"t":{"type":"array","items":[{}]},` +
			`"n":{"minimum":0,"exclusiveMinimum":true,"required":true}}}`,
		`{"properties":{"t":{"type":"array","prefixItems":[{}],"items":{}},"n":{"exclusiveMinimum":0}},` +
			`"type":"object"}`},
	{"keywords as names and data", schema.Gemini,
		`{"type":"object","properties":{"const":{"const":"a","default":{"const":1}},"format":{"format":"uri"}}}`,
		`{"type":"object","properties":{"const":{"default":{"const":1},"enum":["a"]},` +
			`"format":{"description":"format: \"uri\""}}}`},
}

func TestForTool(t *testing.T) {
	t.Parallel()
	for _, c := range adaptations {
		got, err := schema.ForTool([]byte(c.in), c.dialect)
		require.NoError(t, err, c.name)
		require.Equal(t, c.want, got, c.name)
	}
}

func TestForToolSaysWhyNot(t *testing.T) {
	t.Parallel()
	file := filepath.Join(t.TempDir(), "schema.json")
	require.NoError(t, os.WriteFile(file, []byte("{}"), 0o600))
	for in, why := range map[string]string{
		`{"type":`:                      "not a JSON object",
		`{"title":"\ud83d"}`:            "not a JSON object",
		`{"type":"string"}`:             "not an object",
		`{"anyOf":[{"type":"string"}]}`: "not an object",
		`{"$ref":"#/$defs/a","$defs":{"a":{"$ref":"#/$defs/a"}}}`: "circular",
		`{"$ref":"#/nowhere"}`:                                           "leads nowhere",
		`{"properties":{"a":{"$ref":"#/nowhere"}}}`:                      "nowhere",
		`{"properties":{"a":{"$ref":"file://` + file + `"}}}`:            "another document",
		`{"properties":{"a":{"$dynamicRef":"file://` + file + `"}}}`:     "file",
		`{"properties":{"a":{"type":"int"}}}`:                            "/properties/a/type",
		`{"properties":{"filter[name]":{}}}`:                             "filter[name]",
		strings.Repeat(`{"items":`, 99) + "{}" + strings.Repeat("}", 99): "too deeply",
	} {
		_, err := schema.ForTool([]byte(in), schema.Anthropic)
		require.ErrorContains(t, err, why, in)
	}
}

func TestForOutput(t *testing.T) {
	t.Parallel()
	const (
		closed = `{"type":"object","properties":{"n":{"type":"integer"}},` +
			`"required":["n"],"additionalProperties":false}`
		optional  = `{"type":"object","properties":{"n":{"type":"integer","minimum":1}}}`
		freeForm  = `{"type":"object","additionalProperties":{"type":"string"}}`
		list      = `{"type":"array","items":{"type":"string"}}`
		recursive = `{"$defs":{"a":{"type":"array","items":{"$ref":"#/$defs/a"}}},"$ref":"#/$defs/a"}`
		referring = `{"$defs":{"a":{"type":"string"}},"type":"array","items":{"$ref":"#/$defs/a"}}`
	)
	for _, c := range []struct {
		in      string
		dialect schema.Dialect
		want    schema.Output
	}{
		{closed, schema.OpenAI, schema.Output{JSON: closed, Strict: true}},
		{optional, schema.OpenAI, schema.Output{JSON: optional}},
		{list, schema.OpenAI, schema.Output{}},
		{optional, schema.Anthropic, schema.Output{
			JSON: `{"type":"object","properties":{"n":{"type":"integer","description":"minimum: 1"}},` +
				`"additionalProperties":false}`}},
		{freeForm, schema.Anthropic, schema.Output{}},
		{recursive, schema.Anthropic, schema.Output{}},
		{referring, schema.Anthropic, schema.Output{JSON: referring}},
		{recursive, schema.Gemini, schema.Output{}},
		{list, schema.Gemini, schema.Output{JSON: list}},
		{`true`, schema.Gemini, schema.Output{}},
	} {
		require.Equal(t, c.want, schema.ForOutput([]byte(c.in), c.dialect), c.in)
	}
}

func FuzzAdapt(f *testing.F) {
	for _, c := range adaptations {
		f.Add([]byte(c.in))
	}
	f.Fuzz(func(t *testing.T, in []byte) {
		for _, d := range []schema.Dialect{schema.OpenAI, schema.Anthropic, schema.Gemini} {
			if out := schema.ForOutput(in, d).JSON; out != "" {
				require.True(t, json.Valid([]byte(out)), out)
			}
			if out, err := schema.ForTool(in, d); err == nil {
				var root map[string]json.RawMessage
				require.NoError(t, json.Unmarshal([]byte(out), &root))
				require.JSONEq(t, `"object"`, string(root["type"]))
				require.Contains(t, root, "properties")
			}
		}
	})
}

func TestOpenAIGetsOnlyPatternsThatPythonCompiles(t *testing.T) {
	t.Parallel()
	for pattern, kept := range map[string]bool{
		`^\d{3}-\d{4}$`: true, `^[\w.-]+@[^\s\]]+(?:\.[a-z\u00e9]+)*$`: true, `\\p`: true, `[(?]`: true,
		`^\p{L}+$`: false, `[\P{Cc}]`: false, `(?<year>\d+)`: false, `\u{1F600}`: false, `[\w-.]`: false, `[^]`: false,
		`a\z`: false, `(?<=a+)b`: false, `a(?i)b`: false, `(`: false, `\`: false,
	} {
		quoted, _ := json.Marshal(pattern)
		for _, in := range []string{`{"pattern":%s}`, `{"patternProperties":{%s:{}},"additionalProperties":false}`} {
			got, err := schema.ForTool(fmt.Appendf(nil, `{"properties":{"a":`+in+`}}`, quoted), schema.OpenAI)
			require.NoError(t, err)
			require.Equal(t, kept, !strings.Contains(got, "description"), got)
			require.True(t, kept || !strings.Contains(got, "additionalProperties"), got)
		}
	}
}

func TestAnthropicsRulesForOutput(t *testing.T) {
	t.Parallel()
	many := func(n int, property string) string {
		var properties []string
		for i := range n {
			properties = append(properties, fmt.Sprintf(`"p%d":%s`, i, property))
		}
		return `{"type":"object","properties":{` + strings.Join(properties, ",") + `},"additionalProperties":false}`
	}
	for in, want := range map[string]string{
		`{"type":["string","null"],"enum":["a",null]}`:                `{"enum":["a",null]}`,
		`{"type":"string","anyOf":[{"const":"a"},{"type":"string"}]}`: `{"anyOf":[{"const":"a"},{"type":"string"}]}`,
		`{"enum":[{"a":1}]}`:                   "",
		many(24, `{"type":"string"}`):          many(24, `{"type":"string"}`),
		many(25, `{"type":"string"}`):          "",
		many(17, `{"type":["null","string"]}`): "",
	} {
		require.Equal(t, want, schema.ForOutput([]byte(in), schema.Anthropic).JSON, in)
	}
}
