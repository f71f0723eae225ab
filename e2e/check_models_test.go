package e2e_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/testkit/cloudtest"
	"github.com/runnel-dev/runnel/internal/testkit/e2etest"
	"github.com/runnel-dev/runnel/internal/testkit/modeltest"
)

// byName is a model that misbehaves in the way that its name says, and works under any other name.
func byName(ctx context.Context, c modeltest.Conversation) modeltest.Reply {
	answered := len(c.Results()) > 0
	switch {
	case c.Model == "silent":
		<-ctx.Done()
	case c.Model == "absent":
		return modeltest.Fail(http.StatusNotFound, "no such\nmodel for "+c.Header.Get("Authorization"))
	case c.Model == "chatty":
		return modeltest.Say("I would rather not.")
	case c.Model == "forgetful" && answered:
		return modeltest.Fail(http.StatusBadRequest, "unexpected tool message")
	case answered:
		return modeltest.Say(c.Last().Text)
	}
	return modeltest.Call(c.Tools[0].Name, `{"door":"front"}`).Thinking("hm")
}

func TestCheckTriesEachModelWithItsAgentsSettings(t *testing.T) {
	t.Parallel()
	server := modeltest.Start(t, byName)
	project := e2etest.New(t, fmt.Sprintf(`
providers: {openai: {base_url: %q}, anthropic: {base_url: %[1]q}}
agents:
  a: {model: openai/gpt-6-luna, fallback_models: [anthropic/claude-sonnet-5-5],
      reasoning: low, extra_body: {service_tier: flex}}
  b: {model: anthropic/claude-sonnet-5-5, reasoning: low}
  c: {model: anthropic/claude-sonnet-5-5, max_tokens: 100000, temperature: 0.5}
  d: {chain: chain.json}
`, server.URL))
	project.Write("chain.json", `{"id":"d","tasks":[{"id":"t","handler":"chat_completion",
		"execute_config":{"provider":"openai","model":"of-the-chain"},
		"transition":{"branches":[{"operator":"default","goto":"end"}]}}]}`)

	project.Run("check").OK()
	require.Empty(t, server.Requests())

	report := project.Run("check", "--models").OK()
	require.Regexp(t,
		`ok +model anthropic/claude-sonnet-5-5 \(a, b\): called a tool .*; 20 tokens in, 10 out, \$0.000140\n`, report)
	require.Regexp(t, `ok +model anthropic/claude-sonnet-5-5 \(c\): .*temperature is left out`, report)
	require.Regexp(t, `ok +model openai/gpt-6-luna \(a\): `, report)
	require.Regexp(t, `ok +model openai/of-the-chain \(d\): .* at no known price`, report)
	require.Len(t, server.Requests(), 8)
	for _, seen := range server.Requests() {
		require.Equal(t, 4096, seen.MaxTokens)
		require.Len(t, seen.Replayed, len(seen.Results()), "the reasoning goes back with the result")
		require.Equal(t, seen.Model == "gpt-6-luna",
			strings.Contains(string(seen.Body), "flex") && seen.Reasoning == "low")
	}
}

func TestCheckSaysHowEachModelFailed(t *testing.T) {
	t.Parallel()
	server := modeltest.Start(t, byName)
	project := e2etest.New(t, "").With("XAI_BASE_URL="+server.URL, "XAI_API_KEY=xai-secret-key")
	result := project.Run("check", "--model", "xai/absent", "--model", "xai/chatty", "--model", "xai/forgetful",
		"--model", "xai/fine", "--model", "groq/keyless")
	result.Fails(1, "4 models failed")
	for _, line := range []string{
		`error +model xai/absent: HTTP 404: no such model for Bearer \[runnel:redacted\]\n`,
		`error +model xai/chatty: it answered without calling the tool: "I would rather not."; 10 tokens in`,
		`error +model xai/forgetful: it called the tool, but failed when given the result: .*unexpected tool message`,
		`error +model groq/keyless: .*set GROQ_API_KEY`,
		`ok +model xai/fine: `,
	} {
		require.Regexp(t, line, result.Stdout)
	}

	result = project.Run("check", "--model", "xai/silent", "--model-timeout", "100ms")
	result.Fails(1)
	require.Contains(t, result.Stdout, "no answer within 100ms")
	project.Run("check", "--model", "grok").Fails(1, "provider/model")
	project.Run("check", "--models", "--offline").Fails(2, "--offline")
}

func TestCheckSignsInToTheCloudsInUse(t *testing.T) {
	t.Parallel()
	cloud := cloudtest.Start(t, byName)
	project := e2etest.New(t,
		"agents: {a: {model: bedrock/amazon.nova-pro-v1:0, fallback_models: [bedrock/anthropic.claude-opus-5]}}")
	project.Run("check", "--offline").OK()
	result := project.With("AWS_REGION=us-east-1").Run("check")
	result.Fails(1, "1 problem")
	require.Regexp(t, "error +provider bedrock: no AWS credential was found", result.Stdout)

	report := project.With(cloud.AWSContainer()...).Run("check", "--models").OK()
	require.Regexp(t, "ok +provider bedrock: 127.0.0.1:.*, with the AWS credential", report)
	require.Len(t, cloud.Requests(), 4)
	require.Equal(t, 1, cloud.Fetches())
}
