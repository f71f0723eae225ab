package e2e_test

import (
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/testkit/e2etest"
)

// Only a privileged process may read another's timer slack, so this asks a child, which inherits it.
func TestServeRelaxesItsTimers(t *testing.T) {
	t.Parallel()
	want, err := os.ReadFile("/proc/self/timerslack_ns")
	require.NoError(t, err)
	if string(want) == "50000\n" { // the kernel's default; any other setting stands
		want = []byte("1000000\n")
	}
	p := e2etest.New(t, fmt.Sprintf(`
agents: {a: {model: ollama/unused, tools: [desk]}}
mcp_servers:
  desk: {command: sh, args: [-c, 'cat /proc/self/timerslack_ns > slack; exec "$0"', %q], env: {BE_SUPPORT_DESK: "yes"}}`, testBinary))
	p.Serve("--redis", "memory")
	require.Equal(t, string(want), p.Read("slack"))
}
