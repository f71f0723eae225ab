package providers_test

import (
	"cmp"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/runnel-dev/runnel/internal/model"
	"github.com/runnel-dev/runnel/internal/model/providers"
	"github.com/runnel-dev/runnel/internal/testkit/modeltest"
)

// read returns a turn's reasoning and text, having checked that the text is what was streamed.
func read(t *testing.T, p model.Provider, req *model.Request) [2]string {
	t.Helper()
	streamed := map[bool]string{}
	resp, err := p.Stream(t.Context(), req, func(d model.Delta) { streamed[d.Reasoning] += d.Text })
	require.NoError(t, err)
	require.Equal(t, resp.Text, streamed[false])
	return [2]string{streamed[true], resp.Text}
}

func TestALeadingThinkBlockIsReasoning(t *testing.T) {
	cases := []struct{ model, schema, content, reasoning, text string }{
		{content: `<think>a < b</thin</think>{"mood":"good"}`, reasoning: "a < b</thin", text: `{"mood":"good"}`},
		{content: "\n <think>\n\n</think>\n\nHi\n", reasoning: "\n\n", text: "Hi\n"},
		{model: "amazon.nova-pro", content: "<thinking>a</thinking>b", reasoning: "a", text: "b"},
		{model: "gemma-4-31b-it", content: "<thought>a</thought>b", reasoning: "a", text: "b"},
		{model: "magistral-small", content: "[THINK]a[/THINK][1]", reasoning: "a", text: "[1]"},
		{model: "kimi-vl", content: "◁think▷a◁/think▷b", reasoning: "a", text: "b"},
		{schema: `{}`, content: "<reasoning>a</reasoning>{}", reasoning: "a", text: "{}"},
		{
			schema:    `{}`,
			content:   "<think>a</think>\n<think>b</think> <thought>c</thought>{}",
			reasoning: "abc",
			text:      "{}",
		},
		{content: "<think>a</think> <verdict>b</verdict>", reasoning: "a", text: "<verdict>b</verdict>"},
		{content: "</think>\nb", text: "b"},
		{content: " <think> never closed</", reasoning: " never closed</"},
		{content: "<think>a</think><think> opens", reasoning: "a opens"},
		{schema: `{}`, content: "<think>So I should", reasoning: "So I should"},
		{model: "magistral-small", content: "[THINK]So I should", reasoning: "So I should"},
		{model: "amazon.nova-pro", content: "<thinking>a", reasoning: "a", text: "<thinking>a"},
		{content: "<think>a</think>Write <think>b</think>.", reasoning: "a", text: "Write <think>b</think>."},
		{model: "qwq-32b", content: "a</think>b", reasoning: "a", text: "b"},
		{schema: `{}`, content: "Hm, {1}.</think>{}", reasoning: "Hm, {1}.", text: "{}"},

		{content: "Write <think>b</think>."},
		{content: "a</think>b"},
		{content: "  <thinker>"},
		{content: "<thi"},
		{content: " "},
		{model: "qwq-32b", content: "No tags."},
		{model: "llama-3.3-70b", content: "<reasoning>a</reasoning><verdict>b</verdict>"},
		{model: "claude-x", content: "<thinking>as asked</thinking>b"},
		{model: "gpt-4.1", content: "<thought>Be kind.</thought>"},
		{content: "[THINK]a[/THINK]"},
		{schema: `{}`, content: `{"a":"</think>"}`},
		{schema: `{}`, content: "So <think>b</think>"},
	}
	eachType(t, func(t *testing.T, kind string) {
		random := rand.New(rand.NewPCG(15, 2))
		for _, c := range cases {
			want := [2]string{c.reasoning, c.text}
			if want == [2]string{} {
				want[1] = c.content
			}
			for _, chunks := range [][]string{{c.content}, strings.Split(c.content, ""), cutUp(random, c.content)} {
				req := newRequest()
				req.Model, req.OutputSchema = cmp.Or(c.model, "m"), []byte(c.schema)
				p := modeltest.Start(t, modeltest.Steps(modeltest.Say(chunks...))).Provider(kind)
				require.Equal(t, want, read(t, p, req), "%q", chunks)
			}
		}
	})
}

func TestWhatElseShowsABlockToBeReasoning(t *testing.T) {
	t.Parallel()
	marked := chatDeltas(`{"content":"<thought>a","extra_content":{"google":{"thought":true}}}`,
		`{"content":"</thought>b"}`)
	require.Equal(t, [2]string{"a", "b"}, read(t, marked.provider("openai-chat", ""), newRequest()))

	unclosed := chatDeltas(`{"content":"<thought>a","extra_content":{"google":{"thought":true}}}`)
	require.Equal(t, [2]string{"a", ""}, read(t, unclosed.provider("openai-chat", ""), newRequest()))

	onlyTag := chatDeltas(`{"content":"<think>"}`)
	require.Equal(t, [2]string{}, read(t, onlyTag.provider("openai-chat", ""), newRequest()))

	beforeCall := chatDeltas(`{"content":"<think>a"}`, `{"tool_calls":[{"function":{"name":"f"}}]}`)
	require.Equal(t, [2]string{"a", ""}, read(t, beforeCall.provider("openai-chat", ""), newRequest()))

	req := newRequest()
	req.Model = "openai.gpt-oss-20b-1:0"
	onBedrock := chatDeltas(`{"content":"<reasoning>a</reasoning>b"}`).provider("openai-chat",
		"bedrock-runtime.us-east-1.amazonaws.com")
	require.Equal(t, [2]string{"a", "b"}, read(t, onBedrock, req))
}

func TestContentMayBeAListOfParts(t *testing.T) {
	t.Parallel()
	stream := chatDeltas(
		`{"content":[{"type":"thinking","thinking":[{"type":"text","text":"a"},{"type":"reference"}]}]}`,
		`{"content":[{"type":"thinking","thinking":"b"},{"type":"reasoning","summary":[{"text":"c"}]}]}`,
		`{"content":[{"type":"text","text":"1"},{"type":"image_url"},"2"]}`,
		`{"content":"3"}`, `{"content":{"type":"text","text":"4"}}`, `{"content":"5"}`, `{"content":[]}`,
	)
	require.Equal(t, [2]string{"abc", "12345"}, read(t, stream.provider("openai-chat", ""), newRequest()))

	last := events(`{"choices":[{"delta":{"content":[{"type":"text","text":"a"}],` +
		`"tool_calls":[{"function":{"name":"f"}}]},"finish_reason":"tool_calls"}],"usage":{"prompt_tokens":7}}`)
	resp := advance(t, last.provider("openai-chat", ""), newRequest())
	require.Equal(t, []any{"a", "f", int64(7)}, []any{resp.Text, resp.Calls[0].Name, resp.Usage.Input})
}

func TestAnyProperEndingIsOne(t *testing.T) {
	t.Parallel()
	const (
		text   = `{"choices":[{"delta":{"content":"a"}}]}`
		finish = `{"choices":[{"finish_reason":"stop"}]}`
		usage  = `{"choices":[],"usage":{"prompt_tokens":7}}`
		block  = `{"type":"content_block_start","content_block":{"type":"text","text":"a"}}`
		reason = `{"type":"message_delta","delta":{"stop_reason":"end_turn"}}`
		gemini = `{"candidates":[{"content":{"parts":[{"text":"a"}]},"finishReason":"STOP"}]}`
		delta  = `{"type":"response.output_text.delta","delta":"a"}`
	)
	then := func(c *canned, rest string) *canned { return &canned{stream: c.stream + rest} }
	for kind, streams := range map[string][]*canned{
		"openai-chat": {
			events(text, finish, usage), events(text, finish), then(events(text, finish), "data: [DONE]"),
			then(events(text), "data: "+finish+"\n"), then(events(text, finish), ": bye"),
			events(text, `{"choices":[{"finish_reason":"STOP"}]}`),
			events(text, `{"choices":[{"finish_reason":"eos_token"}]}`),
			events(finish, text, "[DONE]"),
		},
		"anthropic": {events(block, reason), events(block, reason, "[DONE]")},
		"gemini":    {events(gemini, "[DONE]"), {stream: "data: " + gemini}},
		"openai-responses": {
			events(delta, `{"type":"response.done"}`), then(events(delta), `data: {"type":"response.completed"}`),
		},
	} {
		for _, stream := range streams {
			require.Equal(t, "a", advance(t, stream.provider(kind, ""), newRequest()).Text)
		}
	}
	for kind, streams := range map[string][]*canned{
		"openai-chat": {
			events(text), events(text, usage), events(text, usage, "[DONE]"), events(finish, text),
			then(events(text, finish), `data: {"error":`), events(text, `{"choices":[{"finish_reason":"null"}]}`),
		},
		"anthropic": {
			events(block), events(block, "[DONE]"), events(reason, block), events(block, `{"type":"message_stop"}`),
		},
		"gemini":           {events(`{"candidates":[{"content":{"parts":[{"text":"a"}]}}]}`, "[DONE]")},
		"openai-responses": {events(delta, "[DONE]")},
	} {
		for _, stream := range streams {
			require.False(t, failure(t, stream.provider(kind, ""), model.Transient).Unavailable)
		}
	}
}

func TestGeminiContinuesAnUnfinishedTurn(t *testing.T) {
	t.Parallel()
	p := serve(t, providers.Config{Type: "gemini"}, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		text, ending := "one ", `"CONTINUATION","continuationToken":"T"`
		if gjson.GetBytes(body, "continuationToken").Str == "T" && gjson.GetBytes(body, "contents").Exists() {
			text, ending = "two", `"STOP"`
		}
		_, _ = io.WriteString(w,
			events(`{"candidates":[{"content":{"parts":[{"text":"`+text+`"}]},"finishReason":`+ending+
				`}],"usageMetadata":{"promptTokenCount":10,"candidatesTokenCount":5}}`).stream)
	})
	resp := advance(t, p, newRequest())
	require.Equal(t, "one two", resp.Text)
	require.Equal(t, model.Usage{Input: 20, Output: 10}, resp.Usage)

	limited := newRequest()
	limited.MaxTokens = 5
	_, err := p.Stream(t.Context(), limited, nil)
	require.ErrorContains(t, err, "output token limit")

	endless := events(`{"candidates":[{"finishReason":"CONTINUATION","continuationToken":"T"}]}`)
	failure(t, endless.provider("gemini", ""), model.Truncated)
}
