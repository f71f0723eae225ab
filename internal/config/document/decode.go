package document

import (
	"encoding"
	"encoding/json"
	"errors"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
)

var (
	nodeType     = reflect.TypeFor[Node]()
	rawType      = reflect.TypeFor[json.RawMessage]()
	durationType = reflect.TypeFor[time.Duration]()
	textType     = reflect.TypeFor[encoding.TextUnmarshaler]()
)

// Decode fills what target points to, and reports each value that does not fit. A null or absent
// value leaves the target as it was, so defaults are set beforehand. A [Node] is left for the
// caller to read, and a [json.RawMessage] takes any value.
//
// A struct field's key is its `yaml` tag. The tags `enum` (values between commas), `min` and `max`
// bound it or its items, `required` demands it, and `doc` describes it in [Schema]. Numbers and
// durations are not negative unless `min` says so. With `single`, one value stands for a list of it.
func (n Node) Decode(target any) { n.decode(reflect.ValueOf(target).Elem(), "") }

func (n Node) decode(v reflect.Value, tag reflect.StructTag) {
	switch {
	case v.Type() == nodeType:
		v.Set(reflect.ValueOf(n))
	case v.Type() == rawType && n.Written():
		v.SetBytes(n.JSON())
	case !n.Present():
	case v.Kind() == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		n.decode(v.Elem(), tag)
	case v.Kind() == reflect.Struct:
		n.decodeStruct(v)
	case v.Kind() == reflect.Map:
		if n.is(yaml.MappingNode, "a mapping") {
			v.Set(reflect.MakeMap(v.Type()))
			for _, key := range n.Keys() {
				v.SetMapIndex(reflect.ValueOf(key), n.Key(key).item(v.Type().Elem(), tag))
			}
		}
	case tag.Get("single") != "" && v.Kind() == reflect.Slice && n.value.Kind == yaml.ScalarNode:
		v.Set(reflect.Append(reflect.Zero(v.Type()), n.item(v.Type().Elem(), tag)))
	case v.Kind() == reflect.Slice:
		if n.is(yaml.SequenceNode, "a list") {
			v.Set(reflect.MakeSlice(v.Type(), 0, len(n.value.Content)))
			for i := range n.value.Content {
				if !n.Index(i).Present() {
					n.Index(i).Errorf("an item of a list cannot be empty")
				}
				v.Set(reflect.Append(v, n.Index(i).item(v.Type().Elem(), tag)))
			}
		}
	case n.is(yaml.ScalarNode, "a single value"):
		if text, ok := n.text(); ok {
			n.decodeScalar(v, text, tag)
		}
	}
}

// item decodes an item of a list or mapping. An empty one still lacks its required fields.
func (n Node) item(t reflect.Type, tag reflect.StructTag) reflect.Value {
	v := reflect.New(t).Elem()
	n.decode(v, tag)
	if !n.Present() && n.OK() && t.Kind() == reflect.Struct && t != nodeType {
		n.require(t)
	}
	return v
}

func (n Node) is(kind yaml.Kind, wanted string) bool {
	if n.value.Kind != kind {
		found := map[yaml.Kind]string{
			yaml.MappingNode:  "a mapping",
			yaml.SequenceNode: "a list",
			yaml.ScalarNode:   "a single value",
		}
		n.Errorf("expected %s, found %s", wanted, found[n.value.Kind])
	}
	return n.value.Kind == kind
}

func (n Node) decodeStruct(v reflect.Value) {
	if !n.is(yaml.MappingNode, "a mapping") {
		return
	}
	var names []string
	for name, field := range fields(v.Type()) {
		names = append(names, name)
		n.Key(name).decode(v.FieldByIndex(field.Index), field.Tag)
	}
	for _, key := range n.Keys() {
		if !slices.Contains(names, key) {
			at := n.Key(key)
			at.label = n.label
			at.Unknown("key", key, names)
		}
	}
	n.require(v.Type())
}

func (n Node) require(t reflect.Type) {
	for name, field := range fields(t) {
		if field.Tag.Get("required") != "" && !n.Key(name).Present() {
			n.Key(name).Errorf("is required")
		}
	}
}

// fields yields a struct's keys, with those of embedded structs.
func fields(t reflect.Type) func(func(string, reflect.StructField) bool) {
	return func(yield func(string, reflect.StructField) bool) {
		for _, field := range reflect.VisibleFields(t) {
			if name := field.Tag.Get("yaml"); name != "" && !yield(name, field) {
				return
			}
		}
	}
}

// decodeScalar never repeats a value in a message, except one meant to be from a list of choices.
func (n Node) decodeScalar(v reflect.Value, text string, tag reflect.StructTag) {
	if custom, ok := v.Addr().Interface().(encoding.TextUnmarshaler); ok {
		if err := custom.UnmarshalText([]byte(text)); err != nil {
			n.Errorf("%v", err)
		}
		return
	}
	switch {
	case v.Kind() == reflect.String:
		if enum := tag.Get("enum"); text == "" && tag.Get("required") != "" {
			n.Errorf("cannot be empty")
		} else if enum == "" || n.OneOf("value", text, strings.Split(enum, ",")) {
			v.SetString(text)
		}
	case v.Kind() == reflect.Bool:
		v.SetBool(strings.EqualFold(text, "true"))
		if !v.Bool() && !strings.EqualFold(text, "false") {
			n.Errorf("expected true or false")
		}
	case v.Type() == durationType:
		least, _ := ParseDuration(tag.Get("min"))
		if d, err := ParseDuration(text); err != nil {
			n.Errorf("%v", err)
		} else if d < least {
			n.Errorf("must be at least %s", least)
		} else {
			v.SetInt(int64(d))
		}
	case v.CanInt():
		if i, err := strconv.ParseInt(strings.ReplaceAll(text, "_", ""), 10, v.Type().Bits()); err != nil {
			n.Errorf("expected a whole number")
		} else if n.within(float64(i), tag) {
			v.SetInt(i)
		}
	default:
		if f, err := strconv.ParseFloat(text, 64); err != nil || math.IsNaN(f) || math.IsInf(f, 0) {
			n.Errorf("expected a number")
		} else if n.within(f, tag) {
			v.SetFloat(f)
		}
	}
}

func (n Node) within(value float64, tag reflect.StructTag) bool {
	least, most := bounds(tag)
	switch {
	case value < least:
		n.Errorf("must be at least %v", least)
	case value > most:
		n.Errorf("must be at most %v", most)
	}
	return least <= value && value <= most
}

func bounds(tag reflect.StructTag) (least, most float64) {
	least, _ = strconv.ParseFloat(tag.Get("min"), 64)
	most, err := strconv.ParseFloat(tag.Get("max"), 64)
	if err != nil {
		most = math.Inf(1)
	}
	return least, most
}

// ParseDuration reads a Go duration that is not negative, or whole days such as "30d".
func ParseDuration(text string) (time.Duration, error) {
	if days, ok := strings.CutSuffix(text, "d"); ok {
		if count, err := strconv.ParseUint(days, 10, 16); err == nil {
			return time.Duration(count) * 24 * time.Hour, nil
		}
	}
	d, err := time.ParseDuration(text)
	if err != nil || d < 0 {
		return 0, errors.New("expected a duration such as 500ms, 30s, 5m, 2h or 7d")
	}
	return d, nil
}
