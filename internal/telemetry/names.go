package telemetry

import (
	"errors"
	"strconv"
	"strings"

	"go.opentelemetry.io/otel/attribute"
	semconv "go.opentelemetry.io/otel/semconv/v1.41.0"

	"github.com/runnel-dev/runnel/internal/model"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// The GenAI and MCP conventions are still in development, and 1.41 is their last release. The
// attributes come from that version's package, so that no name of another version slips in.
const (
	schemaURL = semconv.SchemaURL

	keyOperation    = semconv.GenAIOperationNameKey
	keyAgent        = semconv.GenAIAgentNameKey
	keyConversation = semconv.GenAIConversationIDKey
	keyProvider     = semconv.GenAIProviderNameKey
	keyModel        = semconv.GenAIRequestModelKey
	keyFirstChunk   = semconv.GenAIResponseTimeToFirstChunkKey
	keyTokenType    = semconv.GenAITokenTypeKey
	keyTool         = semconv.GenAIToolNameKey
	keyCall         = semconv.GenAIToolCallIDKey
	keyMethod       = semconv.McpMethodNameKey
	keyError        = semconv.ErrorTypeKey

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
	keyRole      = attribute.Key("runnel.role")
	keyRun       = attribute.Key("runnel.run.id")
	keyTenant    = attribute.Key("runnel.tenant")
	keyRunState  = attribute.Key("runnel.run.state")
	keyCost      = attribute.Key("runnel.cost_usd")
	keyState     = attribute.Key("state")
	keyReason    = attribute.Key("reason")
	keyServer    = attribute.Key("server")
	keyCause     = attribute.Key("cause")
	keySubject   = attribute.Key("subject")
	keyAllowance = attribute.Key("allowance")
	keyPriority  = attribute.Key("priority")
)

func modelAttributes(provider, model string) []attribute.KeyValue {
	return []attribute.KeyValue{
		keyOperation.String(operationChat), keyProvider.String(providerName(provider)), keyModel.String(model),
	}
}

func usageAttributes(usage *runnelv1.Usage) []attribute.KeyValue {
	return []attribute.KeyValue{
		semconv.GenAIUsageInputTokensKey.Int64(usage.GetInputTokens()),
		semconv.GenAIUsageOutputTokensKey.Int64(usage.GetOutputTokens()),
		semconv.GenAIUsageCacheReadInputTokensKey.Int64(usage.GetCacheReadTokens()),
		semconv.GenAIUsageCacheCreationInputTokensKey.Int64(usage.GetCacheWriteTokens()),
		semconv.GenAIUsageReasoningOutputTokensKey.Int64(usage.GetReasoningTokens()),
		keyCost.Float64(usage.GetCostUsd()),
	}
}

// wellKnownProviders are the built-in providers that the conventions call something else.
var wellKnownProviders = map[string]attribute.KeyValue{
	"gemini":  semconv.GenAIProviderNameGCPGemini,
	"vertex":  semconv.GenAIProviderNameGCPVertexAI,
	"bedrock": semconv.GenAIProviderNameAWSBedrock,
	"azure":   semconv.GenAIProviderNameAzureAIOpenAI,
	"mistral": semconv.GenAIProviderNameMistralAI,
	"xai":     semconv.GenAIProviderNameXAI,
}

// providerName gives the built-in providers their well-known names.
func providerName(name string) string {
	if known, ok := wellKnownProviders[name]; ok {
		return known.Value.AsString()
	}
	return name
}

func stateName(state runnelv1.RunState) string {
	return strings.ToLower(strings.TrimPrefix(state.String(), "RUN_STATE_"))
}

func reasonName(reason runnelv1.EndReason) string {
	return strings.ToLower(strings.TrimPrefix(reason.String(), "END_REASON_"))
}

// modelError returns the error.type of a model request, or "" if it succeeded. There are few types, so that they can
// be labels.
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

// toolError returns the error.type of a tool call that was left in a state, or "" if it has not failed.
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
