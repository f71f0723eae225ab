package providers_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/runnel-dev/runnel/internal/model"
)

func TestUnsignedReasoningGoesBackWhateverHasChanged(t *testing.T) {
	t.Parallel()
	const call = `{"tool_calls":[{"id":"1","function":{"name":"a"},` +
		`"extra_content":{"google":{"thought_signature":"S"}}}]}`
	const signature = "messages.1.tool_calls.0.extra_content.google.thought_signature"
	for _, c := range []struct {
		kind, host, model string
		stream            *canned
		path              string
		bound, unbound    string // what is at that path before and after a trim
	}{
		{"openai-chat", "", "m", chatDeltas(`{"reasoning_content":"a"}`, `{"reasoning_content":"b"}`, call),
			"messages.1.reasoning_content", `"ab"`, `"ab"`},
		{
			"openai-chat", "", "m", chatDeltas(`{"reasoning_content":""}`, call), "messages.1.reasoning_content", `""`,
			`""`,
		},
		{
			"openai-chat", "", "m", chatDeltas(`{"reasoning":"a"}`, `{"reasoning":"b"}`, call), "messages.1.reasoning",
			`"ab"`, `"ab"`,
		},
		{"openai-chat", "", "m", chatDeltas(`{"content":"<think>a</think>b"}`, call),
			"messages.1.content", `"\u003cthink\u003ea\u003c/think\u003eb"`, `"\u003cthink\u003ea\u003c/think\u003eb"`},
		{"openai-chat", "", "m", chatDeltas(`{"content":[{"type":"thinking","thinking":[{"text":"a"}]},{"text":"b"}]}`),
			"messages.1.[content.0.thinking.0.text,content.1.text]", `["a","b"]`, `["a","b"]`},
		{
			"openai-chat", "", "m", chatDeltas(`{"reasoning_details":[{"text":"a"}]}`, call),
			"messages.1.reasoning_details.0.text", `"a"`, `"a"`,
		},
		{"openai-chat", "", "deepseek-flash", chatDeltas(call), "messages.1.reasoning_content", `" "`, `" "`},
		{"openai-chat", "", "gemini-3-flash", chatDeltas(call), signature, `"S"`, `"S"`},
		{"anthropic", "", "deepseek-flash", events(
			`{"type":"content_block_start","content_block":{"type":"thinking","thinking":"a"}}`,
			`{"type":"content_block_start","index":1,"content_block":{"type":"tool_use","id":"1","name":"a"}}`,
			`{"type":"message_delta","delta":{"stop_reason":"tool_use"}}`,
		), "messages.1.content.0.thinking", `"a"`, `"a"`},
		{"openai-responses", "", "deepseek-flash", events(`{"type":"response.completed","response":{"output":[` +
			`{"type":"reasoning","content":[{"text":"a"}]},{"type":"function_call","call_id":"1","name":"a"}]}}`),
			"input.1.content.0.text", `"a"`, `"a"`},

		{"openai-chat", "", "m", chatDeltas(call), signature, `"S"`, ""},
		{"openai-chat", "", "m", chatDeltas(`{"reasoning_details":[{"text":"a","signature":"S"}]}`, call),
			"messages.1.reasoning_details.0.text", `"a"`, ""},
		{
			"openai-chat", "api.groq.com", "m", chatDeltas(`{"reasoning_content":"a"}`, call),
			"messages.1.reasoning_content", "", "",
		},
		{"anthropic", "", "m", events(
			`{"type":"content_block_start","content_block":{"type":"thinking","thinking":"a"}}`,
			`{"type":"content_block_start","index":1,"content_block":{"type":"text","text":"b"}}`,
			`{"type":"message_delta","delta":{"stop_reason":"end_turn"}}`,
		), "messages.1.content.0.type", `"text"`, `"text"`},
	} {
		p, req := c.stream.provider(c.kind, c.host), newRequest()
		req.Model, req.Tools = c.model, toolset("a")
		advance(t, p, req)
		advance(t, p, req)
		require.Equal(t, c.bound, gjson.Get(c.stream.sent(t), c.path).Raw, c.stream.stream)

		turn := &req.Messages[1]
		turn.Native, turn.Unbound = nil, turn.Native
		advance(t, p, req)
		require.Equal(t, c.unbound, gjson.Get(c.stream.sent(t), c.path).Raw, c.stream.stream)
	}
}

// These are the bytes that release 0.1.0 stored for a turn with reasoning and a call.
func TestNativeBlocksOfTheFirstReleaseAreReplayed(t *testing.T) {
	t.Parallel()
	for kind, native := range map[string]string{
		"anthropic": `{"binding":"anthropic 227 5ccc675e","blocks":[{"json":{"type":"thinking","thinking":"",` +
			`"signature":"SIGNED"}},{"call":true}]}`,
		"gemini": `{"binding":"gemini m","blocks":[{"call":true,"json":{"thoughtSignature":"SIGNED"}}]}`,
		"openai-chat": `{"binding":"openai-chat m","blocks":[{"json":{"reasoning_content":"hm"}},` +
			`{"call":true,"json":{"extra_content":"SIGNED"}}]}`,
		"openai-responses": `{"binding":"openai-responses m","blocks":[{"json":{"type":"reasoning",` +
			`"encrypted_content":"SIGNED"}},{"call":true}]}`,
	} {
		call, transport := model.Call{ID: "1", Name: "a", Arguments: "{}"}, &canned{}
		req := newRequest(model.Message{Role: model.Assistant, Calls: []model.Call{call}, Native: []byte(native)},
			result(call, "ok"))
		req.System, req.Tools = "s", toolset("a")
		_, _ = transport.provider(kind, "").Stream(t.Context(), req, nil) // only the request matters
		require.Contains(t, transport.sent(t), "SIGNED", kind)
	}
}
