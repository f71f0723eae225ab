package converse

import (
	"slices"
	"strconv"

	"github.com/runnel-dev/runnel/internal/base/rawjson"
	"github.com/runnel-dev/runnel/internal/model"
	"github.com/runnel-dev/runnel/internal/model/wire"
)

// event has the fields of every type of event in the stream.
type event struct {
	Index int `json:"contentBlockIndex"`
	Start struct {
		Call *struct {
			ID   string `json:"toolUseId"`
			Name string `json:"name"`
		} `json:"toolUse"`
	} `json:"start"`
	Delta struct {
		Text string `json:"text"`
		Call *struct {
			Input string `json:"input"`
		} `json:"toolUse"`
		Reasoning *struct {
			Text      string `json:"text"`
			Signature string `json:"signature"`
			Redacted  []byte `json:"redactedContent"`
		} `json:"reasoningContent"`
	} `json:"delta"`
	StopReason string `json:"stopReason"`
	Usage      struct {
		Input      int64 `json:"inputTokens"` // without the tokens that were read from or written to the cache
		CacheRead  int64 `json:"cacheReadInputTokens"`
		CacheWrite int64 `json:"cacheWriteInputTokens"`
		Output     int64 `json:"outputTokens"`
	} `json:"usage"`
}

type blockKind uint8

const (
	textBlock blockKind = iota
	reasoningBlock
	callBlock
)

// block is what has come of one content block so far.
type block struct {
	kind  blockKind
	index int

	text, signature, redacted []byte

	id, name  string
	arguments wire.Arguments
}

func (b *block) asCall() (wire.StreamedCall, bool) {
	c := wire.StreamedCall{ID: b.id, Index: strconv.Itoa(b.index), Name: b.name, Arguments: b.arguments.String()}
	return c, b.kind == callBlock
}

// decoder implements [wire.Decoder].
type decoder struct {
	wire.Turn
	binding string
	event   event // the latest event; it is reused to save an allocation for each

	blocks []*block
	reason string // the stop reason; it is cleared if more content comes after it
}

func (d *decoder) Event(name, data []byte) (bool, error) {
	if string(name) == "error" {
		return false, wire.StreamError(data)
	}
	d.event = event{}
	e := &d.event
	if err := wire.Decode(data, e); err != nil {
		return false, err
	}
	switch string(name) {
	case "contentBlockStart":
		if call := e.Start.Call; call != nil { // other blocks begin with their first delta
			d.blocks = append(d.blocks, &block{kind: callBlock, index: e.Index, id: call.ID, name: call.Name})
			d.reason = ""
		}
	case "contentBlockDelta":
		if err := d.extend(e); err != nil {
			return false, err
		}
	case "messageStop":
		d.reason = e.StopReason
	case "metadata":
		u := e.Usage
		d.Usage = model.Usage{
			Input: u.Input + u.CacheRead + u.CacheWrite, Output: u.Output, CacheRead: u.CacheRead,
			CacheWrite: u.CacheWrite,
		}
		return d.reason != "", nil
	}
	if len(d.blocks) > wire.MaxBlocks {
		return false, wire.TooManyBlocks()
	}
	return false, nil
}

func (d *decoder) extend(e *event) error {
	d.reason = ""
	switch delta := &e.Delta; {
	case delta.Call != nil:
		b := d.find(callBlock, e.Index)
		if b == nil {
			return wire.Fail(model.Transient, "the stream continues call %d, which it never began", e.Index)
		}
		b.arguments.Add(delta.Call.Input)
	case delta.Reasoning != nil:
		d.Reasoning(delta.Reasoning.Text)
		b := d.findOrAdd(reasoningBlock, e.Index)
		b.text = append(b.text, delta.Reasoning.Text...)
		b.signature = append(b.signature, delta.Reasoning.Signature...)
		b.redacted = append(b.redacted, delta.Reasoning.Redacted...)
	case delta.Text != "":
		d.Text(delta.Text)
		b := d.findOrAdd(textBlock, e.Index)
		b.text = append(b.text, delta.Text...)
	}
	return nil
}

// find returns the latest block with a kind and an index, or nil. The index alone is not enough, because some
// models give blocks of different kinds the same one.
func (d *decoder) find(kind blockKind, index int) *block {
	for _, b := range slices.Backward(d.blocks) {
		if b.kind == kind && b.index == index {
			return b
		}
	}
	return nil
}

func (d *decoder) findOrAdd(kind blockKind, index int) *block {
	b := d.find(kind, index)
	if b == nil {
		b = &block{kind: kind, index: index}
		d.blocks = append(d.blocks, b)
	}
	return b
}

func (d *decoder) End() error {
	switch d.reason {
	case "end_turn", "tool_use", "stop_sequence":
	case "":
		return wire.Cut()
	case "max_tokens":
		return wire.Truncated()
	case "guardrail_intervened", "content_filtered", "refusal":
		return wire.Refused(d.reason)
	case "model_context_window_exceeded":
		return wire.OutOfWindow()
	case "malformed_model_output", "malformed_tool_use":
		return wire.Fail(model.Transient, "the model gave no usable turn: %s", d.reason)
	default:
		return wire.Stopped(d.reason)
	}
	kept, err := wire.AddCalls(&d.Turn, d.blocks, (*block).asCall)
	if err != nil {
		return err
	}
	d.blocks = kept
	// Reasoning without a signature is not sent back, since most models that write it refuse it.
	if slices.ContainsFunc(d.blocks, func(b *block) bool { return len(b.signature)+len(b.redacted) > 0 }) {
		d.keepNative()
	}
	return nil
}

// keepNative stores the turn's blocks, so that its signed reasoning can be sent back where it stood.
func (d *decoder) keepNative() {
	var blocks []wire.Block
	for _, b := range d.blocks {
		var j rawjson.Builder
		switch {
		case b.kind == textBlock:
			writeText(&j, string(b.text))
		case len(b.redacted) > 0:
			j.Raw(`{"reasoningContent":{"redactedContent":`).Base64(b.redacted).Raw("}}")
		case len(b.signature) > 0:
			j.Raw(`{"reasoningContent":{"reasoningText":{"text":`).String(string(b.text)).
				Raw(`,"signature":`).String(string(b.signature)).Raw("}}}")
		}
		if b.kind == callBlock || j.Len() > 0 {
			blocks = append(blocks, wire.Block{Call: b.kind == callBlock, JSON: j.Bytes()})
		}
	}
	d.Native = wire.Native(d.binding, blocks)
}
