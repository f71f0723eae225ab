package openaichat

import (
	"cmp"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/runnel-dev/runnel/internal/base/rawjson"
	"github.com/runnel-dev/runnel/internal/model/wire"
)

// reasoningContentKey is always written first among a turn's extras, so a test of their prefix finds it.
const reasoningContentKey = `"reasoning_content":`

// reasoning gathers a turn's reasoning. Servers send it in different fields, and want it back in the same one.
type reasoning struct {
	content    strings.Builder // from reasoning_content
	hasContent bool            // reasoning_content was present, even if empty
	field      strings.Builder // from reasoning
	details    details         // from reasoning_details
	part       strings.Builder // from the thinking parts of Mistral's content
	signature  string          // the signature of those parts
}

// add takes a delta's reasoning, and returns the text of it to show.
func (r *reasoning) add(d *delta) string {
	content := ""
	if d.ReasoningContent != nil {
		content = *d.ReasoningContent
		r.hasContent = true
		r.content.WriteString(content)
	}
	if wire.Present(d.ReasoningDetails) {
		r.details.add(d.ReasoningDetails)
	}
	if d.Reasoning != "" && len(r.details) == 0 { // details, where there are any, hold the same text
		r.field.WriteString(d.Reasoning)
	}
	return cmp.Or(content, d.Reasoning)
}

// addPart takes a part of a content list that holds reasoning, and returns its text.
func (r *reasoning) addPart(part gjson.Result) string {
	var text strings.Builder
	for _, key := range []string{"thinking", "reasoning", "summary", "text"} {
		for _, piece := range part.Get(key).Array() {
			text.WriteString(cmp.Or(piece.Str, piece.Get("text").Str))
		}
	}
	if part.Get("thinking").IsArray() {
		r.part.WriteString(text.String())
		r.signature = cmp.Or(part.Get("signature").Str, r.signature)
	}
	return text.String()
}

// write adds the reasoning to the members of the turn's message. An empty reasoning_content is kept only for a
// turn with calls, since servers demand it back only there.
func (r *reasoning) write(j *rawjson.Builder, hasCalls bool) {
	if r.content.Len() > 0 || r.hasContent && hasCalls {
		j.Next(reasoningContentKey).String(r.content.String())
	}
	if len(r.details) > 0 {
		r.details.write(j.Next(`"reasoning_details":`))
	} else if r.field.Len() > 0 {
		j.Next(`"reasoning":`).String(r.field.String())
	}
}

// thinkingPart returns the turn's thinking parts joined into one, or nil if it had none.
func (r *reasoning) thinkingPart() []byte {
	if r.part.Len() == 0 {
		return nil
	}
	var j rawjson.Builder
	j.Raw(`{"type":"thinking","thinking":[{"type":"text","text":`).String(r.part.String()).Raw("}]")
	if r.signature != "" {
		j.Next(`"signature":`).String(r.signature)
	}
	return j.Raw("}").Bytes()
}

// details joins the fragments of OpenRouter's reasoning_details. A detail's signature is in its last fragment.
type details []detail

type detail struct {
	kind, index string
	textKey     string // "text" or "summary"
	text        []byte
	rest        members
}

func (ds *details) add(fragments []byte) {
	for _, f := range gjson.ParseBytes(fragments).Array() {
		kind := f.Get("type").Str
		index := f.Get("index").Raw
		if n := len(*ds); n == 0 || !(*ds)[n-1].takes(kind, index) {
			*ds = append(*ds, detail{kind: kind, index: index})
		}
		d := &(*ds)[len(*ds)-1]
		for key, value := range f.ForEach {
			if (key.Str == "text" || key.Str == "summary") && value.Type == gjson.String {
				d.textKey = key.Str
				d.text = append(d.text, value.Str...)
			} else {
				d.rest.keep(key.Str, value)
			}
		}
	}
}

// takes reports whether a fragment continues d. Nothing continues a detail that is signed or encrypted.
func (d *detail) takes(kind, index string) bool {
	return d.kind == kind && d.index == index && d.rest["data"] == "" && len(d.rest["signature"]) <= len(`""`)
}

func (ds details) write(j *rawjson.Builder) {
	j.Raw("[")
	for _, d := range ds {
		d.rest.write(j.Next("{"))
		if d.textKey != "" {
			j.Key(d.textKey).String(string(d.text))
		}
		j.Raw("}")
	}
	j.Raw("]")
}
