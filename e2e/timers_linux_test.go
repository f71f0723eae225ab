package e2e_test

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/testkit/e2etest"
)

func TestServeRelaxesItsOwnTimersButNotThoseOfItsServers(t *testing.T) {
	t.Parallel()
	usual, err := os.ReadFile("/proc/self/timerslack_ns")
	require.NoError(t, err)
	p := e2etest.New(t, fmt.Sprintf(`
agents: {a: {model: ollama/unused, tools: [desk]}}
mcp_servers:
  desk:
    command: sh
    args: [-c, 'cat /proc/self/timerslack_ns > slack; printf %%s $PPID > parent; exec "$0"', %q]
    env: {BE_SUPPORT_DESK: "yes"}
`, testBinary))
	p.Serve("--redis", "memory")
	require.Equal(t, string(usual), p.Read("slack"))

	own, err := os.ReadFile("/proc/" + p.Read("parent") + "/timerslack_ns")
	if errors.Is(err, fs.ErrPermission) {
		return // only a privileged process may read another's
	}
	require.NoError(t, err)
	if string(usual) == "50000\n" { // the kernel's default; any other setting stays
		require.Equal(t, "1000000\n", string(own))
	}
}
