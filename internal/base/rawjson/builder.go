// Package rawjson writes JSON from pieces that are already JSON, without decoding them. Numbers keep their digits
// and objects keep the order of their members.
//
// It is the project's one JSON builder, for output that must keep such pieces byte for byte: a schema, a call's
// arguments, a block that a provider has signed. A struct with json.RawMessage fields will not do there, because
// encoders scan each raw field again and rewrite its spacing and escapes. The libraries each have one purpose:
//
//   - encoding/json reads and writes Go values. Use it unless one of the others applies.
//   - tidwall/gjson picks a few values out of JSON whose shape is not fixed, and gives their bytes as written.
//   - goccy/go-json decodes the events of a model's stream, of which there is one for each token. Only package
//     model/wire imports it.
//   - protojson reads and writes protobuf messages.
package rawjson

import (
	"bytes"
	"encoding/base64"
	"strconv"
)

// Builder writes JSON by appending to a buffer. It checks nothing: the code that uses it writes the brackets and
// fixed keys as literals, and must pass any text from outside through [Builder.String] or [Builder.Key].
//
// The zero value is ready to use. The methods that write return the builder, so that calls can be chained.
type Builder struct{ buf []byte }

// NewBuilder returns a builder with room for size bytes.
func NewBuilder(size int) *Builder { return &Builder{buf: make([]byte, 0, size)} }

// Bytes returns what has been written, without copying it. For a zero Builder that is nil.
func (b *Builder) Bytes() []byte { return b.buf }

// Len returns the number of bytes written.
func (b *Builder) Len() int { return len(b.buf) }

// Raw appends s as it is.
func (b *Builder) Raw(s string) *Builder {
	b.buf = append(b.buf, s...)
	return b
}

// RawBytes appends data as it is.
func (b *Builder) RawBytes(data []byte) *Builder {
	b.buf = append(b.buf, data...)
	return b
}

// Comma appends the comma that comes before an element or a member. The first one of a list gets none.
func (b *Builder) Comma() *Builder {
	if n := len(b.buf); n > 0 && b.buf[n-1] != '[' && b.buf[n-1] != '{' {
		b.buf = append(b.buf, ',')
	}
	return b
}

// Next starts an element or a member with the raw text s, after a comma if one is needed.
func (b *Builder) Next(s string) *Builder { return b.Comma().Raw(s) }

// Key starts a member with the given name. Its value must follow.
func (b *Builder) Key(name string) *Builder { return b.Comma().String(name).Raw(":") }

// Member appends a member whose key and value are both JSON already.
func (b *Builder) Member(key, value string) *Builder { return b.Next(key).Raw(":").Raw(value) }

// Members adds the members of a compact JSON object to the object that is being written. It accepts nil.
func (b *Builder) Members(object []byte) *Builder {
	if len(object) > len("{}") {
		b.Comma().RawBytes(object[1 : len(object)-1])
	}
	return b
}

// String appends s as a JSON string. Each byte that is not valid UTF-8 becomes U+FFFD.
func (b *Builder) String(s string) *Builder { return b.Raw(`"`).escaped(s).Raw(`"`) }

// Bool appends true or false.
func (b *Builder) Bool(value bool) *Builder { return b.Raw(strconv.FormatBool(value)) }

// Int appends a whole number.
func (b *Builder) Int(n int) *Builder {
	b.buf = strconv.AppendInt(b.buf, int64(n), 10)
	return b
}

// Float appends a number, which must be finite.
func (b *Builder) Float(f float64) *Builder {
	b.buf = strconv.AppendFloat(b.buf, f, 'g', -1, 64)
	return b
}

// Base64 appends data as a string in standard base64.
func (b *Builder) Base64(data []byte) *Builder { return b.Raw(`"`).base64(data).Raw(`"`) }

// DataURL appends data as a string that holds a data: URL.
func (b *Builder) DataURL(mediaType string, data []byte) *Builder {
	return b.Raw(`"data:`).escaped(mediaType).Raw(";base64,").base64(data).Raw(`"`)
}

func (b *Builder) base64(data []byte) *Builder {
	b.buf = base64.StdEncoding.AppendEncode(b.buf, data)
	return b
}

// Reopen takes back the closing brackets that were written last, so that more can be added within them.
func (b *Builder) Reopen(brackets string) *Builder {
	b.buf = bytes.TrimSuffix(b.buf, []byte(brackets))
	return b
}

// Array returns the array of the given elements, which are JSON already.
func Array(elements []string) string {
	var b Builder
	b.Raw("[")
	for _, element := range elements {
		b.Next(element)
	}
	return string(b.Raw("]").buf)
}
