// Package openaichat speaks OpenAI's Chat Completions protocol, as do OpenRouter, Ollama, vLLM,
// llama.cpp and most other servers.
package openaichat

import (
	"cmp"
	"context"
	"net/url"
	"strconv"
	"strings"

	"github.com/runnel-dev/runnel/internal/model"
	"github.com/runnel-dev/runnel/internal/model/schema"
	"github.com/runnel-dev/runnel/internal/model/wire"
)

var (
	toolFormat = &wire.ToolFormat{
		Dialect: schema.OpenAI, Limit: 128, Open: `{"type":"function","function":{`, Close: "}}", SchemaKey: "parameters",
	}
	audioFormats = map[string]string{"audio/wav": "wav", "audio/x-wav": "wav", "audio/mpeg": "mp3", "audio/mp3": "mp3"}
	rules        = wire.Rules{
		AnyCallID:   true, // some open models expect their own IDs back, such as functions.add:0
		Takes:       func(m model.Media) bool { return wire.IsImage(m) || wire.IsPDF(m) || audioFormats[m.Type] != "" },
		ResultTakes: func(model.Media) bool { return false },
	}
)

type provider struct {
	*wire.ToolFormat
	client         *wire.Client
	url            *url.URL
	maxTokensField string
	// Some compatible servers reject fields that they do not know, so these get extras and no others.
	openAI, openRouter, google bool
}

// New returns the provider behind client. An empty maxTokensField picks the name by the host.
func New(client *wire.Client, maxTokensField string) model.Provider {
	host := client.Base.Hostname()
	p := &provider{
		ToolFormat: toolFormat, client: client, url: client.URL("/chat/completions"),
		maxTokensField: cmp.Or(maxTokensField, "max_tokens"),
		openAI:         strings.HasSuffix(host, ".openai.com") || strings.HasSuffix(host, ".openai.azure.com"),
		openRouter:     host == "openrouter.ai",
		google:         strings.HasSuffix(host, ".googleapis.com"),
	}
	if p.openAI {
		p.maxTokensField = cmp.Or(maxTokensField, "max_completion_tokens")
	}
	return p
}

func (p *provider) Stream(ctx context.Context, req *model.Request, emit func(model.Delta)) (*model.Response, error) {
	d := &decoder{Turn: wire.Turn{Request: req, Emit: emit}}
	return p.client.Stream(ctx, p.url, p.encode(req), d, &d.Turn)
}

func binding(req *model.Request) string { return "openai-chat " + req.Model }

func (p *provider) encode(req *model.Request) []byte {
	tools := req.Tools.Encoded(toolFormat).JSON
	j := wire.NewBody(req, tools)
	j.Raw(`{"model":`).Str(req.Model).Raw(`,"stream":true,"stream_options":{"include_usage":true}`)
	if tools != nil {
		j.Raw(`,"tools":`).Bytes(tools)
	}
	p.writeOptions(j, req)

	system := req.System
	// Local servers enforce a format with a grammar, under which the model cannot call a tool.
	if out := schema.ForOutput(req.OutputSchema, schema.OpenAI); out.JSON != "" && (tools == nil || p.openAI) {
		j.Raw(`,"response_format":{"type":"json_schema","json_schema":{"name":"answer","strict":`).
			Raw(strconv.FormatBool(out.Strict)).Raw(`,"schema":`).Raw(out.JSON).Raw("}}")
	} else if len(req.OutputSchema) > 0 {
		system = wire.AskForJSON(req)
	}

	j.Raw(`,"messages":[`)
	if system != "" {
		j.Raw(`{"role":"system","content":`).Str(system).Raw("}")
	}
	messages := rules.Repair(req.Messages)
	for i := range messages {
		switch m := &messages[i]; m.Role {
		case model.User:
			writeUser(j, m)
		case model.Assistant:
			p.writeAssistant(j, m, req)
		case model.ToolResult:
			j.Next(`{"role":"tool","tool_call_id":`).Str(m.CallID).Raw(`,"content":`).Str(m.Text).Raw("}")
		}
	}
	return j.Raw("]}").B
}

func (p *provider) writeOptions(j *wire.JSON, req *model.Request) {
	if req.MaxTokens > 0 {
		j.Next("").Str(p.maxTokensField).Raw(":").Int(req.MaxTokens)
	}
	if req.Temperature != nil {
		j.Raw(`,"temperature":`).Float(*req.Temperature)
	}
	if req.Reasoning != "" {
		j.Raw(`,"reasoning_effort":`).Str(wire.OpenAIEffort(req.Reasoning))
	}
	if p.openAI && req.CacheKey != "" {
		j.Raw(`,"prompt_cache_key":`).Str(wire.OpenAICacheKey(req.CacheKey))
	}
	if p.openRouter && strings.HasPrefix(req.Model, "anthropic/") { // the others cache unasked
		j.Raw(`,"cache_control":{"type":"ephemeral"}`)
	}
}

func writeUser(j *wire.JSON, m *model.Message) {
	j.Next(`{"role":"user","content":`)
	if len(m.Media) == 0 {
		j.Str(m.Text).Raw("}")
		return
	}
	j.Raw("[")
	if m.Text != "" {
		j.Raw(`{"type":"text","text":`).Str(m.Text).Raw("}")
	}
	for _, media := range m.Media {
		switch {
		case wire.IsImage(media):
			j.Next(`{"type":"image_url","image_url":{"url":`).DataURL(media)
		case wire.IsPDF(media):
			j.Next(`{"type":"file","file":{"filename":`).Str(cmp.Or(media.Name, "document.pdf")).Raw(`,"file_data":`).DataURL(media)
		default:
			j.Next(`{"type":"input_audio","input_audio":{"format":`).Str(audioFormats[media.Type]).Raw(`,"data":`).Base64(media.Data)
		}
		j.Raw("}}")
	}
	j.Raw("]}")
}

// writeAssistant writes a turn. Its native blocks are the message's extra members, then its calls.
func (p *provider) writeAssistant(j *wire.JSON, m *model.Message, req *model.Request) {
	j.Next(`{"role":"assistant","content":`)
	if m.Text == "" {
		j.Raw("null")
	} else {
		j.Str(m.Text)
	}
	var places []wire.Block
	if blocks := wire.Blocks(m, binding(req)); len(blocks) == 1+len(m.Calls) {
		j.Members(blocks[0].JSON)
		places = blocks[1:]
	}
	if len(m.Calls) > 0 {
		j.Raw(`,"tool_calls":[`)
		for i, c := range m.Calls {
			j.Next(`{"id":`).Str(c.ID).Raw(`,"type":"function","function":{"name":`).Str(c.Name).
				Raw(`,"arguments":`).Str(c.Arguments).Raw("}")
			if places != nil {
				j.Members(places[i].JSON)
			} else if p.google && i == 0 { // Gemini 3 rejects a call that another model made, unless told
				j.Raw(`,"extra_content":{"google":{"thought_signature":"skip_thought_signature_validator"}}`)
			}
			j.Raw("}")
		}
		j.Raw("]")
	}
	j.Raw("}")
}
