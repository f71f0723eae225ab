package openaichat

import (
	"bytes"

	"github.com/tidwall/gjson"

	"github.com/runnel-dev/runnel/internal/base/rawjson"
	"github.com/runnel-dev/runnel/internal/model"
	"github.com/runnel-dev/runnel/internal/model/wire"
)

// unsigned takes the place of a signature on a call that another model made. Gemini rejects a call with neither.
const unsigned = `{"extra_content":{"google":{"thought_signature":"skip_thought_signature_validator"}}}`

// extras is what the server sent with a turn, beside its text and calls, and wants to get back.
type extras struct {
	members []byte       // an object with further members of the message, such as reasoning_content
	calls   []wire.Block // further members of each call; nil if there are none
	leading []byte       // reasoning that came before the answer: a think block as a string, or a thinking part
}

// readExtras takes from a turn's native blocks what the model of req accepts.
func readExtras(m *model.Message, req *model.Request) (e extras) {
	blocks := wire.UnboundBlocks(m, func(stored string) bool { return stored == binding(req) })
	if len(blocks) < 1+len(m.Calls) {
		return e
	}
	e.members = blocks[0].JSON
	e.calls = blocks[1 : 1+len(m.Calls)]
	if last := blocks[len(blocks)-1]; last.Plain {
		e.leading = last.JSON
	}
	// Signatures are dropped once the conversation before them has changed. Gemini's are kept, because they
	// stay valid after such a change and it rejects calls without them.
	keepSigned := len(m.Native) > 0 || req.Quirks.Has(model.NeedsCallSignature)
	if !keepSigned {
		e.calls = nil
		if gjson.GetBytes(e.leading, "signature").Exists() {
			e.leading = nil
		}
	}
	if !keepSigned || req.Quirks.Has(model.NoReasoningContent|model.NoReasoningField) {
		e.members = acceptedMembers(e.members, req.Quirks, keepSigned)
	}
	return e
}

// acceptedMembers returns the object members without those that the model would reject.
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
	j.Next(`{"role":"assistant","content":`)
	writeContent(j, e.leading, m.Text)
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

// writeContent writes the content of an assistant message, with any leading reasoning in the form that it came in.
func writeContent(j *rawjson.Builder, leading []byte, text string) {
	switch {
	case bytes.HasPrefix(leading, []byte("{")):
		j.Raw("[").RawBytes(leading)
		if text != "" {
			j.Next(`{"type":"text","text":`).String(text).Raw("}")
		}
		j.Raw("]")
	case leading != nil:
		j.String(wire.Unquote(leading) + text)
	case text == "":
		j.Raw("null")
	default:
		j.String(text)
	}
}
