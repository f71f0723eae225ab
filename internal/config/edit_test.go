package config

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"golang.org/x/text/encoding/unicode"

	"github.com/runnel-dev/runnel/internal/service"
)

func write(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "runnel.yaml")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func mode(t *testing.T, path string) fs.FileMode {
	t.Helper()
	info, err := os.Stat(path)
	require.NoError(t, err)
	return info.Mode()
}

func TestAddServerKeepsTheRest(t *testing.T) {
	t.Parallel()
	const tail = "\n# Limits 🙂\nworker:   {max_runs: 5}  # few\n"
	const oldServer = "mcp_servers:\n    # old\n    a: {command: y}\n"
	for before, after := range map[string]string{
		"":                      "mcp_servers:\n  new:\n    command: x\n",
		"# only this":           "# only this\nmcp_servers:\n  new:\n    command: x\n",
		tail:                    tail + "mcp_servers:\n  new:\n    command: x\n",
		"mcp_servers:\n" + tail: "mcp_servers:\n  new:\n    command: x\n" + tail,

		oldServer + tail:                        oldServer + "    new:\n      command: x\n" + tail,
		"mcp_servers:\r\n  a: {command: y}\r\n": "mcp_servers:\r\n  a: {command: y}\r\n  new:\r\n    command: x\r\n",

		"# top\nmcp_servers: {}\n":                  "# top\nmcp_servers:\n  new:\n    command: x\n",
		"mcp_servers: {a: {command: y}} # inline\n": "mcp_servers: {a: {command: y}, new: {command: x}} # inline\n",

		`{"worker": {"max_runs": 5}}`: "{\n  \"worker\": {\n    \"max_runs\": 5\n  },\n" +
			"  \"mcp_servers\": {\n    \"new\": {\n      \"command\": \"x\"\n    }\n  }\n}\n",
		// The last line looks like a comment and is not one.
		"mcp_servers:\n  a:\n    command: |\n      y\n      # z\n": "mcp_servers:\n  a:\n    command: |\n      y\n" +
			"      # z\n  new:\n    command: x\n",
	} {
		path := write(t, before)
		require.NoError(t, AddServer(path, "new", ServerSpec{Command: "x"}), before)
		require.Equal(t, after, read(t, path))
	}
}

func TestAddedValuesStayThemselves(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"new/runnel.yaml", "runnel.json"} {
		path := filepath.Join(t.TempDir(), name)
		args := []string{"-y", "@scope/pkg", "a,b", "null", "010", "*", "!x", "a: b # c", "two\nlines", "", "${HOME}"}
		inject := map[string]json.RawMessage{
			"n": []byte("123456789012345678901234567890"),
			"s": []byte(`"1"`),
			"o": []byte(`{"b":[true,null],"a":1e3}`),
		}
		require.NoError(t,
			AddServer(path, "123", ServerSpec{
				Command: "npx", Args: args, Inject: inject, Spares: new(0), Lazy: true, ConnectTimeout: time.Minute,
			}))
		c, err := Load(path, env{"HOME": "${HOME}"}.options(NeedAll))
		require.NoError(t, err)
		s := c.Servers[0]
		require.Equal(t, []any{"123", args, inject, -1, true, time.Minute}, []any{
			s.Name, s.Args, s.Inject, s.Spares, s.Lazy, s.ConnectTimeout,
		})
	}
}

func TestRemoveServer(t *testing.T) {
	t.Parallel()
	const rest = "\n# Agents\nagents:\n  x: {model: ollama/m}\n"
	path := write(t, "mcp_servers:\n  a:\n    command: x # gone\n\n  # about b\n  b: {command: y}\n"+rest)
	require.NoError(t, RemoveServer(path, "a"))
	require.Equal(t, "mcp_servers:\n\n  # about b\n  b: {command: y}\n"+rest, read(t, path))
	require.NoError(t, RemoveServer(path, "b"))
	require.Equal(t, "mcp_servers:\n\n  # about b\n"+rest, read(t, path))

	path = write(t, "mcp_servers: {a: {command: x}, b: {command: y}}\n")
	require.NoError(t, RemoveServer(path, "a"))
	require.Equal(t, "mcp_servers: {b: {command: y}}\n", read(t, path))
}

func TestRefusedEditsChangeNothing(t *testing.T) {
	t.Parallel()
	const text = "mcp_servers:\n  fs: {command: x}\nagents:\n  a: {model: ollama/m, tools: [fs, one, two]}\n"
	path := write(t, text)
	require.ErrorContains(t, AddServer(path, "fs", ServerSpec{Command: "y"}), "already has")
	require.ErrorContains(t, AddServer(path, "a__b", ServerSpec{Command: "y"}), `cannot hold "__"`)
	require.ErrorContains(t, AddServer(path, "web", ServerSpec{URL: "example.com"}), "expected a URL")
	require.ErrorContains(t, RemoveServer(path, "fs"), `agents.a.tools[0]: unknown MCP server "fs"`)
	require.ErrorContains(t, RemoveServer(path, "fss"), `did you mean "fs"?`)
	require.ErrorContains(t, AddAPIKey(path, APIKey{Name: "k", Hash: "plain", Scopes: []string{service.ScopeRun}}),
		"expected sha256:")
	require.ErrorIs(t, Init(path), fs.ErrExist)
	require.Equal(t, text, read(t, path))

	require.NoError(t, AddServer(path, "one", ServerSpec{Command: "y"}), "a file is mended a step at a time")
}

func TestConcurrentEditsThroughALink(t *testing.T) {
	t.Parallel()
	path := write(t, "")
	require.NoError(t, os.Chmod(path, 0o640))
	link := filepath.Join(t.TempDir(), "link.yaml")
	require.NoError(t, os.Symlink(path, link))
	require.NoError(t, Init(link))
	var group errgroup.Group
	for i := range 8 {
		group.Go(func() error {
			return AddAPIKey(link, APIKey{
				Name:   fmt.Sprint("key", i),
				Hash:   fmt.Sprintf("sha256:%064d", i),
				Scopes: []string{service.ScopeRun},
			})
		})
	}
	require.NoError(t, group.Wait())
	c, err := Load(path, env{}.options(NeedAll))
	require.NoError(t, err)
	require.Len(t, c.Auth.APIKeys, 8)
	require.True(t, strings.HasPrefix(read(t, path), Starter))
	require.Equal(t, fs.FileMode(0o640), mode(t, path))
}

func TestImportServers(t *testing.T) {
	t.Parallel()
	path := write(t, "mcp_servers:\n  taken: {command: x}\n")
	imported, err := ImportServers(path, []byte("\ufeff"+`{
		// VS Code allows comments.
		"servers": {
			"Web Search": {"type": "streamable-http", "url": "https://example.com/mcp",
				"headers": {"X-Key": "${input:web-key}"}},
			"files": {"command": "npx", "args": ["-y", "${workspaceFolder}/docs"],
				"env": {"K": "${env:K}", "N": 1}, "disabledTools": ["rm"]},
			"off": {"command": "x", "disabled": true},
			"taken": {"command": "y"},
		}
	}`), "mcp.json", "")
	require.NoError(t, err)
	require.Equal(t, Imported{Added: []string{"Web-Search", "files"}, Notes: []string{
		"Web Search: renamed to Web-Search", "set the environment variable WEB_KEY, which stands for ${input:web-key}",
		"${workspaceFolder} became the folder of the configuration file", `files: "disabledTools" was not imported`,
		"off: skipped, as it is disabled", "taken: skipped, as there is a server named taken already",
	}}, imported)
	want := `mcp_servers:
  taken: {command: x}
  Web-Search:
    transport: http
    url: https://example.com/mcp
    headers:
      X-Key: ${WEB_KEY}
  files:
    command: npx
    args: [-y, ./docs]
    env:
      K: ${K}
      N: "1"
`
	require.Equal(t, want, read(t, path))
}

func TestRevokeAPIKeyInEachFormOfFile(t *testing.T) {
	t.Parallel()
	hash := func(digit string) string { return "sha256:" + strings.Repeat(digit, 64) }
	flow := fmt.Sprintf(`{"auth": {"api_keys": [{"name": "a", "hash": %q, "scopes": ["run"]},`+
		` {"name": "b", "hash": %q, "scopes": ["run"]}]}}`, hash("a"), hash("b"))
	first := "    - name: a\n      hash: " + hash("a") + "\n      scopes: [run]\n"
	block := "auth:\n  api_keys:\n" + first + "\n    # about b\n    - {name: b, hash: '" + hash("b") +
		"', scopes: [run]}\n\n# about the worker\nworker: {max_runs: 3}\n"

	for name, text := range map[string]string{"runnel.json": flow, "flow.yaml": flow, "block.yaml": block} {
		path := filepath.Join(t.TempDir(), name)
		require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
		for i, key := range []string{"a", "b"} {
			require.NoError(t, RevokeAPIKey(path, key), name)
			require.ErrorContains(t, RevokeAPIKey(path, key), "unknown API key", name)
			cfg, err := Load(path, Options{})
			require.NoError(t, err, name)
			require.Len(t, cfg.Auth.APIKeys, 1-i, name)
			require.True(t, cfg.Auth.Enabled(), name)
			if after, _ := os.ReadFile(path); text == block && key == "a" {
				require.Equal(t, strings.Replace(block, first, "", 1), string(after))
			}
		}
	}
}

func TestAnotherKeysMistakeDoesNotBlockARevocation(t *testing.T) {
	t.Parallel()
	key := func(i int, scope string) APIKey {
		return APIKey{Name: fmt.Sprint("key", i), Hash: fmt.Sprintf("sha256:%064d", i), Scopes: []string{scope}}
	}
	path := write(t, "")
	require.NoError(t, AddAPIKey(path, key(0, service.ScopeRun)))
	require.NoError(t, AddAPIKey(path, key(1, service.ScopeRead)))
	path = write(t, strings.Replace(read(t, path), "[read]", "[raed]", 1))
	require.ErrorContains(t, AddAPIKey(path, key(2, "raed")), "api_keys[2]", "the same mistake again is a new one")
	require.NoError(t, RevokeAPIKey(path, "key0"))
	require.NotContains(t, read(t, path), "key0")
}

func TestRemovingFromAMissingFileNamesIt(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(t.TempDir(), "typo")
	for _, remove := range []func(path, name string) error{RemoveServer, RevokeAPIKey} {
		require.ErrorIs(t, remove(filepath.Join(dir, "runnel.yaml"), "x"), fs.ErrNotExist)
	}
	require.NoDirExists(t, dir)
}

func TestImportFromUTF16(t *testing.T) {
	t.Parallel()
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().
		String("{// mine\r\n" + `"servers": {"a": {"command": "é"},}}`)
	require.NoError(t, err)
	path := write(t, "")
	_, err = ImportServers(path, []byte(wide), "mcp.json", "")
	require.NoError(t, err)
	require.Equal(t, "mcp_servers:\n  a:\n    command: é\n", read(t, path))
}

func TestEditsCountLinesAsTheParserDoes(t *testing.T) {
	t.Parallel()
	const rest = "auth:\n  api_keys:\n    - name: old\n      hash: sha256:%064d\n      scopes: [run]\n\n" +
		"# Servers\nmcp_servers:\n  old: {command: x}\n"
	withBreak := func(lineBreak string) string {
		return "agents:\n  a:\n    model: ollama/m\n    instructions: \"one" + lineBreak + "two\"\n"
	}
	// edit adds and removes a key and a server, and returns the file's new text.
	edit := func(t *testing.T, text string) string {
		path := write(t, text)
		key := APIKey{Name: "new", Hash: fmt.Sprintf("sha256:%064d", 2), Scopes: []string{service.ScopeRun}}
		require.NoError(t, AddAPIKey(path, key))
		require.NoError(t, RevokeAPIKey(path, "old"))
		require.NoError(t, AddServer(path, "new", ServerSpec{Command: "y"}))
		_, err := ImportServers(path, []byte(`{"servers": {"imported": {"command": "z"}}}`), "mcp.json", "")
		require.NoError(t, err)
		require.NoError(t, RemoveServer(path, "old"))
		return read(t, path)
	}
	before := fmt.Sprintf(rest, 1)
	after := edit(t, before)
	for name, lineBreak := range map[string]string{"CR": "\r", "NEL": "\u0085", "LS": "\u2028", "PS": "\u2029"} {
		t.Run(name+" in a text", func(t *testing.T) {
			require.Equal(t, withBreak(lineBreak)+after, edit(t, withBreak(lineBreak)+before))
		})
	}
	t.Run("CR ends every line", func(t *testing.T) {
		require.Equal(t, strings.ReplaceAll(after, "\n", "\r"), edit(t, strings.ReplaceAll(before, "\n", "\r")))
	})
}
