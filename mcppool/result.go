package mcppool

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/runnel-dev/runnel/internal/base/rawjson"
	"github.com/runnel-dev/runnel/mcppool/internal/wire"
)

// Result is a tool's answer.
type Result struct {
	// Raw is the whole result as the server wrote it, with invalid UTF-8 repaired.
	Raw json.RawMessage
	// IsError means that the tool ran and reports a failure.
	IsError bool
	// Text has the text blocks, embedded text resources and resource links, joined by line breaks, and a note for
	// each block that cannot be read. If there is no text block, it ends with the structured content. For a model,
	// prefer [Result.WithData].
	Text string
	// Media has the images, audio and embedded binary resources.
	Media []Media
	// Plain means that Raw has nothing that Text and IsError do not, so that a program need not keep it.
	Plain bool
	// InputRequired is set when the tool needs answers before it can finish.
	InputRequired *InputRequired
}

// Media is a binary block of a result.
type Media struct {
	// Type is the MIME type.
	Type string
	// Name is an embedded resource's URI.
	Name string
	Data []byte
}

// InputRequired is the result with which a server of revision 2026-07-28 requests input. The call is continued
// with a [Resume], on any connection to the server. If there are no Requests, the server only wants to be called
// again with State.
type InputRequired struct {
	Requests []InputRequest
	State    string
}

// ParseResult rebuilds a Result from its Raw, which a program may have stored.
func ParseResult(raw json.RawMessage) (*Result, error) {
	if !json.Valid(raw) {
		return nil, errors.New("the result is not JSON")
	}
	return parseResult(raw)
}

// parseResult is ParseResult for JSON that is known to be valid.
func parseResult(raw json.RawMessage) (*Result, error) {
	r := &Result{Raw: rawjson.Repair(raw), Plain: true}
	root := gjson.ParseBytes(r.Raw)
	if !root.IsObject() {
		return nil, errors.New("the result is not a JSON object")
	}

	var content, structured gjson.Result
	kind := ""
	for key, value := range root.ForEach {
		switch key.Str {
		case "content":
			content = value
		case "isError":
			r.IsError = value.Type == gjson.True
		case "resultType":
			kind = value.Str
		case "structuredContent":
			structured = value
			r.Plain = r.Plain && value.Type == gjson.Null
		default:
			r.Plain = r.Plain && value.Type == gjson.Null
		}
	}

	switch kind {
	case "", "complete":
		r.readContent(content, structured)
	case "input_required":
		r.Plain = false
		r.InputRequired = &InputRequired{State: root.Get("requestState").Str}
		for id, request := range root.Get("inputRequests").ForEach {
			input := wire.NewInputRequest(id.Str, request.Get("method").Str, []byte(request.Get("params").Raw))
			r.InputRequired.Requests = append(r.InputRequired.Requests, input)
		}
	default:
		return nil, fmt.Errorf("the result has the unsupported type %q", kind)
	}
	return r, nil
}

// readContent sets Text and Media, and clears Plain if they do not say everything.
func (r *Result) readContent(content, structured gjson.Result) {
	parts := make([]string, 0, 4)
	blocks := 0
	hasText := false
	if content.IsArray() {
		for _, block := range content.ForEach {
			blocks++
			text, isText := r.readBlock(block)
			hasText = hasText || (isText && text != "")
			if text != "" {
				parts = append(parts, text)
			}
		}
	} else if content.Type != gjson.Null {
		r.Plain = false
		parts = append(parts, content.String())
	}
	if !hasText && structured.Type != gjson.Null {
		parts = append(parts, structured.Raw)
	}
	r.Plain = r.Plain && blocks <= 1
	r.Text = strings.Join(parts, "\n")
}

// readBlock returns what a content block adds to Text, and whether it is a text block.
func (r *Result) readBlock(block gjson.Result) (string, bool) {
	var kind, text gjson.Result
	for key, value := range block.ForEach {
		switch key.Str {
		case "type":
			kind = value
		case "text":
			text = value
		default:
			r.Plain = r.Plain && value.Type == gjson.Null
		}
	}
	if kind.Str == "text" && text.Type == gjson.String {
		return text.Str, true
	}

	r.Plain = false
	switch kind.Str {
	case "image", "audio":
		return r.readMedia(block, "data"), false
	case "resource":
		resource := block.Get("resource")
		if text := resource.Get("text"); text.Type == gjson.String {
			return fmt.Sprintf("[resource %s]\n%s", resource.Get("uri").Str, text.Str), false
		}
		return r.readMedia(resource, "blob"), false
	case "resource_link":
		link := "[resource link " + block.Get("uri").Str + "]"
		for _, field := range []string{"name", "description"} {
			if value := block.Get(field).Str; value != "" {
				link += " " + value
			}
		}
		return link, false
	}
	return fmt.Sprintf("[unreadable content of type %q]", kind.Str), false
}

// readMedia decodes the base64 in a block's field and adds it to Media. If it cannot, it returns a note for Text.
func (r *Result) readMedia(block gjson.Result, field string) string {
	media := Media{Type: cmp.Or(block.Get("mimeType").Str, "application/octet-stream"), Name: block.Get("uri").Str}
	encoded := block.Get(field)
	data, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(encoded.Str, "=\r\n"))
	if err != nil || encoded.Type != gjson.String {
		return fmt.Sprintf("[unreadable content of type %q: not base64]", media.Type)
	}
	media.Data = data
	r.Media = append(r.Media, media)
	return ""
}
