package providers_test

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/model"
	"github.com/runnel-dev/runnel/internal/testkit/modeltest"
)

func TestTextAndReasoningStream(t *testing.T) {
	eachTarget(t, func(t *testing.T, to target) {
		reply := modeltest.Say("Hel", "lo \"😀\"\n<").Thinking("hmhm")
		reply.Usage = model.Usage{Input: 100, CacheRead: 60, Output: 30, Reasoning: 20}
		if to.kind != "gemini" {
			reply.Usage.CacheWrite = 10
		}
		if to.kind == "converse" {
			reply.Usage.Reasoning = 0 // these protocols do not count reasoning separately
		}
		received := make(chan struct{}, 2)
		reply.After = func(int) { <-received } // the stream stalls unless each delta is passed on at once
		server := modeltest.Start(t, modeltest.Steps(reply))

		req := newRequest()
		req.System, req.MaxTokens, req.Temperature, req.CacheKey = "Be brief.", 99, new(0.25), strings.Repeat("k", 80)
		var deltas []model.Delta
		resp, err := to.at(t, server).Stream(t.Context(), req, func(d model.Delta) {
			deltas = append(deltas, d)
			if !d.Reasoning {
				received <- struct{}{}
			}
		})
		require.NoError(t, err)
		thought := model.Delta{Text: "hm", Reasoning: true}
		require.Equal(t, []model.Delta{thought, thought, {Text: "Hel"}, {Text: "lo \"😀\"\n<"}}, deltas)
		require.Equal(t, "Hello \"😀\"\n<", resp.Text)
		require.Equal(t, reply.Usage, resp.Usage)

		seen := server.Requests()[0]
		require.Equal(t, []any{to.name("m"), "Be brief.", "hi", 99, 0.25}, []any{
			seen.Model, seen.System, seen.Input(), seen.MaxTokens, *seen.Temperature,
		})
	})
}

func TestToolLoopKeepsBytes(t *testing.T) {
	eachTarget(t, func(t *testing.T, to target) {
		const arguments = `{"z":9007199254740993,"a":"é<"}`
		const schema = `{"type":"object","properties":{"z":{"maximum":9007199254740993},"a":{}}}`
		server := modeltest.Start(t,
			modeltest.Steps(modeltest.Say("Looking.").Call("get", arguments).Call("get", ""), modeltest.Say("Done.")))
		p, req := to.at(t, server), newRequest()
		req.Tools = model.NewToolset([]model.Tool{{Name: "get", Description: "Gets.", Schema: []byte(schema)}})

		calls := advance(t, p, req).Calls
		require.Equal(t, []string{arguments, "{}"}, []string{calls[0].Arguments, calls[1].Arguments})
		req.Messages[3].IsError = true
		require.Equal(t, "Done.", advance(t, p, req).Text)

		seen := server.Requests()[1]
		// These targets get other IDs, or none.
		if to.builtin == "mistral" || to.builtin == "vertex" && to.kind == "gemini" {
			for i, c := range seen.Messages[1].Calls {
				calls[i].ID, req.Messages[2+i].CallID = c.ID, c.ID
			}
		}
		require.Equal(t, req.Tools.Tools(), seen.Tools)
		require.Equal(t, assistant("Looking.", calls...), seen.Messages[1])
		require.Equal(t, req.Messages[2:4], seen.Results())
	})
}

func TestToolsAreCalledByRealName(t *testing.T) {
	eachTarget(t, func(t *testing.T, to target) {
		long := strings.Repeat("n", 99)
		names := []string{"a.b", "a_b", long + "1", long + "2", "7up"}
		var reply modeltest.Reply
		for _, name := range append(names, "unknown") {
			reply = reply.Call(name, "")
		}
		p, req := to.at(t, modeltest.Start(t, modeltest.Steps(reply))), newRequest()
		// With the second set, the tools are known only from the history.
		for _, req.Tools = range []*model.Toolset{toolset(names...), toolset("other")} {
			var called []string
			for _, c := range advance(t, p, req).Calls {
				called = append(called, c.Name)
			}
			require.Equal(t, append(names, "unknown"), called)
		}
	})
}

func TestUnusableToolsAreOmitted(t *testing.T) {
	eachTarget(t, func(t *testing.T, to target) {
		tools := []model.Tool{
			{
				Name: "union",
				Schema: []byte(`{"$schema":"x","oneOf":[{"properties":{"a":{"const":"x"}}},` +
					`{"properties":{"b":{"type":"array"}}}]}`),
			},
			{Name: "scalar", Schema: []byte(`{"type":"string"}`)},
			{Name: "union"},
		}
		for i := range 520 {
			tools = append(tools, model.Tool{Name: fmt.Sprint("t", i)})
		}
		server := modeltest.Start(t, modeltest.Steps(modeltest.Say("ok")))
		p, req := to.at(t, server), newRequest()
		req.Tools = model.NewToolset(tools)
		advance(t, p, req)

		offered, omitted := server.Requests()[0].ToolNames(), p.Omitted(req.Tools)
		require.Equal(t, []string{"union", "t0"}, offered[:2])
		require.Len(t, offered,
			map[string]int{
				"openai-chat":      128,
				"openai-responses": 128,
				"anthropic":        521,
				"gemini":           512,
				"converse":         521,
			}[to.kind])
		require.Len(t, omitted, len(tools)-len(offered))
		require.Equal(t,
			model.Omission{Tool: "scalar", Reason: "its schema cannot be adapted: its arguments are not an object"},
			omitted[0])
		require.Empty(t, p.Omitted(nil))
	})
}

func TestReasoningIsReplayedOnAnyWorker(t *testing.T) {
	eachTarget(t, func(t *testing.T, to target) {
		script := modeltest.Steps(
			modeltest.Call("a.b", `{"n":1}`).Call("a.b", "").Thinking("first"),
			modeltest.Say(" ").Call("a.b", "").Thinking("second"),
			modeltest.Say("Done.").Thinking("third"),
		)
		req := newRequest()
		req.System, req.Reasoning, req.Tools = "Think.", "high", toolset("a.b")
		replayed := func(req model.Request) []string {
			server := modeltest.Start(t, script)
			advance(t, to.at(t, server), &req)
			return server.Requests()[0].Replayed
		}
		for range 3 {
			advance(t, to.at(t, modeltest.Start(t, script)), req)
		}
		req.Messages = slices.Clip(append(req.Messages, user("Again.")))
		all := to.takesBack("first", "second", "third")
		require.Equal(t, all, replayed(*req))

		other := *req
		other.Model = "other"
		require.Empty(t, replayed(other))

		if to.kind == "anthropic" || to.kind == "converse" { // they bind signatures to what came before
			all = nil
		}
		for _, change := range []func(*model.Request){
			func(r *model.Request) { r.System = "Changed." },
			func(r *model.Request) { r.Tools = nil },
			func(r *model.Request) { r.OutputSchema = []byte(`{"type":"object"}`) },
			func(r *model.Request) { r.Messages = append([]model.Message{user("A summary.")}, r.Messages[1:]...) },
		} {
			changed := *req
			change(&changed)
			require.Equal(t, all, replayed(changed))
		}
	})
}

func TestConversationMovesBetweenProviders(t *testing.T) {
	eachTarget(t, func(t *testing.T, to target) {
		server := modeltest.Start(t, modeltest.Steps(modeltest.Call("a", "").Thinking("hm")))
		req := newRequest()
		req.Tools = toolset("a")
		for _, from := range []string{"gemini", "anthropic", "openai-responses", "openai-chat"} {
			advance(t, server.Provider(from), req)
		}
		advance(t, to.at(t, server), req)
		if to.builtin != "" { // none of those turns was its own
			require.Empty(t, server.Requests()[4].Replayed)
			advance(t, to.at(t, server), req)
		}
		// A provider gets back the reasoning of its own turn, and of no other provider's.
		require.Equal(t, to.takesBack("hm"), server.Requests()[len(server.Requests())-1].Replayed)
	})
}

func TestAnyHistoryIsAccepted(t *testing.T) {
	call := func(id, name, arguments string) []model.Message {
		c := model.Call{ID: id, Name: name, Arguments: arguments}
		return []model.Message{assistant(" \n", c, c), result(c, ""), result(c, "bad \xe2M")}
	}
	histories := map[string][]model.Message{
		"nothing":         nil,
		"blank input":     {user(" ")},
		"empty answer":    {user("a"), assistant(""), user("b"), user("c")},
		"assistant first": {assistant("a"), assistant("b")},
		"damaged native":  {user("a"), {Role: model.Assistant, Text: "b", Native: []byte(`{"blocks":[`)}, user("c")},
		"foreign IDs": slices.Concat(call("functions.a:0", "a", "{}"), call("", "a", "{}"),
			call(strings.Repeat("i", 99), "a", "{}"), call("c00000007", "a", "{}")),
		"invented names": slices.Concat(call("1", "no such tool!", "{}"), call("2", "", "{}")),
		"broken arguments": slices.Concat(call("1", "a", `{"a":`), call("2", "a", `[1]`), call("3", "a", ""),
			call("4", "a", "{\"a\":\"\xff\"}")),
		"user after calls": append(call("1", "a", "{}"), user("stop"), user("now")),
	}
	eachTarget(t, func(t *testing.T, to target) {
		p := to.at(t, modeltest.Start(t, modeltest.Steps(modeltest.Say("ok"))))
		for name, history := range histories {
			for _, tools := range []*model.Toolset{nil, toolset(), toolset("a")} {
				before := fmt.Sprint(history)
				_, err := p.Stream(t.Context(), &model.Request{Model: "m", Messages: history, Tools: tools}, nil)
				require.NoError(t, err, name)
				require.Equal(t, before, fmt.Sprint(history), "the request was changed")
			}
		}
	})
}

func TestRepairsLoseNothing(t *testing.T) {
	eachTarget(t, func(t *testing.T, to target) {
		server := modeltest.Start(t, modeltest.Steps(modeltest.Say("ok")))
		c := model.Call{ID: "1", Name: "a", Arguments: `{"a":`}
		advance(t, to.at(t, server), newRequest(user("there"), assistant("", c), result(c, "bad \xe2M")))
		seen := server.Requests()[0]
		require.NotContains(t, seen.ToolNames(), "a")
		require.Equal(t, to.kind == "converse", len(seen.Tools) > 0) // Converse needs a placeholder tool
		require.Equal(t, "hi\n\nthere", seen.Input())
		require.JSONEq(t, `{"invalid_arguments":"{\"a\":"}`, seen.Messages[1].Calls[0].Arguments)
		require.Equal(t, "bad \uFFFDM", seen.Last().Text)
	})
}

func TestMediaArriveOrAreNamed(t *testing.T) {
	media := []model.Media{
		{Type: "image/PNG", Data: []byte("\x89PNG")},
		{Type: "application/pdf", Name: "a.pdf", Data: []byte("%PDF")},
		{Type: "text/plain; charset=utf-8", Name: "a.txt", Data: []byte("file body")},
		{Type: "application/zip", Name: "a.zip", Data: []byte("PK")},
		{Type: "audio/wav", Name: "a.wav", Data: []byte("RIFF")},
	}
	eachTarget(t, func(t *testing.T, to target) {
		a, b := model.Call{ID: "1", Name: "a"}, model.Call{ID: "2", Name: "a"}
		withMedia := result(a, "")
		withMedia.Media = media
		for _, name := range []string{"m", "gemini-2.5-flash"} {
			for _, history := range [][]model.Message{
				{{Role: model.User, Media: media}},
				{user("hi"), assistant("", a, b), withMedia, result(b, "ok")},
			} {
				server := modeltest.Start(t, modeltest.Steps(modeltest.Say("ok")))
				advance(t, to.at(t, server), &model.Request{Model: name, Messages: history})
				var text, data string
				for _, m := range server.Requests()[0].Messages {
					text += m.Text
					for _, one := range m.Media {
						data += string(one.Data)
					}
				}
				require.Contains(t, text, "file body")
				require.Contains(t, text, "a.zip (application/zip) of 2 bytes")
				if to.kind == "openai-chat" || to.kind == "gemini" {
					require.Equal(t, "\x89PNG%PDFRIFF", data)
				} else {
					require.Equal(t, "\x89PNG%PDF", data)
					require.Contains(t, text, "a.wav")
				}
			}
		}
	})
}

func TestOutputSchemaReachesTheModel(t *testing.T) {
	eachTarget(t, func(t *testing.T, to target) {
		seen := func(name, schema string, tools *model.Toolset) modeltest.Conversation {
			server := modeltest.Start(t, modeltest.Steps(modeltest.Say("{}")))
			req := newRequest()
			req.Model, req.System, req.OutputSchema, req.Tools = name, "Be brief.", []byte(schema), tools
			advance(t, to.at(t, server), req)
			return server.Requests()[0]
		}
		const closed = `{"type":"object","properties":{"n":{"type":"integer"}},` +
			`"required":["n"],"additionalProperties":false}`
		if to.kind == "converse" || to.builtin == "deepseek" {
			require.Contains(t, seen("m", closed, nil).System, closed)
			return
		}
		require.Equal(t, closed, string(seen("m", closed, nil).OutputSchema))
		require.Contains(t,
			string(seen("m", `{"type":"object","properties":{"n":{"type":"integer","minimum":7}}}`, nil).OutputSchema),
			"7")

		const recursive = `{"type":"array","items":{"$ref":"#"}}`
		inWords := seen("m", recursive, nil)
		require.Nil(t, inWords.OutputSchema)
		require.Regexp(t, `^Be brief\.`, inWords.System)
		require.Contains(t, inWords.System, recursive)

		withTools := seen("gemini-2.5-flash", closed, toolset("a"))
		require.Equal(t, to.kind == "openai-chat" || to.kind == "gemini", strings.Contains(withTools.System, closed))
	})
}

func TestReasoningLevels(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ kind, name, level, want string }{
		{"openai-chat", "m", "off", "none"},
		{"openai-responses", "m", "off", "none"},
		{"openai-responses", "m", "xhigh", "xhigh"},
		{"anthropic", "claude-opus-5-5", "", ""},
		{"openai-responses", "gpt-6-luna", "minimal", "low"},
		{"openai-responses", "gpt-6-luna", "max", "max"},
		{"openai-responses", "gpt-6.2-sol", "off", "low"},
		{"openai-responses", "gpt-5.4", "max", "xhigh"},
		{"anthropic", "claude-opus-5", "off", "disabled"},
		{"anthropic", "claude-opus-5-5", "off", "low"},
		{"anthropic", "claude-sonnet-5-5", "off", "between_tools"},
		{"anthropic", "claude-sonnet-5-5", "max", "max"},
		{"anthropic", "us.anthropic.claude-opus-4-6-v1", "xhigh", "high"},
		{"gemini", "gemini-3.1-pro-preview", "off", "LOW"},
		{"gemini", "gemini-3.8-flash", "max", "HIGH"},
		{"anthropic", "claude-opus-4-6", "minimal", "low"},
		{"anthropic", "claude-haiku-4-5", "low", "2048"},
		{"anthropic", "claude-sonnet-4-20250514", "high", "3000"},
		{"gemini", "gemini-3-flash", "off", "MINIMAL"},
		{"gemini", "models/gemini-2.5-flash", "off", "0"},
		{"gemini", "gemini-2.5-flash", "medium", "8192"},
	} {
		server := modeltest.Start(t, modeltest.Steps(modeltest.Say("ok")))
		req := newRequest()
		req.Model, req.Reasoning, req.MaxTokens, req.Temperature = c.name, c.level, 4000, new(0.5)
		advance(t, server.Provider(c.kind), req)
		require.Equal(t, c.want, server.Requests()[0].Reasoning, c)
	}
}

func TestBudgetedThinkingWaitsOutAForeignToolLoop(t *testing.T) {
	t.Parallel()
	server := modeltest.Start(t, modeltest.Steps(modeltest.Say("ok")))
	c := model.Call{ID: "1", Name: "a"}
	req := newRequest(assistant("", c), result(c, "ok"))
	req.Model, req.Reasoning = "claude-haiku-4-5", "low"
	advance(t, server.Provider("anthropic"), req)
	req.Messages = append(req.Messages, user("More."))
	advance(t, server.Provider("anthropic"), req)
	require.Equal(t, []string{"", "2048"}, []string{server.Requests()[0].Reasoning, server.Requests()[1].Reasoning})
}

func TestBadEndingsAreNeverSuccess(t *testing.T) {
	partial := modeltest.Say("Hel").Call("rm", `{"path":"/"}`)
	eachTarget(t, func(t *testing.T, to target) {
		for _, c := range []struct {
			reply   modeltest.Reply
			want    model.Failure
			message string
		}{
			{partial.Ending(modeltest.Cut), model.Transient, "ended before"},
			{partial.Ending(modeltest.Faulted), model.Transient, "Overloaded"},
			{partial.Ending(modeltest.Truncated), model.Truncated, "limit"},
			{partial.Ending(modeltest.Refused), model.Refused, "declined"},
			{modeltest.TooLong(), model.TooLong, "too long"},
			{
				modeltest.Fail(http.StatusUnauthorized, "bad key"), model.Rejected,
				cmp.Or(to.builtin, "scripted") + ": HTTP 401: bad key",
			},
			{modeltest.Fail(529, "busy"), model.Transient, "busy"},
			{
				modeltest.Fail(http.StatusTooManyRequests, "slow down", "Retry-After", "2"), model.RateLimited,
				"slow down",
			},
		} {
			p := to.at(t, modeltest.Start(t, modeltest.Sequence(c.reply, modeltest.Say("Hello"))))
			failed := failure(t, p, c.want)
			require.Contains(t, failed.Message, c.message)
			require.Equal(t, c.want == model.RateLimited, failed.RetryAfter == 2*time.Second)
			if c.want == model.Truncated || c.want == model.Refused {
				require.Equal(t, model.Usage{Input: 10, Output: 5}, failed.Usage)
			}
			require.Equal(t, "Hello", advance(t, p, newRequest()).Text)
		}
	})
}

func TestCancellingEndsTheRequest(t *testing.T) {
	eachTarget(t, func(t *testing.T, to target) {
		left := make(chan struct{})
		server := modeltest.Start(t, func(ctx context.Context, _ modeltest.Conversation) modeltest.Reply {
			return modeltest.Reply{Chunks: []string{"a"}, After: func(int) { <-ctx.Done(); close(left) }}
		})
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		_, err := to.at(t, server).Stream(ctx, newRequest(), func(model.Delta) { cancel() })
		require.ErrorIs(t, err, context.Canceled)
		<-left
	})
}
