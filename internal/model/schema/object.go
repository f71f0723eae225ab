package schema

import (
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/runnel-dev/runnel/internal/base/rawjson"
)

// object is one level of a schema, opened for editing. It keeps the order of its members, and their values as
// the JSON that they were written in.
type object []member

type member struct{ key, value string }

// parse returns the members of a JSON object, and nil for any other value.
func parse(raw string) object {
	var o object
	if v := gjson.Parse(raw); v.IsObject() {
		for key, value := range v.ForEach {
			o = append(o, member{key.Str, value.Raw})
		}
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

// note adds a line to the description. The model can still read there a constraint that the provider would reject.
func (o *object) note(text string) {
	o.set("description", rawjson.Quote(strings.TrimSpace(unquote(o.get("description"))+"\n"+text)))
}

// allows reports whether the schema names the given type.
func (o object) allows(kind string) bool {
	return slices.ContainsFunc(gjson.Parse(o.get("type")).Array(), func(t gjson.Result) bool { return t.Str == kind })
}

// String returns the object as JSON.
func (o object) String() string {
	var j rawjson.Builder
	j.Raw("{")
	for _, m := range o {
		j.Key(m.key).Raw(m.value)
	}
	return string(j.Raw("}").Bytes())
}

// elements returns the JSON of each element of an array, and nil for any other value.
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
