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

type part struct {
	Text      string `json:"text"`
	Thought   bool   `json:"thought"`
	Signature string `json:"thoughtSignature"`
	Call      *struct {
		ID   string   `json:"id"`
		Name string   `json:"name"`
		Args wire.Raw `json:"args"`
	} `json:"functionCall"`

	event int    // which of the stream's events held it, from 1
	place string // see [decoder.place]
}

func (p part) asCall() (wire.StreamedCall, bool) {
	if p.Call == nil {
		return wire.StreamedCall{}, false
	}
	c := wire.StreamedCall{ID: p.Call.ID, Name: p.Call.Name, Arguments: string(p.Call.Args)}
	if c.ID != "" {
		c.List = p.event
	} else {
		c.Index = p.place
	}
	return c, true
}

type decoder struct {
	wire.Turn
	chunk chunk

	parts  []part          // the turn as it is to be replayed
	plain  strings.Builder // unsigned text since the last of parts
	signed bool
	finish string

	events        int
	callSignature string // a hash of the latest that a call had
	callsSince    int    // from that call on

	// continuation lets another request go on with a turn that one request was too short for.
	continuation string
	spent        model.Usage // by the turn's earlier requests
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
			p.event, p.place = d.events, d.place(p.Signature)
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

// place tells apart calls that have no ID. Only the first of a turn's calls is signed, so a signature that
// comes again shows that the stream has started over, and the calls after it get their earlier places.
func (d *decoder) place(signature string) string {
	if signature != "" {
		d.callSignature, d.callsSince = strconv.FormatUint(xxhash.Sum64String(signature), 16), 0
	}
	d.callsSince++
	return d.callSignature + "/" + strconv.Itoa(d.callsSince)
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
	d.finish, d.continuation, d.spent = "", "", d.Usage
	return token, true
}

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
