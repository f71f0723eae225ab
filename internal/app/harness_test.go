package app_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/agent"
	"github.com/runnel-dev/runnel/internal/app"
	"github.com/runnel-dev/runnel/internal/config"
	"github.com/runnel-dev/runnel/internal/model/harness"
)

func TestHarnessOptionsListEveryModelOfAnAgentWithAHarness(t *testing.T) {
	t.Parallel()
	cfg, err := config.Parse([]byte(`
providers:
  azure: {base_url: "http://127.0.0.1:1", models: {prod: {like: azure/claude-opus-5}}}
worker: {max_harnesses: 2, batch_share: 0.5, harness_commands: {claude: /opt/claude}}
agents:
  desk: {harness: claude, model: m, models: [azure/prod], builtin_tools: [Read]}
  plain: {model: azure/prod}`), "runnel.yaml")
	require.NoError(t, err)

	opts := app.HarnessOptions(cfg)
	require.Equal(t, []harness.Agent{{
		Name:    "desk",
		Harness: agent.Harness{Kind: "claude", BuiltinTools: []string{"Read"}},
		Model:   "anthropic/m",
		Models:  []string{"anthropic/m", "azure/prod"},
	}}, opts.Agents)
	require.Equal(t, 2, opts.MaxProcesses)
	require.Equal(t, 0.5, opts.BatchShare)
	require.Equal(t, "/opt/claude", opts.Commands["claude"])
	require.Equal(t, "anthropic", opts.Providers["azure"].Protocol("prod"))
}
