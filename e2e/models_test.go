package e2e_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/testkit/e2etest"
)

func TestCheckKnowsTheModels(t *testing.T) {
	t.Parallel()
	report := e2etest.New(t, `
providers: {openai: {api_key: none}, anthropic: {api_key: none}}
agents:
  old: {model: openai/gpt-5-mini, models: [openai/gpt-unheard-of]}
  warm: {model: anthropic/claude-sonnet-5-5, temperature: 0.5}
`).Run("check", "--offline").OK()
	require.Regexp(t, "warning +model openai/gpt-5-mini: retired: it was shut down on 2026-12-11", report)
	require.Regexp(t, "warning +model openai/gpt-unheard-of: not in the table", report)
	require.Regexp(t, "warning +agent warm: anthropic/claude-sonnet-5-5: temperature is left out", report)

	e2etest.New(t, `
providers: {openai: {type: openai-chat, api_key: none}}
mcp_servers: {files: {command: prog}}
agents: {a: {model: openai/gpt-6-astra, tools: [files]}}
`).Run("check", "--offline").Fails(1, "1 problem")
}
