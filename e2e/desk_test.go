package e2e_test

import (
	"context"
	"fmt"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/runnel-dev/runnel/internal/cli/demo/supportdesk"
	"github.com/runnel-dev/runnel/internal/testkit/e2etest"
	"github.com/runnel-dev/runnel/internal/testkit/modeltest"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// testBinary is this program, which is a stdio MCP server when BE_SUPPORT_DESK is set.
var testBinary, _ = os.Executable()

func init() {
	if os.Getenv("BE_SUPPORT_DESK") != "" {
		_ = supportdesk.New().ServeStdio(context.Background(), os.Stdin, os.Stdout)
		os.Exit(0)
	}
}

// stdioDesk returns the settings, in YAML, that start testBinary as an MCP server.
func stdioDesk() string {
	return fmt.Sprintf("{command: %q, env: {BE_SUPPORT_DESK: 'yes'}}", testBinary)
}

// desk is a project with a support desk and one agent, "support", whose notes need approval.
type desk struct {
	*e2etest.Project
	*supportdesk.Desk
	model *modeltest.Server
}

func newDesk(t *testing.T, script modeltest.Script) *desk {
	t.Helper()
	d := &desk{Desk: supportdesk.New(), model: modeltest.Start(t, script)}
	server := httptest.NewServer(d.Desk)
	t.Cleanup(server.Close)
	d.Project = e2etest.New(t, fmt.Sprintf(`providers:
  local: {type: openai-chat, base_url: %q}
mcp_servers:
  desk:
    url: %s
    tools: {save_note: {operation_id_argument: operation_id}}
agents:
  support:
    model: local/test
    tools: ["*"]
    ask: [desk__save_note]
`, d.model.URL, server.URL))
	return d
}

// edit replaces text in the configuration.
func (d *desk) edit(old, with string) {
	d.Write("runnel.yaml", strings.Replace(d.Read("runnel.yaml"), old, with, 1))
}

func (d *desk) addServer(entry string) { d.edit("mcp_servers:\n", "mcp_servers:\n  "+entry+"\n") }

func (d *desk) serve() *e2etest.Server { return d.Serve("--redis", "memory") }

var (
	getTicket = modeltest.Call("desk__get_ticket", `{"ticket_id":"T-100"}`)
	saveNote  = modeltest.Call("desk__save_note", `{"ticket_id":"T-100","note":"Called back."}`)
)

// echo answers with its input.
func echo(_ context.Context, c modeltest.Conversation) modeltest.Reply {
	return modeltest.Say(c.Input())
}

// reporting is a script whose first turn makes the calls, and whose second lists their results.
func reporting(calls modeltest.Reply) modeltest.Script {
	return func(_ context.Context, c modeltest.Conversation) modeltest.Reply {
		if len(c.Results()) == 0 {
			return calls
		}
		reply := modeltest.Say("Results:")
		for _, result := range c.Results() {
			reply.Chunks = append(reply.Chunks, " "+result.Text)
		}
		return reply
	}
}

// gate pauses the model's replies after their first chunk, until the test opens it.
type gate struct {
	reached chan struct{} // receives once for each reply that is paused
	open    func()
	opened  chan struct{}
}

func newGate() *gate {
	g := &gate{reached: make(chan struct{}, 100), opened: make(chan struct{})}
	g.open = sync.OnceFunc(func() { close(g.opened) })
	return g
}

// pausing returns the script with each reply that has several chunks paused at the gate.
func (g *gate) pausing(script modeltest.Script) modeltest.Script {
	return func(ctx context.Context, c modeltest.Conversation) modeltest.Reply {
		reply := script(ctx, c)
		reply.After = func(i int) {
			if i == 0 && len(reply.Chunks) > 1 {
				g.reached <- struct{}{}
				select {
				case <-g.opened:
				case <-ctx.Done():
				}
			}
		}
		return reply
	}
}

func runsIn(t *testing.T, result e2etest.Result) []*runnelv1.Run {
	t.Helper()
	return e2etest.Decode[runnelv1.Run](t, result.OK())
}

// detach starts a run and returns its ID.
func detach(server *e2etest.Server, args ...string) string {
	return strings.TrimSpace(server.Run(append([]string{"run", "--detach"}, args...)...).OK())
}
