package wire

import (
	"encoding/base64"
	"strconv"

	json "github.com/goccy/go-json"
	"github.com/tidwall/gjson"

	"github.com/runnel-dev/runnel/internal/model"
)

// JSON builds a document by appending, so raw schemas, arguments and blocks keep their bytes.
type JSON struct{ B []byte }

// NewBody returns a JSON with room for req, so that it seldom has to grow.
func NewBody(req *model.Request, tools []byte) *JSON {
	const perItem = 96
	n := 256 + len(req.System) + len(tools) + len(req.OutputSchema)
	for i := range req.Messages {
		m := &req.Messages[i]
		n += perItem + len(m.Text) + len(m.Native) + len(m.Unbound)
		for _, c := range m.Calls {
			n += perItem + len(c.Name) + len(c.Arguments)
		}
		for _, media := range m.Media {
			n += perItem + base64.StdEncoding.EncodedLen(len(media.Data))
		}
	}
	return &JSON{B: make([]byte, 0, n+n/8)}
}

// Raw appends s as it is.
func (j *JSON) Raw(s string) *JSON { j.B = append(j.B, s...); return j }

// Bytes appends b as it is.
func (j *JSON) Bytes(b []byte) *JSON { j.B = append(j.B, b...); return j }

// Next starts an element or member with s, after a comma unless it is the first.
func (j *JSON) Next(s string) *JSON {
	if n := len(j.B); n > 0 && j.B[n-1] != '[' && j.B[n-1] != '{' {
		j.B = append(j.B, ',')
	}
	return j.Raw(s)
}

// Str appends s as a string, repairing its UTF-8.
func (j *JSON) Str(s string) *JSON { j.B = gjson.AppendJSONString(j.B, s); return j }

// Int appends a whole number.
func (j *JSON) Int(n int) *JSON { j.B = strconv.AppendInt(j.B, int64(n), 10); return j }

// Float appends a number.
func (j *JSON) Float(f float64) *JSON { j.B = strconv.AppendFloat(j.B, f, 'g', -1, 64); return j }

// Base64 appends data as a string.
func (j *JSON) Base64(data []byte) *JSON {
	j.B = base64.StdEncoding.AppendEncode(append(j.B, '"'), data)
	return j.Raw(`"`)
}

// DataURL appends m as a string.
func (j *JSON) DataURL(m model.Media) *JSON {
	j.Str("data:" + m.Type + ";base64,")
	j.B = base64.StdEncoding.AppendEncode(j.B[:len(j.B)-1], m.Data)
	return j.Raw(`"`)
}

// Members adds the members of a JSON object, if there is one, to the object being written.
func (j *JSON) Members(object []byte) *JSON {
	if len(object) > len("{}") {
		j.Next("").Bytes(object[1 : len(object)-1])
	}
	return j
}

// Raw is a JSON value kept as it came.
type Raw = json.RawMessage

// Decode reads an event's data into v.
func Decode(data []byte, v any) error {
	if err := json.Unmarshal(data, v); err != nil {
		if holdsError(data) {
			return StreamError(data)
		}
		return Fail(model.Transient, "the stream holds a malformed event: %v", err)
	}
	return nil
}

// Present reports whether a member was there and not null.
func Present(r Raw) bool { return len(r) > 0 && string(r) != "null" }

// Unquote returns the text of a JSON string, and "" for any other value.
func Unquote(r Raw) string { return gjson.ParseBytes(r).Str }
