package openaichat

import (
	"cmp"
	"strings"

	"github.com/runnel-dev/runnel/internal/model"
	"github.com/runnel-dev/runnel/internal/model/wire"
)

type chunk struct {
	Choices [1]struct { // we ask for one, and an array needs no allocation
		Delta        delta    `json:"delta"`
		FinishReason string   `json:"finish_reason"`
		Error        wire.Raw `json:"error"`
	} `json:"choices"`
	Usage   *usage   `json:"usage"`
	Error   wire.Raw `json:"error"`
	Timings struct {
		Cached int64 `json:"cache_n"` // llama.cpp
	} `json:"timings"`
}

type delta struct {
	Content          string   `json:"content"`
	Refusal          string   `json:"refusal"`
	Reasoning        string   `json:"reasoning"`
	ReasoningContent string   `json:"reasoning_content"`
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

type decoder struct {
	wire.Turn
	chunk   chunk // here so that decoding into it does not allocate one for each event
	pattern pattern

	calls     calls
	details   details
	reasoning strings.Builder // reasoning_content, which servers that send it want back
	extra     wire.Raw
	refusal   strings.Builder
	finish    string
	done      bool
}

func (d *decoder) Event(name, data []byte) (bool, error) {
	if data[0] == '[' && strings.TrimSpace(string(data)) == "[DONE]" {
		d.done = true
		return true, nil
	}
	if err := d.decode(data); err != nil {
		return false, err
	}
	c, choice := &d.chunk, &d.chunk.Choices[0]
	if u := c.Usage; u != nil {
		d.Usage = model.Usage{
			Input:      u.Prompt,
			Output:     max(u.Completion, u.Total-u.Prompt), // xAI and Gemini count reasoning only in the total
			CacheRead:  cmp.Or(u.PromptDetails.Cached, u.CacheHit, c.Timings.Cached),
			CacheWrite: u.PromptDetails.CacheWrite,
			Reasoning:  u.CompletionDetails.Reasoning,
		}
	}
	if wire.Present(c.Error) || string(name) == "error" {
		return false, wire.StreamError(data)
	}
	if wire.Present(choice.Error) {
		return false, wire.StreamError(choice.Error)
	}

	delta := &choice.Delta
	d.Reasoning(cmp.Or(delta.ReasoningContent, delta.Reasoning))
	d.Text(delta.Content)
	d.reasoning.WriteString(delta.ReasoningContent)
	d.refusal.WriteString(delta.Refusal)
	if d.finish != "length" { // a later "stop" does not make a cut answer whole
		d.finish = cmp.Or(choice.FinishReason, d.finish)
	}
	if wire.Present(delta.ExtraContent) {
		d.extra = delta.ExtraContent
	}
	if wire.Present(delta.ReasoningDetails) {
		d.details.add(delta.ReasoningDetails)
	}
	if wire.Present(delta.ToolCalls) {
		return false, d.calls.add(delta.ToolCalls)
	}
	return false, nil
}

func (d *decoder) decode(data []byte) error {
	if d.pattern.fill(data) {
		return nil
	}
	d.chunk = chunk{}
	err := wire.Decode(data, &d.chunk)
	d.pattern.learn(data, &d.chunk.Choices[0].Delta)
	return err
}

func (d *decoder) End() error {
	if !d.done {
		return wire.Cut()
	}
	if d.refusal.Len() > 0 {
		return wire.Refused(d.refusal.String())
	}
	switch d.finish {
	case "stop", "tool_calls", "function_call", "eos", "end_turn":
	case "": // a proxy closes a stream that broke upstream with [DONE] all the same
		return wire.Cut()
	case "length", "model_length":
		return wire.Truncated()
	case "content_filter":
		return wire.Refused("the content filter stopped it")
	case "error", "abort", "insufficient_system_resource":
		return wire.Fail(model.Transient, "the server gave up on the turn: %s", d.finish)
	default:
		return wire.Stopped(d.finish)
	}
	for _, c := range d.calls {
		d.Call(c.id, c.name, string(c.arguments))
	}
	d.keepNative()
	return nil
}

func (d *decoder) keepNative() {
	needed := d.reasoning.Len() > 0 || len(d.details) > 0 || d.extra != nil
	for _, c := range d.calls {
		needed = needed || c.extra != nil
	}
	if !needed {
		return
	}
	j := new(wire.JSON).Raw("{")
	if d.reasoning.Len() > 0 {
		j.Next(`"reasoning_content":`).Str(d.reasoning.String())
	}
	if len(d.details) > 0 {
		d.details.write(j.Next(`"reasoning_details":`))
	}
	if d.extra != nil {
		j.Next(`"extra_content":`).Bytes(d.extra)
	}
	blocks := []wire.Block{{JSON: j.Raw("}").B}}
	for _, c := range d.calls {
		blocks = append(blocks, wire.Block{Call: true, JSON: c.extra.write(new(wire.JSON)).Raw("}").B})
	}
	d.Native = wire.Native(binding(d.Request), blocks)
}
