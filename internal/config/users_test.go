package config

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

var (
	anyHash   = "sha256:" + strings.Repeat("0", 64)
	tenantKey = "auth: {api_keys: [{name: k, hash: " + anyHash + ", scopes: [run]}]}\n"
	userKey   = "auth: {api_keys: [{name: k, hash: " + anyHash + ", scopes: [run], user: kim}]}\n"
)

const (
	tenantJWT = "auth: {jwt: {jwks_url: 'https://id.example.com', issuer: i, audience: a}}\n"
	userJWT   = "auth: {jwt: {jwks_url: 'https://id.example.com', issuer: i, audience: a, user_claim: sub}}\n"
)

func TestAStdioServerStatesItsScopeWhereThereAreEndUsers(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		auth, server string
		refused      bool
	}{
		{userKey, "{command: x}", true},
		{userJWT, "{command: x}", true},
		{userKey, "{command: x, scope: null}", true},
		{userKey, "{command: x, lazy: true, share_across_tenants: true}", true},
		{userKey, `{command: "${UNSET}"}`, true},
		{userKey, `{command: x, scope: "${UNSET}"}`, false},
		{userKey, "{command: x, scope: shared}", false},
		{userJWT, "{command: x, scope: user}", false},
		{userJWT, "{command: x, scope: session}", false},
		{userJWT, "{url: 'https://example.com'}", false},
		{tenantKey, "{command: x}", false},
		{tenantJWT, "{command: x}", false},
	} {
		text := test.auth + "mcp_servers: {memory: " + test.server + "}"
		_, err := load(text, nil, NeedFrontend)
		if test.refused {
			require.ErrorContains(t, err, "runnel.yaml:2: mcp_servers.memory.scope: is required", text)
		} else {
			require.NoError(t, err, text)
		}
		require.Equal(t, test.refused, LacksScope(err), text)
	}
}

func TestUserIsLeftForThePool(t *testing.T) {
	t.Parallel()
	c := mustLoad(t,
		`mcp_servers: {m: {command: x, scope: user, args: ["${user}"], env: {F: "${user}.db"}, dir: "/u/${user}"}}`,
		env{"user": "from the environment"}, NeedAll)
	s := c.Servers[0]
	require.Equal(t, []string{"${user}", "${user}.db", "/u/${user}"}, []string{s.Args[0], s.Env["F"], s.Dir})

	for server, want := range map[string]string{
		`{command: x, args: ["${user}"]}`:                      "needs scope user, session or run",
		`{command: x, scope: user, args: ["$${user}"]}`:        "cannot be escaped here",
		`{command: x, scope: user, args: ["${user:-nobody}"]}`: "takes no default",
		`{command: "bin/${user}", scope: user}`: "works only in an MCP server's args, env, " +
			"dir and inject",
		`{url: "https://a.b", scope: user, headers: {U: "${user}"}}`: "works only in an MCP server's args, env, " +
			"dir and inject",
	} {
		_, err := load("mcp_servers: {m: "+server+"}", nil, NeedAll)
		require.ErrorContains(t, err, want, server)
	}
}

func TestAKeyCanBeRevokedWhileAScopeIsMissing(t *testing.T) {
	t.Parallel()
	other := "sha256:" + strings.Repeat("1", 64)
	path := write(t, `mcp_servers: {memory: {command: x}}
auth:
  api_keys:
    - {name: kim, hash: `+anyHash+`, scopes: [run], user: kim}
    - {name: lee, hash: `+other+`, scopes: [run], user: lee}
`)
	require.NoError(t, RevokeAPIKey(path, "kim"))
}
