package wire

import (
	"strings"

	"github.com/tidwall/gjson"

	"github.com/runnel-dev/runnel/internal/base/rawjson"
)

// FieldKey gives all spellings of a field's name the same key. Gemini accepts both snake_case and camelCase,
// and servers written in Go ignore case.
func FieldKey(name string) string { return strings.ToLower(strings.ReplaceAll(name, "_", "")) }

// WithExtra returns body with the members of extra, whose bytes are kept. An object in both is merged,
// and any other value of extra replaces the body's, so no name occurs twice.
func WithExtra(body, extra []byte) []byte {
	if len(extra) == 0 {
		return body
	}
	j := rawjson.NewBuilder(len(body) + len(extra))
	merge(j, gjson.ParseBytes(body), gjson.ParseBytes(extra))
	return j.Bytes()
}

// merge writes one object with the members of base and extra. Those of base come first, in their own order.
func merge(j *rawjson.Builder, base, extra gjson.Result) {
	added := map[string]gjson.Result{}
	for key, value := range extra.ForEach {
		added[FieldKey(key.Str)] = value
	}
	j.Raw("{")
	for key, value := range base.ForEach {
		j.Next(key.Raw).Raw(":")
		other, both := added[FieldKey(key.Str)]
		switch {
		case !both:
			j.Raw(value.Raw)
		case value.IsObject() && other.IsObject():
			merge(j, value, other)
		default:
			j.Raw(other.Raw)
		}
		delete(added, FieldKey(key.Str))
	}
	for key, value := range extra.ForEach {
		if _, left := added[FieldKey(key.Str)]; left {
			j.Member(key.Raw, value.Raw)
		}
	}
	j.Raw("}")
}
