package providers_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/model"
	"github.com/runnel-dev/runnel/internal/model/providers"
	"github.com/runnel-dev/runnel/internal/testkit/modeltest"
)

type environment map[string]string

func (e environment) builtins() map[string]providers.Config {
	return providers.Builtins(func(name string) string { return e[name] })
}

func TestMissingKeyIsNamed(t *testing.T) {
	t.Parallel()
	server := modeltest.Start(t, modeltest.Steps(modeltest.Say("ok")))
	for name, variable := range map[string]string{
		"openai": "OPENAI_API_KEY", "anthropic": "ANTHROPIC_API_KEY", "gemini": "GEMINI_API_KEY",
		"openrouter": "OPENROUTER_API_KEY",
		"deepseek":   "DEEPSEEK_API_KEY", "mistral": "MISTRAL_API_KEY", "groq": "GROQ_API_KEY", "xai": "XAI_API_KEY",
	} {
		require.NoError(t, environment{variable: "key"}.builtins()[name].Check())
		c := environment{}.builtins()[name]
		require.ErrorContains(t, c.Check(), variable)

		c.BaseURL = server.URL
		p, err := providers.New(c)
		require.NoError(t, err)
		require.Contains(t, failure(t, p, model.Rejected).Message, variable)
	}
	require.Empty(t, server.Requests())
}

func TestBuiltinsAtAnotherAddressNeedNoKey(t *testing.T) {
	t.Parallel()
	server := modeltest.Start(t, modeltest.Steps(modeltest.Say("ok")))
	env := environment{}
	for _, variable := range []string{
		"OPENAI_BASE_URL", "ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL", "OPENROUTER_BASE_URL", "OLLAMA_HOST",
	} {
		env[variable] = server.URL
	}
	var spoken []string
	for i, name := range []string{"openai", "anthropic", "gemini", "openrouter", "ollama"} {
		c := env.builtins()[name]
		require.Equal(t, server.URL, c.BaseURL)
		p, err := providers.New(c)
		require.NoError(t, err)
		advance(t, p, newRequest())
		spoken = append(spoken, server.Requests()[i].Protocol)
	}
	require.Equal(t, []string{"openai-responses", "anthropic", "gemini", "openai-chat", "openai-chat"}, spoken)
}

func TestOllamaHost(t *testing.T) {
	t.Parallel()
	for host, want := range map[string]string{
		"":                     "http://127.0.0.1:11434/v1",
		"0.0.0.0":              "http://127.0.0.1:11434/v1",
		":9":                   "http://127.0.0.1:9/v1",
		"::1":                  "http://[::1]:11434/v1",
		"gpu:9":                "http://gpu:9/v1",
		"https://gpu.invalid/": "https://gpu.invalid/v1",
	} {
		require.Equal(t, want, environment{"OLLAMA_HOST": host}.builtins()["ollama"].BaseURL)
	}
}

func TestBadConfiguration(t *testing.T) {
	t.Parallel()
	for why, c := range map[string]providers.Config{
		"openai-chat, openai-responses": {Type: "openai"},
		"starts with http":              {Type: "gemini", BaseURL: "localhost:1/?key=SECRET"},
		"holds credentials":             {Type: "gemini", BaseURL: "http://me:SECRET@localhost"},
		"X-Goog-Api-Key":                {Type: "gemini", APIKey: "SECRET\r\nX: y"},
		"negative":                      {Type: "gemini", IdleTimeout: -1},
		"max_completion_tokens":         {Type: "openai-chat", MaxTokensField: "limit"},
	} {
		err := c.Check()
		require.ErrorContains(t, err, why)
		require.NotContains(t, err.Error(), "SECRET")
	}
}
