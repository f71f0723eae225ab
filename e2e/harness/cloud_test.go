//go:build interop && linux

package harness_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/testkit"
	"github.com/runnel-dev/runnel/internal/testkit/cloudtest"
	"github.com/runnel-dev/runnel/internal/testkit/e2etest"
)

func TestInteropHarnessesSignInToAzure(t *testing.T) {
	t.Parallel()
	each(t, harnesses, func(f *fixture) {
		f.startDesk()
		azure := cloudtest.Start(f, obey)
		name := map[string]string{"claude": "claude-sonnet-5-5", "codex": "gpt-5.6-luna"}[f.kind]
		project := e2etest.New(f, fmt.Sprintf(`
mcp_servers: {%s}
worker: {harness_commands: {%s: %q}}
agents: {desk: {harness: %[2]s, model: azure/%[4]s, tools: [support]}}
`, f.servers, f.kind, testkit.Interop(f, "node_modules/.bin/"+f.kind), name))

		answer := project.With(azure.AzureManagedIdentity()...).Run("run",
			strings.Join([]string{getTicket, getOrder}, "\n")).OK()
		require.Contains(f, answer, "tomorrow")
		require.Equal(f, 1, azure.Fetches())
	})
}
