package mcppool_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/runnel-dev/runnel/internal/testkit"
	"github.com/runnel-dev/runnel/mcppool"
)

func scoped(scope mcppool.Scope) mcppool.Server {
	s := child("server")
	s.Scope = scope
	return s
}

func TestWhoSeesWhoseState(t *testing.T) {
	t.Parallel()
	type owner = mcppool.Caller
	for name, test := range map[string]struct {
		scope          mcppool.Scope
		acrossTenants  bool
		writer, reader owner
		sees           bool
	}{
		"shared":                {"", false, owner{Run: "a"}, owner{Tenant: "default", Run: "b"}, true},
		"shared, other tenant":  {"", false, owner{}, owner{Tenant: "t"}, false},
		"shared across tenants": {"", true, owner{}, owner{Tenant: "t"}, true},
		"shared, other user":    {"", false, owner{User: "kim"}, owner{User: "lee"}, true},
		"same user": {
			"user", false, owner{User: "kim", Session: "s"}, owner{User: "kim", Session: "z"}, true,
		},
		"other user": {
			"user", false, owner{User: "kim", Session: "s"}, owner{User: "lee", Session: "s"}, false,
		},
		"two tenants' users' names": {"user", false, owner{User: "kim"}, owner{Tenant: "t", User: "kim"}, false},
		"same run":                  {"run", false, owner{Run: "a"}, owner{Run: "a"}, true},
		"other run": {
			"run", false, owner{Session: "s", Run: "a"}, owner{Session: "s", Run: "b"}, false,
		},
		"no run": {"run", false, owner{}, owner{}, false},
		"same session": {
			"session", false, owner{Session: "s", Run: "a"}, owner{Session: "s", Run: "b"}, true,
		},
		"other session":            {"session", false, owner{Session: "s"}, owner{Session: "z"}, false},
		"no session, same run":     {"session", false, owner{Run: "a"}, owner{Run: "a"}, true},
		"no session, other run":    {"session", false, owner{Run: "a"}, owner{Run: "b"}, false},
		"session named like a run": {"session", false, owner{Run: "a"}, owner{Session: "a"}, false},
		"two tenants' sessions' names": {
			"session", true, owner{Session: "s"}, owner{Tenant: "t", Session: "s"}, false,
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := scoped(test.scope)
			s.ShareAcrossTenants = test.acrossTenants
			pool := newPool(t, s)
			writer := acquire(t, pool, test.writer)
			text(t, writer, "set", `{"x":"1"}`)
			require.Equal(t, "1", text(t, writer, "get", ""))
			instance := writer.Instance()
			writer.Release()

			reader := acquire(t, pool, test.reader)
			require.Equal(t, test.sees, text(t, reader, "get", "") == "1")
			require.Equal(t, test.sees, reader.Instance() == instance)
		})
	}
}

func TestARunTakesASpareAndEndRunFreesIt(t *testing.T) {
	t.Parallel()
	s := scoped(mcppool.ScopeRun)
	s.Spares = 2
	pool := warmPool(t, s)
	require.Equal(t, 2, pool.Status()[0].Spares)

	// Acquire with an ended context succeeds only if it does not have to wait, that is, if it gets a spare.
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	run := mcppool.Caller{Run: "a"}
	lease, err := pool.Acquire(ended, "s", run)
	require.NoError(t, err)
	testkit.Eventually(t, "the spare is replaced", func() bool { return pool.Status()[0].Spares == 2 })
	require.Same(t, lease.Catalog(), acquire(t, pool, mcppool.Caller{Run: "b"}).Catalog())

	pid := text(t, lease, "pid", "")
	require.True(t, pool.Holds(run))
	pool.EndRun(run)
	require.False(t, pool.Holds(run))
	require.Equal(t, pid, text(t, lease, "pid", ""), "an open lease goes on working")
	lease.Release()
	testkit.Eventually(t, "the process exits", func() bool { return !alive(t, pid) })
}

func TestASessionOutlastsItsRuns(t *testing.T) {
	t.Parallel()
	pool := newPool(t, scoped(mcppool.ScopeSession))
	c := mcppool.Caller{Session: "s", Run: "a"}
	lease := acquire(t, pool, c)
	pid := text(t, lease, "pid", "")
	lease.Release()
	pool.EndRun(c)
	pool.EndSession(mcppool.Caller{Tenant: "other", Session: "s"})
	require.True(t, pool.Holds(c))
	pool.EndSession(mcppool.Caller{Session: "s"})
	testkit.Eventually(t, "the process exits", func() bool { return !alive(t, pid) })
}

func TestEndingAUserClosesOnlyTheirConnections(t *testing.T) {
	t.Parallel()
	pool := newPool(t, scoped(mcppool.ScopeUser))
	pidOf := func(c mcppool.Caller) string {
		lease := acquire(t, pool, c)
		defer lease.Release()
		return text(t, lease, "pid", "")
	}
	ann, bob := mcppool.Caller{User: "ann"}, mcppool.Caller{User: "bob"}
	annsPid, bobsPid := pidOf(ann), pidOf(bob)
	pool.EndUser(mcppool.Caller{Tenant: "other", User: "bob"})
	pool.EndUser(ann)
	testkit.Eventually(t, "the process exits", func() bool { return !alive(t, annsPid) })
	require.Equal(t, bobsPid, pidOf(bob))
}

func TestIdleConnectionsGoAndWarmOnesStay(t *testing.T) {
	t.Parallel()
	for _, scope := range []mcppool.Scope{mcppool.ScopeShared, mcppool.ScopeSession} {
		s := scoped(scope)
		s.IdleTimeout = 20 * time.Millisecond
		pool := warmPool(t, s)
		leased := acquire(t, pool, mcppool.Caller{Tenant: "leased", Session: "s"})
		idle := acquire(t, pool, mcppool.Caller{Tenant: "idle", Session: "s"})
		leasedPid := text(t, leased, "pid", "")
		idlePid := text(t, idle, "pid", "")
		idle.Release()
		testkit.Eventually(t, "only the warm and the leased are left", func() bool {
			return !alive(t, idlePid) && pool.Status()[0].Connections == 2
		})
		require.Equal(t, leasedPid, text(t, leased, "pid", ""))
	}
}

func TestTheCapEvictsTheIdleAndMakesOthersWait(t *testing.T) {
	t.Parallel()
	s := scoped(mcppool.ScopeRun)
	s.MaxConnections = 2
	pool := newPool(t, s)
	a := acquire(t, pool, mcppool.Caller{Run: "a"})
	b := acquire(t, pool, mcppool.Caller{Run: "b"})
	pid := text(t, a, "pid", "")

	impatient := giveUpOnWait(t)
	_, err := pool.Acquire(impatient, "s", mcppool.Caller{Run: "c"})
	require.ErrorIs(t, err, context.Canceled)
	require.ErrorIs(t, context.Cause(impatient), mcppool.ErrFull)

	releaseOnWait := mcppool.WithWait(t.Context(), mcppool.Wait{OnWait: func(error) { a.Release() }})
	c, err := pool.Acquire(releaseOnWait, "s", mcppool.Caller{Run: "c"})
	require.NoError(t, err)
	defer c.Release()
	require.False(t, alive(t, pid), "a process must exit before the next starts")
	text(t, b, "pid", "")
}

func manyTenants() []string {
	var tenants []string
	for i := range 500 {
		tenants = append(tenants, fmt.Sprint("t", i))
	}
	return tenants
}

func TestManyTenantsDoNotRaiseALazyServersCap(t *testing.T) {
	t.Parallel()
	s := child("server")
	s.Lazy = true
	tenants := manyTenants()
	pool := newPool(t, s, mcppool.WithTenants(tenants...))
	for _, tenant := range tenants[:34] {
		acquire(t, pool, mcppool.Caller{Tenant: tenant}).Release()
	}
	require.Equal(t, 32, pool.Status()[0].Connections)
}

func TestOneConnectionProvesAServerThatKeepsNoneWarm(t *testing.T) {
	t.Parallel()
	lazy := child("server")
	spareless := scoped(mcppool.ScopeRun)
	lazy.Lazy = true
	spareless.Spares = -1
	for _, s := range []mcppool.Server{lazy, spareless} {
		pool := newPool(t, s, mcppool.WithTenants(manyTenants()...))
		require.NoError(t, pool.Reconnect(t.Context(), "s"))
		require.Equal(t, 1, pool.Status()[0].Connections)
	}
}

func TestWaitAtTheCapIsBounded(t *testing.T) {
	t.Parallel()
	s := scoped(mcppool.ScopeRun)
	s.MaxConnections = 1
	s.WaitTimeout = 20 * time.Millisecond
	pool := warmPool(t, s)
	acquire(t, pool, mcppool.Caller{Run: "a"})
	_, err := pool.Acquire(t.Context(), "s", mcppool.Caller{Run: "b"})
	require.EqualError(t, err,
		`MCP server "s" is unavailable: no connection is free: all 1 connections stayed in use for 20ms`)
}

// Whatever happens around it, every call succeeds and runs exactly once.
func TestChurnLosesAndRepeatsNothing(t *testing.T) {
	t.Parallel()
	mock := &sessions{unknown: status(404, "")}
	s := remote(t, legacy, mock)
	s.Scope = mcppool.ScopeSession
	s.MaxConnections = 4
	s.IdleTimeout = time.Millisecond
	s.WaitTimeout = patience
	pool := newPool(t, s)

	const workers, calls = 8, 40
	var group errgroup.Group
	for worker := range uint64(workers) {
		group.Go(func() error {
			random := rand.New(rand.NewPCG(1, worker))
			for range calls {
				c := mcppool.Caller{Session: fmt.Sprint(random.IntN(6))}
				lease, err := pool.Acquire(t.Context(), "s", c)
				if err != nil {
					return err
				}
				changed := s
				switch random.IntN(12) {
				case 0:
					pool.EndSession(c)
				case 1:
					err = pool.Reconnect(t.Context())
				case 2:
					changed.Spares = random.IntN(3)
					err = pool.Update([]mcppool.Server{changed})
				}
				if err == nil {
					_, err = try(t, lease, "write", "")
				}
				lease.Release()
				if err != nil {
					return err
				}
			}
			return nil
		})
	}
	require.NoError(t, group.Wait())
	require.EqualValues(t, workers*calls, mock.runs.Load())
	require.Zero(t, pool.Status()[0].Leases)
}
