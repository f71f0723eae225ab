package e2e_test

import (
	"context"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/mark3labs/mcp-go/mcp"
	mcpserver "github.com/mark3labs/mcp-go/server"
	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/testkit"
	"github.com/runnel-dev/runnel/internal/testkit/e2etest"
	"github.com/runnel-dev/runnel/internal/testkit/modeltest"
	"github.com/runnel-dev/runnel/internal/testkit/redistest"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

func TestFleetWithGrpcurl(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t).URL()
	gate := newGate()
	d := newDesk(t, gate.pausing(modeltest.Steps(getTicket, modeltest.Say("It ", "ships ", "tomorrow."))))
	api := d.Serve("--role", "api", "--redis", redis)
	d.Serve("--role", "worker", "--redis", redis)
	require.Empty(t, d.With("RUNNEL_REDIS="+redis).Serve("--role", "worker").HTTPAddr)
	require.Len(t, e2etest.Decode[runnelv1.Worker](t, api.Run("workers", "--json").OK()), 2)

	const request = `{"agent":"support","input":"When?","request_id":"once"}`
	run := api.Reattach(request, gate.open)
	require.Equal(t, "It ships tomorrow.", run.GetOutput())
	require.Len(t, run.GetToolCalls(), 1)
	call := run.GetToolCalls()[0]
	require.Equal(t, runnelv1.ToolCallState_TOOL_CALL_STATE_SUCCEEDED, call.GetState())
	require.Equal(t, `{"ticket_id":"T-100"}`, call.GetArgumentsJson())
	require.Contains(t, call.GetResult().GetText(), "My parcel has not arrived")

	require.Equal(t, run.GetId(), runsIn(t, api.Grpcurl("RunService/CreateRun", request).Wait())[0].GetId())
	require.Len(t, runsIn(t, api.Run("runs", "list", "--json")), 1)

	for _, bad := range [][4]string{
		{"CreateRun", `{"agent":"support","input":"Other","request_id":"once"}`, "AlreadyExists", "request_id"},
		{"CreateRun", `{"agent":"nobody","input":"Hi"}`, "NotFound", "agent"},
		{"CreateRun", `{"agent":"support","input":""}`, "InvalidArgument", "input"},
		{"WatchRun", `{"run_id":"` + run.GetId() + `","after_sequence":-1}`, "InvalidArgument", "after_sequence"},
		{"WatchRun", `{"run_id":"` + run.GetId() + `","after_sequence":999}`, "OutOfRange", "after_sequence"},
		{"GetRun", `{"run_id":"nonsense"}`, "NotFound", "run_id"},
		{"ListRuns", `{"page_token":"nonsense"}`, "InvalidArgument", "page_token"},
	} {
		refusal := api.Grpcurl("RunService/"+bad[0], bad[1]).Wait().Stderr
		require.Contains(t, refusal, "Code: "+bad[2]+"\n  Message: "+bad[3]+": ")
	}
}

func TestPrivateRedisKeepsDataAndLeavesNoOrphan(t *testing.T) {
	t.Parallel()
	testkit.Need(t, "redis-server")
	d := newDesk(t, echo)
	d.addServer("child: " + stdioDesk())
	server := d.Serve()
	require.Equal(t, "*\n", d.Read(".runnel/.gitignore"))
	d.Run("serve", "--listen", d.FreeAddr(), "--http", "off").Fails(1, "in use", "--data-dir")

	for i, word := range []string{"one", "two"} {
		require.Equal(t, word+"\n", server.Run("run", "--session", "s", word).OK())
		family := server.Descendants()
		require.True(t,
			slices.ContainsFunc(family, func(r e2etest.Relative) bool {
				return strings.Contains(r.Command, "redis-server")
			}), family)
		if i == 0 {
			server.Stop().OK()
			require.Empty(t, e2etest.Survivors(t, family))
		} else {
			server.Kill()
			e2etest.AwaitGone(t, family)
		}
		server.Restart()
	}
	// The server is restarted at once, as a supervisor would do, while the old Redis is still exiting.
	require.Equal(t, "three\n", server.Run("run", "--session", "s", "three").OK())
	server.Restart()
	require.Equal(t, 2*3, strings.Count(server.Run("sessions", "messages", "s", "--json").OK(), "\n"))
	server.Stop().OK()
}

func TestServeRefusesToStart(t *testing.T) {
	t.Parallel()
	p := e2etest.New(t, "")
	serve := func(p *e2etest.Project, args ...string) e2etest.Result {
		return p.Run(append([]string{"serve", "--listen", p.FreeAddr(), "--http", "off"}, args...)...)
	}
	serve(p).Fails(1, "runnel init")
	for config, want := range map[string][]string{
		"agents:\n  a:\n    mdel: openai/x\n": {
			"runnel.yaml:3", `did you mean "model"`,
		},
		"agents:\n  a:\n    model: opnai/x\n": {
			"runnel.yaml:3", `did you mean "openai"`,
		},
		"mcp_servers:\n  files: {command: '${NO_SUCH_THING}'}\n": {"runnel.yaml:2",
			"NO_SUCH_THING"},
		"mcp_servers:\n  files: {command: x}\nagents:\n  a: {model: openai/x, tools: [file]}\n": {
			"runnel.yaml:4", `did you mean "files"`,
		},
	} {
		p.Write("runnel.yaml", config)
		serve(p).Fails(1, want...)
		p.Run("check").Fails(1, want...)
	}
	p.Write("runnel.yaml", "agents: {}")
	serve(p, "--listen", "0.0.0.0:0").Fails(1, "--listen", "loopback only")
	serve(p, "--http", ":0").Fails(1, "--http", "loopback only")
	serve(p, "--role", "api").Fails(1, "needs --redis URL")
	serve(p, "--role", "boss").Fails(2, "all, api, worker")
	require.NoDirExists(t, filepath.Join(p.Dir, ".runnel"))
	serve(p.With("PATH=")).Fails(1, "--redis memory")
}

func TestFrontendNeedsNoProviderKeys(t *testing.T) {
	t.Parallel()
	d := newDesk(t, echo)
	d.edit("type: openai-chat", "type: openai-chat, api_key: '${ONLY_ON_WORKERS}'")
	redis := redistest.Start(t).URL()
	d.Run("serve", "--role", "worker", "--redis", redis).Fails(1, "ONLY_ON_WORKERS")
	waiting := d.Serve("--role", "api", "--redis", redis).Client().Start("run", "Anyone?")
	waiting.Stderr.Await("queued: it waits for a worker")
	d.With("ONLY_ON_WORKERS=key").Serve("--role", "worker", "--redis", redis)
	require.Equal(t, "Anyone?\n", waiting.Wait().OK())
}

func TestReloadKeepsRunsAndRefusesBadFiles(t *testing.T) {
	t.Parallel()
	gate := newGate()
	d := newDesk(t, gate.pausing(modeltest.Steps(modeltest.Say("Still ", "here."))))
	server := d.serve()
	running := server.Client().Start("run", "Hi")
	<-gate.reached

	d.Run("mcp", "add", "more", "--env", "BE_SUPPORT_DESK=yes", "--", testBinary).OK()
	d.edit("agents:\n", "agents:\n  second: {model: local/test, tools: [more]}\n")
	require.True(t, server.Reload())
	d.edit("agents:", "agnets:")
	require.False(t, server.Reload())
	require.Contains(t, server.Stderr.String(), "agnets")

	gate.open()
	require.Equal(t, "Still here.\n", running.Wait().OK())
	require.Regexp(t, `second +local/test +more`, server.Run("agents").OK())
	require.Contains(t, server.Run("mcp", "tools", "--agent", "second").OK(), "more__get_ticket")
	server.Run("run", "Hi").Fails(2, "choose with --agent: second, support")
}

// serveTool serves one MCP tool, and returns an entry of mcp_servers that calls it "extra__tool".
func serveTool(t *testing.T, handle mcpserver.ToolHandlerFunc) string {
	s := mcpserver.NewMCPServer("extra", "1", mcpserver.WithElicitation())
	s.AddTool(mcp.NewTool("tool"), handle)
	server := httptest.NewServer(mcpserver.NewStreamableHTTPServer(s))
	t.Cleanup(server.Close)
	return "extra: {url: " + server.URL + "}"
}

func TestSecondSignalHurriesTheDrain(t *testing.T) {
	t.Parallel()
	d := newDesk(t, reporting(modeltest.Call("extra__tool", "{}")))
	called := make(chan struct{})
	d.edit("agents:", "worker: {drain_timeout: 1h}\nagents:")
	d.addServer(serveTool(t, func(context.Context, mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		close(called)
		<-t.Context().Done()
		return nil, t.Context().Err()
	}))
	server := d.serve()
	detach(server, "Go")
	<-called
	server.Signal(syscall.SIGTERM)
	server.Stderr.Await(`"msg":"stopping`)
	require.NotContains(t, server.Stderr.String(), `"stopped"`)
	server.Stop().OK()
}
