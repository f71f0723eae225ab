package wire

import (
	"crypto/sha256"
	"encoding/hex"
	"strings"

	"github.com/runnel-dev/runnel/internal/model"
	"github.com/runnel-dev/runnel/internal/model/schema"
)

// NativeSchema returns the request's output schema in the provider's dialect. The result is empty if there is
// no schema, or if the provider cannot take it.
func NativeSchema(req *model.Request, d schema.Dialect) schema.Output {
	if req.Quirks.Has(model.SchemaInPrompt) {
		return schema.Output{}
	}
	return schema.ForOutput(req.OutputSchema, d)
}

// SystemWithSchema returns the system text with the output schema added, for a provider that cannot be
// given that schema in a field of its own.
func SystemWithSchema(req *model.Request) string {
	const instruction = "\n\nGive your final answer as JSON alone, with no code fence, matching this JSON Schema:\n"
	return strings.TrimLeft(req.System+instruction, "\n") + string(req.OutputSchema)
}

// OpenAICacheKey fits key into the 64 characters that OpenAI allows.
func OpenAICacheKey(key string) string {
	if len(key) <= 2*sha256.Size {
		return key
	}
	sum := sha256.Sum256([]byte(key))
	return hex.EncodeToString(sum[:])
}

// OpenAIEffort is OpenAI's word for a request's Reasoning.
func OpenAIEffort(reasoning string) string {
	if reasoning == "off" {
		return "none"
	}
	return reasoning
}

// ThinkingBudget is a request's Reasoning in tokens, for models that take a budget and not a level.
func ThinkingBudget(reasoning string) int {
	return budgets[reasoning]
}

// budgets gives the tokens for each level of reasoning. The largest is the most that Gemini 2.5 Flash takes.
var budgets = map[string]int{"minimal": 1024, "low": 2048, "medium": 8192, "high": 16384, "xhigh": 24576, "max": 24576}
