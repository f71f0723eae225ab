package schema

import (
	"encoding/json"
	"errors"
	"strings"

	"github.com/runnel-dev/runnel/internal/base/rawjson"
)

// maxDepth bounds how deeply schemas may be nested, and with that the recursion of rewrite.
const maxDepth = 64

// rewrite applies edit to a schema and then to each schema within it. It does not touch the names of
// properties or values such as defaults, even if they look like schemas.
func rewrite(raw string, depth int, edit func(*object) error) (string, error) {
	if depth > maxDepth {
		return "", errors.New("it is nested too deeply")
	}
	var err error
	inner := func(raw string) string {
		if err == nil {
			raw, err = rewrite(raw, depth+1, edit)
		}
		return raw
	}
	if strings.HasPrefix(raw, "[") {
		list := elements(raw)
		for i := range list {
			list[i] = inner(list[i])
		}
		return rawjson.Array(list), err
	}
	if !strings.HasPrefix(raw, "{") {
		return raw, nil
	}
	o := parse(raw)
	err = edit(&o)
	for i, m := range o {
		switch m.key {
		case "items", "prefixItems", "additionalProperties", "unevaluatedProperties", "unevaluatedItems", "contains",
			"propertyNames", "allOf", "anyOf", "oneOf", "not", "if", "then", "else":
			o[i].value = inner(m.value)
		case "properties", "patternProperties", "dependentSchemas", "$defs", "definitions":
			named := parse(m.value)
			for k := range named {
				named[k].value = inner(named[k].value)
			}
			o[i].value = named.String()
		}
	}
	return o.String(), err
}

// wellFormed reports whether raw is valid JSON and valid Unicode. Providers reject a whole request for one bad byte.
func wellFormed(raw string) bool { return json.Valid([]byte(raw)) && rawjson.WellEncoded(raw) }
