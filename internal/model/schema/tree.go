package schema

import (
	"encoding/json"
	"errors"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/runnel-dev/runnel/internal/base/rawjson"
)

const maxDepth = 64

// object is a JSON object that keeps the order of its members and the bytes of their values.
type object []member

type member struct{ key, value string }

func parse(raw string) object {
	var o object
	if v := gjson.Parse(raw); v.IsObject() {
		v.ForEach(func(key, value gjson.Result) bool {
			o = append(o, member{key.Str, value.Raw})
			return true
		})
	}
	return o
}

// get returns a member's JSON, or "".
func (o object) get(key string) string {
	for _, m := range o {
		if m.key == key {
			return m.value
		}
	}
	return ""
}

func (o *object) set(key, value string) {
	if i := slices.IndexFunc(*o, func(m member) bool { return m.key == key }); i >= 0 {
		(*o)[i].value = value
	} else {
		*o = append(*o, member{key, value})
	}
}

func (o *object) remove(keys ...string) {
	*o = slices.DeleteFunc(*o, func(m member) bool { return slices.Contains(keys, m.key) })
}

// note adds to the description, which is where a constraint goes that the provider would reject.
func (o *object) note(text string) {
	o.set("description", rawjson.Quote(strings.TrimSpace(unquote(o.get("description"))+"\n"+text)))
}

// allows reports whether the schema names the given type.
func (o object) allows(kind string) bool {
	return slices.ContainsFunc(gjson.Parse(o.get("type")).Array(), func(t gjson.Result) bool { return t.Str == kind })
}

func (o object) String() string {
	var j rawjson.Builder
	j.Raw("{")
	for _, m := range o {
		j.Key(m.key).Raw(m.value)
	}
	return string(j.Raw("}").Bytes())
}

func elements(raw string) []string {
	var out []string
	if v := gjson.Parse(raw); v.IsArray() {
		for _, e := range v.Array() {
			out = append(out, e.Raw)
		}
	}
	return out
}

func unquote(raw string) string { return gjson.Parse(raw).Str }

// rewrite applies edit to a schema and then to each schema within it. Property names and values
// such as defaults are not schemas, whatever they look like.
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
