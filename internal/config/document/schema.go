package document

import (
	"math"
	"reflect"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"
)

// Schema returns a JSON Schema of the files that [Node.Decode] reads into a T.
//
// jsonschema.For cannot infer it. That function reads `json` tags and knows no bounds or choices, and a file may
// hold more than the Go types suggest: any single value may be text with a ${variable}, and any section may be null.
func Schema[T any]() *jsonschema.Schema {
	schema := schemaOf(reflect.TypeFor[T](), "")
	schema.Schema = "http://json-schema.org/draft-07/schema#"
	schema.Definitions = map[string]*jsonschema.Schema{
		"variable": {Type: "string", Pattern: `\$\{`},
		// The only duration that needs no unit is 0.
		"duration": {
			Types:   []string{"string", "integer"},
			Pattern: `^(0|[0-9]+d|([0-9.]+(ns|us|µs|ms|s|m|h))+)$|\$\{`,
			Minimum: new(0.0),
			Maximum: new(0.0),
		},
	}
	return schema
}

// schemaOf describes a field's type. For a list or a mapping, the field's tag applies to each item.
func schemaOf(t reflect.Type, tag reflect.StructTag) *jsonschema.Schema {
	switch {
	case t == nodeType || t == rawType:
		return &jsonschema.Schema{}
	case t == durationType:
		// Draft 7 ignores a description that stands beside a $ref, so the $ref is wrapped.
		return &jsonschema.Schema{AllOf: []*jsonschema.Schema{{Ref: "#/definitions/duration"}}}
	case reflect.PointerTo(t).Implements(textType):
		return &jsonschema.Schema{Types: []string{"string", "integer"}}
	}
	switch t.Kind() {
	case reflect.Pointer:
		return schemaOf(t.Elem(), tag)
	case reflect.Struct:
		return structSchema(t)
	case reflect.Map:
		return &jsonschema.Schema{Types: []string{"object", "null"}, AdditionalProperties: schemaOf(t.Elem(), tag)}
	case reflect.Slice:
		list := &jsonschema.Schema{Types: []string{"array", "null"}, Items: schemaOf(t.Elem(), tag)}
		if tag.Get("single") != "" {
			return anyOf(schemaOf(t.Elem(), tag), list)
		}
		return list
	case reflect.Bool:
		return orVariable(&jsonschema.Schema{Type: "boolean"})
	case reflect.String:
		return stringSchema(tag)
	case reflect.Float64:
		return numberSchema("number", tag)
	}
	return numberSchema("integer", tag)
}

func structSchema(t reflect.Type) *jsonschema.Schema {
	schema := &jsonschema.Schema{
		Types:                []string{"object", "null"},
		Properties:           map[string]*jsonschema.Schema{},
		AdditionalProperties: &jsonschema.Schema{Not: &jsonschema.Schema{}}, // this is written as false
	}
	for name, field := range fields(t) {
		property := schemaOf(field.Type, field.Tag)
		property.Description = field.Tag.Get("doc")
		schema.Properties[name] = property
		if field.Tag.Get("required") != "" {
			schema.Required = append(schema.Required, name)
		}
	}
	return schema
}

func stringSchema(tag reflect.StructTag) *jsonschema.Schema {
	if tag.Get("enum") == "" {
		// Decode takes 8080 or true as text, so that people need not quote them.
		return &jsonschema.Schema{Types: []string{"string", "number", "boolean"}}
	}
	schema := new(jsonschema.Schema)
	for choice := range strings.SplitSeq(tag.Get("enum"), ",") {
		schema.Enum = append(schema.Enum, choice)
	}
	return orVariable(schema)
}

func numberSchema(kind string, tag reflect.StructTag) *jsonschema.Schema {
	least, most := bounds(tag)
	schema := &jsonschema.Schema{Type: kind, Minimum: &least}
	if !math.IsInf(most, 1) {
		schema.Maximum = &most
	}
	return orVariable(schema)
}

func orVariable(schema *jsonschema.Schema) *jsonschema.Schema {
	return anyOf(schema, &jsonschema.Schema{Ref: "#/definitions/variable"})
}

func anyOf(schemas ...*jsonschema.Schema) *jsonschema.Schema {
	return &jsonschema.Schema{AnyOf: schemas}
}
