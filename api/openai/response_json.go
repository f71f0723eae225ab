package openai

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/runnel-dev/runnel/internal/base/rawjson"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// neutralSettings are members that a response must have, with the only values that a request can give them.
const neutralSettings = `,"truncation":"auto","parallel_tool_calls":true,` +
	`"temperature":1,"top_p":1,"presence_penalty":0,"frequency_penalty":0,"top_logprobs":0,"reasoning":null,` +
	`"max_output_tokens":null,"max_tool_calls":null,"service_tier":"default","safety_identifier":null,` +
	`"prompt_cache_key":null`

// write writes the response as it is now.
func (r *response) write(b *rawjson.Builder) *rawjson.Builder {
	b.Raw(`{"id":`).String(segmentID(responseKind, r.RunID, r.After)).Raw(`,"object":"response"`)
	b.Raw(`,"created_at":`).Int(int(r.created)).Raw(`,"status":`).String(r.status).Raw(`,"model":`).String(r.agent)
	b.Raw(`,"output":[`)
	for _, it := range r.items {
		if !it.isVoid {
			r.writeItem(b.Comma(), it, true)
		}
	}
	r.writeOutcome(b.Raw("]"))
	r.writeSettings(b)
	return b.Raw("}")
}

func (r *response) writeOutcome(b *rawjson.Builder) {
	if r.completedAt == 0 {
		b.Raw(`,"completed_at":null`)
	} else {
		b.Raw(`,"completed_at":`).Int(int(r.completedAt))
	}
	if r.incompleteReason == "" {
		b.Raw(`,"incomplete_details":null`)
	} else {
		b.Raw(`,"incomplete_details":{"reason":`).String(r.incompleteReason).Raw("}")
	}
	if r.status == failed {
		b.Raw(`,"error":{"code":`).String(codeOf(reasonOf(r.Finished)))
		b.Raw(`,"message":`).String(r.Finished.GetError()).Raw("}")
	} else {
		b.Raw(`,"error":null`)
	}
	if r.status == queued || r.status == inProgress {
		b.Raw(`,"usage":null`)
	} else {
		writeResponseUsage(b.Raw(`,"usage":`), r.Usage())
	}
}

func writeResponseUsage(b *rawjson.Builder, usage *runnelv1.Usage) {
	input, output := int(usage.GetInputTokens()), int(usage.GetOutputTokens())
	b.Raw(`{"input_tokens":`).Int(input).Raw(`,"output_tokens":`).Int(output)
	b.Raw(`,"total_tokens":`).Int(input + output)
	b.Raw(`,"input_tokens_details":{"cached_tokens":`).Int(int(usage.GetCacheReadTokens()))
	b.Raw(`,"cache_write_tokens":`).Int(int(usage.GetCacheWriteTokens()))
	b.Raw(`},"output_tokens_details":{"reasoning_tokens":`).Int(int(usage.GetReasoningTokens())).Raw("}}")
}

func (r *response) writeSettings(b *rawjson.Builder) {
	instructions := r.instructions
	if r.note.System != "" {
		instructions = strings.TrimSuffix(strings.TrimSuffix(instructions, r.note.System), "\n\n")
	}
	textOrNull(b.Raw(`,"instructions":`), instructions)
	textOrNull(b.Raw(`,"previous_response_id":`), r.note.Previous)
	b.Raw(`,"store":`).Bool(r.note.Stored).Raw(`,"background":`).Bool(r.note.Background).Raw(`,"tools":[`)
	for _, function := range r.functions {
		// Every call is checked against its schema before the client sees it.
		b.Next(`{"type":"function","strict":true,"name":`).String(r.note.clientName(function.GetName()))
		textOrNull(b.Raw(`,"description":`), function.GetDescription())
		b.Raw(`,"parameters":`).Raw(cmp.Or(function.GetInputSchemaJson(), "null")).Raw("}")
	}
	b.Raw(`],"metadata":{`)
	for _, key := range slices.Sorted(maps.Keys(r.note.Metadata)) {
		b.Key(key).String(r.note.Metadata[key])
	}
	shown := cmp.Or(r.note.Format, &format{Type: "text"})
	b.Raw(`},"text":{"format":{"type":`).String(shown.Type)
	if shown.Type == "json_schema" {
		// The Open Responses schema allows only null as the schema of a response's format.
		b.Raw(`,"schema":null,"name":`).String(shown.Name).Raw(`,"strict":`).Bool(shown.Strict)
		textOrNull(b.Raw(`,"description":`), shown.Description)
	}
	choice := "auto"
	if r.note.ForbidsCalls {
		choice = "none"
	}
	b.Raw(`}},"tool_choice":`).String(choice).Raw(neutralSettings)
}

// writeItem leaves out, unless withContent is set, what the item's further events will add.
func (r *response) writeItem(b *rawjson.Builder, it *item, withContent bool) *rawjson.Builder {
	b.Raw(`{"id":`).String(it.id)
	switch it.kind {
	case functionKind:
		arguments := ""
		if withContent {
			arguments = it.call.arguments()
		}
		b.Raw(`,"type":"function_call","status":`).String(it.status).Raw(`,"call_id":`).String(it.call.publicID())
		b.Raw(`,"name":`).String(r.note.clientName(it.call.GetName()))
		return b.Raw(`,"arguments":`).String(arguments).Raw("}")
	case approvalKind:
		server, tool, hasServer := strings.Cut(it.call.GetName(), "__")
		if !hasServer { // a function needs approval after a restore
			server, tool = "functions", r.note.clientName(it.call.GetName())
		}
		b.Raw(`,"type":"mcp_approval_request","server_label":`).String(server).Raw(`,"name":`).String(tool)
		if reason := it.call.GetApprovalReason(); reason != "" {
			b.Raw(`,"approval_reason":`).String(reason)
		}
		return b.Raw(`,"arguments":`).String(it.call.arguments()).Raw("}")
	case reasoningKind:
		b.Raw(`,"type":"reasoning","summary":[`)
	default:
		b.Raw(`,"type":"message","role":"assistant","status":`).String(it.status)
		if it.phase != "" {
			b.Raw(`,"phase":`).String(it.phase)
		}
		b.Raw(`,"content":[`)
	}
	if withContent {
		writePart(b, it)
	}
	return b.Raw("]}")
}

// writePart writes the one part of a message or of reasoning.
func writePart(b *rawjson.Builder, it *item) *rawjson.Builder {
	if it.kind == reasoningKind {
		b.Raw(`{"type":"summary_text","text":`)
	} else {
		b.Raw(`{"type":"output_text","annotations":[],"logprobs":[],"text":`)
	}
	return b.String(it.text.String()).Raw("}")
}
