package e2e_test

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/testkit/e2etest"
)

func TestEditsNeedAScopeWhereThereAreEndUsers(t *testing.T) {
	t.Parallel()
	p := e2etest.New(t, "mcp_servers:\n  memory: {command: prog}\n")
	before := p.Read("runnel.yaml")
	refused := p.Run("keys", "create", "kim", "--user", "kim")
	refused.Fails(1, "mcp_servers.memory.scope", `Add "scope: user"`)
	require.Empty(t, refused.Stdout)
	require.Equal(t, before, p.Read("runnel.yaml"))

	p.Write("runnel.yaml", "mcp_servers:\n  memory: {command: prog, scope: user}\n")
	p.Run("keys", "create", "kim", "--user", "kim").OK()
	p.Write("cursor.json", `{"mcpServers": {"local": {"command": "prog"}, "web": {"url": "http://127.0.0.1:1"}}}`)
	before = p.Read("runnel.yaml")
	p.Run("mcp", "add", "files", "--", "prog").Fails(1, "mcp_servers.files.scope", "--scope")
	p.Run("mcp", "import", "cursor.json").Fails(1, "mcp_servers.local.scope", "--scope")
	require.Equal(t, before, p.Read("runnel.yaml"))

	p.Run("mcp", "add", "files", "--scope", "user", "--", "prog", "${user}").OK()
	p.Run("mcp", "import", "cursor.json", "--scope", "shared").OK()
	require.NotContains(t, p.Run("mcp", "show", "web").OK(), "scope")
	report := p.Run("check", "--offline").OK()
	require.Regexp(t, "warning +MCP server memory: .* the same files", report)
	require.NotContains(t, report, "MCP server files")
}

func TestCheckAndToolsConnectAsAUser(t *testing.T) {
	t.Parallel()
	d := newDesk(t, echo)
	d.addServer("own: " + stdioDesk())
	d.edit("own: {", `own: {scope: user, dir: "users/${user}", `)
	require.Regexp(t, "warning +MCP server own: .* add --user", d.Run("check").OK())
	d.Run("mcp", "tools", "own").Fails(1, "add --user")
	require.NoDirExists(t, filepath.Join(d.Dir, "users"))

	require.Contains(t, d.Run("check", "--user", "kim").OK(), "own__get_order")
	require.Contains(t, d.Run("mcp", "tools", "own", "--user", "kim").OK(), "own__get_order")
	require.DirExists(t, filepath.Join(d.Dir, "users", "kim"))

	d.addServer(`broken: {command: sh, args: [-c, 'echo "no room for ${user}" >&2'], scope: user, wait_timeout: 1h}`)
	d.Run("mcp", "tools", "broken", "--user", "kim").Fails(1, "no room for kim")
}
