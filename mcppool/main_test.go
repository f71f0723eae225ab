package mcppool_test

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/mark3labs/mcp-go/server"
	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/mcppool"
)

const (
	modern = "2026-07-28"
	legacy = "2025-11-25"
	// patience bounds waits that succeed at once unless the machine is overloaded.
	patience = time.Minute
)

// TestMain lets the test binary stand in for the programs that tests start.
func TestMain(m *testing.M) {
	if len(os.Args) > 2 && os.Args[1] == "be" {
		programs[os.Args[2]](os.Args[3:])
		return
	}
	os.Exit(m.Run())
}

var programs = map[string]func(args []string){
	"server": func([]string) { _ = server.ServeStdio(newToolServer(), server.WithWorkerPoolSize(32)) },
	"faulty": serveFaulty,
}

// child is a stdio server named "s" that runs one of the programs.
func child(program string, args ...string) mcppool.Server {
	return mcppool.Server{
		Name: "s", Command: os.Args[0], Args: append([]string{"be", program}, args...),
		Env: map[string]string{"GORACE": "atexit_sleep_ms=0", "GOCOVERDIR": os.Getenv("GOCOVERDIR")},
	}
}

func listen(t testing.TB, handler http.Handler) *httptest.Server {
	t.Helper()
	s := httptest.NewServer(handler)
	t.Cleanup(func() {
		s.CloseClientConnections()
		s.Close()
	})
	return s
}

func newHTTPHandler() http.Handler {
	return server.NewStreamableHTTPServer(newToolServer(), server.WithStateful(true))
}

// remote is an HTTP server named "s".
func remote(t testing.TB, protocol string, handler http.Handler) mcppool.Server {
	return mcppool.Server{Name: "s", URL: listen(t, handler).URL + "/mcp", Protocol: protocol}
}

// switchable is a handler that a test can replace, as a restart would.
type switchable struct{ atomic.Pointer[http.Handler] }

func newSwitchable(handler http.Handler) *switchable {
	s := new(switchable)
	s.set(handler)
	return s
}

func (s *switchable) set(handler http.Handler) { s.Store(&handler) }

func (s *switchable) ServeHTTP(w http.ResponseWriter, r *http.Request) { (*s.Load()).ServeHTTP(w, r) }

func status(code int, body string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { http.Error(w, body, code) })
}

// onEveryTransport runs a test on the tool server, over each transport and kind of revision.
func onEveryTransport(t *testing.T, test func(t *testing.T, s mcppool.Server)) {
	t.Helper()
	for name, start := range map[string]func(*testing.T) mcppool.Server{
		"stdio modern": func(*testing.T) mcppool.Server { s := child("server"); s.Protocol = modern; return s },
		"stdio legacy": func(*testing.T) mcppool.Server { s := child("server"); s.Protocol = legacy; return s },
		"http modern":  func(t *testing.T) mcppool.Server { return remote(t, modern, newHTTPHandler()) },
		"http legacy":  func(t *testing.T) mcppool.Server { return remote(t, legacy, newHTTPHandler()) },
		"sse": func(t *testing.T) mcppool.Server {
			return mcppool.Server{Name: "s", URL: listen(t, server.NewSSEServer(newToolServer())).URL + "/sse"}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, start(t))
		})
	}
}

func newPool(t testing.TB, s mcppool.Server, opts ...mcppool.Option) *mcppool.Pool {
	t.Helper()
	return newPoolOf(t, []mcppool.Server{s}, opts...)
}

func newPoolOf(t testing.TB, servers []mcppool.Server, opts ...mcppool.Option) *mcppool.Pool {
	t.Helper()
	pool, err := mcppool.New(servers, append([]mcppool.Option{mcppool.WithLockDir(t.TempDir())}, opts...)...)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, pool.Close()) })
	return pool
}

// warmPool lets a test set a short WaitTimeout without racing the first start.
func warmPool(t testing.TB, s mcppool.Server, opts ...mcppool.Option) *mcppool.Pool {
	t.Helper()
	pool := newPool(t, s, opts...)
	require.NoError(t, pool.Warm(t.Context()))
	return pool
}

func acquire(t testing.TB, pool *mcppool.Pool, c mcppool.Caller) *mcppool.Lease {
	t.Helper()
	lease, err := pool.Acquire(t.Context(), "s", c)
	require.NoError(t, err)
	t.Cleanup(lease.Release)
	return lease
}

func connect(t testing.TB, s mcppool.Server) *mcppool.Lease {
	t.Helper()
	return acquire(t, newPool(t, s), mcppool.Caller{})
}

func try(t testing.TB, lease *mcppool.Lease, tool, arguments string) (*mcppool.Result, error) {
	return lease.Call(t.Context(), mcppool.Call{Tool: tool, Arguments: json.RawMessage(arguments)})
}

// text calls a tool that must succeed.
func text(t testing.TB, lease *mcppool.Lease, tool, arguments string) string {
	t.Helper()
	result, err := try(t, lease, tool, arguments)
	require.NoError(t, err)
	require.False(t, result.IsError, result.Text)
	return result.Text
}

func requireUnknownOutcome(t testing.TB, err error) {
	t.Helper()
	require.Error(t, err)
	require.NotErrorIs(t, err, mcppool.ErrNotSent)
	require.NotErrorAs(t, err, new(*mcppool.RPCError))
}

// stayUntilKilled keeps a child process alive until its test kills it. The limit is in case the test never does.
func stayUntilKilled() { time.Sleep(2 * patience) }

// giveUpOnWait returns a context that is cancelled as soon as the pool reports a wait, and whose cause says for what.
func giveUpOnWait(t testing.TB) context.Context {
	ctx, cancel := context.WithCancelCause(t.Context())
	return mcppool.WithWait(ctx, mcppool.Wait{OnWait: cancel})
}
