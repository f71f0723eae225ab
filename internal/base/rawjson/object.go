package rawjson

import "github.com/tidwall/gjson"

// Object is a JSON object that a [Builder] has begun and not yet closed, kept as a value so that several functions
// can each add members. The zero value is an empty object. Like append, its methods return the longer object and
// may reuse the memory of the shorter one.
type Object []byte

// builder returns a builder that goes on where o ends.
func (o Object) builder() *Builder {
	if len(o) == 0 {
		o = append(o, '{')
	}
	return &Builder{buf: o}
}

// Raw adds a member whose value is already JSON.
func (o Object) Raw(key string, value []byte) Object { return o.builder().Key(key).RawBytes(value).buf }

// String adds a member whose value is a string.
func (o Object) String(key, value string) Object { return o.builder().Key(key).String(value).buf }

// Member adds a member of another object as it was written.
func (o Object) Member(key, value gjson.Result) Object {
	return o.builder().Member(key.Raw, value.Raw).buf
}

// Merge adds all members of another object.
func (o Object) Merge(other Object) Object {
	if len(other) == 0 {
		return o
	}
	return o.builder().Comma().RawBytes(other[len("{"):]).buf
}

// Close returns the finished object.
func (o Object) Close() []byte { return o.builder().Raw("}").buf }
