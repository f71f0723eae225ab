package agent

import (
	"bytes"
	"errors"
	"fmt"
	"strings"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/santhosh-tekuri/jsonschema/v6"
)

// Schema is a compiled JSON Schema for a run's answer.
type Schema struct {
	raw      []byte
	compiled *jsonschema.Schema
}

// maxSchemaFault bounds what the model is told about how its answer or its arguments break a schema.
const maxSchemaFault = 2 << 10

// outputSchemas caches compiled schemas by their text, so that the items of a batch do not each compile theirs.
var outputSchemas, _ = lru.New[string, *Schema](64) // it fails only for a size below 1

// noLoader keeps a schema from loading files or URLs.
type noLoader struct{}

func (noLoader) Load(string) (any, error) {
	return nil, errors.New("a schema must not refer to other documents")
}

// CompileSchema checks and compiles a JSON Schema.
func CompileSchema(raw []byte) (*Schema, error) {
	if schema, ok := outputSchemas.Get(string(raw)); ok {
		return schema, nil
	}
	compiled, err := compileJSONSchema(raw, nil)
	if err != nil {
		return nil, err
	}
	schema := &Schema{raw: raw, compiled: compiled}
	outputSchemas.Add(string(raw), schema)
	return schema, nil
}

// compileJSONSchema makes a validator that also checks formats, such as dates. If patterns is nil, Go's regexp is used.
func compileJSONSchema(raw []byte, patterns jsonschema.RegexpEngine) (*jsonschema.Schema, error) {
	document, err := jsonschema.UnmarshalJSON(bytes.NewReader(raw))
	if err != nil {
		return nil, fmt.Errorf("not JSON: %w", err)
	}
	if _, ok := document.(map[string]any); !ok {
		return nil, errors.New("not a JSON object")
	}
	const name = "runnel:///schema"
	compiler := jsonschema.NewCompiler()
	compiler.UseLoader(noLoader{})
	compiler.UseRegexpEngine(patterns)
	compiler.AssertFormat()
	if err := compiler.AddResource(name, document); err != nil {
		return nil, err
	}
	compiled, err := compiler.Compile(name)
	if err != nil {
		return nil, errors.New(strings.ReplaceAll(err.Error(), name, "schema"))
	}
	return compiled, nil
}

// listViolations lists each way in which a document breaks a schema.
func listViolations(invalid error) string {
	_, list, _ := strings.Cut(invalid.Error(), "\n") // the first line only names the schema
	return strings.TrimSpace(list)
}

// check returns an answer's JSON if it satisfies the schema, and otherwise says what is wrong. It removes a code
// fence around the JSON, which models without native support for schemas tend to add.
func (s *Schema) check(answer string) (string, error) {
	answer = strings.TrimSpace(answer)
	if inner, ok := strings.CutPrefix(answer, "```"); ok && strings.HasSuffix(inner, "```") {
		answer = strings.TrimSpace(strings.TrimPrefix(strings.TrimSuffix(inner, "```"), "json"))
	}
	document, err := jsonschema.UnmarshalJSON(strings.NewReader(answer))
	if err != nil {
		return "", fmt.Errorf("it is not JSON: %w", err)
	}
	if err := s.compiled.Validate(document); err != nil {
		return "", errors.New(listViolations(err))
	}
	return answer, nil
}
