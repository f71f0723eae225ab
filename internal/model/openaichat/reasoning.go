package openaichat

import (
	"cmp"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/runnel-dev/runnel/internal/base/rawjson"
	"github.com/runnel-dev/runnel/internal/model/wire"
)

// reasoningContentKey starts the first member of a turn's extras, if the turn has that member.
const reasoningContentKey = `"reasoning_content":`

// reasoning gathers a turn's reasoning in the forms that it came in, in which servers want it back.
type reasoning struct {
	content    strings.Builder // reasoning_content
	hasContent bool            // also if it was empty
	field      strings.Builder // reasoning
	details    details
	part       strings.Builder // Mistral's thinking part
	signature  string          // of that part
}

// add takes a delta's reasoning, and returns the text of it to show.
func (r *reasoning) add(d *delta) string {
	content := ""
	if d.ReasoningContent != nil {
		content, r.hasContent = *d.ReasoningContent, true
	}
	r.content.WriteString(content)
	if wire.Present(d.ReasoningDetails) {
		r.details.add(d.ReasoningDetails)
	}
	if len(r.details) == 0 { // which hold the same text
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

// write adds the reasoning to the first native block. Only a turn with calls needs an empty field back.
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

// thinkingPart returns the thinking part as one, or nil.
func (r *reasoning) thinkingPart() []byte {
	if r.part.Len() == 0 {
		return nil
	}
	j := new(rawjson.Builder).Raw(`{"type":"thinking","thinking":[{"type":"text","text":`).String(r.part.String()).Raw("}]")
	if r.signature != "" {
		j.Next(`"signature":`).String(r.signature)
	}
	return j.Raw("}").Bytes()
}

// details joins the fragments of OpenRouter's reasoning_details, whose signature comes last.
type details []detail

type detail struct {
	kind, index string
	textKey     string
	text        []byte
	rest        members
}

func (ds *details) add(fragments []byte) {
	for _, f := range gjson.ParseBytes(fragments).Array() {
		kind, index := f.Get("type").Str, f.Get("index").Raw
		if n := len(*ds); n == 0 || !(*ds)[n-1].takes(kind, index) {
			*ds = append(*ds, detail{kind: kind, index: index})
		}
		d := &(*ds)[len(*ds)-1]
		f.ForEach(func(key, value gjson.Result) bool {
			if (key.Str == "text" || key.Str == "summary") && value.Type == gjson.String {
				d.textKey, d.text = key.Str, append(d.text, value.Str...)
			} else {
				d.rest.keep(key.Str, value)
			}
			return true
		})
	}
}

// takes reports whether a fragment continues d. A signed or encrypted block is whole.
func (d *detail) takes(kind, index string) bool {
	return d.kind == kind && d.index == index && d.rest["data"] == "" && len(d.rest["signature"]) <= len(`""`)
}

func (ds details) write(j *rawjson.Builder) {
	j.Raw("[")
	for _, d := range ds {
		d.rest.write(j)
		if d.textKey != "" {
			j.Key(d.textKey).String(string(d.text))
		}
		j.Raw("}")
	}
	j.Raw("]")
}
