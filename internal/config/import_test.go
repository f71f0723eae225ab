package config

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/config/document"
)

// importing returns the servers that a file gives, as compact JSON, and the notes.
func importing(t *testing.T, text string) (servers, notes string) {
	t.Helper()
	path := write(t, "")
	imported, err := ImportServers(path, []byte(text), "-", "")
	require.NoError(t, err, text)
	doc, err := document.Parse([]byte(read(t, path)), path)
	require.NoError(t, err)
	return string(doc.Root().Key("mcp_servers").SourceJSON()), strings.Join(imported.Notes, "\n")
}

func TestImportFindsServersWhereverTheyAre(t *testing.T) {
	t.Parallel()
	const a = `{"command": "x", "args": ["-y"]}`
	for _, text := range []string{
		`{"mcpServers": {"a": ` + a + `}}`,
		`{"a": ` + a + `}`,
		`{"$schema": "s", "homepage": "https://h", "inputs": [], "a": ` + a + `}`,
		`"a": ` + a + ",\n",
		"```json\n\"mcpServers\": {\"a\": " + a + "}\n```\n",
		`{"name": "a", "command": "x", "args": ["-y"]}`,
		`[{"name": "a", "command": "x", "args": ["-y"]}]`,
		`{"mcp_servers": [{"id": "a", "transport": {"type": "stdio", "command": "x", "args": ["-y"]}}]}`,
		`{"mcpServers": {}, "servers": {"_comment": "mine", "a": ` + a + `}}`,
		`/* mine */ {"editor.fontSize": 12, "mcp": {"servers": {"a": ` + a + `,},},}`,
		`{"customizations": {"vscode": {"mcp": {"servers": {"a": ` + a + `}}}}}`,
		`{"amp.mcpServers": {"a": ` + a + `}}`,
		`{"context_servers": {"a": {"command": {"path": "x", "args": ["-y"], "env": null}, "settings": {}}}}`,
		`{"mcp": {"a": {"type": "local", "command": ["x", "-y"], "enabled": true}}}`,
		`{"mcpServers": {"a": {"command": "old"}, "a": ` + a + `}}`,
		"mcpServers:\n  - name: a # see https://example.com\n    command: x\n    args: [-y]\n",
	} {
		servers, notes := importing(t, text)
		require.JSONEq(t, `{"a": `+a+`}`, servers, text)
		require.Empty(t, notes, text)
	}

	servers, _ := importing(t,
		`{"projects": {"/srv/app": {"mcpServers": {"a": {"command": "x"}, "b": {"command": "y"}},`+
			` "disabledMcpServers": ["b"]}}}`)
	require.JSONEq(t, `{"a": {"command": "x", "dir": "/srv/app"}}`, servers)
}

func TestImportReadsEachFormOfServer(t *testing.T) {
	t.Parallel()
	for theirs, ours := range map[string]string{
		`{"command": "x", "url": "", "type": "", "headers": {}, "autoApprove": []}`:    `{"command": "x"}`,
		`{"command": "", "args": [], "serverUrl": "https://h/mcp", "env": {"A": "b"}}`: `{"url": "https://h/mcp"}`,
		`{"command": "x", "url": "https://h/mcp", "type": "streamableHttp"}`: `{"transport": "http", ` +
			`"url": "https://h/mcp"}`,
		`{"url": "https://h/old", "httpUrl": "https://h/sse"}`: `{"transport": "http", ` +
			`"url": "https://h/sse"}`,
		`{"type": "http", "url": "https://h/sse"}`: `{"url": "https://h/sse"}`,
		`{"transportType": "SSE", "baseUrl": " https://h/events "}`: `{"transport": "sse", ` +
			`"url": "https://h/events"}`,
		`{"type": "stdio", "url": "https://h/mcp", "path": "/a"}`: `{"url": "https://h/mcp"}`,
		`"https://h/mcp"`: `{"url": "https://h/mcp"}`,
		`{"command": "npx -y pkg --dir='a b'", "args": [8080, true]}`: `{"command": "npx", ` +
			`"args": ["-y", "pkg", "--dir=a b", "8080", "true"]}`,
		`{"command": "/Applications/My App/server", "args": "-a b"}`: `{"command": "/Applications/My App/server", ` +
			`"args": ["-a", "b"]}`,
		`{"command": "cmd", "args": ["/c", "npx", "pkg"]}`: `{"command": "npx", ` +
			`"args": ["pkg"]}`,
		`{"command": "~/bin/x", "cwd": "${userHome}/a"}`: `{"command": "${HOME}/bin/x", "dir": "${HOME}/a"}`,
		`{"command": "x", "env": {"A": null, "B": 9007199254740993, "C": {"d": [1]}}}`: `{"command": "x", ` +
			`"env": {"B": "9007199254740993", "C": "{\"d\":[1]}"}}`,
		`{"command": "x", "env": {"A": "$MY_KEY", "B": "{env:B}", "C": "$HORT"}}`: `{"command": "x", ` +
			`"env": {"A": "${MY_KEY}", "B": "${B}", "C": "$HORT"}}`,
		`{"command": "sh", "args": ["-c", "x ${1} ${A%/*} ${B:-c} ${"]}`: `{"command": "sh", ` +
			`"args": ["-c", "x $${1} $${A%/*} ${B:-c} $${"]}`,
		`{"command": "x", "args": ["${user_config.api-key}", "${{ secrets.TOKEN }}"]}`: `{"command": "x", ` +
			`"args": ["${API_KEY}", "${TOKEN}"]}`,
		`{"command": "x", "args": ["${input:path}", "${input:pin}", "${input:port}"]}`: `{"command": "x", ` +
			`"args": ["${INPUT_PATH}", "${PIN_SECRET}", "${PORT:-80}"]}`,
		`{"url": "https://h", "oauth": {"clientId": "c", "callbackPort": 9, "scope": "a b"}}`: `{"url": "https://h",
			"oauth": {"sign_in": true, "client_id": "c",
					"redirect_url": "http://localhost:9/callback", "scopes": ["a", "b"]}}`,
	} {
		servers, _ := importing(t,
			`{"inputs": [{"id": "pin", "password": true}, {"id": "port", "default": 80}], "servers": {"a": `+theirs+
				`}}`)
		require.JSONEq(t, `{"a": `+ours+`}`, servers, theirs)
	}
}

func TestImportNamesWhatItSkipsAndShowsNoSecret(t *testing.T) {
	t.Parallel()
	const unusable = `
		"blank": {"url": ""},
		"holder": {"url": "<your canary here>"},
		"socket": {"type": "ws", "url": "wss://h/canary"},
		"zed": {"settings": {"token": "canary"}},
		"shell": {"command": "KEY=canary x && y"},
		"nested": {"command": "x", "args": [["canary"]]},
		"line": {"url": "https://h", "headers": {"Authorization: Bearer canary": ""}},
		"pair": {"command": "x", "env": {"KEY=canary-0123456789": ""}},
		"none": null,
		"off": {"command": "x", "isActive": false}`
	servers, notes := importing(t, `{"mcpServers": {"good": {"command": "x"},`+unusable+`}}`)
	require.JSONEq(t, `{"good": {"command": "x"}}`, servers)
	require.Equal(t, `blank: skipped: it has neither a command nor a url
holder: skipped: url: expected a URL that starts with http:// or https://
socket: skipped: WebSocket is not a transport of MCP
zed: skipped: an extension of the editor starts it, and the file has no command for it
shell: skipped: its command is a line for a shell: write it as sh with the args -c and that line
nested: skipped: args: expected a list of single values
line: skipped: headers: one has an invalid name
pair: skipped: env.KEY=...: write a variable as NAME: value
none: skipped: it has neither a command nor a url
off: skipped, as it is disabled`, notes)

	path := write(t, "# untouched\n")
	for text, want := range map[string]string{
		`{"mcpServers": {` + unusable + `}}`:     "has no server that can be imported:\nblank: skipped",
		`{"theme": "canary"}`:                    "has no MCP servers",
		"{\n" + `"a": {"command": "canary"} "b"`: "mcp.json:2: invalid JSON",
	} {
		_, err := ImportServers(path, []byte(text), "mcp.json", "")
		require.ErrorContains(t, err, want)
		require.NotContains(t, err.Error(), "canary")
	}
	require.Equal(t, "# untouched\n", read(t, path))
}

func TestImportKeepsDifferentNamesApart(t *testing.T) {
	t.Parallel()
	var entries []string
	for _, name := range []string{
		"文件", "搜索", "@scope/pkg", "scope pkg", "a__b_", "mcp", "https://h.example/?key=canary",
		strings.Repeat("long ", 20),
	} {
		entries = append(entries, `"`+name+`": {"command": "x"}`)
	}
	path, text := write(t, ""), []byte("{"+strings.Join(entries, ",")+"}")
	imported, err := ImportServers(path, text, "mcp.json", "")
	require.NoError(t, err)
	require.Equal(t, []string{
		"mcp-server", "mcp-server-2", "scope-pkg", "scope-pkg-2", "a-b", "mcp-server-3", "h.example",
		strings.Repeat("long-", 11) + "long",
	}, imported.Added)

	again, err := ImportServers(path, text, "mcp.json", "")
	require.NoError(t, err)
	require.Empty(t, again.Added)
}

func TestKeysAmongImportedArgumentsAreSecrets(t *testing.T) {
	t.Parallel()
	const (
		prefixed = "acme_q7x2m9k4v1b8n5c3z6l0w2e4r6t8y0u1"
		quoted   = "k9x2m4v7b1n8"
		bare     = "Q7x2m9k4v1b8n5c3z6l0w2e4r6t8"
	)
	path := write(t, "")
	_, err := ImportServers(path, []byte(`{"a": {"command": "x", "args": ["start", "`+prefixed+`", "`+bare+`",
		"--config", "\"{\\\"apiKey\\\":\\\"`+quoted+`\\\"}\""]}}`), "mcp.json", "")
	require.NoError(t, err)
	cfg, err := Load(path, Options{})
	require.NoError(t, err)
	require.Equal(t, []string{prefixed, quoted}, cfg.Secrets())
	view := cfg.ServerViews()[0]
	require.NotRegexp(t, prefixed+"|"+quoted+"|"+bare, view.Target+string(view.Settings))
}

// Whatever a file holds, the import leaves a configuration that loads.
func FuzzImportServers(f *testing.F) {
	f.Add([]byte(`{"mcpServers": {"a b": {"command": "cmd /c 'x' y", "args": ["${input:a}"], "env": {"A": "$B_C"}}}}`))
	f.Add([]byte(
		`"a": {"url": "https://h/sse", "type": "http", "headers": {"A": "{env:B}"}, "oauth": {"clientId": "c"}}`))
	f.Add([]byte("mcp:\n  a: {command: [x, y]}\n"))
	f.Fuzz(func(t *testing.T, data []byte) {
		path := write(t, "")
		if _, err := ImportServers(path, data, "-", ""); err == nil {
			_, err := Load(path, Options{Needs: NeedNone})
			require.NoError(t, err)
		}
	})
}

func TestImportKeepsValuesAsTheyAreWritten(t *testing.T) {
	t.Parallel()
	for _, value := range []string{
		"+15551234567", "01234", "007", "089", "1_000", "1.10", "+1.50", ".5", "1e3", "0x1F", "0o17", ".inf", "-0",
		"True", "FALSE", "no", "2024-01-02", "12:30",
	} {
		servers, notes := importing(t, strings.ReplaceAll(`
common: &common {B: VALUE}
mcpServers:
  a: {command: x, args: [VALUE], env: {A: VALUE, <<: *common}}
  b: {url: "https://h", headers: {A: VALUE}}`, "VALUE", value))
		require.JSONEq(t,
			strings.ReplaceAll(`{"a": {"command": "x", "args": ["VALUE"], "env": {"A": "VALUE", "B": "VALUE"}},
			"b": {"url": "https://h", "headers": {"A": "VALUE"}}}`, "VALUE", value), servers)
		require.Empty(t, notes, value)
	}

	servers, _ := importing(t, `{"inputs": [{"id": "v", "default": 1.10}], "servers": [
		{"name": 1.10, "command": 1.10, "cwd": 1.10, "args": [1.10, "${input:v}"], "env": {"A": 1.10}},
		{"name": "b", "url": "https://h", "bearerToken": 1.10},
		{"name": "c", "url": "https://h", "oauth": {"clientId": 1.10, "clientSecret": 1e3, "scopes": [1.10]}}]}`)
	require.JSONEq(t, `{
		"1.10": {"command": "1.10", "dir": "1.10", "args": ["1.10", "${V:-1.10}"], "env": {"A": "1.10"}},
		"b": {"url": "https://h", "bearer_token": "1.10"},
		"c": {"url": "https://h",
			"oauth": {"sign_in": true, "client_id": "1.10", "client_secret": "1e3", "scopes": ["1.10"]}}
	}`, servers)

	servers, notes := importing(t, `
a: {url: "https://h", autoStart: False, oauth: {enabled: FALSE}}
b: {command: x, disabled: True}`)
	require.JSONEq(t, `{"a": {"url": "https://h"}}`, servers)
	require.Equal(t, "b: skipped, as it is disabled", notes)
}

func TestImportTellsACollectionFromAServer(t *testing.T) {
	t.Parallel()
	const a = `"a": {"command": "x"}`
	for _, around := range []string{
		`{"mcpServers": {%s}}`, `{"servers": {%s}}`, `{"mcp": {%s}}`, `{"mcp": {"url": "", "servers": {%s}}}`,
		`{"editor": {"url": "https://h", "mcpServers": {%s}}}`, `{%s}`,
	} {
		for members, want := range map[string]string{
			a + `, "transport": {"command": "y"}`: a + `, "transport": {"command": "y"}`,
			a + `, "url": ""`:                     a,
			a + `, "command": null`:               a,
		} {
			text := fmt.Sprintf(around, members)
			servers, _ := importing(t, text)
			require.JSONEq(t, "{"+want+"}", servers, text)
		}
	}

	const withURL = `{"command": "x", "env": {"URL": "https://h"}}`
	for text, want := range map[string]string{
		`{"mcpServers": {"transport": {"command": "x"}}}`: `{"transport": {"command": "x"}}`,
		`{"mcp": ` + withURL +
			`}`: `{"mcp-server": ` + withURL + `}`,
		`{"transport": {"command": "x"}, "env": {"URL": "https://h"}}`: `{"mcp-server": ` +
			withURL + `}`,
		`{"name": "a", "transport": {"command": "x"}, "repository": {"url": "https://h"}}`: "{" + a + "}",
	} {
		servers, _ := importing(t, text)
		require.JSONEq(t, want, servers, text)
	}
}
