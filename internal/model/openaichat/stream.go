package openaichat

import (
	"cmp"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/runnel-dev/runnel/internal/base/rawjson"
	"github.com/runnel-dev/runnel/internal/model"
	"github.com/runnel-dev/runnel/internal/model/wire"
)

// chunk is one event of the stream.
type chunk struct {
	Choices [1]struct { // there is only one choice, and an array needs no allocation
		Delta        delta    `json:"delta"`
		FinishReason string   `json:"finish_reason"`
		Error        wire.Raw `json:"error"`
	} `json:"choices"`
	Usage   *usage   `json:"usage"`
	Error   wire.Raw `json:"error"`
	Timings struct {
		Cached int64 `json:"cache_n"` // llama.cpp
	} `json:"timings"`
	Groq struct {
		Usage *usage `json:"usage"`
		Error string `json:"error"`
	} `json:"x_groq"`
}

type delta struct {
	Content          string   `json:"content"`
	Refusal          string   `json:"refusal"`
	Reasoning        string   `json:"reasoning"`
	ReasoningContent *string  `json:"reasoning_content"`
	ReasoningDetails wire.Raw `json:"reasoning_details"`
	ExtraContent     wire.Raw `json:"extra_content"`
	ToolCalls        wire.Raw `json:"tool_calls"`
}

type usage struct {
	Prompt        int64 `json:"prompt_tokens"`
	Completion    int64 `json:"completion_tokens"`
	Total         int64 `json:"total_tokens"`
	CacheHit      int64 `json:"prompt_cache_hit_tokens"` // DeepSeek
	PromptDetails struct {
		Cached     int64 `json:"cached_tokens"`
		CacheWrite int64 `json:"cache_write_tokens"`
	} `json:"prompt_tokens_details"`
	CompletionDetails struct {
		Reasoning int64 `json:"reasoning_tokens"`
	} `json:"completion_tokens_details"`
}

// decoder implements [wire.Decoder].
type decoder struct {
	wire.Turn
	chunk   chunk // the latest event; it is reused to save an allocation for each
	pattern pattern

	calls     calls
	callLists int // how many events have held a list of call fragments
	reasoning reasoning
	extra     wire.Raw // the latest extra_content, in which Gemini sends signatures
	refusal   strings.Builder
	finish    string // the finish reason, in lower case
	// ended says that the end marker has come, or a finish reason with no more of the turn after it.
	ended bool
}

func (d *decoder) Event(name, data []byte) (bool, error) {
	if wire.IsDone(data) {
		d.ended = true
		return true, nil
	}
	if err := d.decode(data); err != nil {
		return false, err
	}
	c := &d.chunk
	choice := &c.Choices[0]
	if u := cmp.Or(c.Usage, c.Groq.Usage); u != nil {
		d.Usage = model.Usage{
			Input:      u.Prompt,
			Output:     max(u.Completion, u.Total-u.Prompt), // xAI and Gemini count reasoning only in the total
			CacheRead:  cmp.Or(u.PromptDetails.Cached, u.CacheHit, c.Timings.Cached),
			CacheWrite: u.PromptDetails.CacheWrite,
			Reasoning:  u.CompletionDetails.Reasoning,
		}
	}
	switch {
	case wire.Present(c.Error) || string(name) == "error":
		return false, wire.StreamError(data)
	case wire.Present(choice.Error):
		return false, wire.StreamError(choice.Error)
	case c.Groq.Error != "":
		return false, wire.StreamError([]byte(c.Groq.Error))
	}
	err := d.add(&choice.Delta)
	if reason := strings.ToLower(choice.FinishReason); reason != "" && reason != "null" {
		d.ended = true
		if d.finish == "" || finishError(d.finish) == nil { // a later "stop" does not make a cut answer whole
			d.finish = reason
		}
	}
	return false, err
}

// add adds a delta's reasoning, text and call fragments to the turn.
func (d *decoder) add(delta *delta) error {
	d.Reasoning(d.reasoning.add(delta))
	if wire.Present(delta.ExtraContent) {
		d.extra = delta.ExtraContent
		if gjson.GetBytes(d.extra, "google.thought").Bool() { // Gemini sends its reasoning as content, within <thought>
			d.ThinkTags = model.ThoughtTag
		}
	}
	d.Text(delta.Content)
	if delta.Refusal != "" {
		d.refusal.WriteString(delta.Refusal)
	}
	hasCalls := wire.Present(delta.ToolCalls) && string(delta.ToolCalls) != "[]"
	if hasCalls || delta.Content != "" {
		d.ended = false
	}
	if hasCalls {
		d.callLists++
		return d.calls.add(delta.ToolCalls, d.callLists, d.Request.Tools)
	}
	return nil
}

// decode reads an event into d.chunk.
func (d *decoder) decode(data []byte) error {
	if d.pattern.fill(data) {
		return nil
	}
	d.chunk = chunk{}
	if err := wire.Decode(data, &d.chunk); err != nil {
		return d.decodeParts(data, err)
	}
	d.pattern.learn(data, &d.chunk.Choices[0].Delta)
	return nil
}

// decodeParts reads a chunk whose content is a list of parts and not a string. For any other chunk it
// returns malformed, the error of the usual decoding.
func (d *decoder) decodeParts(data []byte, malformed error) error {
	content := gjson.GetBytes(data, "choices.0.delta.content")
	if content.Type != gjson.JSON || content.Index == 0 {
		return malformed
	}
	d.chunk = chunk{}
	d.pattern.field = nil
	rest := slices.Concat(data[:content.Index], []byte("null"), data[content.Index+len(content.Raw):])
	if err := wire.Decode(rest, &d.chunk); err != nil {
		return err
	}
	for _, part := range content.Array() {
		d.ended = false
		switch part.Get("type").Str {
		case "thinking", "reasoning", "reasoning_text":
			d.Reasoning(d.reasoning.addPart(part))
		case "refusal":
			d.refusal.WriteString(part.Get("refusal").Str)
		default:
			d.Text(cmp.Or(part.Str, part.Get("text").Str))
		}
	}
	return nil
}

// finishError returns nil if a finish reason is that of a whole turn. Gateways pass on other protocols' reasons.
func finishError(reason string) error {
	switch reason {
	case "stop", "tool_calls", "tool_call", "tool_use", "function_call", "eos", "eos_token", "end", "end_turn",
		"stop_sequence", "complete", "completed":
		return nil
	case "": // a proxy may send [DONE] even though the stream that it relays has broken
		return wire.Cut()
	case "length", "model_length", "max_tokens", "max_output_tokens":
		return wire.Truncated()
	case "model_context_window_exceeded":
		return wire.OutOfWindow()
	case "content_filter", "content_filtered", "safety", "sensitive", "refusal", "recitation", "guardrail_intervened":
		return wire.Refused("the content filter stopped it")
	case "error", "abort", "network_error", "insufficient_system_resource", "malformed_function_call":
		return wire.Fail(model.Transient, "the server gave up on the turn: %s", reason)
	}
	return wire.Stopped(reason)
}

func (d *decoder) End() error {
	if !d.ended {
		return wire.Cut()
	}
	if d.refusal.Len() > 0 {
		return wire.Refused(d.refusal.String())
	}
	if err := finishError(d.finish); err != nil {
		return err
	}
	distinct, err := d.calls.addTo(&d.Turn)
	if err != nil {
		return err
	}
	d.calls = distinct
	d.keepNative()
	return nil
}

// keepNative stores the turn's [extras] as blocks: first the message's members, then each call's members, and
// last any leading reasoning. [readExtras] relies on that order.
func (d *decoder) keepNative() {
	var members rawjson.Builder
	d.reasoning.write(&members, len(d.calls) > 0)
	if d.extra != nil {
		members.Next(`"extra_content":`).RawBytes(d.extra)
	}
	leading := d.reasoning.thinkingPart()
	if block := d.ThinkBlock(); block != "" && len(d.calls) > 0 {
		// The block holds the model's plan, which it needs when the results of the calls come.
		leading = new(rawjson.Builder).String(block).Bytes()
	}
	callsHaveExtras := slices.ContainsFunc(d.calls, func(c call) bool { return c.extra != nil })
	if members.Len() == 0 && leading == nil && !callsHaveExtras {
		return
	}
	blocks := []wire.Block{{JSON: slices.Concat([]byte("{"), members.Bytes(), []byte("}"))}}
	for _, c := range d.calls {
		var object rawjson.Builder
		c.extra.write(object.Raw("{"))
		blocks = append(blocks, wire.Block{Call: true, JSON: object.Raw("}").Bytes()})
	}
	if leading != nil {
		blocks = append(blocks, wire.Block{Plain: true, JSON: leading})
	}
	d.Native = wire.Native(binding(d.Request), blocks)
}
