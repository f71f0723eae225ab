// Package catalog is the table of what each hosted model takes and costs.
//
// The table is derived from LiteLLM's, which is under the MIT licence (see LICENSE.litellm). To renew it:
//
//	pip download --no-deps litellm
//	go run ./internal/model/catalog/generate litellm-*.whl > internal/model/catalog/models.json
package catalog

import (
	"cmp"
	_ "embed" // for the table
	"encoding/json"
	"regexp"
	"strings"
	"sync"

	"github.com/tidwall/gjson"
)

// Model is what is known of a model. A field with its zero value is unknown.
type Model struct {
	ContextWindow int      `json:"window,omitempty"` // the most tokens of input
	MaxOutput     int      `json:"output,omitempty"`
	Levels        []string `json:"levels,omitzero"` // its levels of reasoning; empty but not nil if it has none
	Temperature   Sampling `json:"temperature,omitempty"`
	Shutdown      string   `json:"shutdown,omitempty"` // as YYYY-MM-DD
	Price         *Price   `json:"price,omitempty"`
}

// Levels are all the levels of reasoning, from the least to the most.
var Levels = []string{"off", "minimal", "low", "medium", "high", "xhigh", "max"}

// Sampling says when a model takes a temperature.
type Sampling string

// The values of [Sampling].
const (
	Always           Sampling = ""
	WithoutReasoning Sampling = "without_reasoning" // only if the request does not turn reasoning on
	ReasoningOff     Sampling = "reasoning_off"     // only if the request turns reasoning off
	Never            Sampling = "never"
)

//go:embed models.json
var table string

// Date returns the day on which the table was made, as YYYY-MM-DD.
func Date() string { return gjson.Get(table, "date").Str }

// rows holds the table by "service/model", with each row left encoded: a process needs only a few.
var rows = sync.OnceValue(func() map[string]string {
	all := map[string]string{}
	for key, row := range gjson.Get(table, "models").ForEach {
		all[key.Str] = row.Raw
	}
	return all
})

// Lookup returns what is known of a model at a service, such as "openai" or "bedrock".
//
// A model at an unknown service may be a local one under a borrowed name, so it gets no price, limits
// or date. If it has the name of a maker's reasoning model, it gets that model's levels and rule for the
// temperature, because a gateway passes those settings on unchanged.
func Lookup(service, name string) Model {
	name = strings.ToLower(name)
	m, listed := find(service, name)
	maker, original := findOriginal(name)
	if service == "openrouter" && !listed && soldAtListPrice(name, maker) {
		return original
	}
	if len(original.Levels) > 0 || listed {
		if m.Levels == nil {
			m.Levels = original.Levels
		}
		m.Temperature = cmp.Or(m.Temperature, original.Temperature)
	}
	return m
}

// decorations are prefixes and suffixes that a model's name may have and its row does not. They are removed in
// this order until a row is found.
var decorations = []*regexp.Regexp{
	regexp.MustCompile(`^(models/|arn:.*/)|:(nitro|floor|online|exacto)$`),
	regexp.MustCompile(`:[\w-]*:[\w.-]*:\w+(:ckpt[\w-]*)?$`), // a fine-tuned model's owner, suffix and ID
	regexp.MustCompile(`([-@](\d{8}|\d{4}-\d\d-\d\d)|@default|-latest)$`),
	regexp.MustCompile(`^(global|us|us-gov|eu|apac|au|ca|jp)\.`), // Bedrock's regions
}

func find(service, name string) (m Model, ok bool) {
	row, ok := rows()[service+"/"+name]
	for _, decoration := range decorations {
		if !ok {
			name = decoration.ReplaceAllString(name, "")
			row, ok = rows()[service+"/"+name]
		}
	}
	if ok {
		_ = json.Unmarshal([]byte(row), &m) // a test decodes every row
	}
	return m, ok
}

// resold matches what resellers put around a maker's own name for a model.
var resold = regexp.MustCompile(`^(.*/)?([a-z-]+\.)*|-v\d(:\d)?$`)

// findOriginal returns the row of a model at its maker, whoever serves it.
func findOriginal(name string) (maker string, m Model) {
	name = resold.ReplaceAllString(name, "")
	if strings.HasPrefix(name, "gemma") { // an open model, which each server runs in its own way
		return "", Model{}
	}
	if strings.HasPrefix(name, "claude-") {
		name = strings.ReplaceAll(name, ".", "-")
	}
	for _, maker := range []string{"openai", "anthropic", "gemini", "xai"} {
		for _, suffix := range []string{"", "-preview"} { // gateways often drop this suffix
			if m, ok := find(maker, name+suffix); ok {
				return maker, m
			}
		}
	}
	return "", Model{}
}

// soldAtListPrice reports whether a name at OpenRouter is a maker's own model, whose price it passes on.
// What an open model costs there depends on who serves it.
func soldAtListPrice(name, maker string) bool {
	prefix := map[string]string{
		"openai": "openai/", "anthropic": "anthropic/", "gemini": "google/", "xai": "x-ai/",
	}[maker]
	return prefix != "" && strings.HasPrefix(name, prefix)
}
