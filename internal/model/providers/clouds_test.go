package providers_test

import (
	"bytes"
	"net/http"
	"strings"
	"testing"

	"github.com/aws/smithy-go/eventstream"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/runnel-dev/runnel/internal/model"
	"github.com/runnel-dev/runnel/internal/model/providers"
	"github.com/runnel-dev/runnel/internal/testkit/modeltest"
)

// sendTo returns the request that a built-in provider makes for a model.
func sendTo(t *testing.T, env environment, ref string, change func(*providers.Config)) modeltest.Conversation {
	t.Helper()
	server := modeltest.Start(t, modeltest.Steps(modeltest.Say("ok")))
	for _, variable := range []string{"AZURE_OPENAI_ENDPOINT", "GOOGLE_VERTEX_BASE_URL", "GROQ_BASE_URL"} {
		env[variable] = strings.TrimSuffix(server.URL, "/v1")
	}
	provider, name, _ := strings.Cut(ref, "/")
	c := env.builtins()[provider]
	if c.BaseURL == "" {
		c.BaseURL = env["GROQ_BASE_URL"]
	}
	if change != nil {
		change(&c)
	}
	p, err := providers.New(c)
	require.NoError(t, err)
	req := newRequest()
	req.Model, req.System, req.Reasoning = name, "Be brief.", "high"
	advance(t, p, req)
	return server.Requests()[0]
}

func TestCloudPathsAndKeys(t *testing.T) {
	t.Parallel()
	env := environment{
		"AZURE_OPENAI_API_KEY": "az", "AWS_BEARER_TOKEN_BEDROCK": "aws", "GOOGLE_API_KEY": "g", "GROQ_API_KEY": "gq",
	}
	for _, c := range []struct{ ref, path, header, value string }{
		{"azure/prod", "/openai/v1/responses", "Api-Key", "az"},
		{"azure/gpt-6-luna-australiaeast", "/openai/v1/responses", "Api-Key", "az"},
		{"azure/Codestral-2501", "/openai/v1/chat/completions", "Api-Key", "az"},
		{"azure/DeepSeek-V3.2", "/openai/v1/chat/completions", "Api-Key", "az"},
		{"azure/claude-opus-5-5", "/anthropic/v1/messages", "X-Api-Key", "az"},
		{"bedrock/us.anthropic.claude-opus-4-5-20251101-v1:0",
			"/model/us.anthropic.claude-opus-4-5-20251101-v1%3A0/invoke-with-response-stream", "Authorization",
			"Bearer aws"},
		{"bedrock/arn:aws:bedrock:us-east-1:1:imported-model/a",
			"/model/arn%3Aaws%3Abedrock%3Aus-east-1%3A1%3Aimported-model%2Fa/converse-stream", "Authorization",
			"Bearer aws"},
		{
			"vertex/gemini-3.8-flash",
			"/v1beta1/publishers/google/models/gemini-3.8-flash:streamGenerateContent?alt=sse", "X-Goog-Api-Key", "g",
		},
		{"groq/openai/gpt-oss-20b", "/openai/v1/chat/completions", "Authorization", "Bearer gq"},
	} {
		seen := sendTo(t, env, c.ref, nil)
		require.Equal(t, []string{c.path, c.value}, []string{seen.Path, seen.Header.Get(c.header)})
	}
	require.Empty(t, environment{"GOOGLE_API_KEY": "gemini's", "GOOGLE_CLOUD_PROJECT": "p"}.builtins()["vertex"].APIKey)
}

func TestAKeyIsNotSentForAVertexModelThatTakesNone(t *testing.T) {
	t.Parallel()
	vertex := environment{"GOOGLE_API_KEY": "gemini's"}.builtins()["vertex"]
	_, err := vertex.Adapted(providers.Settings{Model: "claude-sonnet-5-5"})
	require.ErrorContains(t, err, "only Gemini")
}

func TestADeploymentIsReachedAsWhatItIsLike(t *testing.T) {
	t.Parallel()
	for _, provider := range []string{"azure", "bedrock"} {
		seen := sendTo(t, environment{}, provider+"/prod", func(c *providers.Config) {
			c.Headers = map[string]string{"authorization": "Bearer own", "anthropic-beta": "a, b"}
			c.Models = map[string]providers.Model{"prod": {Like: "claude-haiku-4-5"}}
		})
		require.Equal(t, []string{"anthropic", "prod", "16384"}, []string{seen.Protocol, seen.Model, seen.Reasoning})
		require.Equal(t, "Bearer own", seen.Header.Get("Authorization"))
		betas := seen.Header.Get("Anthropic-Beta") + gjson.GetBytes(seen.Body, "anthropic_beta").Raw
		require.Equal(t, map[string]string{"azure": "a, b", "bedrock": `["a","b"]`}[provider], betas)
	}
}

func TestBedrockModelsGetTheirOwnFields(t *testing.T) {
	t.Parallel()
	env := environment{"AWS_BEARER_TOKEN_BEDROCK": "key"}
	for name, path := range map[string]string{
		"us.amazon.nova-2-lite-v1:0": "system.1.cachePoint",
		"qwen.qwen3-32b-v1:0":        "additionalModelRequestFields.reasoning_config",
		"global.openai.gpt-6-luna":   "additionalModelRequestFields.reasoning.effort",
		"openai.gpt-oss-120b-1:0":    "additionalModelRequestFields.reasoning_effort",
		"us.anthropic.claude-opus-5": "messages.0.content.0.cache_control",
	} {
		seen := sendTo(t, env, "bedrock/"+name, nil)
		require.Equal(t, "high", seen.Reasoning, name)
		require.True(t, gjson.GetBytes(seen.Body, path).Exists(), name)
	}
}

func TestAModelNameCannotLeadElsewhere(t *testing.T) {
	t.Parallel()
	server := modeltest.Start(t, modeltest.Steps(modeltest.Say("ok")))
	for _, kind := range []string{"bedrock", "vertex"} {
		p, err := providers.New(providers.Config{Type: kind, BaseURL: server.URL, APIKey: "key"})
		require.NoError(t, err)
		for _, name := range []string{
			"..", "../claude", "claude/../../x", "claude?x=1", "claude#", "claude;a", "claude%2F", "",
		} {
			req := newRequest()
			req.Model = name
			_, err := p.Stream(t.Context(), req, nil)
			require.ErrorContains(t, err, "is not a model name")
		}
	}
}

// frames encodes pairs of a name and a payload with AWS's own encoder.
func frames(t *testing.T, pairs ...string) string {
	var stream bytes.Buffer
	for i := 0; i < len(pairs); i += 2 {
		kind := "event"
		if strings.HasSuffix(pairs[i], "Exception") {
			kind = "exception"
		}
		message := eventstream.Message{Payload: []byte(pairs[i+1])}
		message.Headers.Set(":message-type", eventstream.StringValue(kind))
		message.Headers.Set(":"+kind+"-type", eventstream.StringValue(pairs[i]))
		require.NoError(t, eventstream.NewEncoder().Encode(&stream, message))
	}
	return stream.String()
}

func bedrockReplying(t *testing.T, status int, body string, headers ...string) model.Provider {
	headers = append([]string{"Content-Type", "application/vnd.amazon.eventstream"}, headers...)
	return serve(t, providers.Config{Type: "bedrock", APIKey: "key"}, replying(status, body, headers...))
}

func TestConverseStreams(t *testing.T) {
	t.Parallel()
	const start = `{"contentBlockIndex":1,"start":{"toolUse":{"toolUseId":"t","name":"pay"}}}`
	const input = `{"contentBlockIndex":1,"delta":{"toolUse":{"input":"{\"n\":1}"}}}`
	whole := frames(t,
		"contentBlockDelta", `{"delta":{"reasoningContent":{"redactedContent":"AAE="}}}`,
		"contentBlockDelta", "{\r\n\"delta\":{\"text\":\"a\"}\n}", "novelEvent", `{}`,
		"contentBlockStart", start, "contentBlockDelta", input, "contentBlockStart", start, "contentBlockDelta", input,
		"messageStop", `{"stopReason":"tool_use"}`)
	resp := advance(t, bedrockReplying(t, http.StatusOK, whole), newRequest())
	require.Equal(t, "a", resp.Text)
	require.Equal(t, []model.Call{{ID: "t", Name: "pay", Arguments: `{"n":1}`}}, resp.Calls)
	require.Contains(t, string(resp.Native), `{"reasoningContent":{"redactedContent":"AAE="}}`)

	for length := 0; length < len(whole); length += 7 {
		require.False(t, failure(t, bedrockReplying(t, http.StatusOK, whole[:length]), model.Transient).Unavailable)
	}
	for _, broken := range []string{
		strings.Replace(whole, "pay", "pax", 1), whole + whole[:20], whole + frames(t, "contentBlockDelta", input),
		frames(t, "contentBlockDelta", input), frames(t, "messageStop", `{"stopReason":"malformed_tool_use"}`),
	} {
		failure(t, bedrockReplying(t, http.StatusOK, broken), model.Transient)
	}
	require.Contains(t, failure(t, bedrockReplying(t, http.StatusOK, "<html>"), model.Rejected).Message, "framing")
}

func TestBedrockErrors(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		status        int
		kind, message string
		want          model.Failure
		outage        bool
	}{
		{200, "throttlingException", "Too many tokens, please wait before trying again.", model.RateLimited, false},
		{200, "validationException", "Input is too long for requested model.", model.TooLong, false},
		{200, "validationException", "The request is malformed.", model.Rejected, false},
		{200, "modelStreamErrorException", "The model stopped.", model.Transient, false},
		{200, "internalServerException", "Sorry.", model.Transient, true},
		{429, "ThrottlingException", "Too many tokens, please wait before trying again.", model.RateLimited, false},
		{
			429, "ThrottlingException", "Too many tokens per day, please wait before trying again.", model.Rejected,
			false,
		},
		{400, "ServiceQuotaExceededException", "Over the quota.", model.RateLimited, false},
		{424, "ModelErrorException", "The model failed.", model.Transient, false},
		{403, "AccessDeniedException", "No access.", model.Rejected, false},
	} {
		body := `{"Message":"` + c.message + `"}`
		if c.status == http.StatusOK {
			body = frames(t, c.kind, body)
		}
		failed := failure(t, bedrockReplying(t, c.status, body, "X-Amzn-Errortype", c.kind+":detail"), c.want)
		require.Equal(t, c.outage, failed.Unavailable, c)
		require.Contains(t, failed.Message, ": "+c.message)
	}
	const needsProfile = `{"message":"Invocation of model ID m with on-demand throughput isn't supported."}`
	require.Contains(t, failure(t, bedrockReplying(t, http.StatusBadRequest, needsProfile), model.Rejected).Message,
		"global., us.")
}

func TestOmittedToolsGoByTheModel(t *testing.T) {
	t.Parallel()
	p, err := providers.New(providers.Config{Type: "vertex"})
	require.NoError(t, err)
	tools := model.NewToolset([]model.Tool{{Name: "a", Schema: []byte(`{"type":"object","properties":{"a b":{}}}`)}})
	require.Len(t, model.Omitted(p, &model.Request{Model: "claude-opus-5", Tools: tools}), 1)
	require.Empty(t, model.Omitted(p, &model.Request{Model: "gemini-3.8-flash", Tools: tools}))
}
