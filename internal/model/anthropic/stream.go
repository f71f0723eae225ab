package anthropic

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/runnel-dev/runnel/internal/base/rawjson"
	"github.com/runnel-dev/runnel/internal/model"
	"github.com/runnel-dev/runnel/internal/model/wire"
)

// event has the fields of every type of event in the stream.
type event struct {
	Type  string   `json:"type"`
	Index int      `json:"index"`
	Block wire.Raw `json:"content_block"`
	Error wire.Raw `json:"error"`
	Delta struct {
		content
		StopReason  string `json:"stop_reason"`
		StopDetails struct {
			Explanation string `json:"explanation"`
		} `json:"stop_details"`
	} `json:"delta"`
	Message struct {
		Usage usage `json:"usage"`
	} `json:"message"`
	Usage usage `json:"usage"`
}

// content is what a delta adds to a block, and what a block may start with.
type content struct {
	Text        string `json:"text"`
	Thinking    string `json:"thinking"`
	Signature   string `json:"signature"`
	PartialJSON string `json:"partial_json"`
}

type usage struct {
	Input      int64 `json:"input_tokens"` // without the tokens that were read from or written to the cache
	CacheRead  int64 `json:"cache_read_input_tokens"`
	CacheWrite int64 `json:"cache_creation_input_tokens"`
	Output     int64 `json:"output_tokens"`
	Details    struct {
		Thinking int64 `json:"thinking_tokens"`
	} `json:"output_tokens_details"`
}

// block is one content block: the fields that it started with, and what its deltas have added.
type block struct {
	content
	Type  string   `json:"type"`
	ID    string   `json:"id"`
	Name  string   `json:"name"`
	Input wire.Raw `json:"input"`

	index     int
	start     wire.Raw // the block as it started
	body      []byte   // the text or the thinking
	arguments wire.Arguments
	signature []byte
}

// decoder implements [wire.Decoder].
type decoder struct {
	wire.Turn
	binding string
	event   event // the latest event; it is reused to save an allocation for each

	blocks      []*block
	uncached    int64  // the input tokens that did not touch the cache
	reason      string // the stop reason
	explanation string // what the provider says about a refusal
	// ended says that message_stop has come, or a stop reason with no more of the turn after it.
	ended bool
}

func (d *decoder) Event(_, data []byte) (bool, error) {
	if wire.IsDone(data) {
		return true, nil
	}
	d.event = event{}
	e := &d.event
	if err := wire.Decode(data, e); err != nil {
		return false, err
	}
	if e.Type == "error" || wire.Present(e.Error) {
		return false, wire.StreamError(data)
	}
	switch e.Type {
	case "message_start":
		d.count(e.Message.Usage)
	case "content_block_start":
		return false, d.start(e)
	case "content_block_delta":
		for _, b := range slices.Backward(d.blocks) {
			if b.index == e.Index {
				d.extend(b, e.Delta.content)
				return false, nil
			}
		}
		return false, wire.Fail(model.Transient, "the stream continues block %d, which it never began", e.Index)
	case "message_delta":
		d.reason = cmp.Or(e.Delta.StopReason, d.reason)
		d.explanation = cmp.Or(e.Delta.StopDetails.Explanation, d.explanation)
		d.ended = d.ended || e.Delta.StopReason != ""
		d.count(e.Usage)
	case "message_stop":
		d.ended = true
		return true, nil
	}
	return false, nil
}

// count updates the usage. The numbers are running totals, and an event may leave some of them out.
func (d *decoder) count(u usage) {
	d.uncached = cmp.Or(u.Input, d.uncached)
	d.Usage = model.Usage{
		CacheRead: cmp.Or(u.CacheRead, d.Usage.CacheRead), CacheWrite: cmp.Or(u.CacheWrite, d.Usage.CacheWrite),
		Output: cmp.Or(u.Output, d.Usage.Output), Reasoning: cmp.Or(u.Details.Thinking, d.Usage.Reasoning),
	}
	d.Usage.Input = d.uncached + d.Usage.CacheRead + d.Usage.CacheWrite
}

func (d *decoder) start(e *event) error {
	if len(d.blocks) == wire.MaxBlocks {
		return wire.TooManyBlocks()
	}
	b := &block{index: e.Index, start: e.Block}
	if err := wire.Decode(e.Block, b); err != nil {
		return err
	}
	d.blocks = append(d.blocks, b)
	d.extend(b, b.content)
	return nil
}

func (d *decoder) extend(b *block, c content) {
	d.Reasoning(c.Thinking)
	d.Text(c.Text)
	d.ended = false
	b.body = append(b.body, cmp.Or(c.Text, c.Thinking)...)
	b.arguments.Add(c.PartialJSON)
	b.signature = append(b.signature, c.Signature...)
}

func (d *decoder) End() error {
	if !d.ended {
		return wire.Cut()
	}
	switch d.reason {
	case "end_turn", "tool_use", "stop_sequence":
	case "":
		return wire.Cut()
	case "max_tokens":
		return wire.Truncated()
	case "refusal":
		return wire.Refused(cmp.Or(d.explanation, "no reason was given"))
	case "model_context_window_exceeded":
		return wire.OutOfWindow()
	case "schema_enforcement_failed":
		return wire.Fail(model.Transient, "the model's answer did not match the schema")
	default:
		return wire.Stopped(d.reason)
	}
	kept, err := wire.AddCalls(&d.Turn, d.blocks, (*block).asCall)
	if err != nil {
		return err
	}
	d.blocks = kept
	if slices.ContainsFunc(d.blocks, (*block).signed) {
		d.keepNative(d.binding)
	} else if slices.ContainsFunc(d.blocks, func(b *block) bool { return b.Type == "thinking" }) {
		d.keepNative(unsigned)
	}
	return nil
}

func (b *block) asCall() (wire.StreamedCall, bool) {
	c := wire.StreamedCall{ID: b.ID, Index: strconv.Itoa(b.index), Name: b.Name, Arguments: b.arguments.String()}
	// Some servers send the whole arguments as the input at the block's start, and no deltas.
	if c.Arguments == "" {
		c.Arguments = string(b.Input)
	}
	return c, b.Type == "tool_use"
}

func (b *block) signed() bool { return len(b.signature) > 0 || b.Type == "redacted_thinking" }

// unsigned is the binding of thinking that has no signature. Claude would refuse it, but other models
// that speak this protocol want it back.
const unsigned = "anthropic unsigned"

// keepNative stores the turn's blocks, so that its thinking can be sent back where it stood.
func (d *decoder) keepNative(binding string) {
	var blocks []wire.Block
	for _, b := range d.blocks {
		var j rawjson.Builder
		switch {
		case b.Type == "text":
			writeText(&j, string(b.body))
		case b.Type == "thinking" && (b.signed() || binding == unsigned):
			writeThinking(&j, string(b.body), string(b.signature))
		case b.Type == "redacted_thinking":
			j.RawBytes(b.start)
		}
		call := b.Type == "tool_use"
		if call || j.Len() > 0 {
			blocks = append(blocks, wire.Block{Call: call, JSON: j.Bytes()})
		}
	}
	d.Native = wire.Native(binding, blocks)
}
