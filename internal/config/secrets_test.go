package config

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/base/secret"
)

const token = "9fQ2xLm8Zt4Rb7Kc1Vd6"

// Each case is a variable's value with its secret parts between « and ».
func TestSecretsAmongVariables(t *testing.T) {
	t.Parallel()
	for _, c := range []string{
		"NODE_ENV=production", "MODE=read-only", "LEVEL=verbose,warnings", "AWS_REGION=ap-southeast-1",
		"SINCE=2026-01-02",
		"MEMORY_FILE_PATH=/var/lib/memory.json", "DATA=/tmp/TestRun1234567890/001", "PWD=/home/someone/project",
		"GOOGLE_APPLICATION_CREDENTIALS=/etc/keys/service-account.json", "TOKEN_FILE=token.json",
		"AUTH_MODE=interactive",
		"API=https://api.example.com/v1/projects?state=production", "TOKEN_URL=https://id.example.com/oauth/token",
		"PACKAGE=https://example.com:8443/scope/@name", "UPSTREAM=db.internal.example.com:5432",
		"OWNER=someone@example.com",
		"MODEL=claude-sonnet-4-5-20250929", "WORKSPACE_ID=0b9f6c1e-7c3a-4c57-9a39-5f1d2e8b7a64", "MAX_TOKENS=10000000",
		"JIRA_PROJECT_KEY=PLATFORM", "OPENAI_API_KEY=not-needed", "API_KEY=sk-no-key-required",
		"GREETING=Hello dear customers",
		"DATABASE_URL=postgres://postgres:postgres@localhost/app", "KEYBOARD=international", "EMPTY=",

		"DB_PASSWORD=«swordfish»", "PGPASSWORD=«swordfish»", "MYSQL_PWD=«swordfish»", "apiKey=«swordfish»",
		"CANARY=«tweetybird»",
		"PASSPHRASE=«two plain words»", "PIN_SECRET=«012345678»", "API=https://example.com/?sig=«sword%2ffish»",
		"FOO=«" + token + "»", "FOO=«correct-horse-battery»",
		"FOO=«canary-value»", "FOO=«0b9f6c1e-7c3a-4c57-9a39-5f1d2e8b7a64»", "FOO=«p4ss!word»",
		"MODEL=«sk-abcdefghijklmnop»",
		"AWS_SECRET_ACCESS_KEY=«/JalrXUtnFEMI7K7MDENG/bPxRfiCY3X4MPL9KEY»", "SESSION_ID=«swordfish»",
		"DATABASE_URL=postgres://app:«swordfish»@db/app", "DATABASE_URL=postgres://app:«sword%40fish»@db/app",
		"DATABASE_URL=postgres://app:«sw#rd/fi%sh»@db/app", "DSN=app:«swordfish»@tcp(db)/app",
		"CONN=host=db password=«swordfish» sslmode=disable",
		"HOOK_URL=https://hooks.example.com/services/«" + token + "»",
		"API=https://example.com/mcp?api_key=«swordfish»&view=compact", "OPTIONS=--verbose --token «swordfish»",
		`HEADERS={"Authorization":"«Bearer swordfish»","Notion-Version":"2022-06-28"}`,
	} {
		name, marked, _ := strings.Cut(c, "=")
		value := strings.NewReplacer("«", "", "»", "").Replace(marked)
		for before, rest, ok := strings.Cut(marked, "«"); ok; before, rest, ok = strings.Cut(marked, "«") {
			_, after, _ := strings.Cut(rest, "»")
			marked = before + secret.Mask + after
		}
		for _, entry := range []string{
			fmt.Sprintf("env: {%s: %q}", name, value), fmt.Sprintf(`args: ["${%s}"]`, name),
		} {
			config := mustLoad(t, "mcp_servers: {s: {command: x, "+entry+"}}", env{name: value}, NeedAll)
			if got := secret.New(config.Secrets()...).String(value); got != marked {
				t.Errorf("%s: got %s, want %s", entry, got, marked)
			}
		}
	}
}

const guarded = `
providers:
  local: {type: openai-chat, api_key: not-needed, headers: {Accept: application/json, X-Api-Key: secret01}}
mcp_servers:
  web:
    url: https://example.com/sse?key=secret02
    headers: {Authorization: "Bearer ${WEB}", X-Team: support-desk, X-Key: "secret04${tenant}"}
    oauth: {client_id: runnel-client, client_secret: secret05}
    inject: {workspace: engineering, auth: {token: secret06}, limit: 10}
  cli:
    command: npx
    args: [-y, server-filesystem, --api-key, secret07, --token=secret08, "Authorization: Bearer secret09",
      --password, pw1, "${CLI_KEY:-secret10}"]
    env: {HOME: "${HOME}", API_KEY: secret11}
    spares: 2
`

func TestSecretsByPlace(t *testing.T) {
	t.Parallel()
	redactor := secret.New(mustLoad(t, guarded, env{"WEB": "secret03", "HOME": "/home/someone"}, NeedAll).Secrets()...)
	for i := 1; i <= 11; i++ {
		require.Equal(t, secret.Mask, redactor.String(fmt.Sprintf("secret%02d", i)), i)
	}
	plain := "not-needed application/json support-desk runnel-client engineering server-filesystem /home/someone " +
		"https://example.com/sse"
	require.Equal(t, plain, redactor.String(plain))
}

func TestServerViews(t *testing.T) {
	t.Parallel()
	views := mustLoad(t, guarded, env{"WEB": "secret03", "CLI_KEY": "secret12"}, NeedNone).ServerViews()
	require.Equal(t, []string{"web", "sse", "https://example.com/sse?key=[runnel:redacted]"}, []string{
		views[0].Name, views[0].Transport, views[0].Target,
	})
	require.JSONEq(t, `{
		"url": "https://example.com/sse?key=[runnel:redacted]",
		"headers": {"Authorization": "Bearer ${WEB}", "X-Team": "[runnel:redacted]", "X-Key": "[runnel:redacted]"},
		"oauth": {"client_id": "runnel-client", "client_secret": "[runnel:redacted]"},
		"inject": {"workspace": "[runnel:redacted]", "auth": {"token": "[runnel:redacted]"},
			"limit": "[runnel:redacted]"}
	}`, string(views[0].Settings))
	require.Equal(t,
		"npx -y server-filesystem --api-key [runnel:redacted] --token=[runnel:redacted] Authorization: "+
			"[runnel:redacted] --password [runnel:redacted] ${CLI_KEY:-[runnel:redacted]}", views[1].Target)
	shown, err := json.Marshal(views)
	require.NoError(t, err)
	require.NotRegexp(t, `secret\d|pw1`, string(shown))
	require.Contains(t, string(shown), `"spares":2`)
}
