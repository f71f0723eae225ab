package mcppool_test

import (
	"context"
	"net/http"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/runnel-dev/runnel/internal/testkit"
	"github.com/runnel-dev/runnel/mcppool"
)

func alive(t *testing.T, pid string) bool {
	t.Helper()
	number, err := strconv.Atoi(pid)
	require.NoError(t, err)
	return syscall.Kill(number, 0) == nil
}

func TestConnectsOnceAndSurvivesACallersCancellation(t *testing.T) {
	t.Parallel()
	mock := &sessions{unknown: status(404, "")}
	arrived := make(chan struct{}, 100)
	proceed := make(chan struct{})
	s := remote(t, legacy, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		arrived <- struct{}{}
		<-proceed
		mock.ServeHTTP(w, r)
	}))
	s.Lazy = true
	pool := warmPool(t, s)
	require.Equal(t, mcppool.HealthIdle, pool.Status()[0].Health)

	ctx, cancel := context.WithCancel(t.Context())
	var first, others errgroup.Group
	first.Go(func() error { _, err := pool.Acquire(ctx, "s", mcppool.Caller{}); return err })
	<-arrived
	require.Equal(t, mcppool.HealthConnecting, pool.Status()[0].Health)
	for range 20 {
		others.Go(func() error { _, err := pool.Call(t.Context(), "s__write", nil); return err })
		others.Go(func() error { return pool.Warm(t.Context(), "s") })
	}
	cancel()
	require.ErrorIs(t, first.Wait(), context.Canceled)
	close(proceed)
	require.NoError(t, others.Wait())
	require.EqualValues(t, 1, mock.handshakes.Load())
}

func TestWarmByDefault(t *testing.T) {
	t.Parallel()
	pool := newPool(t, child("server"), mcppool.WithTenants("a", "b"))
	testkit.Eventually(t, "both tenants are connected", func() bool { return pool.Status()[0].Connections == 2 })
	require.Equal(t, mcppool.Status{
		Name: "s", Transport: mcppool.TransportStdio, Scope: mcppool.ScopeShared, Health: mcppool.HealthUp,
		Connections: 2, Protocol: modern, Tools: 15,
	}, pool.Status()[0])
}

func TestOneDeadServerLeavesTheOthersWorking(t *testing.T) {
	t.Parallel()
	handler := newSwitchable(status(500, "broken"))
	optional := remote(t, "", handler)
	optional.Name = "extra"
	optional.Optional = true
	optional.WaitTimeout = time.Hour
	scoped := optional
	scoped.Name = "scoped"
	scoped.Scope = mcppool.ScopeRun
	pool := newPoolOf(t, []mcppool.Server{remote(t, "", intercept(nil)), optional, scoped})

	require.NoError(t, pool.Warm(t.Context()))
	tools, err := pool.Tools(t.Context())
	require.NoError(t, err)
	require.Len(t, tools, 2)
	for _, name := range []string{"extra", "scoped"} {
		_, err = pool.Acquire(t.Context(), name, mcppool.Caller{Run: "r"})
		var down *mcppool.UnavailableError
		require.ErrorAs(t, err, &down)
		require.True(t, down.Optional)
		require.EqualError(t, err, `MCP server "`+name+`" is unavailable: HTTP 500 Internal Server Error: broken`)
	}

	handler.set(intercept(nil))
	testkit.Eventually(t, "the optional servers are back", func() bool {
		tools, err := pool.Tools(t.Context())
		return err == nil && len(tools) == 6
	})
}

func TestRequiredServerIsWaitedForABoundedTime(t *testing.T) {
	t.Parallel()
	s := child("faulty", "crash")
	s.WaitTimeout = 100 * time.Millisecond
	pool := newPool(t, s)
	require.Error(t, pool.Warm(t.Context()))
	_, err := pool.Acquire(t.Context(), "s", mcppool.Caller{})
	require.ErrorIs(t, err, mcppool.ErrNotSent)
	require.ErrorContains(t, err, `MCP server "s" is unavailable: waited 100ms: the server exited`)
	require.ErrorContains(t, err, "fatal: no API key")
	require.Zero(t, pool.Status()[0].Leases)
}

func TestReconnectRetriesAtOnce(t *testing.T) {
	t.Parallel()
	handler := newSwitchable(status(503, ""))
	pool := newPool(t, remote(t, "", handler))
	require.ErrorContains(t, pool.Warm(t.Context()), "HTTP 503")
	handler.set(intercept(nil))
	require.NoError(t, pool.Reconnect(t.Context()))
	require.Equal(t, mcppool.HealthUp, pool.Status()[0].Health)
	require.ErrorIs(t, pool.Reconnect(t.Context(), "nope"), mcppool.ErrUnknownServer)
}

func TestReconnectLetsCallsFinish(t *testing.T) {
	t.Parallel()
	pool := newPool(t, remote(t, legacy, newHTTPHandler()))
	lease := acquire(t, pool, mcppool.Caller{})
	instance := lease.Instance()
	wait := startBlocked(t.Context(), t, lease)

	require.NoError(t, pool.Reconnect(t.Context(), "s"))
	require.NotEqual(t, instance, lease.Instance())
	text(t, lease, "unblock", "")
	require.NoError(t, wait())
}

func TestUpdateKeepsUnchangedServersAndDrainsOthers(t *testing.T) {
	t.Parallel()
	s := child("server")
	pool := newPool(t, s)
	old := acquire(t, pool, mcppool.Caller{})
	pid := text(t, old, "pid", "")
	currentPid := func() string {
		result, err := pool.Call(t.Context(), "mcp__s__pid", nil)
		require.NoError(t, err)
		return result.Text
	}

	require.NoError(t, pool.Update([]mcppool.Server{child("server"), {Name: "other", Command: "true", Lazy: true}}))
	require.Error(t, pool.Update([]mcppool.Server{{Name: "bad"}}))
	require.Equal(t, []string{"other", "s"}, pool.Names())
	require.Equal(t, pid, currentPid())

	s.Env["CHANGED"] = "in place"
	require.NoError(t, pool.Update([]mcppool.Server{s}))
	require.NotEqual(t, pid, currentPid())
	require.Equal(t, pid, text(t, old, "pid", ""))
	old.Release()
	testkit.Eventually(t, "the old process exits", func() bool { return !alive(t, pid) })

	_, err := pool.Acquire(t.Context(), "other", mcppool.Caller{})
	require.ErrorIs(t, err, mcppool.ErrUnknownServer)
}

func TestCloseEndsCallsInFlight(t *testing.T) {
	t.Parallel()
	onEveryTransport(t, func(t *testing.T, s mcppool.Server) {
		pool := newPool(t, s)
		lease := acquire(t, pool, mcppool.Caller{})
		wait := startBlocked(t.Context(), t, lease)
		require.NoError(t, pool.Close())
		err := wait()
		require.Error(t, err)
		require.NotErrorIs(t, err, mcppool.ErrNotSent)

		_, err = try(t, lease, "echo", "")
		require.ErrorIs(t, err, mcppool.ErrClosed)
		_, err = pool.Acquire(t.Context(), "s", mcppool.Caller{})
		require.ErrorIs(t, err, mcppool.ErrClosed)
		require.ErrorIs(t, pool.Update(nil), mcppool.ErrClosed)
	})
}

func TestBadSettingsAreRefused(t *testing.T) {
	t.Parallel()
	const url = "http://127.0.0.1/mcp"
	for want, s := range map[string]mcppool.Server{
		"a name has":                {Name: "a__b", Command: "x"},
		`"a_": a name`:              {Name: "a_", Command: "x"},
		"either a command or a URL": {Name: "s", Command: "x", URL: url},
		"is not stdio, http or sse": {Name: "s", URL: url, Transport: "ws"},
		"goes with transport stdio": {Name: "s", URL: url, Transport: "stdio"},
		"is not one of 2026-07-28":  {Name: "s", URL: url, Protocol: "1.0"},
		"has no sse transport":      {Name: "s", URL: url + "/sse", Protocol: modern},
		"need a command":            {Name: "s", URL: url, Args: []string{"x"}},
		"not a valid http":          {Name: "s", URL: "canary:80"},
		`header "X" has an invalid`: {Name: "s", URL: url, Headers: map[string]string{"X": "canary\r\nY: 1"}},
		"need a URL":                {Name: "s", Command: "x", BearerToken: "canary"},
		"only one of":               {Name: "s", URL: url, BearerToken: "canary", UserTokenURL: url},
		"secret or a private key":   {Name: "s", URL: url, OAuth: &mcppool.OAuth{ClientID: "c"}},
		"PEM": {
			Name:  "s",
			URL:   url,
			OAuth: &mcppool.OAuth{ClientID: "c", PrivateKey: "canary"},
		},
		"user, session or run":     {Name: "s", URL: url, Scope: "team"},
		"a limit is negative":      {Name: "s", URL: url, MaxConnections: -1},
		"a duration is negative":   {Name: "s", URL: url, CallTimeout: -1},
		"cannot use ${tenant}":     {Name: "s", URL: url + "/${tenant}", ShareAcrossTenants: true},
		"needs scope user":         {Name: "s", Command: "x", Args: []string{"${user}"}},
		`argument "a" is not JSON`: {Name: "s", URL: url, Inject: inject("a", "canary")},
		"both injected and the opera": {
			Name:  "s",
			URL:   url,
			Tools: map[string]mcppool.ToolSettings{"t": {OperationIDArgument: "a", Inject: inject("a", "1")}},
		},
	} {
		s.Lazy = true
		_, err := mcppool.New([]mcppool.Server{s})
		require.ErrorContains(t, err, want)
		require.NotContains(t, err.Error(), "canary")
	}
	_, err := mcppool.New([]mcppool.Server{child("server"), child("server")})
	require.ErrorContains(t, err, "defined twice")
}
