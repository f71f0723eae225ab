// Package rawjson assembles JSON from pieces without decoding them, so that
// numbers and the order of keys stay as they were written.
package rawjson

import (
	"bytes"
	"unicode/utf8"

	"github.com/tidwall/gjson"
)

// Object is a JSON object that still lacks its closing brace. The zero value is
// an empty one. Its methods work like append.
type Object []byte

func (o Object) next() Object {
	if len(o) == 0 {
		return append(o, '{')
	}
	return append(o, ',')
}

func (o Object) key(key string) Object {
	return append(gjson.AppendJSONString(o.next(), key), ':')
}

// Raw adds a member whose value is already JSON.
func (o Object) Raw(key string, value []byte) Object {
	return append(o.key(key), value...)
}

// String adds a member whose value is a string.
func (o Object) String(key, value string) Object {
	return gjson.AppendJSONString(o.key(key), value)
}

// Member adds a member of another object as it was written.
func (o Object) Member(key, value gjson.Result) Object {
	return append(append(append(o.next(), key.Raw...), ':'), value.Raw...)
}

// Merge adds all members of another object.
func (o Object) Merge(other Object) Object {
	if len(other) == 0 {
		return o
	}
	return append(o.next(), other[1:]...)
}

// Close returns the finished object.
func (o Object) Close() []byte {
	if len(o) == 0 {
		o = o.next()
	}
	return append(o, '}')
}

// Escape returns text as it is written between the quotes of a JSON string.
func Escape(text string) string {
	quoted := gjson.AppendJSONString(nil, text)
	return string(quoted[1 : len(quoted)-1])
}

// Repair replaces invalid UTF-8. It returns valid input itself.
func Repair(data []byte) []byte {
	if utf8.Valid(data) {
		return data
	}
	return bytes.ToValidUTF8(data, []byte("\uFFFD"))
}
