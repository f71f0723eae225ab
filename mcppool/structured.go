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
// text is for a model, and says everything once. If Text already contains the structured content, in any
// formatting, text is Text. If the structured content contains Text as one of its strings, text is the structured
// content. Otherwise it is Text followed by the structured content. Base64 that repeats one of Media is replaced
// by "[binary data]".
//
// data is for a program. It is the structured content, with numbers exactly as the server wrote them, or nil if
// there is none. If the structured content only wraps the value of Text in one member, as {"result": [1, 2]} does,
// data is that member's value.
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
	// Shorter base64 is replaced only where it is a whole JSON string, since it could be part of a word or an ID.
	const minUnquoted = 64
	var replacements, unquoted []string
	media := map[string]bool{}
	for _, medium := range r.Media {
		encoded := base64.StdEncoding.EncodeToString(medium.Data)
		media[bareBase64(encoded)] = len(encoded) > 0
		if len(encoded) >= minUnquoted {
			unquoted = append(unquoted, encoded, marker)
		}
	}
	// A JSON string may be written with escapes, so each is decoded to compare it, and replaced as it was written.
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

// mergeStructured is WithData without the removal of media.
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

	value, _ := jsonvalue.Decode(structured.Raw) // It cannot fail: Raw is valid JSON.
	texts := blockTexts(r.Raw)
	if anyGives(texts, value) {
		return r.Text, data
	}
	members, isObject := value.(map[string]any)
	if isObject && len(members) == 0 {
		return r.Text, nil
	}
	if len(members) == 1 {
		if structured.Get("content").IsArray() && gives(gjson.GetBytes(r.Raw, "content").Raw, members["content"]) {
			// The structured content only repeats the content blocks, so it is left out, even where Text has it.
			return strings.TrimSuffix(strings.TrimSuffix(r.Text, structured.Raw), "\n"), nil
		}
		for name, member := range structured.ForEach {
			if anyGives(texts, members[name.Str]) {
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

// anyGives reports whether one of the texts gives the value. It is also true of a list if each text gives one of
// its items, in order, which is how the Python SDK writes a list.
func anyGives(texts []string, value any) bool {
	if slices.ContainsFunc(texts, func(text string) bool { return gives(text, value) }) {
		return true
	}
	items, _ := value.([]any)
	return len(items) > 0 && slices.EqualFunc(texts, items, gives)
}

// gives reports whether a text is the value itself or the value's JSON. The JSON of an object or a list may have
// words or a code fence around it.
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
	from := strings.Index(text, opening)
	to := strings.LastIndex(text, closing)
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
