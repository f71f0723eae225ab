//go:build linux

package wide

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/mark3labs/mcp-go/server"
	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/bench/loop"
	"github.com/runnel-dev/runnel/bench/measure"
	"github.com/runnel-dev/runnel/internal/testkit/e2etest"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// BenchmarkInterface is the support task through each way in, with one client.
func BenchmarkInterface(b *testing.B) {
	through := func(name string, do func(*rig) job) {
		b.Run(name, func(b *testing.B) {
			r := serve(b, fixture(b))
			r.time(b, single(), 1, "run", do(r))
		})
	}
	through("StreamRun", func(r *rig) job { return r.support("instant") })
	through("CreateRun+WaitRun", func(r *rig) job {
		return func(ctx context.Context, _ int) error { return answered(r.createAndWait(ctx, "instant")) }
	})
	through("HTTP", func(r *rig) job { return r.overHTTP })
	through("SSE", func(r *rig) job { return r.overSSE })
	through("form", func(r *rig) job { return r.overForm })

	commands := load{clients: 1, jobs: size(100, 2)}
	b.Run("command", func(b *testing.B) {
		r := serve(b, fixture(b))
		c := &command{project: r.front.Client()}
		r.time(b, commands, 1, "run", c.run)
		c.report(b)
	})
	b.Run("one-shot", func(b *testing.B) {
		c := &command{project: e2etest.New(b, fixture(b))}
		e2etest.Binary(b)
		commands.warmUp(b, c.run)
		reportSpread(b, "", commands.drive(b, c.run))
		c.report(b)
	})
}

// command is `runnel run`, from start to exit, for one client.
type command struct {
	project *e2etest.Project
	cpu     []time.Duration
}

func (c *command) run(context.Context, int) error {
	cmd := c.project.Command("run", "--agent", "instant", loop.Prompt)
	var stderr strings.Builder
	cmd.Stderr = &stderr
	if out, err := cmd.Output(); err != nil || string(out) != supportAnswer+"\n" {
		return fmt.Errorf("runnel run printed %q and %q (%v)", out, stderr.String(), cmd.ProcessState)
	}
	c.cpu = append(c.cpu, cmd.ProcessState.UserTime()+cmd.ProcessState.SystemTime())
	return nil
}

func (c *command) report(b *testing.B) {
	b.ReportMetric(ms(measure.Percentile(c.cpu, 50)), "command-cpu-ms")
}

// BenchmarkAdapter is the support task through each provider protocol.
func BenchmarkAdapter(b *testing.B) {
	for _, protocol := range protocols {
		b.Run(protocol, func(b *testing.B) {
			r := newModel(b, supportTask(sayAnswer)).serve(b, protocol, overStreamableHTTP(b, newDesk()))
			r.time(b, single(), 1, "run", r.support("agent"))
		})
	}
}

// BenchmarkTransport is the support task through each MCP transport, to the same server.
func BenchmarkTransport(b *testing.B) {
	through := func(name string, settings func(*testing.B) string) {
		b.Run(name, func(b *testing.B) {
			r := newModel(b, supportTask(sayAnswer)).serve(b, "openai-chat", settings(b))
			r.time(b, single(), 1, "run", r.support("agent"))

			workers, err := r.ListWorkers(b.Context(), &runnelv1.ListWorkersRequest{})
			require.NoError(b, err)
			used := workers.GetWorkers()[0].GetServers()[0]
			require.Contains(b, used.GetTransport()+"-"+used.GetProtocol(), name)
		})
	}
	through("stdio", overStdio)
	for _, revision := range []string{"2026-07-28", "2025-11-25"} {
		through("http-"+revision, func(b *testing.B) string {
			return fmt.Sprintf("%s, protocol: %q", overStreamableHTTP(b, newDesk()), revision)
		})
	}
	through("sse", func(b *testing.B) string {
		return fmt.Sprintf("url: %q", listen(b, server.NewSSEServer(newDesk()))+"/sse")
	})
}

// BenchmarkChain is the support task as a chain file. Compare it with Interface/StreamRun.
func BenchmarkChain(b *testing.B) {
	file := e2etest.New(b, "").Write("chain.json", `{"id": "support", "tasks": [
  {"id": "chat", "handler": "chat_completion", "system_instruction": "Your tools: {{toolservice:list}}.",
   "execute_config": {"tools": ["support"]},
   "transition": {"branches": [{"operator": "equals", "when": "tool_call", "goto": "call"},
                               {"operator": "default", "goto": "end"}]}},
  {"id": "call", "handler": "execute_tool_calls",
   "transition": {"branches": [{"operator": "default", "goto": "chat"}]}}]}`)
	r := serve(b, fixture(b)+fmt.Sprintf("  chained: {model: fixture/instant, chain: %q}\n", file))
	r.time(b, single(), 1, "run", r.support("chained"))
}
