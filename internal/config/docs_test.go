package config

import (
	"bytes"
	"flag"
	"os"
	"regexp"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/config/document"
)

var update = flag.Bool("update", false, "rewrite the expected files")

func golden(t *testing.T, path, got string) {
	t.Helper()
	if *update {
		require.NoError(t, os.WriteFile(path, []byte(got), 0o644))
	}
	require.Equal(t, read(t, path), got, "if this is meant, run: go test ./internal/config -update")
}

func TestPublishedSchema(t *testing.T) {
	t.Parallel()
	golden(t, "../../docs/runnel.schema.json", string(Schema()))

	source, err := jsonschema.UnmarshalJSON(bytes.NewReader(Schema()))
	require.NoError(t, err)
	compiler := jsonschema.NewCompiler()
	require.NoError(t, compiler.AddResource("urn:runnel", source))
	schema, err := compiler.Compile("urn:runnel")
	require.NoError(t, err)
	for text, valid := range map[string]bool{
		read(t, "testdata/full.yaml"): true, Starter: true, "store: {retention: 0}": true,
		"agent: {}": false, "store: {lease: 5}": false, "store: {lease: soon}": false, "worker: {max_runs: 0}": false,
		"agents: {a: {on_ask: skip}}": false, "auth: {jwt: {issuer: x}}": false,
	} {
		doc, err := document.Parse([]byte(text), "runnel.yaml")
		require.NoError(t, err)
		value, err := jsonschema.UnmarshalJSON(bytes.NewReader(doc.Root().JSON()))
		require.NoError(t, err)
		require.Equal(t, valid, schema.Validate(value) == nil, text)
	}
}

func TestManual(t *testing.T) {
	t.Parallel()
	manual := read(t, "../../docs/configuration.md")
	for _, key := range regexp.MustCompile(`"([a-z_]+)": \{`).FindAllStringSubmatch(string(Schema()), -1) {
		if !regexp.MustCompile(`^(properties|items|definitions|variable|duration)$`).MatchString(key[1]) {
			require.True(t, regexp.MustCompile("[`.]"+key[1]+"[`.]").MatchString(manual), "the manual lacks %s", key[1])
		}
	}
	examples := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(manual, -1)
	require.NotEmpty(t, examples)
	for _, example := range examples {
		mustLoad(t, example[1], nil, NeedNone)
	}
}
