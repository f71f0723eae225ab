package wire

import (
	json "github.com/goccy/go-json"
	"github.com/tidwall/gjson"

	"github.com/runnel-dev/runnel/internal/model"
)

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
