package telemetry

import (
	"errors"
	"strconv"
	"strings"

	"go.opentelemetry.io/otel/attribute"

	"github.com/runnel-dev/runnel/internal/model"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// The GenAI and MCP conventions are still in development. These are the names of semantic
// conventions 1.41, kept in one place for when they change.
const (
	keyOperation    = attribute.Key("gen_ai.operation.name")
	keyAgent        = attribute.Key("gen_ai.agent.name")
	keyConversation = attribute.Key("gen_ai.conversation.id")
	keyProvider     = attribute.Key("gen_ai.provider.name")
	keyModel        = attribute.Key("gen_ai.request.model")
	keyFirstChunk   = attribute.Key("gen_ai.response.time_to_first_chunk")
	keyTokenType    = attribute.Key("gen_ai.token.type")
	keyTool         = attribute.Key("gen_ai.tool.name")
	keyCall         = attribute.Key("gen_ai.tool.call.id")
	keyMethod       = attribute.Key("mcp.method.name")
	keyError        = attribute.Key("error.type")

	metricModelDuration = "gen_ai.client.operation.duration"
	metricFirstChunk    = "gen_ai.client.operation.time_to_first_chunk"
	metricTokens        = "gen_ai.client.token.usage"
	metricToolDuration  = "mcp.client.operation.duration"

	operationAgent = "invoke_agent"
	operationChat  = "chat"
	operationTool  = "execute_tool"
	methodCall     = "tools/call"
)

// Runnel's own attributes.
const (
	keyRole     = attribute.Key("runnel.role")
	keyRun      = attribute.Key("runnel.run.id")
	keyTenant   = attribute.Key("runnel.tenant")
	keyRunState = attribute.Key("runnel.run.state")
	keyCost     = attribute.Key("runnel.cost_usd")
	keyState    = attribute.Key("state")
	keyReason   = attribute.Key("reason")
	keyServer   = attribute.Key("server")
	keyCause    = attribute.Key("cause")
	keySubject  = attribute.Key("subject")
	keyPriority = attribute.Key("priority")
)

func usageAttributes(usage *runnelv1.Usage) []attribute.KeyValue {
	return []attribute.KeyValue{
		attribute.Int64("gen_ai.usage.input_tokens", usage.GetInputTokens()),
		attribute.Int64("gen_ai.usage.output_tokens", usage.GetOutputTokens()),
		attribute.Int64("gen_ai.usage.cache_read.input_tokens", usage.GetCacheReadTokens()),
		attribute.Int64("gen_ai.usage.cache_write.input_tokens", usage.GetCacheWriteTokens()),
		attribute.Int64("gen_ai.usage.reasoning.output_tokens", usage.GetReasoningTokens()),
		keyCost.Float64(usage.GetCostUsd()),
	}
}

// providerName gives the built-in providers their well-known names.
func providerName(name string) string {
	if name == "gemini" {
		return "gcp.gemini"
	}
	return name
}

func stateName(state runnelv1.RunState) string {
	return strings.ToLower(strings.TrimPrefix(state.String(), "RUN_STATE_"))
}

func reasonName(reason runnelv1.EndReason) string {
	return strings.ToLower(strings.TrimPrefix(reason.String(), "END_REASON_"))
}

// modelError sorts an attempt's error into one of a few types. No error is "".
func modelError(err error, interrupted bool) string {
	failed, _ := errors.AsType[*model.Error](err)
	switch {
	case err == nil:
		return ""
	case interrupted:
		return "cancelled"
	case failed != nil && failed.Status >= 400:
		return strconv.Itoa(failed.Status)
	default:
		return "_OTHER"
	}
}

// toolError is [modelError] for a tool call. One that waits for input has not failed.
func toolError(state runnelv1.ToolCallState) string {
	switch state {
	case runnelv1.ToolCallState_TOOL_CALL_STATE_FAILED:
		return "tool_error"
	case runnelv1.ToolCallState_TOOL_CALL_STATE_UNKNOWN:
		return "unknown_outcome"
	default:
		return ""
	}
}
