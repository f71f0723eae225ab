package mcppool_test

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/mark3labs/mcp-go/server"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
	"golang.org/x/sync/errgroup"

	"github.com/runnel-dev/runnel/internal/testkit"
	"github.com/runnel-dev/runnel/mcppool"
)

func peek(r *http.Request) gjson.Result {
	body, _ := io.ReadAll(r.Body)
	r.Body = io.NopCloser(bytes.NewReader(body))
	return gjson.ParseBytes(body)
}

// intercept gives calls of the tool "write" to handle, and all else to a working server.
func intercept(handle func(w http.ResponseWriter, r *http.Request, id string)) http.Handler {
	rest := script{Tools: toolsNamed("ok", "write"), Call: func(gjson.Result) string { return textResult("ok") }}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if request := peek(r); request.Get("params.name").Str == "write" {
			handle(w, r, request.Get("id").Raw)
			return
		}
		rest.ServeHTTP(w, r)
	})
}

// sessions is a server that gives out sessions and turns unknown ones away.
type sessions struct {
	current          atomic.Int64
	handshakes, runs atomic.Int64
	unknown          http.Handler
}

func (s *sessions) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	session := fmt.Sprint("session-", s.current.Load())
	if peek(r).Get("method").Str == "initialize" {
		s.handshakes.Add(1)
		w.Header().Set("Mcp-Session-Id", session)
	} else if r.Header.Get("Mcp-Session-Id") != session {
		s.unknown.ServeHTTP(w, r)
		return
	}
	script{Tools: toolsNamed("write"), Call: func(gjson.Result) string {
		s.runs.Add(1)
		return textResult("ok")
	}}.ServeHTTP(w, r)
}

func TestExpiredSessionIsRenewedOnceAndCallsResent(t *testing.T) {
	t.Parallel()
	for code, body := range map[int]string{
		404: "",
		400: `{"jsonrpc":"2.0","error":{"code":-32000,"message":"Bad Request: No valid session ID provided"}}`,
		401: "Unauthorized: Session not found",
	} {
		t.Run(fmt.Sprint(code), func(t *testing.T) {
			t.Parallel()
			mock := &sessions{unknown: status(code, body)}
			lease := connect(t, remote(t, "", mock))
			instance := lease.Instance()
			mock.current.Add(1)

			var group errgroup.Group
			for range 20 {
				group.Go(func() error { _, err := try(t, lease, "write", ""); return err })
			}
			require.NoError(t, group.Wait())
			require.EqualValues(t, 20, mock.runs.Load())
			require.EqualValues(t, 2, mock.handshakes.Load())
			require.NotEqual(t, instance, lease.Instance())
		})
	}
}

func TestRestartOfARealServer(t *testing.T) {
	t.Parallel()
	for protocol, losesState := range map[string]bool{legacy: true, modern: false} {
		handler := newSwitchable(newHTTPHandler())
		lease := connect(t, remote(t, protocol, handler))
		instance := lease.Instance()
		handler.set(newHTTPHandler())
		require.Equal(t, "{}", text(t, lease, "echo", ""))
		require.Equal(t, losesState, instance != lease.Instance())
		require.Equal(t, losesState, instance != "")
	}
}

func TestOutcomeOfEachHTTPFault(t *testing.T) {
	t.Parallel()
	answer := func(code int, contentType, body string) func(http.ResponseWriter, string) {
		return func(w http.ResponseWriter, id string) {
			w.Header().Set("Content-Type", contentType)
			w.WriteHeader(code)
			_, _ = io.WriteString(w, strings.ReplaceAll(body, "$ID", id))
		}
	}
	huge := func(contentType, prefix string) func(http.ResponseWriter, string) {
		return func(w http.ResponseWriter, id string) {
			answer(200, contentType, prefix+`{"jsonrpc":"2.0","id":$ID,"result":{"text":"`)(w, id)
			writeMegabytes(w, 100)
		}
	}
	const asJSON, asEvents = "application/json", "text/event-stream"
	for name, test := range map[string]struct {
		fault   func(w http.ResponseWriter, id string)
		want    string
		notSent bool
	}{
		"closes before replying": {
			fault: func(http.ResponseWriter, string) { panic(http.ErrAbortHandler) },
			want:  "EOF",
		},
		"cuts the stream": {fault: answer(200, asEvents, ": working\n\n"), want: "without a response"},
		"cuts the JSON": {
			fault: answer(200, asJSON, `{"jsonrpc":"2.0","id":$ID,"resu`),
			want:  "unexpected EOF",
		},
		"sends a page": {fault: answer(200, "text/html", "<html>"), want: "text/html"},
		"sends no result": {
			fault: answer(200, asJSON, `{"jsonrpc":"2.0","id":$ID}`),
			want:  "neither a result nor an error",
		},
		"sends 100 MB":   {fault: huge(asJSON, ""), want: "larger than 32 MiB"},
		"streams 100 MB": {fault: huge(asEvents, "data: "), want: "larger than 32 MiB"},
		"gateway error": {
			fault: answer(502, "text/plain", "bad \xe2\x4d"),
			want:  "HTTP 502 Bad Gateway: bad \uFFFDM",
		},
		"catch-all error": {
			fault: answer(500, asJSON, `{"jsonrpc":"2.0","id":null,"error":{"code":-32603,"message":"oops"}}`),
			want:  "HTTP 500",
		},
		"rate limit": {
			fault:   answer(429, "text/plain", "slow down"),
			want:    "HTTP 429 Too Many Requests: slow down",
			notSent: true,
		},
		"forbidden": {fault: answer(403, "text/plain", ""), want: "HTTP 403", notSent: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var received atomic.Int64
			s := remote(t, "", intercept(func(w http.ResponseWriter, _ *http.Request, id string) {
				received.Add(1)
				test.fault(w, id)
			}))
			s.Headers = map[string]string{"Idempotency-Key": "would make net/http resend"}
			lease := connect(t, s)
			_, err := try(t, lease, "write", "")
			require.ErrorContains(t, err, test.want)
			if test.notSent {
				require.ErrorIs(t, err, mcppool.ErrNotSent)
			} else {
				requireUnknownOutcome(t, err)
			}
			require.Equal(t, "ok", text(t, lease, "ok", ""))
			require.EqualValues(t, 1, received.Load())
		})
	}
}

func TestAnErrorStatusCanCarryTheServersAnswer(t *testing.T) {
	t.Parallel()
	_, err := try(t, connect(t, remote(t, "", intercept(func(w http.ResponseWriter, _ *http.Request, id string) {
		http.Error(w,
			`{"jsonrpc":"2.0","id":`+id+`,"error":{"code":-32602,"message":"bad","data":[1]}}`, http.StatusBadRequest)
	}))), "write", "")
	var failure *mcppool.RPCError
	require.ErrorAs(t, err, &failure)
	require.Equal(t, &mcppool.RPCError{Code: -32602, Message: "bad", Data: []byte("[1]")}, failure)
}

func TestCallWaitsForAServerThatRefusesConnections(t *testing.T) {
	t.Parallel()
	address := fmt.Sprint("127.0.0.1:", testkit.FreePort(t))
	start := func() *http.Server {
		listener, err := net.Listen("tcp", address)
		require.NoError(t, err)
		s := &http.Server{Handler: intercept(nil)}
		s.SetKeepAlivesEnabled(false)
		go func() { _ = s.Serve(listener) }()
		t.Cleanup(func() { _ = s.Close() })
		return s
	}
	first := start()
	pool := newPool(t, mcppool.Server{Name: "s", URL: "http://" + address + "/mcp?key=canary"})
	lease := acquire(t, pool, mcppool.Caller{})
	require.NoError(t, first.Close())

	var call errgroup.Group
	call.Go(func() error { _, err := try(t, lease, "ok", ""); return err })
	testkit.Eventually(t, "the server is down", func() bool { return pool.Status()[0].Health == mcppool.HealthDown })
	require.Contains(t, pool.Status()[0].LastError, "connection refused")
	require.NotContains(t, pool.Status()[0].LastError, "canary")
	start()
	require.NoError(t, call.Wait())
}

func TestHealthChecksFindAnOutageAndSilentChanges(t *testing.T) {
	t.Parallel()
	handler := newSwitchable(script{Tools: toolsNamed("old")})
	s := remote(t, "", handler)
	s.HealthInterval = 10 * time.Millisecond
	pool := newPool(t, s)
	lease := acquire(t, pool, mcppool.Caller{})

	handler.set(script{Tools: toolsNamed("new")})
	testkit.Eventually(t, "the change is seen", func() bool { return lease.Catalog().Tools[0].Tool == "new" })
	require.Zero(t, pool.Status()[0].Restarts)
	handler.set(status(503, "down"))
	testkit.Eventually(t, "the outage is seen", func() bool { return pool.Status()[0].Health == mcppool.HealthDown })
	handler.set(script{Tools: toolsNamed("new")})
	testkit.Eventually(t, "the server is back", func() bool { return pool.Status()[0].Health == mcppool.HealthUp })
}

func TestCutEventStreamEndsCallsAndReconnects(t *testing.T) {
	t.Parallel()
	mock := listen(t, server.NewSSEServer(newToolServer()))
	lease := connect(t, mcppool.Server{Name: "s", URL: mock.URL + "/sse"})
	instance := lease.Instance()
	wait := startBlocked(t.Context(), t, lease)
	mock.CloseClientConnections()
	requireUnknownOutcome(t, wait())
	testkit.Eventually(t, "it reconnects", func() bool { return lease.Instance() != instance })
	text(t, lease, "unblock", "")
}

func TestStreamedRepliesReuseSockets(t *testing.T) {
	t.Parallel()
	answered := make(chan struct{})
	mock := httptest.NewUnstartedServer(intercept(func(w http.ResponseWriter, _ *http.Request, id string) {
		w.Header().Set("Content-Type", "text/event-stream")
		fmt.Fprintf(w, "data: {\"jsonrpc\":\"2.0\",\"id\":%s,%s}\n\n", id, textResult("ok"))
		w.(http.Flusher).Flush()
		<-answered // The stream ends only after the call has returned.
	}))
	var sockets atomic.Int64
	mock.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			sockets.Add(1)
		}
	}
	mock.Start()
	defer mock.Close()

	lease := connect(t, mcppool.Server{Name: "s", URL: mock.URL})
	for range 40 {
		require.Equal(t, "ok", text(t, lease, "write", ""))
		answered <- struct{}{}
	}
	require.Less(t, sockets.Load(), int64(20))
}

func TestCredentialsStayOnTheirOrigin(t *testing.T) {
	t.Parallel()
	var reached atomic.Bool
	other := listen(t, http.HandlerFunc(func(http.ResponseWriter, *http.Request) { reached.Store(true) }))
	mux := http.NewServeMux()
	mux.Handle("/away", http.RedirectHandler(other.URL, http.StatusTemporaryRedirect))
	mux.Handle("/moved", http.RedirectHandler("/mcp", http.StatusTemporaryRedirect))
	mux.Handle("/mcp", newHTTPHandler())
	base := listen(t, mux).URL
	s := mcppool.Server{Name: "s", BearerToken: "secret", Headers: map[string]string{"X-Api-Key": "key-${tenant}"}}

	s.URL = base + "/moved"
	lease := connect(t, s)
	require.Equal(t, "Bearer secret", text(t, lease, "header", `{"name":"Authorization"}`))
	require.Equal(t, "key-default", text(t, lease, "header", `{"name":"X-Api-Key"}`))

	s.URL = base + "/away"
	require.ErrorContains(t, newPool(t, s).Warm(t.Context()), "a redirect to another origin")
	require.False(t, reached.Load())
}

func TestCloseEndsTheSessionWithCredentials(t *testing.T) {
	t.Parallel()
	deletions := make(chan string, 1)
	inner := newHTTPHandler()
	s := remote(t, legacy, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodDelete {
			deletions <- r.Header.Get("Authorization")
		}
		inner.ServeHTTP(w, r)
	}))
	s.BearerToken = "secret"
	require.NoError(t, warmPool(t, s).Close())
	require.Len(t, deletions, 1)
	require.Equal(t, "Bearer secret", <-deletions)
}

func TestHandshakeErrorsNameTheCause(t *testing.T) {
	t.Parallel()
	require.ErrorContains(t, newPool(t, remote(t, "", status(403, "bad key"))).Warm(t.Context()),
		"HTTP 403 Forbidden: bad key")
	require.ErrorContains(t, newPool(t, remote(t, modern, intercept(nil))).Warm(t.Context()),
		"speaks revision 2025-06-18, not "+modern)

	endless := script{Tools: `[],"nextCursor":"again"`}
	require.ErrorContains(t, newPool(t, remote(t, "", endless)).Warm(t.Context()), "the list does not end")
}
