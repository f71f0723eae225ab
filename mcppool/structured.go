package mcppool

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/runnel-dev/runnel/internal/base/jsonvalue"
)

// WithData reads the result together with its structured content, which a server need not repeat as text.
//
// text is for a model, and says everything once. It is Text if that holds the structured content, in
// any formatting. Otherwise the structured content follows Text, or replaces a Text that it holds.
// Where either repeats one of Media in base64, text has "[binary data]".
//
// data is for a program. It is the structured content, with the server's own digits, or nil if there is
// none. If that only wraps what Text says in one member, as in {"result": [1, 2]}, data is that member.
func (r *Result) WithData() (text string, data json.RawMessage) {
	text, data = r.mergeStructured()
	if len(r.Media) > 0 && text != "" {
		text = r.withoutMedia(text)
	}
	return text, data
}

// withoutMedia takes the base64 of the result's media out of a text.
func (r *Result) withoutMedia(text string) string {
	const marker = "[binary data]"
	const minUnquoted = 64 // Anything shorter could be part of a word or an ID.
	var replacements, unquoted []string
	media := map[string]bool{}
	for _, medium := range r.Media {
		encoded := base64.StdEncoding.EncodeToString(medium.Data)
		media[bareBase64(encoded)] = len(encoded) > 0
		if len(encoded) >= minUnquoted {
			unquoted = append(unquoted, encoded, marker)
		}
	}
	// The text has the structured content's strings as the server spelled them, with its escapes.
	for _, token := range jsonStrings(gjson.GetBytes(r.Raw, "structuredContent").Raw) {
		if media[bareBase64(gjson.Parse(token).Str)] {
			replacements = append(replacements, token, `"`+marker+`"`)
		}
	}
	return strings.NewReplacer(append(replacements, unquoted...)...).Replace(text)
}

var base64Filler = strings.NewReplacer("\r", "", "\n", "", "=", "")

// bareBase64 drops line breaks, padding and the start of a data URL.
func bareBase64(text string) string {
	if strings.HasPrefix(text, "data:") {
		_, text, _ = strings.Cut(text, ",")
	}
	return base64Filler.Replace(text)
}

// jsonStrings returns the strings of valid JSON as they are written, with their quotes.
func jsonStrings(valid string) (tokens []string) {
	for start := strings.IndexByte(valid, '"'); start >= 0; start = strings.IndexByte(valid, '"') {
		token := gjson.Parse(valid[start:]).Raw
		tokens = append(tokens, token)
		valid = valid[start+len(token):]
	}
	return tokens
}

func (r *Result) mergeStructured() (text string, data json.RawMessage) {
	if r.Plain || r.InputRequired != nil {
		return r.Text, nil
	}
	structured := gjson.GetBytes(r.Raw, "structuredContent")
	if structured.Type == gjson.Null {
		return r.Text, nil
	}
	data = compact(structured.Raw)
	if r.Text == structured.Raw && len(r.Media) == 0 { // The usual case needs no decoding.
		return r.Text, data
	}

	value, _ := jsonvalue.Decode(structured.Raw) // Raw is valid.
	texts := blockTexts(r.Raw)
	if holds(texts, value) {
		return r.Text, data
	}
	members, isObject := value.(map[string]any)
	if isObject && len(members) == 0 {
		return r.Text, nil
	}
	if len(members) == 1 {
		if structured.Get("content").IsArray() && gives(gjson.GetBytes(r.Raw, "content").Raw, members["content"]) {
			// It only repeats the blocks, such as an image in base64.
			return strings.TrimSuffix(strings.TrimSuffix(r.Text, structured.Raw), "\n"), nil
		}
		for name, member := range structured.ForEach {
			if holds(texts, members[name.Str]) {
				return r.Text, compact(member.Raw)
			}
		}
	}
	switch {
	case strings.HasSuffix(r.Text, structured.Raw): // There is no text block, so Text has it already.
		return r.Text, data
	case hasString(value, r.Text):
		return string(data), data
	}
	return r.Text + "\n" + string(data), data
}

func compact(valid string) json.RawMessage {
	var out bytes.Buffer
	_ = json.Compact(&out, []byte(valid)) // It fails only on invalid JSON.
	return out.Bytes()
}

// blockTexts returns the texts of a result's text blocks and embedded resources.
func blockTexts(result []byte) (texts []string) {
	for _, block := range gjson.GetBytes(result, "content").Array() {
		text := block.Get("text")
		if block.Get("type").Str == "resource" {
			text = block.Get("resource.text")
		}
		if text.Type == gjson.String {
			texts = append(texts, text.Str)
		}
	}
	return texts
}

// holds reports whether one of the texts gives the value, or each gives one of its items, which is
// how the Python SDK writes a list.
func holds(texts []string, value any) bool {
	if slices.ContainsFunc(texts, func(text string) bool { return gives(text, value) }) {
		return true
	}
	items, _ := value.([]any)
	return len(items) > 0 && slices.EqualFunc(texts, items, gives)
}

// gives reports whether a text is the value, or its JSON. An object or a list may have words or a
// code fence around it.
func gives(text string, value any) bool {
	switch value := value.(type) {
	case string:
		if strings.TrimSpace(text) == strings.TrimSpace(value) {
			return true
		}
	case map[string]any:
		text = between(text, "{", "}")
	case []any:
		text = between(text, "[", "]")
	}
	written, ok := jsonvalue.Decode(text)
	return ok && jsonvalue.Equal(written, value)
}

// between returns the text from the first opening bracket to the last closing one, or "".
func between(text, opening, closing string) string {
	from, to := strings.Index(text, opening), strings.LastIndex(text, closing)
	if from < 0 || to < from {
		return ""
	}
	return text[from : to+len(closing)]
}

// hasString reports whether a value has the text as one of its strings, at any depth.
func hasString(value any, text string) bool {
	has := func(member any) bool { return hasString(member, text) }
	switch value := value.(type) {
	case map[string]any:
		return slices.ContainsFunc(slices.Collect(maps.Values(value)), has)
	case []any:
		return slices.ContainsFunc(value, has)
	}
	return value == text
}
