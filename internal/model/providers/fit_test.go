package providers_test

import (
	"cmp"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/runnel-dev/runnel/internal/model"
	"github.com/runnel-dev/runnel/internal/model/catalog"
	"github.com/runnel-dev/runnel/internal/model/providers"
	"github.com/runnel-dev/runnel/internal/model/scripted"
	"github.com/runnel-dev/runnel/internal/testkit/modeltest"
)

// TestNoSettingIsRejected takes each model through a session that another model began, with every
// setting, on a server that rejects what the real one does.
func TestNoSettingIsRejected(t *testing.T) {
	t.Parallel()
	const output = `{"type":"object","properties":{"mood":{"type":["string","null"],"enum":["good",null]}}}`
	tools := model.NewToolset([]model.Tool{{Name: "a", Schema: []byte(`{"properties":{"s":{"pattern":"^\\p{L}+$"}}}`)}})
	for _, c := range []struct{ provider, kind, models string }{
		{
			"openai", "openai-responses",
			"gpt-4o gpt-5-mini gpt-5.4 gpt-5.5 gpt-5.6-luna gpt-6-luna gpt-6-astra gpt-6.2-sol",
		},
		{"openai", "openai-chat", "gpt-4o gpt-5.4 gpt-6-luna"},
		{"azure", "openai-responses", "gpt-6-luna"},
		{
			"anthropic", "anthropic",
			"claude-haiku-4-5 claude-opus-4-6 claude-opus-4-7 claude-sonnet-5-5 claude-opus-5-5 claude-fable-5-2",
		},
		{"vertex", "anthropic", "claude-sonnet-5-5@default"},
		{
			"gemini", "gemini",
			"gemini-2.5-pro gemini-3-flash-preview gemini-3.1-pro-preview gemini-3.8-flash gemini-4-neon",
		},
		{"gemini", "openai-chat", "gemini-3.5-flash"},
		{"deepseek", "openai-chat", "deepseek-flash"},
		{"mistral", "openai-chat", "mistral-medium-latest"},
		{"groq", "openai-chat", "openai/gpt-oss-120b"},
		{"xai", "openai-chat", "grok-4.7"},
		{"openrouter", "openai-chat", "anthropic/claude-sonnet-5.5"},
		{"local", "openai-chat", "devstral-small deepseek-v4-pro"},
	} {
		t.Run(c.provider+" "+c.kind, func(t *testing.T) {
			t.Parallel()
			server := modeltest.Start(t, modeltest.Steps(modeltest.Call("a", "").Thinking("hm"), modeltest.Say("{}")))
			p, err := providers.New(providers.Config{Name: c.provider, Type: c.kind, BaseURL: server.URL})
			require.NoError(t, err)
			for name := range strings.FieldsSeq(c.models) {
				for _, level := range append([]string{""}, catalog.Levels...) {
					foreign := model.Call{ID: "toolu_01A", Name: "a"}
					req := newRequest(assistant("", foreign), result(foreign, "Cancelled."), user("Go on."))
					req.Model, req.Reasoning, req.Temperature, req.MaxTokens = name, level, new(1.5), 500000
					req.System, req.CacheKey, req.OutputSchema, req.Tools = "s", "k", []byte(output), tools
					advance(t, p, req)
					advance(t, p, req)
					req.Tools = nil
					advance(t, p, req)
				}
			}
		})
	}
}

func TestWhatIsAdaptedIsSaid(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		provider, kind string
		asked          providers.Settings
		want           string
	}{
		{
			"p", "anthropic", providers.Settings{Model: "claude-sonnet-5-5", HasTemperature: true},
			"temperature is left out",
		},
		{
			"p", "anthropic", providers.Settings{Model: "claude-opus-5-5", Reasoning: "off"},
			"reasoning off is sent as low",
		},
		{
			"openai", "openai-responses", providers.Settings{Model: "gpt-4o", Reasoning: "high"},
			"reasoning high is left out",
		},
		{"openai", "openai-responses", providers.Settings{Model: "gpt-4o", MaxTokens: 20000}, "20000 is sent as 16384"},
		{"openai", "openai-chat", providers.Settings{Model: "gpt-6-luna", HasTools: true}, "reasoning is turned off"},
		{
			"p", "anthropic", providers.Settings{Model: "claude-haiku-4-5", Reasoning: "high", MaxTokens: 1024},
			"max_tokens above 1024",
		},

		{"p", "anthropic", providers.Settings{Model: "claude-haiku-4-5", Reasoning: "high", MaxTokens: 1025}, ""},
		{"openai", "openai-responses", providers.Settings{Model: "gpt-4o", Reasoning: "off"}, ""},
		{
			"openai", "openai-responses",
			providers.Settings{Model: "gpt-6-luna", Reasoning: "off", HasTemperature: true}, "",
		},
		{
			"openai", "openai-responses",
			providers.Settings{Model: "new", Reasoning: "max", HasTemperature: true, MaxTokens: 1e6}, "",
		},
		{"p", "openai-chat", providers.Settings{Model: "gpt-4o", Reasoning: "high", MaxTokens: 20000}, ""},
	} {
		changes, err := providers.Config{
			Name:    c.provider,
			Type:    c.kind,
			BaseURL: "http://local.invalid",
		}.Adapted(c.asked)
		require.NoError(t, err)
		require.Equal(t, c.want == "", changes == nil, c)
		require.Contains(t, strings.Join(changes, ""), c.want)
	}
	_, err := providers.Config{Type: "openai-chat"}.Adapted(providers.Settings{Model: "gpt-6-astra", HasTools: true})
	require.ErrorContains(t, err, "openai-responses")
}

func TestInstructionsCanBeCached(t *testing.T) {
	t.Parallel()
	for name, want := range map[string]string{
		"gpt-6.2-sol": `["developer","s","explicit"]`, "gpt-5.6-luna": `["developer","s","explicit"]`,
		"gpt-5.5": `["developer","s"]`, "local": `["s","user"]`,
	} {
		transport, req := &canned{}, newRequest()
		req.Model, req.System = name, "s"
		_, _ = transport.provider("openai-responses", "").Stream(t.Context(), req, nil) // only the request matters
		const path = "[instructions,input.0.role,input.0.content.0.text,input.0.content.0.prompt_cache_breakpoint.mode]"
		require.Equal(t, want, gjson.Get(transport.sent(t), path).Raw, name)
	}
}

func TestAnUnknownModelsRejectionIsMendedOnce(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		kind            string
		refused, reason string // the server gives that reason while the body holds that text
		sent, said      string
	}{
		{"anthropic", `"temperature"`, "`temperature` is deprecated for this model.", "", "temperature is left out"},
		{"anthropic", `"disabled"`, `"thinking.type.disabled" is not supported. Use "thinking.type.between_tools".`,
			`"between_tools"`, "between_tools"},
		{"anthropic", `"format"`, "The compiled grammar is too large.", "JSON Schema", ""},
		{"anthropic", "90000",
			"max_tokens: 90000 > 64000, which is the maximum allowed number of output tokens for m-2026",
			"64000", "sent as 64000"},
		{"gemini", "90000",
			"maxOutputTokens is 90000 but the supported range is from 1 (inclusive) to 65537 (exclusive).",
			"65536", "sent as 65536"},
		{"gemini", "MINIMAL", "Thinking level MINIMAL is not supported for this model.", "LOW", "sent as low"},
		{"openai-responses", `"effort"`, "Unsupported parameter: 'reasoning.effort' is not supported.", "", "left out"},
		{
			"openai-chat", `"max_tokens"`, "'max_tokens' is not supported. Use 'max_completion_tokens' instead.",
			"max_completion_tokens", "",
		},
		{"openai-chat", "stream_options", "Extra inputs are not permitted: stream_options", "", ""},
		{
			"openai-chat", "toolu_01A", "Tool call id was toolu_01A but must be a-z, A-Z, 0-9, with a length of 9.",
			"c00000000", "",
		},
		{
			"openai-chat", `null,"tool_calls"`, "The `reasoning_content` in the thinking mode must be passed back.",
			"reasoning_content", "",
		},
		{"openai-chat", "response_format", "This response_format type is unavailable now", "JSON Schema", ""},
	} {
		var rejections atomic.Int64
		var latest atomic.Value
		handler := scripted.Handler{Script: scripted.Steps(scripted.Say("{}"))}
		p := serve(t, providers.Config{Type: c.kind}, func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			latest.Store(string(body))
			if strings.Contains(string(body), c.refused) {
				rejections.Add(1)
				replying(http.StatusBadRequest, errorSaying(c.reason))(w, r)
				return
			}
			r.Body = io.NopCloser(strings.NewReader(string(body)))
			handler.ServeHTTP(w, r)
		})
		call := model.Call{ID: "toolu_01A", Name: "a"}
		request := func() *model.Request {
			req := newRequest(assistant("", call), result(call, "ok"))
			req.Reasoning, req.Temperature, req.MaxTokens = "off", new(0.5), 90000
			req.OutputSchema = []byte(`{"type":"object","properties":{}}`)
			return req
		}
		advance(t, p, request())
		before := rejections.Load()
		require.Contains(t, strings.Join(advance(t, p, request()).Adapted, ""), c.said, c)
		require.Contains(t, latest.Load(), c.sent, c)
		require.Positive(t, before, c)
		require.Equal(t, before, rejections.Load(), c)
	}
}

func TestAChangeThatDidNotHelpIsForgotten(t *testing.T) {
	t.Parallel()
	rejected := modeltest.Fail(http.StatusBadRequest, "Invalid temperature")
	server := modeltest.Start(t, modeltest.Sequence(rejected, rejected, modeltest.Say("ok")))
	p, req := server.Provider("openai-chat"), newRequest()
	req.Temperature = new(0.5)
	_, err := p.Stream(t.Context(), req, nil)
	require.ErrorContains(t, err, "Invalid temperature")
	require.Empty(t, advance(t, p, req).Adapted)
	require.NotNil(t, server.Requests()[2].Temperature)
}

func TestARejectionOfSomethingElseChangesNoSetting(t *testing.T) {
	t.Parallel()
	for _, message := range []string{
		"Tool choice is invalid: model called get_temperature which was not in request.tools",
		"Invalid schema for function 'set': 'temperature' must have a type",
		"The model qwen3-thinking is unavailable",
		"Invalid call of check_grammar",
		"Something went wrong, we think",
		"The provider returned an error for: what is the temperature?",
	} {
		server := modeltest.Start(t,
			modeltest.Sequence(modeltest.Fail(http.StatusBadRequest, message), modeltest.Say("{}")))
		p, req := server.Provider("openai-chat"), newRequest()
		req.Temperature, req.Reasoning, req.OutputSchema = new(0.5), "high", []byte(`{"type":"object"}`)
		_, err := p.Stream(t.Context(), req, nil)
		require.ErrorContains(t, err, message)
		advance(t, p, req)
		require.Equal(t, server.Requests()[0].Body, server.Requests()[1].Body)
	}
}

func TestNothingIsSentAgainOnceTextHasStreamed(t *testing.T) {
	t.Parallel()
	stream := events(`{"choices":[{"delta":{"content":"a"}}]}`,
		`{"error":{"code":400,"message":"Invalid temperature"}}`)
	req, text := newRequest(), ""
	req.Temperature = new(0.5)
	_, err := stream.provider("openai-chat", "").Stream(t.Context(), req, func(d model.Delta) { text += d.Text })
	require.Error(t, err)
	require.Equal(t, "a", text)
}

func TestExtraFieldsAreMerged(t *testing.T) {
	t.Parallel()
	const big = "9007199254740993"
	for _, c := range []struct{ kind, extra, path, want string }{
		{"openai-chat", `{"seed":` + big + `,"top_p":0.50}`, "[seed,top_p,model]", "[" + big + `,0.50,"m"]`},
		{"openai-responses", `{"service_tier":"flex","reasoning":{"summary":"detailed"}}`, "[service_tier,reasoning]",
			`["flex",{"effort":"high","summary":"detailed"}]`},
		{"anthropic", `{"thinking":{"display":"omitted"}}`, "thinking", `{"type":"adaptive","display":"omitted"}`},
		{"gemini", `{"generation_config":{"seed":` + big + `}}`,
			"[generationConfig.seed,generationConfig.thinkingConfig.thinkingLevel,generation_config]",
			"[" + big + `,"HIGH"]`},
	} {
		transport, req := &canned{}, newRequest()
		req.Reasoning, req.Extra = "high", []byte(c.extra)
		require.NoError(t, providers.Config{Type: c.kind}.CheckExtra(req.Extra))
		_, _ = transport.provider(c.kind, "").Stream(t.Context(), req, nil) // only the request matters
		sent := transport.sent(t)
		require.True(t, gjson.Valid(sent), sent)
		require.Equal(t, c.want, gjson.Get(sent, c.path).Raw)
	}
	for _, c := range [][3]string{
		{"openai-chat", `{"Messages":[]}`, "Messages"}, {"openai-chat", `{"n":2}`, "n"},
		{"openai-responses", `{"reasoning":{"effort":"low"}}`, "reasoning.effort"},
		{"openai-responses", `{"text":null}`, "text"},
		{"openai-chat", `{"store":true}`, "store"}, {"openai-chat", `{"web_search_options":{}}`, "web_search_options"},
		{"openai-chat", `{"plugins":[{"id":"web"}]}`, "plugins"}, {"openai-responses", `{"models":["b"]}`, "models"},
		{"openai-chat", `{"reasoning":{"effort":"low"}}`, "reasoning.effort"},
		{"openai-chat", `{"modalities":[]}`, "modalities"},
		{"anthropic", `{"mcp_servers":[]}`, "mcp_servers"},
		{"gemini", `{"generation_config":{"candidate_count":2}}`, "generation_config.candidate_count"},
	} {
		require.ErrorContains(t, providers.Config{Type: c[0]}.CheckExtra([]byte(c[1])), "cannot set "+c[2]+",")
	}
}

func TestOllamaIsAskedForItsWindow(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name, parameters, listed string
		want                     int
	}{
		{name: "once it is loaded", listed: "m:latest", want: 100},
		{name: "as the model sets it", parameters: `stop x\nnum_ctx   200`, want: 200},
		{name: "in the cloud", want: 300},
	} {
		var loaded atomic.Bool
		var asked, chats atomic.Int64
		mux := http.NewServeMux()
		mux.HandleFunc("POST /api/generate", func(http.ResponseWriter, *http.Request) { loaded.Store(true) })
		mux.HandleFunc("POST /api/show", replying(http.StatusOK,
			`{"parameters":"`+c.parameters+`","model_info":{"qwen3.context_length":300}}`))
		mux.HandleFunc("GET /api/ps", func(w http.ResponseWriter, _ *http.Request) {
			asked.Add(1)
			if loaded.Load() {
				_, _ = io.WriteString(w, `{"models":[{"name":"`+cmp.Or(c.listed, "other")+`","context_length":100}]}`)
			}
		})
		mux.HandleFunc("POST /v1/chat/completions", func(w http.ResponseWriter, r *http.Request) {
			chats.Add(1)
			scripted.Handler{Script: scripted.Steps(scripted.Say("ok"))}.ServeHTTP(w, r)
		})
		server := httptest.NewServer(mux)
		t.Cleanup(server.Close)
		p, err := providers.New(environment{"OLLAMA_HOST": server.URL}.builtins()["ollama"])
		require.NoError(t, err)

		require.Equal(t, c.want, p.(model.WindowReporter).Window(t.Context(), "m"), c.name)
		before := asked.Load()
		advance(t, p, newRequest())
		_, err = p.Stream(t.Context(), newRequest(user(strings.Repeat("word ", 300))), nil)
		var failed *model.Error
		require.ErrorAs(t, err, &failed)
		require.Equal(t, []any{model.TooLong, c.want}, []any{failed.Failure, failed.Window})
		require.Equal(t, []int64{before, 1}, []int64{asked.Load(), chats.Load()})
	}
}
