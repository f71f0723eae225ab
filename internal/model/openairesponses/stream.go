package openairesponses

import (
	"bytes"
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/runnel-dev/runnel/internal/base/rawjson"
	"github.com/runnel-dev/runnel/internal/model"
	"github.com/runnel-dev/runnel/internal/model/wire"
)

type event struct {
	Type         string   `json:"type"`
	Delta        wire.Raw `json:"delta"` // a string in the events that we read, but not in all
	SummaryIndex int      `json:"summary_index"`
	OutputIndex  wire.Raw `json:"output_index"`
	Item         wire.Raw `json:"item"`
	Error        wire.Raw `json:"error"`
	Response     struct {
		Status     string     `json:"status"`
		Error      wire.Raw   `json:"error"`
		Output     []wire.Raw `json:"output"`
		Incomplete struct {
			Reason string `json:"reason"`
		} `json:"incomplete_details"`
		Usage struct {
			Input        int64 `json:"input_tokens"`
			Output       int64 `json:"output_tokens"`
			InputDetails struct {
				Cached     int64 `json:"cached_tokens"`
				CacheWrite int64 `json:"cache_write_tokens"`
			} `json:"input_tokens_details"`
			OutputDetails struct {
				Reasoning int64 `json:"reasoning_tokens"`
			} `json:"output_tokens_details"`
		} `json:"usage"`
	} `json:"response"`
}

type item struct {
	Type      string `json:"type"`
	ID        string `json:"id"`
	Phase     string `json:"phase"`
	Encrypted string `json:"encrypted_content"`
	CallID    string `json:"call_id"`
	Name      string `json:"name"`
	Arguments string `json:"arguments"`
	Content   []struct {
		Text    string `json:"text"`
		Refusal string `json:"refusal"`
	} `json:"content"`

	raw   wire.Raw
	text  string
	index string // in the output, if the server gave it
}

func (it item) asCall() (wire.StreamedCall, bool) {
	c := wire.StreamedCall{ID: it.CallID, Index: it.index, Name: it.Name, Arguments: it.Arguments}
	return c, it.Type == "function_call"
}

type decoder struct {
	wire.Turn
	event event

	items     []item
	streamed  bool // some of the answer came as deltas
	refusal   string
	completed bool
	failed    bool // with no reason yet: Azure gives it in a later event
}

func (d *decoder) Event(name, data []byte) (bool, error) {
	if wire.IsDone(data) { // some compatible servers end so, whether or not they finished
		return true, nil
	}
	d.event = event{}
	e := &d.event
	if err := wire.Decode(data, e); err != nil {
		return false, err
	}
	if e.Type == "error" || string(name) == "error" || wire.Present(e.Error) {
		return false, wire.StreamError(data)
	}
	switch e.Type {
	case "response.output_text.delta":
		d.streamed = true
		d.Text(wire.Unquote(e.Delta))
	case "response.reasoning_summary_text.delta", "response.reasoning_text.delta":
		d.Reasoning(wire.Unquote(e.Delta))
	case "response.reasoning_summary_part.added":
		if e.SummaryIndex > 0 {
			d.Reasoning("\n\n")
		}
	case "response.output_item.done": // the item in output_item.added may hold half of its encrypted content
		return false, d.addItem(e.Item, string(e.OutputIndex))
	case "response.completed", "response.incomplete", "response.failed", "response.done":
		err := d.finish(e)
		return !d.failed, err
	}
	return false, nil
}

func (d *decoder) addItem(raw wire.Raw, index string) error {
	if len(d.items) == wire.MaxBlocks {
		return wire.TooManyBlocks()
	}
	it := item{raw: raw, index: index}
	if err := wire.Decode(raw, &it); err != nil {
		return err
	}
	var text strings.Builder
	for _, part := range it.Content {
		text.WriteString(part.Text)
		d.refusal = cmp.Or(d.refusal, part.Refusal)
	}
	it.text = text.String()
	if it.ID != "" && slices.ContainsFunc(d.items, func(other item) bool { return bytes.Equal(other.raw, raw) }) {
		return nil // the event came twice
	}
	if it.Type == "message" && !d.streamed {
		d.Text(it.text)
	}
	d.items = append(d.items, it)
	return nil
}

func (d *decoder) finish(e *event) error {
	r, u := &e.Response, &e.Response.Usage
	d.Usage = model.Usage{
		Input: u.Input, CacheRead: u.InputDetails.Cached, CacheWrite: u.InputDetails.CacheWrite,
		Output: u.Output, Reasoning: u.OutputDetails.Reasoning,
	}
	switch reason := r.Incomplete.Reason; {
	case wire.Present(r.Error):
		return wire.StreamError(r.Error)
	case e.Type == "response.failed" || r.Status == "failed":
		d.failed = true
		return nil
	case reason == "max_output_tokens":
		return wire.Truncated()
	case d.Request.MaxTokens > 0 && u.Output == int64(outputLimit(d.Request)): // llama.cpp calls this completed
		return wire.Truncated()
	case reason == "content_filter":
		return wire.Refused("the content filter stopped it")
	case e.Type == "response.incomplete" || cmp.Or(r.Status, "completed") != "completed":
		return wire.Stopped(cmp.Or(reason, r.Status))
	}
	if len(d.items) == 0 { // some compatible servers give their items only here
		for i, raw := range r.Output {
			if err := d.addItem(raw, strconv.Itoa(i)); err != nil {
				return err
			}
		}
	}
	d.completed = true
	return nil
}

func (d *decoder) End() error {
	if d.failed {
		return wire.Unavailable("the response failed, with no reason given")
	}
	if !d.completed {
		return wire.Cut()
	}
	if d.refusal != "" {
		return wire.Refused(d.refusal)
	}
	kept, err := wire.AddCalls(&d.Turn, d.items, item.asCall)
	if err != nil {
		return err
	}
	d.items = kept
	d.keepNative()
	return nil
}

// keepNative keeps the items for replay. An item's ID ties it to the reasoning before it, so unless
// all of the reasoning can be replayed, neither it nor any ID is kept. Reasoning in plain text is
// kept apart from that, for the servers that want it back.
func (d *decoder) keepNative() {
	reasoned, sealed, needed := false, true, false
	for _, it := range d.items {
		if it.Type == "reasoning" {
			reasoned, sealed = true, sealed && it.Encrypted != ""
		}
		needed = needed || it.Phase != "" || it.Type == "reasoning" && it.text != ""
	}
	whole := reasoned && sealed
	if !whole && !needed {
		return
	}
	var blocks []wire.Block
	for _, it := range d.items {
		var j rawjson.Builder
		switch {
		case it.Type == "function_call":
			if whole && it.ID != "" {
				j.Raw(`{"id":`).String(it.ID).Raw("}")
			}
			blocks = append(blocks, wire.Block{Call: true, JSON: j.Bytes()})
		case whole:
			blocks = append(blocks, wire.Block{JSON: it.raw})
		case it.Type == "reasoning" && it.text != "":
			blocks = append(blocks, wire.Block{Plain: true, JSON: it.raw})
		case it.Type == "message" && it.text != "":
			writeText(&j, it.text, it.Phase)
			blocks = append(blocks, wire.Block{JSON: j.Bytes()})
		}
	}
	d.Native = wire.Native(binding(d.Request), blocks)
}
