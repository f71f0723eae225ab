package config

import (
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/model/providers"
)

var cloudVariables = map[string]string{
	"AZURE_OPENAI_ENDPOINT": "https://env.invalid", "AZURE_OPENAI_API_KEY": "env-key",
	"AWS_BEARER_TOKEN_BEDROCK": "env-key",
	"AZURE_OPENAI_AD_TOKEN":    "env-token",
	"GOOGLE_CLOUD_PROJECT":     "env-project", "DEEPSEEK_API_KEY": "env-key", "MISTRAL_API_KEY": "env-key",
	"GROQ_API_KEY": "env-key", "XAI_API_KEY": "env-key", "ANTHROPIC_API_KEY": "env-key",
	"PROJECT": "acme-x9k2q7w4z8-41",
}

func TestAProviderOfTheFilesOwnInheritsNothing(t *testing.T) {
	t.Parallel()
	for name := range providers.Builtins(func(string) string { return "" }) {
		if slices.Contains([]string{"openai", "anthropic", "gemini", "openrouter", "ollama"}, name) {
			continue
		}
		c := mustLoad(t, "providers: {"+name+": {type: openai-chat, base_url: 'http://own.invalid'}}", cloudVariables,
			NeedAll)
		require.Equal(t, providers.Config{Name: name, Type: "openai-chat", BaseURL: "http://own.invalid"},
			c.Providers[name].Config)
	}
}

func TestAServicesKeyDoesNotGoToItsProtocolsMaker(t *testing.T) {
	t.Parallel()
	c := mustLoad(t, "providers: {groq: {type: openai-chat, api_key: own}}", cloudVariables, NeedAll)
	require.Equal(t, "https://api.groq.com/openai/v1", c.Providers["groq"].BaseURL)
	require.Equal(t, "own", c.Providers["groq"].APIKey)
	_, err := Parse([]byte("providers: {azure: {type: openai-chat, api_key: own}}"), "runnel.yaml")
	require.ErrorContains(t, err, "needs a base_url")
}

func TestAKeyFromTheEnvironmentStaysWithItsProvider(t *testing.T) {
	t.Parallel()
	c := mustLoad(t, `
providers:
  azure: {idle_timeout: 1m}
  xai: {type: openai-responses}
  west: {type: azure, base_url: "https://west.invalid"}
  anthropic: {type: bedrock, region: eu-west-1}
  bedrock: {profile: work}
  europe: {type: vertex, location: eu}
  vertex: {project: "${PROJECT}"}
`, cloudVariables, NeedAll)
	for name, want := range map[string][]string{
		"azure": {"https://env.invalid", "env-key", ""}, "xai": {"https://api.x.ai/v1", "env-key", ""},
		"west": {"https://west.invalid", "", ""}, "anthropic": {"", "", ""}, "bedrock": {"", "", ""},
		"europe": {"", "", "env-project"},
	} {
		p := c.Providers[name]
		require.Equal(t, want, []string{p.BaseURL, p.APIKey, p.Project}, name)
	}
	require.Equal(t, "env-token", c.Providers["azure"].Token)
	require.Empty(t, c.Providers["west"].Token)
	require.NotContains(t, c.Secrets(), cloudVariables["PROJECT"])
}

func TestCloudSettingsAreChecked(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]string{
		"providers: {bedrock: {region: evil.invalid/}}":                   "not an AWS region",
		"providers: {vertex: {location: evil.invalid/}}":                  "not a Google Cloud location",
		"providers: {vertex: {project: ../x}}":                            "not the ID of a Google Cloud project",
		"providers: {vertex: {region: us-east5}}":                         "only for the type bedrock",
		"providers: {openai: {project: p}}":                               "only for the type vertex",
		"providers: {azure: {type: openai-chat}}":                         "needs a base_url",
		"agents: {a: {model: bedrock/m, extra_body: {toolConfig: {}}}}":   "cannot set toolConfig",
		"agents: {a: {model: vertex/claude-x, extra_body: {system: hi}}}": "cannot set system",
	} {
		_, err := Parse([]byte(text), "runnel.yaml")
		require.ErrorContains(t, err, want)
	}
}

func TestExtraBodyStaysWithOneAPIOfACloud(t *testing.T) {
	t.Parallel()
	c := mustLoad(t, `
agents:
  a:
    model: vertex/claude-opus-5
    fallback_models: [vertex/claude-sonnet-5, vertex/gemini-3.8-flash, anthropic/claude-opus-5]
    extra_body: {top_k: 5}
`, nil, NeedAll)
	require.Equal(t, []string{"vertex/claude-opus-5", "vertex/claude-sonnet-5"},
		slices.Sorted(maps.Keys(c.Agents["a"].ExtraBodies)))
}
