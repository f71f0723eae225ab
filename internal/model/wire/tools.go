package wire

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strings"

	"github.com/runnel-dev/runnel/internal/base/rawjson"
	"github.com/runnel-dev/runnel/internal/model"
	"github.com/runnel-dev/runnel/internal/model/schema"
)

// ToolFormat is how a protocol writes tool definitions. All of them write an array of objects with
// a name, a description and a schema.
type ToolFormat struct {
	Dialect     schema.Dialect
	Limit       int    // the most tools in a request; 0 for no limit
	Open, Close string // what surrounds a definition's members
	SchemaKey   string
	SchemaOpen  string // what stands between the key and the schema; Close ends it
}

// EncodeTools implements [model.Encoder].
func (f *ToolFormat) EncodeTools(tools []model.Tool) model.Encoding {
	var enc model.Encoding
	omit := func(t model.Tool, format string, args ...any) {
		enc.Omitted = append(enc.Omitted, model.Omission{Tool: t.Name, Reason: fmt.Sprintf(format, args...)})
	}
	j := new(rawjson.Builder).Raw("[")
	seen := make(map[string]bool, len(tools))
	offered := 0
	for _, t := range tools {
		alias := model.Alias(t.Name)
		if seen[alias] {
			omit(t, "an earlier tool is offered under the name %s", alias)
			continue
		}
		seen[alias] = true
		if f.Limit > 0 && offered == f.Limit {
			omit(t, "the provider takes at most %d tools", f.Limit)
			continue
		}
		adapted, err := schema.ForTool(t.Schema, f.Dialect)
		if err != nil {
			omit(t, "its schema cannot be adapted: %v", err)
			continue
		}
		offered++
		j.Next(f.Open).Next(`"name":`).String(alias)
		if t.Description != "" {
			j.Next(`"description":`).String(t.Description)
		}
		j.Key(f.SchemaKey).Raw(f.SchemaOpen).Raw(adapted).Raw(f.Close)
	}
	if offered > 0 {
		enc.JSON = j.Raw("]").Bytes()
	}
	return enc
}

// Omitted implements that part of [model.Provider].
func (f *ToolFormat) Omitted(tools *model.Toolset) []model.Omission { return tools.Encoded(f).Omitted }

// NativeSchema returns the request's output schema as the provider takes it, if it does.
func NativeSchema(req *model.Request, d schema.Dialect) schema.Output {
	if req.Quirks.Has(model.SchemaInPrompt) {
		return schema.Output{}
	}
	return schema.ForOutput(req.OutputSchema, d)
}

// AskForJSON returns the system text with the output schema added, for when the provider cannot be
// given that schema natively.
func AskForJSON(req *model.Request) string {
	return strings.TrimLeft(
		req.System+"\n\nGive your final answer as JSON alone, with no code fence, matching this JSON Schema:\n", "\n") +
		string(req.OutputSchema)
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

// The largest is the most that Gemini 2.5 Flash takes.
var budgets = map[string]int{"minimal": 1024, "low": 2048, "medium": 8192, "high": 16384, "xhigh": 24576, "max": 24576}
