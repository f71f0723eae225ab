package gemini

import (
	"cmp"
	"errors"
	"strconv"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/runnel-dev/runnel/internal/base/rawjson"
	"github.com/runnel-dev/runnel/internal/model"
	"github.com/runnel-dev/runnel/internal/model/wire"
)

// chunk is one event of the stream.
type chunk struct {
	Candidates [1]struct {
		Content struct {
			Parts []part `json:"parts"`
		} `json:"content"`
		FinishReason string `json:"finishReason"`
		Continuation string `json:"continuationToken"`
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

// part is a piece of text or reasoning, or a whole call.
type part struct {
	Text      string `json:"text"`
	Thought   bool   `json:"thought"`
	Signature string `json:"thoughtSignature"`
	Call      *struct {
		ID   string   `json:"id"`
		Name string   `json:"name"`
		Args wire.Raw `json:"args"`
	} `json:"functionCall"`

	event    int    // which of the stream's events held it, from 1
	position string // see [decoder.position]
}

func (p part) asCall() (wire.StreamedCall, bool) {
	if p.Call == nil {
		return wire.StreamedCall{}, false
	}
	c := wire.StreamedCall{ID: p.Call.ID, Name: p.Call.Name, Arguments: string(p.Call.Args)}
	if c.ID != "" {
		c.List = p.event
	} else {
		c.Index = p.position
	}
	return c, true
}

// decoder implements [wire.Decoder].
type decoder struct {
	wire.Turn
	chunk chunk // the latest event; it is reused to save an allocation for each

	parts  []part          // the turn as it is to be replayed
	plain  strings.Builder // unsigned text since the last of parts
	signed bool            // some part has a signature
	finish string          // the finish reason

	events        int    // how many have come
	callSignature string // a hash of the latest signature on a call
	callsSince    int    // the number of calls since that signature, its own included

	// continuation is the token with which a further request can continue a turn that is too long for one.
	continuation string
	spent        model.Usage // the usage of the turn's earlier requests
}

// Event does not stop at the finish reason, because an error may follow it.
func (d *decoder) Event(_, data []byte) (bool, error) {
	if wire.IsDone(data) {
		return true, nil
	}
	d.chunk = chunk{}
	c := &d.chunk
	if err := wire.Decode(data, c); err != nil {
		return false, err
	}
	if u := c.Usage; u.Prompt+u.Candidates+u.Thoughts > 0 {
		d.Usage = d.spent
		d.Usage.Input += u.Prompt
		d.Usage.CacheRead += u.Cached
		d.Usage.Output += u.Candidates + u.Thoughts
		d.Usage.Reasoning += u.Thoughts
	}
	if wire.Present(c.Error) {
		return false, wire.StreamError(data)
	}
	if c.Feedback.BlockReason != "" {
		return false, wire.Refused("the prompt was blocked: " + c.Feedback.BlockReason)
	}
	d.events++
	for _, p := range c.Candidates[0].Content.Parts {
		if p.Call != nil {
			p.event = d.events
			p.position = d.position(p.Signature)
		}
		d.add(p)
	}
	if len(d.parts) > wire.MaxBlocks {
		return false, wire.TooManyBlocks()
	}
	d.finish = cmp.Or(c.Candidates[0].FinishReason, d.finish)
	d.continuation = cmp.Or(c.Candidates[0].Continuation, d.continuation)
	return false, nil
}

// position returns a key for the next call, which tells calls apart if they have no IDs. Only a turn's first
// call is signed, so a signature that comes again means that the stream has started over. The calls after it
// then get the same keys as before, and are recognized as repeats.
func (d *decoder) position(signature string) string {
	if signature != "" {
		d.callSignature = strconv.FormatUint(xxhash.Sum64String(signature), 16)
		d.callsSince = 0
	}
	d.callsSince++
	return d.callSignature + "/" + strconv.Itoa(d.callsSince)
}

// add emits a part and records it for replay. Unsigned text is joined, but a signed part is kept as it is,
// because Gemini wants each signature back on the part that it came with.
func (d *decoder) add(p part) {
	if p.Thought {
		d.Reasoning(p.Text)
	} else {
		d.Text(p.Text)
	}
	if p.Call != nil || p.Signature != "" {
		d.endPlain()
		d.parts = append(d.parts, p)
		d.signed = d.signed || p.Signature != ""
	} else if !p.Thought {
		d.plain.WriteString(p.Text)
	}
}

// endPlain makes a part of the unsigned text that has been gathered.
func (d *decoder) endPlain() {
	if d.plain.Len() > 0 {
		d.parts = append(d.parts, part{Text: d.plain.String()})
		d.plain.Reset()
	}
}

func (d *decoder) End() error {
	switch d.finish {
	case "STOP": // also when the model calls tools
	case "", "FINISH_REASON_UNSPECIFIED":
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
	kept, err := wire.AddCalls(&d.Turn, d.parts, part.asCall)
	if err != nil {
		return err
	}
	d.parts = kept
	if d.signed {
		d.keepNative()
	}
	return nil
}

// resume reports whether a turn that failed with err is only unfinished. If so, it readies the decoder
// for the next request, and returns the token to send with it.
func (d *decoder) resume(err error) (token string, ok bool) {
	failed, ok := errors.AsType[*model.Error](err)
	if !ok || failed.Failure != model.Truncated || d.finish != "CONTINUATION" || d.continuation == "" {
		return "", false
	}
	if limit := d.Request.MaxTokens; limit > 0 && d.Usage.Output >= int64(limit) {
		return "", false
	}
	token = d.continuation
	d.finish = ""
	d.continuation = ""
	d.spent = d.Usage
	return token, true
}

// keepNative stores the turn's parts, so that its signatures can be sent back.
func (d *decoder) keepNative() {
	d.endPlain()
	blocks := make([]wire.Block, len(d.parts))
	for i, p := range d.parts {
		blocks[i].Call = p.Call != nil
		if p.Call != nil && p.Signature == "" {
			continue
		}
		j := new(rawjson.Builder).Raw("{")
		if p.Call == nil {
			j.Raw(`"text":`).String(p.Text)
		}
		if p.Thought {
			j.Next(`"thought":true`)
		}
		if p.Signature != "" {
			j.Next(`"thoughtSignature":`).String(p.Signature)
		}
		blocks[i].JSON = j.Raw("}").Bytes()
	}
	d.Native = wire.Native(binding(d.Request), blocks)
}
