package ops

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/app"
	"github.com/runnel-dev/runnel/internal/testkit/apptest"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

func TestEndUsersHaveTheirOwnProcesses(t *testing.T) {
	t.Parallel()
	config := provider(t, obey) + keys("acme/run", "acme/run/ann", "acme/run/bob", "globex/run/ann") + fmt.Sprintf(`
mcp_servers:
  own: {command: %q, scope: user, args: [mcp, "${tenant}/${user}"], env: {CHILD_VALUE: "${user}"}}
agents:
  a: {model: test/m, tools: [own]}
`, self(t))
	service := apptest.Start(t, config, app.Options{})
	run := func(key, user string) *runnelv1.Run {
		return as(t, service.Addr, key).Do(t, &request{Agent: "a", Input: "call own__whoami", User: user})
	}

	ann := callInfoOf(t, run("acme/run/ann", ""))
	require.Equal(t, []string{"mcp", "acme/ann"}, ann.Args)
	require.Equal(t, ann.Pid, callInfoOf(t, run("acme/run", "ann")).Pid)
	for _, key := range []string{"acme/run/bob", "globex/run/ann"} {
		other := callInfoOf(t, run(key, ""))
		require.NotEqual(t, ann.Pid, other.Pid)
		require.NotEqual(t, ann.Variable, other.Variable)
	}
	require.Contains(t, requireState(t, failed, run("acme/run", "")).GetError(), "names no user")

	catalog, err := as(t, service.Addr, "acme/run/ann").ListTools(t.Context(), &runnelv1.ListToolsRequest{})
	require.NoError(t, err)
	require.Equal(t, ann.Variable, catalog.GetTools()[0].GetDescription())
	catalog, err = as(t, service.Addr, "acme/run").ListTools(t.Context(), &runnelv1.ListToolsRequest{})
	require.NoError(t, err)
	require.Contains(t, catalog.GetUnavailable()["own"], "names no user")
}
