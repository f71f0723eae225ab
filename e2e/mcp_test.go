package e2e_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/runnel-dev/runnel/internal/config"
	"github.com/runnel-dev/runnel/internal/testkit/e2etest"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

func TestMCPCommandsEditTheFile(t *testing.T) {
	t.Parallel()
	p := e2etest.New(t, "")
	p.Run("mcp", "add", "desk", "--transport", "stdio", "--command", testBinary, "--args", "-y,two words", "--env",
		"BE_SUPPORT_DESK=yes").OK()
	p.Write("runnel.yaml", "# My own words.\n"+p.Read("runnel.yaml"))
	p.Run("mcp", "add", "exact", "--env", "PASSED_ON", "--", "prog", "--list=a,b").OK()
	p.Run("mcp", "add", "web", "http://"+p.FreeAddr()+"/mcp", "--header", "X-Key: header-secret",
		"--auth-type", "bearer", "--auth-token", "token-secret",
		"--inject", "account=7", "--timeout", "5", "--scope", "session").OK()
	p.Write("cursor.json",
		`{"mcpServers": {"desk": {"command": "other"}, "new": {"command": "prog", `+
			`"env": {"TOKEN": "imported-secret"}}}}`)
	imported := p.Run("mcp", "import", "cursor.json")
	require.Equal(t, "Added new to runnel.yaml\n", imported.OK())
	require.Contains(t, imported.Stderr, "desk")

	cfg, err := config.Load(filepath.Join(p.Dir, "runnel.yaml"), config.Options{
		LookupEnv: func(name string) (string, bool) { return "my " + name, true },
	})
	require.NoError(t, err)
	require.Equal(t, []string{"-y", "two words"}, cfg.Servers[0].Args)
	require.Equal(t, []string{"--list=a,b"}, cfg.Servers[1].Args)
	require.Equal(t, "my PASSED_ON", cfg.Servers[1].Env["PASSED_ON"])
	web := cfg.Servers[2]
	require.Equal(t, []string{"header-secret", "token-secret", `"7"`, "5s", "session"},
		[]string{
			web.Headers["X-Key"], web.BearerToken, string(web.Inject["account"]), web.ConnectTimeout.String(),
			string(web.Scope),
		})

	shown := p.Run("mcp", "list").OK() + p.Run("mcp", "list", "--json").OK() +
		p.Run("mcp", "show", "web").OK() + p.Run("mcp", "show", "new", "--json").OK()
	require.Regexp(t, `exact +stdio +prog --list=a,b`, shown)
	require.NotContains(t, shown, "-secret")
	require.Regexp(t, `desk__get_order +read-only +Look up`, p.Run("mcp", "tools", "desk").OK())
	require.Equal(t, "desk\nexact\nweb\nnew\n:4\n", p.Run("__complete", "mcp", "show", "").OK())

	before := p.Read("runnel.yaml")
	p.Run("mcp", "add", "desk", "--command", "again").Fails(1, "already has")
	p.Run("mcp", "add", "nothing").Fails(2, "a URL or a command")
	p.Run("mcp", "add", "slip", "npx", "server").Fails(2, "-- and a command")
	p.Run("mcp", "add", "a__b", "--command", "prog").Fails(1, "unchanged")
	p.Run("mcp", "add", "x", "--command", "prog", "--auth-type", "oauth").Fails(2, "--oauth-client-id")
	p.Run("mcp", "remove", "wev").Fails(1, `did you mean "web"`)
	p.Run("mcp", "tools", "exact").Fails(1, "PASSED_ON")
	require.Equal(t, before, p.Read("runnel.yaml"))

	p.Run("mcp", "rm", "web").OK()
	require.NotContains(t, p.Read("runnel.yaml"), "token-secret")
	require.Contains(t, p.Read("runnel.yaml"), "# My own words.")
}

func TestMCPAddKeepsTheMeaningOfRelativePaths(t *testing.T) {
	t.Parallel()
	p := e2etest.New(t, "")
	require.NoError(t, os.Symlink(testBinary, filepath.Join(p.Dir, "server")))
	p.Run("mcp", "add", "-c", "deploy/runnel.yaml", "desk", "--env", "BE_SUPPORT_DESK=yes", "--", "./server").OK()
	require.Contains(t, p.Run("mcp", "tools", "-c", "deploy/runnel.yaml").OK(), "desk__get_order")
}

func TestReconnectReplacesTheProcess(t *testing.T) {
	t.Parallel()
	d := newDesk(t, echo)
	d.addServer("child: " + stdioDesk())
	server := d.serve()
	old := server.Descendants()
	require.NotEmpty(t, old)
	status := e2etest.Decode[runnelv1.Worker](t, server.Run("mcp", "reconnect", "child", "--json").OK())[0].GetServers()
	require.Len(t, status, 1)
	require.Equal(t, "up", status[0].GetHealth())
	e2etest.AwaitGone(t, old)
	require.Contains(t, server.Run("workers").OK(), "child (up, 3 tools)")
	server.Run("mcp", "reconnect", "absent").Fails(1, `no server "absent"`)
}

func TestCheck(t *testing.T) {
	t.Parallel()
	d := newDesk(t, echo)
	d.addServer("spare: {command: 'false', optional: true}")
	report := d.Run("check").OK()
	require.Contains(t, report, "desk__save_note")
	require.Regexp(t, "warning +MCP server spare", report)

	d.edit("ask: [desk__save_note]", "ask: [desk__save_notes]")
	d.addServer(`loud: {command: sh, args: [-c, 'touch started; echo "bad token $TOKEN" >&2'],` +
		` env: {TOKEN: very-secret-token}}`)
	d.Run("check", "--offline").OK()
	require.NoFileExists(t, filepath.Join(d.Dir, "started"))

	d.edit("agents:\n", "agents:\n  keyless: {model: anthropic/x}\n")
	result := d.Run("check", "--json")
	result.Fails(1, "3 problems")
	problems := gjson.Get(result.Stdout, `..#(level=="error")#.message`).String()
	for _, want := range []string{
		"ANTHROPIC_API_KEY", "bad token [runnel:redacted]", `did you mean \"desk__save_note\"`,
	} {
		require.Contains(t, problems, want)
	}
	require.False(t, strings.Contains(result.Stdout+result.Stderr, "very-secret-token"))
	require.Empty(t, d.model.Requests())
}
