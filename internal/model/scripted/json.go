package scripted

import (
	"bytes"
	"encoding/json"
	"errors"
	"unicode/utf8"
)

type object = map[string]any

func marshal(v any) []byte {
	var b bytes.Buffer
	e := json.NewEncoder(&b)
	e.SetEscapeHTML(false)
	if err := e.Encode(v); err != nil {
		panic(err) // only invalid raw JSON could fail, and that is checked before
	}
	return bytes.TrimSpace(b.Bytes())
}

// unmarshal rejects fields that v lacks, as the real APIs do.
func unmarshal(data []byte, v any) error {
	if !utf8.Valid(data) || !json.Valid(data) {
		return errors.New("the body is not valid JSON")
	}
	d := json.NewDecoder(bytes.NewReader(data))
	d.DisallowUnknownFields()
	return d.Decode(v)
}
