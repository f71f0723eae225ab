package document

import (
	"encoding/json"
	"math"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/runnel-dev/runnel/internal/base/rawjson"
)

// JSON returns the value as compact JSON. Keys keep their order, and numbers their digits.
func (n Node) JSON() json.RawMessage {
	var out rawjson.Builder
	n.writeJSON(&out)
	return out.Bytes()
}

// SourceJSON is [Node.JSON] of the value as it was written: it expands no variable, and reports no problem.
func (n Node) SourceJSON() json.RawMessage {
	n.doc = newDocument(n.doc.File)
	return n.JSON()
}

func (n Node) writeJSON(out *rawjson.Builder) {
	switch {
	case !n.Present():
		out.Raw("null")
	case n.IsMapping():
		out.Raw("{")
		for _, key := range n.Keys() {
			out.Next(quote(key)).Raw(":")
			n.Key(key).writeJSON(out)
		}
		out.Raw("}")
	case n.value.Kind == yaml.SequenceNode:
		out.Raw("[")
		for i := range n.value.Content {
			out.Comma()
			n.Index(i).writeJSON(out)
		}
		out.Raw("]")
	case n.value.ShortTag() == "!!bool":
		out.Bool(strings.EqualFold(n.value.Value, "true"))
	case n.value.ShortTag() == "!!int" || n.value.ShortTag() == "!!float":
		out.Raw(n.jsonNumber())
	default:
		text, _ := n.text() // a failure has been reported
		out.Raw(quote(text))
	}
}

// quote returns a JSON string in which <, > and & stand as they are. The builder would escape them, and they would
// then be escaped in a JSON configuration that is written back after an edit.
func quote(text string) string {
	var out strings.Builder
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(text) // a string always encodes
	return strings.TrimSuffix(out.String(), "\n")
}

// jsonNumber respells the numbers that only YAML allows, such as .5, +1 and 1_000. It reports those that it cannot,
// among them 010, which YAML reads as eight and its writer may have meant as ten.
func (n Node) jsonNumber() string {
	text := n.value.Value
	if json.Valid([]byte(text)) {
		return text
	}
	value, err := strconv.ParseFloat(text, 64)
	if err == nil && strings.Contains(text, ".") && !math.IsInf(value, 0) {
		return strconv.FormatFloat(value, 'g', -1, 64)
	}
	digits := strings.ReplaceAll(strings.TrimPrefix(text, "+"), "_", "")
	if json.Valid([]byte(digits)) {
		return digits
	}
	n.Errorf("JSON has no such number: write it in plain decimal, or quote it if it is text")
	return "null"
}
