//go:build interop && linux

// Package harness_test runs the pinned Claude Code and Codex against a scripted model.
package harness_test

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/app"
	"github.com/runnel-dev/runnel/internal/base/proc"
	"github.com/runnel-dev/runnel/internal/model"
	"github.com/runnel-dev/runnel/internal/testkit"
	"github.com/runnel-dev/runnel/internal/testkit/apptest"
	"github.com/runnel-dev/runnel/internal/testkit/modeltest"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// TestMain moves the tests into a network namespace with nothing but loopback, where the system
// allows one. There, passing also shows that the CLIs need no other address.
func TestMain(m *testing.M) {
	const inside = "RUNNEL_TEST_ISOLATED"
	isolate := []string{"unshare", "--map-root-user", "--net", "sh", "-c", `ip link set lo up && exec "$@"`, "sh"}
	probe := exec.Command(isolate[0], append(isolate[1:], "true")...)
	if os.Getenv(inside) == "" && probe.Run() == nil {
		panic(syscall.Exec(probe.Path, append(isolate, os.Args...), append(os.Environ(), inside+"=1")))
	}
	m.Run()
}

const (
	builtInLoop = "loop"
	dummyKey    = "dummy-provider-key"
	// nudge is what Claude Code adds when it takes up a conversation that ends in results.
	nudge = "Continue from where you left off."

	getTicket = `support__get_ticket {"ticket_id":"T-100"}`
	getOrder  = `support__get_order {"order_id":"O-100"}`
	saveNote  = `support__save_note {"operation_id":"note-100","ticket_id":"T-100","note":"Told the customer."}`
)

var harnesses = []string{"claude", "codex"}

// obey is a model that takes the prompt's lines as its turns: "tool arguments", joined by " & " for
// calls made together. Then it answers with the results. It keeps no state, so it repeats a call
// whenever the conversation that it gets lacks one.
func obey(_ context.Context, c modeltest.Conversation) modeltest.Reply {
	var turns, results []string
	for _, m := range c.Messages {
		switch {
		case m.Role == model.User && m.Text != nudge:
			turns = slices.DeleteFunc(strings.Split(m.Text, "\n"), func(line string) bool {
				return !strings.Contains(line, " {")
			})
			results = nil
		case m.Role == model.ToolResult:
			results = append(results, m.Text)
		case len(m.Calls) > 0 && len(turns) > 0:
			turns = turns[1:]
		}
	}
	if len(turns) == 0 {
		return modeltest.Say("Done: ", strings.Join(results, "\n"))
	}
	reply := modeltest.Say("One ", "moment.").Thinking("A tool is needed.")
	for call := range strings.SplitSeq(turns[0], " & ") {
		name, arguments, _ := strings.Cut(call, " ")
		reply = reply.Call(name, arguments)
	}
	return reply
}

// fixture is what a test of one engine needs: a model, a folder and, after startDesk, a support desk.
type fixture struct {
	*testing.T
	kind    string
	model   *modeltest.Server
	dir     string // the working directory of its CLIs, and of no other process
	servers string
	notesDB string
}

func each(t *testing.T, kinds []string, test func(*fixture)) {
	t.Helper()
	for _, kind := range kinds {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			test(&fixture{T: t, kind: kind, dir: t.TempDir()})
		})
	}
}

func (f *fixture) startDesk() {
	f.notesDB = filepath.Join(f.TempDir(), "notes.db")
	python, err := proc.Start(proc.Spec{
		Command: testkit.Interop(f, "venv/bin/python"), Env: proc.Environ(nil), Pipes: true,
		Grace: 100 * time.Millisecond,
		Args:  []string{filepath.Join(testkit.Root(), "e2e/interop/support_server.py"), "0", f.notesDB},
	})
	require.NoError(f, err)
	f.Cleanup(python.Stop)
	url, err := bufio.NewReader(python.Stdout).ReadString('\n')
	require.NoError(f, err, python.Stderr())
	f.servers = fmt.Sprintf("support: {url: %q}", strings.TrimSpace(url))
}

func (f *fixture) notes() string {
	const query = `import sqlite3, sys; print(sqlite3.connect(sys.argv[1]).execute("select operation_id, ` +
		`note from notes").fetchall())`
	rows, err := exec.Command(testkit.Interop(f, "venv/bin/python"), "-c", query, f.notesDB).Output()
	require.NoError(f, err)
	return strings.TrimSpace(string(rows))
}

// config starts the model. Agents are given as a name and more settings, as in "desk: tools: [support]".
func (f *fixture) config(script modeltest.Script, worker string, agents ...string) string {
	f.model = modeltest.Start(f, script)
	protocol := "anthropic"
	name := "claude-sonnet-5-5"
	if f.kind == "codex" {
		protocol = "openai-responses"
		name = "gpt-5.6-luna"
	}
	common := fmt.Sprintf("model: scripted/%s, models: [scripted/other], instructions: Answer ticket questions.", name)
	if f.kind != builtInLoop {
		common += fmt.Sprintf(", harness: %s, working_dir: %q", f.kind, f.dir)
	}
	yaml := fmt.Sprintf(`
providers:
  scripted: {type: %s, base_url: %q, api_key: %s, headers: {X-Team: support}}
mcp_servers: {%s}
store: {lease: 2s}
worker: {harness_commands: {claude: %q, codex: %q}, %s}
agents:
`, protocol, f.model.URL, dummyKey, f.servers, testkit.Interop(f, "node_modules/.bin/claude"),
		testkit.Interop(f, "node_modules/.bin/codex"), worker)
	for _, agent := range agents {
		name, settings, _ := strings.Cut(agent, ":")
		yaml += fmt.Sprintf("  %s: {%s, %s}\n", name, common, settings)
	}
	return yaml
}

func (f *fixture) serve(script modeltest.Script, worker string, agents ...string) *apptest.Service {
	return apptest.Start(f, f.config(script, worker, agents...), app.Options{})
}

// processes returns the /proc folders of the processes whose working directory is the fixture's.
func (f *fixture) processes() (found []string) {
	links, err := filepath.Glob("/proc/[0-9]*/cwd")
	require.NoError(f, err)
	for _, link := range links {
		dir, _ := os.Readlink(link)
		if dir == f.dir {
			found = append(found, filepath.Dir(link))
		}
	}
	return found
}

// environment returns the variables of a CLI that is running.
func (f *fixture) environment() map[string]string {
	processes := f.processes()
	require.NotEmpty(f, processes)
	return environmentOf(processes[0])
}

func environmentOf(process string) map[string]string {
	entries, _ := os.ReadFile(process + "/environ") // The process may have just ended.
	variables := map[string]string{}
	for entry := range strings.SplitSeq(strings.TrimRight(string(entries), "\x00"), "\x00") {
		name, value, _ := strings.Cut(entry, "=")
		variables[name] = value
	}
	return variables
}

func (f *fixture) awaitNoProcess() {
	f.Helper()
	testkit.Eventually(f, "the CLI and its children end", func() bool { return len(f.processes()) == 0 })
}

func (f *fixture) lastRequest() modeltest.Conversation {
	requests := f.model.Requests()
	return requests[len(requests)-1]
}

func (f *fixture) succeeded(run *runnelv1.Run) *runnelv1.Run {
	f.Helper()
	require.Equal(f, runnelv1.RunState_RUN_STATE_SUCCEEDED, run.GetState(), run.GetError())
	return run
}

func (f *fixture) approve(clients *apptest.Clients, run *runnelv1.Run) *runnelv1.Run {
	f.Helper()
	require.Equal(f, runnelv1.RunState_RUN_STATE_WAITING, run.GetState(), run.GetError())
	_, err := clients.ResolveToolCall(f.Context(), &runnelv1.ResolveToolCallRequest{
		RunId: run.GetId(), CallId: run.GetToolCalls()[len(run.GetToolCalls())-1].GetId(),
		Answer: &runnelv1.ResolveToolCallRequest_Approve_{Approve: &runnelv1.ResolveToolCallRequest_Approve{}},
	})
	require.NoError(f, err)
	clients.Events(f, run.GetId(), nil)
	return f.succeeded(clients.Wait(f, run.GetId()))
}

func runOf(agent string, lines ...string) *runnelv1.CreateRunRequest {
	return &runnelv1.CreateRunRequest{Agent: agent, Input: strings.Join(lines, "\n")}
}

// calls lists a run's calls as "STATE tool arguments".
func calls(run *runnelv1.Run) (lines []string) {
	for _, call := range run.GetToolCalls() {
		state := strings.TrimPrefix(call.GetState().String(), "TOOL_CALL_STATE_")
		lines = append(lines, state+" "+call.GetName()+" "+call.GetArgumentsJson())
	}
	return lines
}
