package openaichat

import (
	"bytes"

	"github.com/tidwall/gjson"

	"github.com/runnel-dev/runnel/internal/base/rawjson"
	"github.com/runnel-dev/runnel/internal/model"
	"github.com/runnel-dev/runnel/internal/model/wire"
)

// unsigned tells Gemini that another model made a call, which it otherwise rejects.
const unsigned = `{"extra_content":{"google":{"thought_signature":"skip_thought_signature_validator"}}}`

// extras is what goes back with a turn beside its text and calls.
type extras struct {
	members []byte       // of the message, as an object
	calls   []wire.Block // each call's members; nil for none
	lead    []byte       // what came before the answer in the content: a think block's text, or a thinking part
}

// readExtras takes from a turn's native blocks what the model of req accepts.
func readExtras(m *model.Message, req *model.Request) (e extras) {
	blocks := wire.UnboundBlocks(m, func(stored string) bool { return stored == binding(req) })
	if len(blocks) < 1+len(m.Calls) {
		return e
	}
	e.members, e.calls = blocks[0].JSON, blocks[1:1+len(m.Calls)]
	if last := blocks[len(blocks)-1]; last.Plain {
		e.lead = last.JSON
	}
	// Gemini's signatures hold whatever came before them, and it cannot do without them.
	keepSigned := len(m.Native) > 0 || req.Quirks.Has(model.NeedsCallSignature)
	if !keepSigned {
		e.calls = nil
		if gjson.GetBytes(e.lead, "signature").Exists() {
			e.lead = nil
		}
	}
	if !keepSigned || req.Quirks.Has(model.NoReasoningContent|model.NoReasoningField) {
		e.members = acceptedMembers(e.members, req.Quirks, keepSigned)
	}
	return e
}

func acceptedMembers(members []byte, quirks model.Quirks, keepSigned bool) []byte {
	j := new(rawjson.Builder).Raw("{")
	for key, value := range gjson.ParseBytes(members).ForEach {
		keep := keepSigned
		switch key.Str {
		case "reasoning_content":
			keep = !quirks.Has(model.NoReasoningContent)
		case "reasoning":
			keep = !quirks.Has(model.NoReasoningField)
		case "reasoning_details":
			keep = keep || !holdsSignature(value)
		}
		if keep {
			j.Member(key.Raw, value.Raw)
		}
	}
	return j.Raw("}").Bytes()
}

func holdsSignature(details gjson.Result) bool {
	for _, detail := range details.Array() {
		if detail.Get("signature").Str != "" || detail.Get("data").Str != "" {
			return true
		}
	}
	return false
}

func writeAssistant(j *rawjson.Builder, m *model.Message, req *model.Request) {
	e := readExtras(m, req)
	writeContent(j.Next(`{"role":"assistant","content":`), e.lead, m.Text)
	j.Members(e.members)
	if req.Quirks.Has(model.NeedsReasoning) && !bytes.HasPrefix(e.members, []byte("{"+reasoningContentKey)) {
		j.Next(reasoningContentKey).String(wire.NoReasoning)
	}
	if len(m.Calls) > 0 {
		j.Raw(`,"tool_calls":[`)
		for i, c := range m.Calls {
			j.Next(`{"id":`).String(c.ID).Raw(`,"type":"function","function":{"name":`).String(c.Name).
				Raw(`,"arguments":`).String(c.Arguments).Raw("}")
			if e.calls != nil {
				j.Members(e.calls[i].JSON)
			} else if i == 0 && req.Quirks.Has(model.NeedsCallSignature) {
				j.Members([]byte(unsigned))
			}
			j.Raw("}")
		}
		j.Raw("]")
	}
	j.Raw("}")
}

func writeContent(j *rawjson.Builder, lead []byte, text string) {
	switch {
	case bytes.HasPrefix(lead, []byte("{")):
		j.Raw("[").RawBytes(lead)
		if text != "" {
			j.Next(`{"type":"text","text":`).String(text).Raw("}")
		}
		j.Raw("]")
	case lead != nil:
		j.String(wire.Unquote(lead) + text)
	case text == "":
		j.Raw("null")
	default:
		j.String(text)
	}
}
