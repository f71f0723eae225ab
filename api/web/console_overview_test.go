//go:build interop

package web_test

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/mark3labs/mcp-go/mcp"
	"github.com/mark3labs/mcp-go/server"
	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/app"
	"github.com/runnel-dev/runnel/internal/ledger"
	"github.com/runnel-dev/runnel/internal/service/auth"
	"github.com/runnel-dev/runnel/internal/testkit/apptest"
	"github.com/runnel-dev/runnel/internal/testkit/historytest"
	"github.com/runnel-dev/runnel/internal/testkit/modeltest"
)

// inspected is the model of testdata/console/overview.mjs. A flaky run fails at its second step, once.
func inspected() modeltest.Script {
	var hasFailed atomic.Bool
	return func(ctx context.Context, c modeltest.Conversation) modeltest.Reply {
		switch input, _, _ := strings.Cut(c.Input(), " "); {
		case input != "Flaky" && input != "Inspect":
			return stories(nil)(ctx, c)
		case len(c.Results()) == 0:
			return modeltest.Say("Looking it up.").Call("support__get_ticket", `{"ticket_id":"T-100"}`)
		case input == "Flaky" && !hasFailed.Swap(true):
			return modeltest.Fail(400, "The model had a bad day.")
		}
		return modeltest.Say("Found it.")
	}
}

// saveOldUsage stores two ranges. March 2020 has more rows than a page takes. The last 30 days have eight agents and
// two tenants, and nothing three days ago.
func saveOldUsage(t *testing.T, url string) {
	db := historytest.Open(t, url)
	save := func(tenant string, day time.Time, agents int, runs func(agent int) int64) {
		sheet := ledger.Sheet{SheetID: ledger.SheetID{Tenant: tenant, Day: ledger.Day(day), Source: "old"}}
		for i := range agents {
			n := runs(i)
			sheet.Rows = append(sheet.Rows, ledger.Row{
				Key: ledger.Key{Agent: fmt.Sprint("agent-", i), Model: fmt.Sprint("local/model-", i%2)},
				Counts: ledger.Counts{
					ledger.Runs: n, ledger.FailedRuns: n / 10,
					ledger.InputTokens: 900 * n, ledger.OutputTokens: 100 * n, ledger.Cost: 4_200_001 * n,
				},
			})
		}
		revision, err := db.UsageRevision(t.Context(), tenant)
		require.NoError(t, err)
		_, err = db.SaveSheet(t.Context(), sheet, revision)
		require.NoError(t, err)
	}
	for day := range 31 {
		save("default", time.Date(2020, time.March, 1+day, 0, 0, 0, 0, time.UTC), 330, func(int) int64 { return 10 })
		if day != 0 && day != 3 {
			runs := func(agent int) int64 { return int64((8 - agent) * (10 + (day+agent)%7*3)) }
			save([]string{"default", "acme"}[day%2], time.Now().UTC().AddDate(0, 0, -day), 8, runs)
		}
	}
	require.NoError(t, db.Close())
}

// formats has an agent for each format of request.
const formats = `  anthropic: {model: local/scripted, tools: [support], instructions: Be brief.}
  openai-chat: {model: chat/scripted, tools: [support], instructions: Be brief.}
  openai-responses: {model: responses/scripted, tools: [support], instructions: Be brief.}
  gemini: {model: google/scripted, tools: [support], instructions: Be brief.}
  converse: {model: amazon/scripted, tools: [support], instructions: Be brief.}
`

const formatProviders = `providers:
  chat: {type: openai-chat, base_url: %[1]q, api_key: unused-key}
  responses: {type: openai-responses, base_url: %[1]q, api_key: unused-key}
  google: {type: gemini, base_url: %[1]q, api_key: unused-key}
  amazon: {type: bedrock, region: eu-west-1, base_url: %[1]q, api_key: unused-key}
`

func TestInteropConsoleOverview(t *testing.T) {
	t.Parallel()
	url := historytest.SQLite(t)
	saveOldUsage(t, url)
	key, keys := withKey("admin")
	var env []string
	for _, scope := range []string{"read", "run"} {
		key, hash := auth.NewKey()
		keys = strings.Replace(keys, "[{", fmt.Sprintf("[{name: %s, hash: %q, scopes: [%[1]s]}, {", scope, hash), 1)
		env = append(env, strings.ToUpper(scope)+"_KEY="+key)
	}
	const schedules = `schedules:
  digest: {cron: 30 8 29 2 *, time_zone: Europe/Berlin, agent: support-agent, input: Write the digest.}
  report: {cron: 0 9 29 2 *, tenant: acme, agent: support-agent, input: Write the report.}
tenants:
  default: {agents: ["*"]}
  acme: {agents: [support-agent]}
`
	s := startWith(t, inspected(), teamAgents+schedules+keys, app.Options{History: url})

	many := server.NewMCPServer("many", "1")
	for i := range 400 {
		description := mcp.WithDescription(fmt.Sprint("Does job ", i, "."))
		many.AddTool(mcp.NewTool(fmt.Sprintf("tool_%03d", i), description), nil)
	}
	s.addServer(t, "many", server.NewStreamableHTTPServer(many, server.WithStateLess(true)))
	const handy = "agents:\n  handy: {model: local/scripted, tools: [many], ask: [many, '!many__tool_001']}\n"
	more := strings.NewReplacer("providers:\n", fmt.Sprintf(formatProviders, s.model.URL), "agents:\n", handy+formats)
	require.NoError(t, s.Reload(apptest.Config(t, more.Replace(s.yaml))))

	s.browse(t, "overview", key, nil, append(env, "TZ=Asia/Kolkata")...)
}
