package telemetry

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestProvidersHaveTheirWellKnownNames(t *testing.T) {
	t.Parallel()
	for name, want := range map[string]string{
		"azure": "azure.ai.openai", "bedrock": "aws.bedrock", "vertex": "gcp.vertex_ai", "gemini": "gcp.gemini",
		"deepseek": "deepseek", "mistral": "mistral_ai", "groq": "groq", "xai": "x_ai", "local": "local",
	} {
		require.Equal(t, want, providerName(name))
	}
}
