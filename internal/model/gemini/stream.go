package gemini

import (
	"cmp"
	"strings"

	"github.com/runnel-dev/runnel/internal/model"
	"github.com/runnel-dev/runnel/internal/model/wire"
)

type chunk struct {
	Candidates [1]struct {
		Content struct {
			Parts []part `json:"parts"`
		} `json:"content"`
		FinishReason string `json:"finishReason"`
	} `json:"candidates"`
	Feedback struct {
		BlockReason string `json:"blockReason"`
	} `json:"promptFeedback"`
	Usage struct {
		Prompt     int64 `json:"promptTokenCount"`
		Cached     int64 `json:"cachedContentTokenCount"`
		Candidates int64 `json:"candidatesTokenCount"` // without thoughts
		Thoughts   int64 `json:"thoughtsTokenCount"`
	} `json:"usageMetadata"`
	Error wire.Raw `json:"error"`
}

type part struct {
	Text      string `json:"text"`
	Thought   bool   `json:"thought"`
	Signature string `json:"thoughtSignature"`
	Call      *struct {
		ID   string   `json:"id"`
		Name string   `json:"name"`
		Args wire.Raw `json:"args"`
	} `json:"functionCall"`
}

type decoder struct {
	wire.Turn
	chunk chunk

	parts  []part          // the turn as it is to be replayed
	plain  strings.Builder // unsigned text since the last of parts
	signed bool
	finish string
}

// Event never reports a last event: the protocol has none, and an error may follow the finish reason.
func (d *decoder) Event(_, data []byte) (bool, error) {
	d.chunk = chunk{}
	c := &d.chunk
	if err := wire.Decode(data, c); err != nil {
		return false, err
	}
	if u := c.Usage; u.Prompt+u.Candidates+u.Thoughts > 0 {
		d.Usage = model.Usage{Input: u.Prompt, CacheRead: u.Cached, Output: u.Candidates + u.Thoughts, Reasoning: u.Thoughts}
	}
	if wire.Present(c.Error) {
		return false, wire.StreamError(data)
	}
	if c.Feedback.BlockReason != "" {
		return false, wire.Refused("the prompt was blocked: " + c.Feedback.BlockReason)
	}
	for _, p := range c.Candidates[0].Content.Parts {
		d.add(p)
	}
	if len(d.parts) > wire.MaxBlocks {
		return false, wire.TooManyBlocks()
	}
	d.finish = cmp.Or(c.Candidates[0].FinishReason, d.finish)
	return false, nil
}

// add joins unsigned text, and keeps apart any part with a signature, which must return on that part.
func (d *decoder) add(p part) {
	if p.Thought {
		d.Reasoning(p.Text)
	} else {
		d.Text(p.Text)
	}
	if p.Call != nil || p.Signature != "" {
		d.endPlain()
		d.parts, d.signed = append(d.parts, p), d.signed || p.Signature != ""
	} else if !p.Thought {
		d.plain.WriteString(p.Text)
	}
}

func (d *decoder) endPlain() {
	if d.plain.Len() > 0 {
		d.parts = append(d.parts, part{Text: d.plain.String()})
		d.plain.Reset()
	}
}

func (d *decoder) End() error {
	switch d.finish {
	case "STOP": // also when the model calls tools
	case "":
		return wire.Cut()
	case "MAX_TOKENS", "CONTINUATION":
		return wire.Truncated()
	case "SAFETY", "RECITATION", "LANGUAGE", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "MODEL_ARMOR", "ESCALATION",
		"IMAGE_SAFETY", "IMAGE_PROHIBITED_CONTENT", "IMAGE_RECITATION":
		return wire.Refused(d.finish)
	case "MALFORMED_FUNCTION_CALL", "MALFORMED_RESPONSE", "UNEXPECTED_TOOL_CALL", "OTHER":
		return wire.Fail(model.Transient, "the model gave no usable turn: %s", d.finish)
	default:
		return wire.Stopped(d.finish)
	}
	for _, p := range d.parts {
		if p.Call != nil {
			d.Call(p.Call.ID, p.Call.Name, string(p.Call.Args))
		}
	}
	if d.signed {
		d.keepNative()
	}
	return nil
}

func (d *decoder) keepNative() {
	d.endPlain()
	blocks := make([]wire.Block, len(d.parts))
	for i, p := range d.parts {
		if blocks[i].Call = p.Call != nil; p.Call != nil && p.Signature == "" {
			continue
		}
		j := new(wire.JSON).Raw("{")
		if p.Call == nil {
			j.Raw(`"text":`).Str(p.Text)
		}
		if p.Thought {
			j.Next(`"thought":true`)
		}
		if p.Signature != "" {
			j.Next(`"thoughtSignature":`).Str(p.Signature)
		}
		blocks[i].JSON = j.Raw("}").B
	}
	d.Native = wire.Native(binding(d.Request), blocks)
}
