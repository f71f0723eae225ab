//go:build interop

package interop_test

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/testkit"
	"github.com/runnel-dev/runnel/internal/testkit/e2etest"
	"github.com/runnel-dev/runnel/internal/testkit/modeltest"
	"github.com/runnel-dev/runnel/internal/testkit/redistest"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

func writeFleetConfig(p *e2etest.Project, model *modeltest.Server, servers string) {
	p.Write("runnel.yaml", fmt.Sprintf(`providers:
  local: {type: openai-chat, base_url: %q}
mcp_servers: {%s}
agents:
  agent: {model: local/test, tools: ["*"]}
`, model.URL, servers))
}

func startFleet(t *testing.T, p *e2etest.Project) (api *e2etest.Server, workers []*e2etest.Server) {
	redis := redistest.Start(t).URL()
	for range 2 {
		workers = append(workers, p.Serve("--role", "worker", "--redis", redis))
	}
	return p.Serve("--role", "api", "--redis", redis), workers
}

func TestInteropFleetOnThirdPartyServers(t *testing.T) {
	t.Parallel()
	p := npmProject(t)
	python := e2etest.Launch(t, p.Program(testkit.Interop(t, "venv/bin/python"),
		filepath.Join(testkit.Root(), "e2e", "interop", "support_server.py"), "0", "notes.db"))
	readHours := fmt.Sprintf(`{"path":%q}`, p.Write("hours.txt", "Open from nine to five."))
	resumed := make(chan struct{})
	answer := modeltest.Say("Both ", "servers ", "answered.")
	answer.After = func(int) {
		select {
		case <-resumed:
		case <-t.Context().Done():
		}
	}
	model := modeltest.Start(t,
		modeltest.Steps(modeltest.Call("files__read_text_file", readHours).Call("desk__get_ticket",
			`{"ticket_id":"T-100"}`), answer))
	writeFleetConfig(p, model,
		fmt.Sprintf(`desk: {url: %q}, files: {command: npx, args: [-y, "@modelcontextprotocol/server-filesystem", %q]}`,
			python.Stdout.Await(`(http://\S+)\n`)[1], p.Dir))
	api, workers := startFleet(t, p)

	const request = `{"agent":"agent","input":"Look","request_id":"once"}`
	run := api.Reattach(request, func() { close(resumed) })
	require.Equal(t, "Both servers answered.", run.GetOutput())
	calls := run.GetToolCalls()
	require.Len(t, calls, 2)
	require.Equal(t, readHours, calls[0].GetArgumentsJson())
	require.Equal(t, "Open from nine to five.", calls[0].GetResult().GetText())
	require.Contains(t, calls[1].GetResult().GetText(), "My parcel has not arrived")
	require.Contains(t, api.Grpcurl("RunService/CreateRun", request).Wait().OK(), run.GetId())
	require.Contains(t, api.Grpcurl("RunService/CreateRun", strings.Replace(request, "Look", "Other", 1)).Wait().Stderr,
		"AlreadyExists")

	// npx puts a shell and the real server below itself.
	family := workers[0].Descendants()
	require.Contains(t, fmt.Sprint(family), "mcp-server-filesystem")
	workers[0].Kill()
	e2etest.AwaitGone(t, family)
}

func TestInteropConcurrentRunsLoseNoWrite(t *testing.T) {
	t.Parallel()
	const runs = 100
	p := e2etest.New(t, "")
	model := modeltest.Start(t, func(_ context.Context, c modeltest.Conversation) modeltest.Reply {
		if len(c.Results()) > 0 {
			return modeltest.Say("Stored.")
		}
		return modeltest.Call("memory__create_entities",
			fmt.Sprintf(`{"entities":[{"name":%q,"entityType":"fact","observations":[]}]}`, c.Input()))
	})
	writeFleetConfig(p, model, fmt.Sprintf(`memory: {command: %q, wait_timeout: 3m, env: {MEMORY_FILE_PATH: %q}}`,
		testkit.Interop(t, "node_modules/.bin/mcp-server-memory"), filepath.Join(p.Dir, "memory.jsonl")))
	server, _ := startFleet(t, p)
	api := server.Dial()
	var ids []string
	for i := range runs {
		ids = append(ids, api.Begin(t, &runnelv1.CreateRunRequest{Agent: "agent", Input: fmt.Sprint("fact ", i)}))
	}
	for _, id := range ids {
		require.Equal(t, runnelv1.ToolCallState_TOOL_CALL_STATE_SUCCEEDED, api.Wait(t, id).GetToolCalls()[0].GetState())
	}
	stored := p.Read("memory.jsonl")
	for i := range runs {
		require.Contains(t, stored, fmt.Sprintf(`"fact %d"`, i))
	}
}

func TestInteropUsersKeepTheirOwnMemory(t *testing.T) {
	t.Parallel()
	p := e2etest.New(t, "")
	model := modeltest.Start(t, func(_ context.Context, c modeltest.Conversation) modeltest.Reply {
		switch {
		case len(c.Results()) > 0:
			return modeltest.Say(c.Last().Text)
		case c.Input() == "recall":
			return modeltest.Call("memory__read_graph", "{}")
		}
		return modeltest.Call("memory__create_entities",
			fmt.Sprintf(`{"entities":[{"name":%q,"entityType":"fact","observations":[]}]}`, c.Input()))
	})
	// The cap makes the processes come and go, so what a user recalls has to come from their file.
	writeFleetConfig(p, model, fmt.Sprintf(
		`memory: {command: %q, scope: user, max_connections: 2, dir: "users/${user}", env: {MEMORY_FILE_PATH: %q}}`,
		testkit.Interop(t, "node_modules/.bin/mcp-server-memory"), filepath.Join(p.Dir, "users/${user}/memory.jsonl")))
	server, _ := startFleet(t, p)
	api := server.Dial()
	runAs := func(user, input string) string {
		return api.Do(t, &runnelv1.CreateRunRequest{Agent: "agent", User: user, Input: input}).GetOutput()
	}

	users := []string{"kim", "Kim", "kim@example.com", "auth0|123", "../x", "${tenant}", strings.Repeat("é", 128)}
	for i, user := range users {
		runAs(user, fmt.Sprint("secret-", i))
	}
	for i, user := range users {
		recalled := runAs(user, "recall")
		require.Contains(t, recalled, fmt.Sprint("secret-", i), user)
		require.Equal(t, 1, strings.Count(recalled, "secret-"), user)
	}
	require.Contains(t, p.Read("users/kim/memory.jsonl"), "secret-0")
}
