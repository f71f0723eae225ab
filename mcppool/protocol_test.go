package mcppool_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/runnel-dev/runnel/internal/testkit"
	"github.com/runnel-dev/runnel/mcppool"
)

// answering is a working server, except that answer handles the requests of one method. It returns the reply's
// "result" or "error" member.
func answering(method string, answer func(request gjson.Result) string) http.Handler {
	rest := newHTTPHandler()
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		request := peek(r)
		if request.Get("method").Str != method {
			rest.ServeHTTP(w, r)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"jsonrpc":"2.0","id":%s,%s}`, request.Get("id").Raw, answer(request))
	})
}

func TestAnAnswerOutlivesTheStreamOfItsInputRequest(t *testing.T) {
	t.Parallel()
	var streams atomic.Int64
	called := make(chan struct{})
	listensAgain := make(chan struct{})
	answers := make(chan string, 1)
	rest := script{Tools: toolsNamed("ask"), Call: func(gjson.Result) string {
		close(called)
		select {
		case name := <-answers:
			return textResult(name)
		case <-t.Context().Done():
			return ""
		}
	}}
	s := remote(t, legacy, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if answer := peek(r); answer.Get("id").Str == "question" {
			answers <- answer.Get("result.content.name").Str
			return
		}
		if r.Method != http.MethodGet {
			rest.ServeHTTP(w, r)
			return
		}
		switch streams.Add(1) {
		case 1:
			select {
			case <-called:
			case <-t.Context().Done():
			}
			w.Header().Set("Content-Type", "text/event-stream")
			fmt.Fprint(w,
				`data: {"jsonrpc":"2.0","id":"question","method":"elicitation/create",`+
					`"params":{"message":"Who are you?"}}`+"\n\n")
		case 2:
			close(listensAgain)
		}
	}))
	s.CallTimeout = patience / 4
	result, err := connect(t, s).Call(t.Context(), mcppool.Call{
		Tool: "ask",
		OnInput: func(context.Context, mcppool.InputRequest) (json.RawMessage, error) {
			<-listensAgain
			return json.RawMessage(`{"action":"accept","content":{"name":"Ann"}}`), nil
		},
	})
	require.NoError(t, err)
	require.Equal(t, "Ann", result.Text)
}

func toolNames(lease *mcppool.Lease) (names []string) {
	for _, tool := range lease.Catalog().Tools {
		names = append(names, tool.Tool)
	}
	return names
}

func TestAnEmptyCursor(t *testing.T) {
	t.Parallel()
	const first = `"result":{"tools":[{"name":"a"}],"nextCursor":""}`
	for name, test := range map[string]struct {
		protocol, second string
		want             []string
	}{
		"leads on": {
			modern, `"result":{"tools":[{"name":"b"}],"nextCursor":null}`, []string{"a", "b"},
		},
		"leads on, and then ends":   {modern, `"result":{"tools":[{"name":"b"}],"nextCursor":""}`, []string{"a", "b"}},
		"ends an older revision's":  {legacy, `"result":{"tools":[{"name":"b"}]}`, []string{"a"}},
		"only starts the list over": {modern, first, []string{"a"}},
		"only gives nothing":        {modern, `"result":{"tools":[],"nextCursor":""}`, []string{"a"}},
		"is refused":                {modern, `"error":{"code":-32602,"message":"bad cursor"}`, []string{"a"}},
	} {
		lease := connect(t, remote(t, test.protocol, answering("tools/list", func(request gjson.Result) string {
			if request.Get("params.cursor").Exists() {
				return test.second
			}
			return first
		})))
		require.Equal(t, test.want, toolNames(lease), name)
		require.Empty(t, lease.Catalog().Warnings, name)
	}
}

func TestToolsForAServersOwnInterfaceAreLeftOut(t *testing.T) {
	t.Parallel()
	lease := connect(t, remote(t, legacy, script{Tools: `[
		{"name":"both","_meta":{"ui":{"visibility":["app","model"]}}},
		{"name":"button","_meta":{"ui":{"visibility":["app"]}}},
		{"name":"plain","_meta":{"ui":{"resourceUri":"ui://a"}}}]`}))
	require.Equal(t, []string{"both", "plain"}, toolNames(lease))
}

func TestACallFollowsHeadersThatChangedUnannounced(t *testing.T) {
	t.Parallel()
	var listed, wanted atomic.Value
	var runs, refusals atomic.Int64
	listed.Store("Old")
	tools := answering("tools/list", func(gjson.Result) string {
		const schema = `{"type":"object","properties":{"region":{"type":"string","x-mcp-header":%q}}}`
		return fmt.Sprintf(`"result":{"tools":[{"name":"pid","inputSchema":`+schema+`}]}`, listed.Load())
	})
	lease := connect(t, remote(t, modern, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch request := peek(r); request.Get("method").Str {
		case "subscriptions/listen":
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		case "tools/call":
			if r.Header.Get(fmt.Sprint("Mcp-Param-", wanted.Load())) != "eu" {
				refusals.Add(1)
				w.WriteHeader(http.StatusBadRequest)
				fmt.Fprintf(w, `{"jsonrpc":"2.0","id":%s,"error":{"code":-32020,"message":"Header mismatch"}}`,
					request.Get("id").Raw)
				return
			}
			runs.Add(1)
		}
		tools.ServeHTTP(w, r)
	})))

	listed.Store("New")
	wanted.Store("New")
	text(t, lease, "pid", `{"region":"eu"}`)
	require.Equal(t, []int64{1, 1}, []int64{refusals.Load(), runs.Load()})
	testkit.Eventually(t, "the catalog follows", func() bool {
		return bytes.Contains(lease.Catalog().Tools[0].Schema, []byte("New"))
	})

	wanted.Store("Unlisted")
	_, err := try(t, lease, "pid", `{"region":"eu"}`)
	require.ErrorAs(t, err, new(*mcppool.RPCError))
	require.Equal(t, []int64{2, 1}, []int64{refusals.Load(), runs.Load()}, "the same headers are not sent again")
}

func TestADemandForATokenIsNoToolsAnswer(t *testing.T) {
	t.Parallel()
	_, err := try(t, connect(t, remote(t, "", intercept(func(w http.ResponseWriter, _ *http.Request, id string) {
		w.Header().Set("WWW-Authenticate", "Bearer")
		http.Error(w,
			`{"jsonrpc":"2.0","id":`+id+`,"error":{"code":-32600,"message":"sign in"}}`, http.StatusUnauthorized)
	}))), "write", "")
	require.ErrorIs(t, err, mcppool.ErrNotSent)
}
