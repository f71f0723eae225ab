package cli

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestCheckReadsTheEnvironmentThatItIsGiven(t *testing.T) {
	t.Chdir(t.TempDir())
	t.Setenv("OPENAI_API_KEY", "the-key-of-the-process")
	require.Contains(t, shell{}.succeed(t, "init"), "Wrote runnel.yaml.")
	require.Equal(t, exitFailed, shell{}.run(t, "init").code, "the file exists")

	got := shell{}.run(t, "check", "--offline")
	require.Equal(t, exitFailed, got.code)
	require.Regexp(t, `(?m)^error    agent assistant: .*OPENAI_API_KEY`, got.stdout)
	require.Equal(t, "runnel: runnel.yaml has 1 problem\n", got.stderr)

	withKey := shell{env: map[string]string{"OPENAI_API_KEY": "the-key-of-the-test"}}
	require.Contains(t, withKey.succeed(t, "check", "--offline", "--json"), `{"level":"ok","subject":"agent assistant"`)
}

func TestMCPAddTurnsFlagsIntoSettings(t *testing.T) {
	for line, want := range map[string]string{
		"--env TOKEN --env A=b,c -- npx -y a,b": "command: npx | args: [-y, 'a,b'] | env: | A: b,c | TOKEN: ${TOKEN}",
		"--command npx --args -y,pkg --lazy":    "command: npx | args: [-y, pkg] | lazy: true",
		"https://x.test --auth-env T":           "url: https://x.test | bearer_token: ${T}",
		"--url https://x.test --header A:b:c":   "url: https://x.test | headers: | A: b:c",
		"https://x.test --auth-type sign-in":    "url: https://x.test | oauth: | sign_in: true",
		"--timeout 90 --inject n=1 -- x":        `command: x | connect_timeout: 1m30s | inject: | n: "1"`,
	} {
		t.Chdir(t.TempDir())
		require.Equal(t, "Added s to runnel.yaml\n", shell{}.succeed(t, strings.Fields("mcp add s "+line)...))
		var settings []string
		for setting := range strings.Lines(readWholeFile(t, "runnel.yaml")) {
			settings = append(settings, strings.TrimSpace(setting))
		}
		require.Equal(t, "mcp_servers: | s: | "+want, strings.Join(settings, " | "))
	}
}

func TestMCPAddKeepsTheMeaningOfRelativePaths(t *testing.T) {
	t.Chdir(t.TempDir())
	here, err := os.Getwd()
	require.NoError(t, err)
	shell{}.succeed(t, "mcp", "add", "s", "--config", "deploy/runnel.yaml", "--", "./server")
	written := readWholeFile(t, "deploy/runnel.yaml")
	require.Contains(t, written, "command: "+filepath.Join(here, "server")+"\n")
	require.Contains(t, written, "dir: "+here+"\n")
}

func TestImportedServersAreListedCompletedAndRemoved(t *testing.T) {
	t.Chdir(t.TempDir())
	pasted := shell{stdin: `{"mcpServers": {"files": {"command": "npx", "args": ["pkg"]}}}`}
	require.Equal(t, "Added files to runnel.yaml\n", pasted.succeed(t, "mcp", "import", "-"))
	require.Equal(t, "NAME   TRANSPORT  COMMAND OR URL\nfiles  stdio      npx pkg\n", shell{}.succeed(t, "mcp", "ls"))
	require.Equal(t, "files\n:4\n", shell{}.succeed(t, "__complete", "mcp", "show", ""))
	require.Equal(t, `{"removed":"files"}`+"\n", shell{}.succeed(t, "mcp", "rm", "files", "--json"))
	require.Equal(t, result{stderr: "No MCP servers. Add one with `runnel mcp add`.\n"}, shell{}.run(t, "mcp", "ls"))
}

func TestAKeyIsKeptOnlyAsAHashAndOnlyIfItWasShown(t *testing.T) {
	t.Chdir(t.TempDir())
	key := strings.TrimSpace(shell{}.succeed(t, "keys", "create", "shop", "--user", "${x}"))
	require.NotContains(t, readWholeFile(t, "runnel.yaml"), key)

	unseen := shell{}.process(fullDisk{}, io.Discard, "keys", "create", "lost")
	require.Equal(t, exitFailed, Run(t.Context(), unseen))
	require.JSONEq(t, `{"name": "shop", "tenant": "default", "user": "${x}", "scopes": ["run", "read"]}`,
		shell{}.succeed(t, "keys", "list", "--json"))
}

func TestDryRunOfABatch(t *testing.T) {
	t.Parallel()
	args := []string{"batch", "submit", "-", "--dry-run", "--template", "Sort <{{text}}>"}
	require.Equal(t, `{"custom_id":"1","input":"Sort <pears>"}`+"\n",
		shell{stdin: "text,shelf\npears,3\n"}.succeed(t, args...))

	got := shell{stdin: "name\npears\n"}.run(t, args...)
	require.Equal(t, exitBadFile, got.code)
	require.Contains(t, got.stderr, `standard input: line 1: there is no column "text"`)
}
