package mcppool_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/testkit"
	"github.com/runnel-dev/runnel/mcppool"
)

func TestEachUserHasTheirOwnDirectory(t *testing.T) {
	t.Parallel()
	root := filepath.Join(t.TempDir(), "users")
	s := scoped(mcppool.ScopeUser)
	s.Dir = filepath.Join(root, "${user}")
	pool := warmPool(t, s)
	require.Equal(t, mcppool.HealthIdle, pool.Status()[0].Health)
	require.NoDirExists(t, root)

	callers := []mcppool.Caller{{Tenant: "acme", User: "kim"}}
	for _, user := range []string{
		"kim", "Kim", "../x", "..", "-rf", "a b", "金", "${tenant}", "\x00", strings.Repeat("é", 128),
	} {
		callers = append(callers, mcppool.Caller{User: user})
	}
	for _, c := range callers {
		text(t, acquire(t, pool, c), "increment", `{"path":"count"}`)
	}
	dirs, err := os.ReadDir(root)
	require.NoError(t, err)
	require.Len(t, dirs, len(callers))
	for _, dir := range dirs {
		info, err := dir.Info()
		require.NoError(t, err)
		require.Equal(t, os.FileMode(0o700), info.Mode().Perm())
		count, err := os.ReadFile(filepath.Join(root, dir.Name(), "count"))
		require.NoError(t, err)
		require.Equal(t, "+", string(count))
	}
}

func TestADirectoryThatCannotBeMadeIsNamed(t *testing.T) {
	t.Parallel()
	s := scoped(mcppool.ScopeUser)
	s.Dir = filepath.Join(os.Args[0], "${user}")
	_, err := newPool(t, s).Acquire(t.Context(), "s", mcppool.Caller{User: "kim"})
	require.ErrorContains(t, err, "make the user's working directory")
	require.ErrorContains(t, err, "not a directory")
}

func TestUserInArgsAndEnv(t *testing.T) {
	t.Parallel()
	for _, scope := range []mcppool.Scope{mcppool.ScopeUser, mcppool.ScopeSession, mcppool.ScopeRun} {
		s := child("server", "${user}")
		s.Scope = scope
		s.Env["FILE"] = "/data/${tenant}/${user}.db"
		pool := warmPool(t, s, mcppool.WithTenants("acme"))

		c := mcppool.Caller{Tenant: "acme", User: "-k@x", Session: "s", Run: "r"}
		process := strings.Split(text(t, acquire(t, pool, c), "process", ""), "\n")
		require.Contains(t, process, "__2dk__40x--acme")
		require.Contains(t, process, "FILE=/data/acme/__2dk__40x.db")
		require.Equal(t, scope != mcppool.ScopeUser, pool.Holds(c))

		c.User = ""
		_, err := pool.Acquire(t.Context(), "s", c)
		require.ErrorContains(t, err, "the caller names no user")
		require.Equal(t, 1, pool.Status()[0].Connections)
	}
}

func TestUsersShareAWriteLockUnlessTheirCommandsDiffer(t *testing.T) {
	t.Parallel()
	for argument, shared := range map[string]bool{"one.db": true, "${user}.db": false} {
		s := child("server", argument)
		s.Scope = mcppool.ScopeUser
		pool := newPool(t, s)
		takes := func(user string) bool {
			lease := acquire(t, pool, mcppool.Caller{User: user})
			done, err := lease.Turn(giveUpOnWait(t), "set")
			if err == nil {
				done()
			}
			return err == nil
		}
		done, err := acquire(t, pool, mcppool.Caller{User: "kim"}).Turn(t.Context(), "set")
		require.NoError(t, err)
		require.False(t, takes("kim"))
		require.Equal(t, !shared, takes("lee"))
		done()
	}
}

func TestScopeUserOverHTTP(t *testing.T) {
	t.Parallel()
	s := remote(t, legacy, newHTTPHandler())
	s.Scope = mcppool.ScopeUser
	s.BearerToken = "fixed"
	pool := newPool(t, s)
	kim := acquire(t, pool, mcppool.Caller{User: "kim"})
	lee := acquire(t, pool, mcppool.Caller{User: "lee"})
	const session = `{"name":"Mcp-Session-Id"}`
	require.NotEqual(t, text(t, kim, "header", session), text(t, lee, "header", session))
	require.Equal(t, kim.Instance(), acquire(t, pool, mcppool.Caller{User: "kim", Run: "next"}).Instance())
	require.Equal(t, "Bearer fixed", text(t, lee, "header", `{"name":"Authorization"}`))
}

func TestScopeUserWithUserTokens(t *testing.T) {
	t.Parallel()
	s := remote(t, legacy, newHTTPHandler())
	s.Scope = mcppool.ScopeUser
	s.UserTokenURL = listen(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var asked struct{ User string }
		_ = json.NewDecoder(r.Body).Decode(&asked)
		_, _ = fmt.Fprintf(w, `{"access_token":"of-%s"}`, asked.User)
	})).URL
	lease := acquire(t, newPool(t, s), mcppool.Caller{User: "Kim"})
	require.Equal(t, "Bearer of-Kim", text(t, lease, "header", `{"name":"Authorization"}`))
}

func TestUsersConnectionsAreCappedAndIdleOut(t *testing.T) {
	t.Parallel()
	s := scoped(mcppool.ScopeUser)
	s.MaxConnections = 1
	pool := newPool(t, s)
	kim := acquire(t, pool, mcppool.Caller{User: "kim"})
	pid := text(t, kim, "pid", "")
	kim.Release()
	acquire(t, pool, mcppool.Caller{User: "lee"})
	require.False(t, alive(t, pid))

	s.IdleTimeout = time.Millisecond
	require.NoError(t, pool.Update([]mcppool.Server{s}))
	kim = acquire(t, pool, mcppool.Caller{User: "kim"})
	pid = text(t, kim, "pid", "")
	kim.Release()
	testkit.Eventually(t, "the process exits", func() bool { return !alive(t, pid) })
}

func TestSettingsThatWouldMixUsersAreRefused(t *testing.T) {
	t.Parallel()
	const url = "http://127.0.0.1:1"
	for _, test := range []struct {
		server mcppool.Server
		want   string
	}{
		{mcppool.Server{Command: "x", Dir: "${user}"}, "needs scope user"},
		{mcppool.Server{Command: "x", Scope: "user", ShareAcrossTenants: true}, "cannot be shared across tenants"},
		{
			mcppool.Server{Command: "x", Scope: "run", Dir: "${user}", ShareAcrossTenants: true},
			"cannot be shared across tenants",
		},
		{mcppool.Server{URL: url + "/${user}", Scope: "user"}, "only in args, env, dir"},
		{
			mcppool.Server{URL: url, Headers: map[string]string{"X-User": "${user}"}, Scope: "user"},
			"only in args, env, dir",
		},
	} {
		test.server.Name = "s"
		require.ErrorContains(t, test.server.Validate(), test.want)
	}
}

func TestProbeReportsTheFirstFailure(t *testing.T) {
	t.Parallel()
	broken := child("faulty", "crash")
	broken.Name = "broken"
	broken.Scope = mcppool.ScopeUser
	broken.WaitTimeout = time.Hour
	pool := newPoolOf(t, []mcppool.Server{scoped(mcppool.ScopeUser), broken})
	kim := mcppool.Caller{User: "kim"}

	catalog, err := pool.Probe(t.Context(), "s", kim)
	require.NoError(t, err)
	require.NotEmpty(t, catalog.Tools)
	_, err = pool.Probe(t.Context(), "broken", kim)
	require.ErrorContains(t, err, "no API key")
	for _, status := range pool.Status() {
		require.Zero(t, status.Leases)
	}
}
