package providers_test

import (
	"errors"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/runnel-dev/runnel/internal/model"
	"github.com/runnel-dev/runnel/internal/model/providers"
	"github.com/runnel-dev/runnel/internal/testkit/modeltest"
)

func chatDeltas(deltas ...string) *canned {
	var data []string
	for _, delta := range deltas {
		data = append(data, `{"error":null,"choices":[{"delta":`+delta+`}]}`)
	}
	return events(append(data, `{"choices":[{"finish_reason":"stop"}]}`, "[DONE]")...)
}

func TestChatCallFragments(t *testing.T) {
	t.Parallel()
	const (
		a, restOfA = `"function":{"name":"aa","arguments":"{\"n\":"}}`, `"function":{"arguments":"1}"}}`
		b, restOfB = `"function":{"name":"b","arguments":"{"}}`, `"function":{"arguments":"}"}}`
	)
	for name, fragments := range map[string][]string{
		"constant index": {
			`{"index":0,"id":"1",` + a, `{"index":0,` + restOfA, `{"index":0,"id":"2",` + b, `{"index":0,` + restOfB,
		},
		"no index": {`{"id":"1",` + a, `{` + restOfA, `{"id":"2",` + b, `{"id":"",` + restOfB},
		"interleaved": {
			`{"index":0,"id":"1",` + a, `{"index":1,"id":"2",` + b, `{"index":0,` + restOfA, `{"index":1,` + restOfB,
		},
		"by ID": {`{"id":"1",` + a, `{"id":"2",` + b, `{"id":"1",` + restOfA, `{"id":"2",` + restOfB},
		"constant ID": {
			`{"index":0,"id":"1",` + a, `{"index":1,"id":"1",` + b, `{"index":0,` + restOfA, `{"index":1,` + restOfB,
		},
		"neither": {`{` + a, `{` + restOfA, `{` + b, `{` + restOfB},
		"name in pieces": {
			`{"id":"1","function":{"name":""}}`, `{` + a, `{` + restOfA, `{"id":"2",` + b, `{` + restOfB,
		},
		"whole, as JSON": {
			`{"function":{"name":"aa","arguments":{"n":1}}},{"function":{"name":"b","arguments":null}}`,
		},
		"name every time": {
			`{"id":"1",` + a, `{"id":"1","function":{"name":"aa","arguments":"1}"}}`,
			`{"id":"2","function":{"name":"b"}}`,
		},
	} {
		for i, f := range fragments {
			fragments[i] = `{"tool_calls":[` + f + `]}`
		}
		var got []string
		for _, c := range advance(t, chatDeltas(fragments...).provider("openai-chat", ""), newRequest()).Calls {
			require.NotEmpty(t, c.ID, name)
			got = append(got, c.Name+c.Arguments)
		}
		require.Equal(t, []string{`aa{"n":1}`, "b{}"}, got, name)
	}

	split := chatDeltas(`{"tool_calls":[{"id":"1","function":{"name":"get_"}},{"function":{"name":"time"}}]}`)
	require.Equal(t, []model.Call{{ID: "1", Name: "get_time", Arguments: "{}"}},
		advance(t, split.provider("openai-chat", ""), newRequest()).Calls)
}

func TestOpaqueFieldsGoBack(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		kind       string
		stream     *canned
		path, want string
	}{
		{"openai-chat", chatDeltas(
			`{"reasoning":"a","reasoning_details":[{"type":"reasoning.text","text":"a","index":0,"signature":""}]}`,
			`{"reasoning_details":[{"type":"reasoning.text","text":"b","index":0},`+
				`{"type":"reasoning.text","signature":"S","index":0}]}`,
			`{"reasoning_details":[{"type":"reasoning.encrypted","data":"D","index":0},`+
				`{"type":"reasoning.encrypted","data":"E","index":0}]}`,
			`{"tool_calls":[{"id":"1","function":{"name":"a"}},{"opaque":{"n":9007199254740993}}]}`,
		), "messages.1",
			`{"role":"assistant","content":null,"reasoning_details":[{"index":0,"signature":"S",` +
				`"type":"reasoning.text","text":"ab"},` +
				`{"data":"D","index":0,"type":"reasoning.encrypted"},{"data":"E","index":0,` +
				`"type":"reasoning.encrypted"}],` +
				`"tool_calls":[{"id":"1","type":"function","function":{"name":"a","arguments":"{}"},` +
				`"opaque":{"n":9007199254740993}}]}`},
		{"anthropic", events(
			`{"type":"content_block_start","index":0,"content_block":{"type":"thinking","thinking":""}}`,
			`{"type":"content_block_delta","index":0,"delta":{"type":"signature_delta","signature":"S"}}`,
			`{"type":"content_block_start","index":1,"content_block":{"type":"text","text":""}}`,
			`{"type":"content_block_start","index":2,"content_block":{"type":"tool_use","id":"1","name":"a",`+
				`"input":{}}}`,
			`{"type":"content_block_start","index":3,"content_block":{"type":"redacted_thinking","data":"D"}}`,
			`{"type":"content_block_start","index":4,"content_block":{"type":"thinking","thinking":"unsigned"}}`,
			`{"type":"something_new"}`, `{"type":"message_delta","delta":{"stop_reason":"tool_use"}}`,
			`{"type":"message_stop"}`,
		), "messages.1.content",
			`[{"type":"thinking","thinking":"","signature":"S"},{"type":"tool_use","id":"1","name":"a","input":{}},` +
				`{"type":"redacted_thinking","data":"D"}]`},
		{"openai-responses", events(
			`{"type":"response.completed","response":{"output":[{"type":"reasoning","id":"rs_1"},` +
				`{"type":"message","id":"msg_1","phase":"commentary","content":[{"type":"output_text",` +
				`"text":"Hm."}]}]}}`,
		), "input.1", `{"type":"message","role":"assistant","content":"Hm.","phase":"commentary"}`},
	} {
		p, req := c.stream.provider(c.kind, ""), newRequest()
		req.Tools = toolset("a")
		advance(t, p, req)
		advance(t, p, req)
		require.Equal(t, c.want, gjson.Get(c.stream.sent(t), c.path).Raw)
	}
}

func TestStreamsThatFail(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		kind   string
		stream *canned
		want   model.Failure
	}{
		{"openai-chat", events(`{"choices":[{"delta":{"content":"a"}}]}`, "[DONE]"), model.Transient},
		{"openai-chat", events(`{"choices":[{"finish_reason":"novel"}]}`, "[DONE]"), model.Rejected},
		{"openai-chat", events(`{"choices":[{"finish_reason":"content_filter"}]}`, "[DONE]"), model.Refused},
		{
			"openai-chat",
			events(`{"choices":[{"finish_reason":"length"}]}`, `{"choices":[{"finish_reason":"stop"}]}`, "[DONE]"),
			model.Truncated,
		},
		{
			"openai-chat",
			events(`{"choices":[{"finish_reason":"stop"}]}`, `{"error":{"code":429,"message":"m"}}`, "[DONE]"),
			model.RateLimited,
		},
		{"openai-chat", events(`{"error":{"type":"invalid_request_error","code":"tool_use_failed"}}`), model.Transient},
		{"openai-chat", chatDeltas(`{"content":"a`), model.Transient},
		{"openai-chat", chatDeltas(`{"x":` + strings.Repeat("[", 8<<20)), model.Transient},
		{
			"openai-chat",
			chatDeltas(`{"tool_calls":[` + strings.Repeat(`{"function":{"name":"a","arguments":"{}"}},`,
				1024) + `{"id":"x","function":{"name":"b"}}]}`), model.Rejected,
		},
		{"openai-responses", events(`{"type":"error","code":"context_length_exceeded","message":"m"}`), model.TooLong},
		{
			"openai-responses",
			events(`{"type":"response.failed","response":{"error":{"code":"rate_limit_exceeded"}}}`), model.RateLimited,
		},
		{
			"openai-responses",
			events(`{"type":"response.incomplete","response":{"incomplete_details":{"reason":"steered"}}}`),
			model.Rejected,
		},
		{
			"anthropic",
			events(`{"type":"message_delta","delta":{"stop_reason":"pause_turn"}}`, `{"type":"message_stop"}`),
			model.Rejected,
		},
		{"anthropic", events(`{"type":"content_block_delta","index":3,"delta":{"text":"a"}}`), model.Transient},
		{"anthropic", events(`{"type":"error","error":{"type":"rate_limit_error"}}`), model.RateLimited},
		{"gemini", events(`{"promptFeedback":{"blockReason":"SAFETY"}}`), model.Refused},
		{"gemini", events(`{"candidates":[{"finishReason":"MALFORMED_FUNCTION_CALL"}]}`), model.Transient},
		{
			"gemini",
			&canned{
				stream: "data: {\"candidates\":[{\"finishReason\":\"STOP\"}]}\n\n{\n \"error\": {\n \"code\": 429\n" +
					" }\n}\n",
			}, model.RateLimited,
		},
	} {
		failure(t, c.stream.provider(c.kind, ""), c.want)
	}
}

func TestCompletedResponseAtTheLimitIsTruncated(t *testing.T) {
	t.Parallel()
	p, req := events(`{"type":"response.completed","response":{"usage":{"output_tokens":80}}}`).
		provider("openai-responses", ""), newRequest()
	req.MaxTokens = 80
	_, err := p.Stream(t.Context(), req, nil)
	require.ErrorContains(t, err, "output token limit")
}

func TestChatUsageAndText(t *testing.T) {
	t.Parallel()
	stream := events(
		"{\"choices\":[{\"delta\":{\"content\":\"\xe2M\\ud83d\\ude00\\ud83d\"},\"finish_reason\":\"stop\"}]}",
		`{"usage":{"prompt_tokens":432,"completion_tokens":68,"total_tokens":636,`+
			`"completion_tokens_details":{"reasoning_tokens":136}}}`, "[DONE]")
	resp := advance(t, stream.provider("openai-chat", ""), newRequest())
	require.Equal(t, "\uFFFDM😀\uFFFD", resp.Text)
	require.Equal(t, model.Usage{Input: 432, Output: 204, Reasoning: 136}, resp.Usage)
}

// The hosts are only names here: the canned transport opens no connection.
func TestRequestFieldsByProvider(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ kind, host, path, want string }{
		{"openai-chat", "api.openai.com", "[max_completion_tokens,prompt_cache_key]", `[8,"k"]`},
		{"openai-chat", "local.invalid", "[max_tokens,prompt_cache_key,cache_control]", `[8]`},
		{"openai-chat", "openrouter.ai", "cache_control.type", `"ephemeral"`},
		{
			"openai-chat", "generativelanguage.googleapis.com",
			"messages.2.tool_calls.0.extra_content.google.thought_signature", `"skip_thought_signature_validator"`,
		},
		{"openai-responses", "", "[max_output_tokens,prompt_cache_key]", `[16,"k"]`},
		{"anthropic", "", "[cache_control.type,system.0.cache_control.type]", `["ephemeral","ephemeral"]`},
	} {
		transport, call := &canned{}, model.Call{ID: "1", Name: "a"}
		req := newRequest(assistant("", call), result(call, "ok"))
		req.Model, req.System, req.MaxTokens, req.CacheKey = "anthropic/m", "s", 8, "k"
		_, _ = transport.provider(c.kind, c.host).Stream(t.Context(), req, nil) // only the request matters
		require.Equal(t, c.want, gjson.Get(transport.sent(t), c.path).Raw, c)
	}
}

func TestGeminiModelNameStaysInItsPlace(t *testing.T) {
	t.Parallel()
	transport := &canned{}
	for _, name := range []string{"../files", "m?x=1", "m:countTokens", ""} {
		_, err := transport.provider("gemini", "").Stream(t.Context(), &model.Request{Model: name}, nil)
		require.ErrorContains(t, err, "not a model name")
	}
	require.Nil(t, transport.request)
}

// FuzzStreams checks that whatever a server sends is either a classified error, or a turn that
// matches its deltas and can be sent back.
func FuzzStreams(f *testing.F) {
	for i, kind := range providers.Types() {
		f.Add(uint(i), record(f, kind, modeltest.Say("a").Call("a", `{"n":1}`).Thinking("hm")))
	}
	f.Fuzz(func(t *testing.T, kind uint, stream string) {
		transport, req, text := &canned{stream: stream}, newRequest(), ""
		p := transport.provider(providers.Types()[kind%4], "")
		resp, err := p.Stream(t.Context(), req, func(d model.Delta) {
			require.True(t, utf8.ValidString(d.Text))
			if !d.Reasoning {
				text += d.Text
			}
		})
		if err != nil {
			failed, ok := errors.AsType[*model.Error](err)
			require.True(t, ok && utf8.ValidString(failed.Message), err)
			return
		}
		require.Equal(t, text, resp.Text)
		req.Tools = toolset("a")
		advance(t, p, req)
		advance(t, p, req)
		sent := transport.sent(t)
		require.True(t, gjson.Valid(sent) && utf8.ValidString(sent), sent)
	})
}
