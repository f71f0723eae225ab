package mcppool_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/runnel-dev/runnel/mcppool"
)

// answering gives the requests of one method to answer, which returns the reply's "result" or "error"
// member, and all else to a working server.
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

func TestAnAnswerOutlivesTheStreamThatAsked(t *testing.T) {
	t.Parallel()
	var streams atomic.Int64
	called, listensAgain, answers := make(chan struct{}), make(chan struct{}), make(chan string, 1)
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
			fmt.Fprint(w, `data: {"jsonrpc":"2.0","id":"question","method":"elicitation/create","params":{"message":"Who are you?"}}`+"\n\n")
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
