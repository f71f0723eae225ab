package document

import (
	"math"
	"reflect"
	"strings"
)

// Schema returns a JSON Schema of the files that [Node.Decode] reads into a T. Any single value
// may also be text that holds a ${variable}.
func Schema[T any]() map[string]any {
	schema := schemaOf(reflect.TypeFor[T](), "")
	schema["$schema"] = "http://json-schema.org/draft-07/schema#"
	schema["definitions"] = map[string]any{
		"variable": map[string]any{"type": "string", "pattern": `\$\{`},
		"duration": map[string]any{
			"type":    []string{"string", "integer"},
			"pattern": `^(0|[0-9]+d|([0-9.]+(ns|us|µs|ms|s|m|h))+)$|\$\{`, "minimum": 0, "maximum": 0,
		},
	}
	return schema
}

func schemaOf(t reflect.Type, tag reflect.StructTag) map[string]any {
	ref := func(name string) map[string]any { return map[string]any{"$ref": "#/definitions/" + name} }
	orVariable := func(schema map[string]any) map[string]any {
		return map[string]any{"anyOf": []any{schema, ref("variable")}}
	}
	switch {
	case t == nodeType || t == rawType:
		return map[string]any{}
	case t == durationType:
		return map[string]any{"allOf": []any{ref("duration")}}
	case reflect.PointerTo(t).Implements(textType):
		return map[string]any{"type": []string{"string", "integer"}}
	case t.Kind() == reflect.Pointer:
		return schemaOf(t.Elem(), tag)
	case t.Kind() == reflect.Struct:
		return structSchema(t)
	case t.Kind() == reflect.Map:
		return map[string]any{"type": []string{"object", "null"}, "additionalProperties": schemaOf(t.Elem(), tag)}
	case t.Kind() == reflect.Slice && tag.Get("single") != "":
		item := schemaOf(t.Elem(), tag)
		return map[string]any{"anyOf": []any{item, map[string]any{"type": []string{"array", "null"}, "items": item}}}
	case t.Kind() == reflect.Slice:
		return map[string]any{"type": []string{"array", "null"}, "items": schemaOf(t.Elem(), tag)}
	case t.Kind() == reflect.Bool:
		return orVariable(map[string]any{"type": "boolean"})
	case tag.Get("enum") != "":
		return orVariable(map[string]any{"enum": strings.Split(tag.Get("enum"), ",")})
	case t.Kind() == reflect.String:
		return map[string]any{"type": []string{"string", "number", "boolean"}}
	}
	least, most := bounds(tag)
	number := map[string]any{"type": "integer", "minimum": least}
	if t.Kind() == reflect.Float64 {
		number["type"] = "number"
	}
	if !math.IsInf(most, 1) {
		number["maximum"] = most
	}
	return orVariable(number)
}

func structSchema(t reflect.Type) map[string]any {
	properties := map[string]any{}
	schema := map[string]any{
		"type":                 []string{"object", "null"},
		"additionalProperties": false,
		"properties":           properties,
	}
	var required []string
	for name, field := range fields(t) {
		property := schemaOf(field.Type, field.Tag)
		if doc := field.Tag.Get("doc"); doc != "" {
			property["description"] = doc
		}
		properties[name] = property
		if field.Tag.Get("required") != "" {
			required = append(required, name)
			schema["required"] = required
		}
	}
	return schema
}
