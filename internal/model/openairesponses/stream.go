package openairesponses

import (
	"bytes"
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/runnel-dev/runnel/internal/base/rawjson"
	"github.com/runnel-dev/runnel/internal/model"
	"github.com/runnel-dev/runnel/internal/model/wire"
)

// event has the fields of every type of event in the stream.
type event struct {
	Type         string   `json:"type"`
	Delta        any      `json:"delta"` // a string in the events of text and reasoning, but not in all others
	SummaryIndex int      `json:"summary_index"`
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

// text returns the delta of an event of text or reasoning.
func (e *event) text() string {
	text, _ := e.Delta.(string)
	return text
}

// item is one finished entry of a response's output: reasoning, a message or a call.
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
	text  string // the text of all its content
	index string // its position in the output, if the server gave that
}

func (it item) asCall() (wire.StreamedCall, bool) {
	c := wire.StreamedCall{ID: it.CallID, Index: it.index, Name: it.Name, Arguments: it.Arguments}
	return c, it.Type == "function_call"
}

// decoder implements [wire.Decoder].
type decoder struct {
	wire.Turn
	event event // the latest event; it is reused to save an allocation for each

	items     []item
	streamed  bool // some of the answer came as deltas
	refusal   string
	completed bool
	failed    bool // the response failed and gave no reason; Azure gives that in a later event
}

func (d *decoder) Event(name, data []byte) (bool, error) {
	if wire.IsDone(data) { // some compatible servers send this marker, even after an unfinished turn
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
		d.Text(e.text())
	case "response.reasoning_summary_text.delta", "response.reasoning_text.delta":
		d.Reasoning(e.text())
	case "response.reasoning_summary_part.added":
		if e.SummaryIndex > 0 {
			d.Reasoning("\n\n")
		}
	case "response.output_item.done": // the item in output_item.added may hold half of its encrypted content
		// Every delta has an output_index too. Reading it only here saves decoding it for each token.
		return false, d.addItem(e.Item, gjson.GetBytes(data, "output_index").Raw)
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

// finish takes the event that ends the response.
func (d *decoder) finish(e *event) error {
	r := &e.Response
	u := &r.Usage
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
	case d.Request.MaxTokens > 0 && u.Output == int64(outputLimit(d.Request)):
		// llama.cpp reports an answer that was cut at the limit as completed.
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

// keepNative stores the items that a later request has to send back.
//
// An item's ID ties it to the reasoning before it, and OpenAI rejects the ID without that reasoning. So items are
// kept as they came only if all of the reasoning is there in encrypted form. Otherwise the IDs are dropped, and
// what is kept is each message's phase and any reasoning in plain text, which some servers want back.
func (d *decoder) keepNative() {
	var reasoned, needed bool
	encrypted := true
	for _, it := range d.items {
		if it.Type == "reasoning" {
			reasoned = true
			encrypted = encrypted && it.Encrypted != ""
		}
		needed = needed || it.Phase != "" || it.Type == "reasoning" && it.text != ""
	}
	whole := reasoned && encrypted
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
