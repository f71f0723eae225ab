package config

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/model/catalog"
)

func TestEntriesAreLaidOverTheTable(t *testing.T) {
	t.Parallel()
	c := mustLoad(t, `
providers:
  openai:
    models:
      gpt-6-luna: {context_window: 1000, takes_temperature: always}
      gpt-5-mini: {shutdown: none, reasoning_levels: [],
        price: {input: 1, output: 2, long_context: {above: 9, input: 3, output: 4}}}
  work: {type: anthropic}
  local: {type: openai-chat, base_url: "http://127.0.0.1:1", models: {prod: {like: openai/gpt-6-luna}}}
agents:
  a: {model: anthropic/claude-sonnet-5-5, reasoning: max, budget: {cost_usd: 1}}
`, nil, NeedNone)
	luna := catalog.Lookup("openai", "gpt-6-luna")
	require.Equal(t, luna, c.Model("local/prod").Model)
	luna.ContextWindow, luna.Temperature = 1000, catalog.Always
	require.Equal(t, luna, c.Model("openai/gpt-6-luna").Model)

	mini := c.Model("openai/gpt-5-mini")
	require.Equal(t, []any{"", []string{}}, []any{mini.Shutdown, mini.Levels})
	require.Equal(t, &catalog.Rates{Input: 3, Output: 4, CacheRead: 3, CacheWrite: 3}, mini.Price.Long)

	require.NotNil(t, c.Model("work/claude-sonnet-5-5").Price, "the maker's own address")
	require.Nil(t, c.Model("local/gpt-6-luna").Price)
	require.Zero(t, c.Model("local/gpt-6-luna").ContextWindow)
}

func TestExtraBody(t *testing.T) {
	t.Parallel()
	c := mustLoad(t, `agents: {a: {model: openai/m, extra_body: {seed: 9007199254740993, top_p: 0.50},
  extra_body_for: {gemini/g: {serviceTier: flex}}}}`, nil, NeedNone)
	bodies := c.Agents["a"].ExtraBodies
	require.Equal(t, `{"seed":9007199254740993,"top_p":0.50}`, string(bodies["openai"]))
	require.Equal(t, `{"serviceTier":"flex"}`, string(bodies["gemini/g"]))
}

func TestMistakesAboutModels(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]string{
		"agents: {a: {model: openai/m, extra_body: {store: true}}}":       "cannot set store",
		"agents: {a: {model: openai/m, extra_body: flex}}":                "expected a mapping",
		"agents: {a: {model: openai/m, extra_body_for: {gemni: {a: 1}}}}": `unknown provider "gemni"`,
		"agents: {a: {model: m, harness: claude, extra_body: {a: 1}}}":    "does not apply to a harness",
		"providers: {openai: {models: {m: {like: gpt-6-luna}}}}":          "expected a model of the built-in table",
		"providers: {openai: {models: {m: {shutdown: soon}}}}":            "expected a date",
		"providers: {openai: {models: {m: {price: {input: 1}}}}}":         "output: is required",
		"agents: {a: {model: ollama/gpt-6-luna, budget: {cost_usd: 1}}}":  "needs a price",
	} {
		_, err := load(text, nil, NeedNone)
		require.ErrorContains(t, err, want, text)
	}
}
