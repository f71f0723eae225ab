package schema

import (
	"encoding/json"
	"errors"
	"slices"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/tidwall/gjson"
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
	o.set("description", quote(strings.TrimSpace(unquote(o.get("description"))+"\n"+text)))
}

// allows reports whether the schema names the given type.
func (o object) allows(kind string) bool {
	return slices.ContainsFunc(gjson.Parse(o.get("type")).Array(), func(t gjson.Result) bool { return t.Str == kind })
}

func (o object) String() string {
	b := []byte{'{'}
	for i, m := range o {
		if i > 0 {
			b = append(b, ',')
		}
		b = append(append(gjson.AppendJSONString(b, m.key), ':'), m.value...)
	}
	return string(append(b, '}'))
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

func array(elements []string) string { return "[" + strings.Join(elements, ",") + "]" }

func quote(s string) string { return string(gjson.AppendJSONString(nil, s)) }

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
		return array(list), err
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

func wellFormed(raw string) bool { return json.Valid([]byte(raw)) && WellEncoded(raw) }

// WellEncoded reports whether valid JSON is also valid Unicode. Providers reject a whole request
// for one bad byte or one escaped half of a surrogate pair.
func WellEncoded(raw string) bool {
	if !utf8.ValidString(raw) {
		return false
	}
	for {
		_, rest, found := strings.Cut(raw, `\`)
		if !found {
			return true
		}
		raw = rest[1:]
		if first := escapedRune(rest); utf16.IsSurrogate(first) {
			second, _ := strings.CutPrefix(rest[5:], `\`)
			if len(second) == len(rest[5:]) || utf16.DecodeRune(first, escapedRune(second)) == utf8.RuneError {
				return false
			}
			raw = second[5:]
		}
	}
}

// escapedRune reads uXXXX at the start of s, and returns 0 for anything else.
func escapedRune(s string) rune {
	if len(s) < 5 || s[0] != 'u' {
		return 0
	}
	n, _ := strconv.ParseUint(s[1:5], 16, 16)
	return rune(n)
}
