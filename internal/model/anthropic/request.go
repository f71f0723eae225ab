// Package anthropic speaks Anthropic's Messages protocol.
package anthropic

import (
	"cmp"
	"context"
	"net/url"
	"slices"
	"strings"

	"github.com/runnel-dev/runnel/internal/base/rawjson"
	"github.com/runnel-dev/runnel/internal/model"
	"github.com/runnel-dev/runnel/internal/model/schema"
	"github.com/runnel-dev/runnel/internal/model/wire"
)

// DefaultMaxTokens is sent when a request has no limit: the protocol needs one, and every current model
// allows this one.
const DefaultMaxTokens = 32000

// MinBudget is the least that thinking on a budget may have. The output limit must be above it.
const MinBudget = 1024

const (
	maxImage     = 5 << 20 / 4 * 3 // 5 MiB as base64
	cacheControl = `"cache_control":{"type":"ephemeral"}`
	// A history with calls needs some tool to be defined, even when none may be called.
	noTools = `,"tools":[{"name":"unavailable","input_schema":{"type":"object","properties":{}}}],` +
		`"tool_choice":{"type":"none"}`
)

var (
	toolFormat = &wire.ToolFormat{Dialect: schema.Anthropic, Open: "{", Close: "}", SchemaKey: "input_schema"}
	rules      = wire.Rules{ErrorFlag: true, Takes: Takes, ResultTakes: Takes}
)

// Takes reports whether the protocol can carry m.
func Takes(m model.Media) bool { return wire.IsImage(m) && len(m.Data) <= maxImage || wire.IsPDF(m) }

type provider struct {
	*wire.ToolFormat
	client *wire.Client
	url    *url.URL
}

// New returns the provider behind client, whose base URL may end in /v1 or not.
func New(client *wire.Client) model.Provider {
	path := "/v1/messages"
	if strings.HasSuffix(client.URL("").Path, "/v1") {
		path = "/messages"
	}
	return &provider{ToolFormat: toolFormat, client: client, url: client.URL(path)}
}

func (p *provider) Stream(ctx context.Context, req *model.Request, emit func(model.Delta)) (*model.Response, error) {
	body, binding := encode(req)
	d := &decoder{Turn: wire.Turn{Request: req, Emit: emit}, binding: binding}
	return p.client.Stream(ctx, p.url, body, d, &d.Turn)
}

func newBody(req *model.Request) *rawjson.Builder {
	return wire.NewBody(req, req.Tools.Encoded(toolFormat).JSON)
}

// encode returns the body, and the binding of the turn that will answer it.
func encode(req *model.Request) (body []byte, binding string) {
	j := newBody(req).Raw(`{"model":`).String(req.Model)
	binding, format, mayThink := writeConversation(j, req, &wire.Prefix{Label: "anthropic"})
	j.Raw(`],"stream":true,` + cacheControl)
	writeOptions(j, req, format, mayThink)
	return j.Raw("}").Bytes(), binding
}

// writeConversation writes the tools, the system text and the messages, whose list it leaves open. It returns
// the binding of the next turn, and what [writeOptions] needs to know.
func writeConversation(j *rawjson.Builder, req *model.Request, before *wire.Prefix) (binding, format string, mayThink bool) {
	tools := req.Tools.Encoded(toolFormat).JSON
	messages := rules.With(req.Quirks).Repair(req.Messages)
	if tools != nil {
		j.Raw(`,"tools":`).RawBytes(tools)
	} else if slices.ContainsFunc(messages, func(m model.Message) bool { return len(m.Calls) > 0 }) {
		j.Raw(noTools)
	}
	system, format := req.System, wire.NativeSchema(req, schema.Anthropic).JSON
	if format == "" && len(req.OutputSchema) > 0 {
		system = wire.AskForJSON(req)
	}
	if strings.TrimSpace(system) != "" { // cached on its own, so that conversations share it
		j.Raw(`,"system":[{"type":"text","text":`).String(system).Raw("," + cacheControl + "}]")
	}

	j.Raw(`,"messages":[`)
	mayThink, opensTurn := true, true
	for i := range messages {
		m := &messages[i]
		if m.Role == model.Assistant {
			blocks := wire.Blocks(m, before.Binding(j))
			if req.Quirks.Has(model.NeedsReasoning) {
				blocks = anyThinking(m)
			}
			writeAssistant(j, m, blocks)
			if opensTurn {
				mayThink, opensTurn = blocks != nil, false
			}
			continue
		}
		if i == 0 || messages[i-1].Role == model.Assistant {
			j.Next(`{"role":"user","content":[`)
		}
		writeUser(j, m)
		if i == len(messages)-1 || messages[i+1].Role == model.Assistant {
			j.Raw("]}")
		}
		if m.Role == model.User {
			mayThink, opensTurn = true, true
		}
	}
	return before.Binding(j), format, mayThink // what follows may change from turn to turn
}

// anyThinking returns a turn's blocks for a model that demands thinking back and checks no signature.
func anyThinking(m *model.Message) []wire.Block {
	blocks := wire.UnboundBlocks(m, func(stored string) bool { return strings.HasPrefix(stored, "anthropic ") })
	if blocks != nil || len(m.Calls) == 0 {
		return blocks
	}
	var lead rawjson.Builder
	writeThinking(&lead, wire.NoReasoning, "")
	writeText(&lead, m.Text)
	return append([]wire.Block{{JSON: lead.Bytes()}}, slices.Repeat([]wire.Block{{Call: true}}, len(m.Calls))...)
}

// writeOptions writes limits, thinking and the output format. Thinking on a budget cannot begin in
// the middle of a tool loop, which is when mayThink is false.
func writeOptions(j *rawjson.Builder, req *model.Request, format string, mayThink bool) {
	maxTokens := cmp.Or(req.MaxTokens, DefaultMaxTokens)
	j.Raw(`,"max_tokens":`).Int(maxTokens)
	effort := ""
	switch {
	case req.Reasoning == "":
	case req.Reasoning == "off" && req.Quirks.Has(model.ThinksBetweenTools):
		j.Raw(`,"thinking":{"type":"between_tools"}`)
	case req.Reasoning == "off":
		j.Raw(`,"thinking":{"type":"disabled"}`)
	case !req.Quirks.Has(model.ThinkingBudget):
		effort = req.Reasoning
		j.Raw(`,"thinking":{"type":"adaptive","display":"summarized"}`)
	case mayThink:
		budget := max(MinBudget, min(wire.ThinkingBudget(req.Reasoning), maxTokens/4*3))
		j.Raw(`,"thinking":{"type":"enabled","budget_tokens":`).Int(budget).Raw("}")
	}
	if req.Temperature != nil {
		j.Raw(`,"temperature":`).Float(*req.Temperature)
	}
	if effort == "" && format == "" {
		return
	}
	j.Raw(`,"output_config":{`)
	if effort != "" {
		j.Raw(`"effort":`).String(effort)
	}
	if format != "" {
		j.Next(`"format":{"type":"json_schema","schema":`).Raw(format).Raw("}")
	}
	j.Raw("}")
}

func writeUser(j *rawjson.Builder, m *model.Message) {
	if m.Role == model.ToolResult {
		j.Next(`{"type":"tool_result","tool_use_id":`).String(m.CallID).Raw(`,"is_error":`).
			Bool(m.IsError).Raw(`,"content":[`)
		defer j.Raw("]}")
	}
	for _, media := range m.Media {
		if wire.IsPDF(media) {
			j.Next(`{"type":"document","title":`).String(cmp.Or(media.Name, "document.pdf"))
		} else {
			j.Next(`{"type":"image"`)
		}
		j.Raw(`,"source":{"type":"base64","media_type":`).String(media.Type).Raw(`,"data":`).Base64(media.Data).Raw("}}")
	}
	writeText(j, m.Text)
}

func writeText(j *rawjson.Builder, text string) {
	if strings.TrimSpace(text) != "" {
		j.Next(`{"type":"text","text":`).String(text).Raw("}")
	}
}

func writeThinking(j *rawjson.Builder, text, signature string) {
	j.Next(`{"type":"thinking","thinking":`).String(text).Raw(`,"signature":`).String(signature).Raw("}")
}

func writeAssistant(j *rawjson.Builder, m *model.Message, blocks []wire.Block) {
	j.Next(`{"role":"assistant","content":[`)
	if blocks != nil {
		wire.Replay(j, blocks, m.Calls, writeCall)
	} else {
		writeText(j, m.Text)
		for _, c := range m.Calls {
			writeCall(j, c, nil)
		}
	}
	j.Raw("]}")
}

func writeCall(j *rawjson.Builder, c model.Call, _ []byte) {
	j.Next(`{"type":"tool_use","id":`).String(c.ID).Raw(`,"name":`).String(c.Name).Raw(`,"input":`).Raw(c.Arguments).Raw("}")
}
