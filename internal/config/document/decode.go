package document

import (
	"encoding"
	"encoding/json"
	"errors"
	"iter"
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
// These tags of a struct field describe it. On a list or a mapping, enum, min and max apply to each item.
//
//	yaml      the field's key; a field without one is not read
//	required  the key must be there
//	enum      the values that are allowed, separated by commas
//	min, max  the bounds of a number, or the lower bound of a duration; min is 0 unless it is given
//	single    one value may stand for a list of just that value
//	doc       the description in [Schema]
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
		n.decodeMap(v, tag)
	case v.Kind() == reflect.Slice:
		n.decodeSlice(v, tag)
	case n.expect(yaml.ScalarNode):
		if text, ok := n.text(); ok {
			n.decodeScalar(v, text, tag)
		}
	}
}

func (n Node) decodeMap(v reflect.Value, tag reflect.StructTag) {
	if !n.expect(yaml.MappingNode) {
		return
	}
	v.Set(reflect.MakeMap(v.Type()))
	for _, key := range n.Keys() {
		v.SetMapIndex(reflect.ValueOf(key), n.Key(key).item(v.Type().Elem(), tag))
	}
}

func (n Node) decodeSlice(v reflect.Value, tag reflect.StructTag) {
	itemType := v.Type().Elem()
	if tag.Get("single") != "" && n.value.Kind == yaml.ScalarNode {
		v.Set(reflect.Append(reflect.Zero(v.Type()), n.item(itemType, tag)))
		return
	}
	if !n.expect(yaml.SequenceNode) {
		return
	}
	v.Set(reflect.MakeSlice(v.Type(), 0, len(n.value.Content)))
	for i := range n.value.Content {
		at := n.Index(i)
		if !at.Present() {
			at.Errorf("an item of a list cannot be empty")
		}
		v.Set(reflect.Append(v, at.item(itemType, tag)))
	}
}

// item decodes an item of a list or a mapping. If the item is null, its required fields are reported as missing.
func (n Node) item(t reflect.Type, tag reflect.StructTag) reflect.Value {
	v := reflect.New(t).Elem()
	n.decode(v, tag)
	if !n.Present() && n.OK() && t.Kind() == reflect.Struct && t != nodeType {
		n.require(t)
	}
	return v
}

var kindNames = map[yaml.Kind]string{
	yaml.MappingNode:  "a mapping",
	yaml.SequenceNode: "a list",
	yaml.ScalarNode:   "a single value",
}

// expect returns whether the value is of a kind, and reports a mistake if it is not.
func (n Node) expect(kind yaml.Kind) bool {
	if n.value.Kind != kind {
		n.Errorf("expected %s, found %s", kindNames[kind], kindNames[n.value.Kind])
	}
	return n.value.Kind == kind
}

func (n Node) decodeStruct(v reflect.Value) {
	if !n.expect(yaml.MappingNode) {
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
			at.label = n.label // the message gives the key itself, so the label need not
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
func fields(t reflect.Type) iter.Seq2[string, reflect.StructField] {
	return func(yield func(string, reflect.StructField) bool) {
		for _, field := range reflect.VisibleFields(t) {
			name := field.Tag.Get("yaml")
			if name != "" && !yield(name, field) {
				return
			}
		}
	}
}

// decodeScalar reads a single value. Any value may be a secret, so its messages repeat none, except for a field
// with an enum tag.
func (n Node) decodeScalar(v reflect.Value, text string, tag reflect.StructTag) {
	if custom, ok := v.Addr().Interface().(encoding.TextUnmarshaler); ok {
		if err := custom.UnmarshalText([]byte(text)); err != nil {
			n.Errorf("%v", err)
		}
		return
	}
	switch {
	case v.Kind() == reflect.String:
		n.decodeString(v, text, tag)
	case v.Kind() == reflect.Bool:
		v.SetBool(strings.EqualFold(text, "true"))
		if !v.Bool() && !strings.EqualFold(text, "false") {
			n.Errorf("expected true or false")
		}
	case v.Type() == durationType:
		n.decodeDuration(v, text, tag)
	case v.CanInt():
		i, err := strconv.ParseInt(strings.ReplaceAll(text, "_", ""), 10, v.Type().Bits())
		if err != nil {
			n.Errorf("expected a whole number")
		} else if n.within(float64(i), tag) {
			v.SetInt(i)
		}
	default:
		f, err := strconv.ParseFloat(text, 64)
		if err != nil || math.IsNaN(f) || math.IsInf(f, 0) {
			n.Errorf("expected a number")
		} else if n.within(f, tag) {
			v.SetFloat(f)
		}
	}
}

func (n Node) decodeString(v reflect.Value, text string, tag reflect.StructTag) {
	if text == "" && tag.Get("required") != "" {
		n.Errorf("cannot be empty")
		return
	}
	enum := tag.Get("enum")
	if enum == "" || n.OneOf("value", text, strings.Split(enum, ",")) {
		v.SetString(text)
	}
}

func (n Node) decodeDuration(v reflect.Value, text string, tag reflect.StructTag) {
	least, _ := ParseDuration(tag.Get("min")) // 0 without the tag
	d, err := ParseDuration(text)
	switch {
	case err != nil:
		n.Errorf("%v", err)
	case d < least:
		n.Errorf("must be at least %s", least)
	default:
		v.SetInt(int64(d))
	}
}

// within returns whether a number is within a tag's bounds, and reports a mistake if it is not.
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
	least, _ = strconv.ParseFloat(tag.Get("min"), 64) // 0 without the tag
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
