package ops

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"runtime"
	"testing"

	"github.com/runnel-dev/runnel/internal/app"
	"github.com/runnel-dev/runnel/internal/cli/demo/supportdesk"
	"github.com/runnel-dev/runnel/internal/model/scripted"
	"github.com/runnel-dev/runnel/internal/testkit/apptest"
	"github.com/runnel-dev/runnel/internal/testkit/modeltest"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// BenchmarkBurst has 64 clients stream runs of three model calls and two tool calls. The clients, the model and
// the MCP server are in the same process, so only the difference between its two cases means anything.
func BenchmarkBurst(b *testing.B) {
	script := modeltest.Steps(modeltest.Call("desk__get_ticket", `{"ticket_id":"T-100"}`),
		modeltest.Call("desk__get_order", `{"order_id":"O-100"}`), modeltest.Say("It has shipped."))
	yaml := fmt.Sprintf(`
providers: {test: {type: openai-chat, base_url: %q}}
mcp_servers: {desk: {url: %q}}
agents: {a: {model: test/m, tools: [desk]}}
`, serve(b, scripted.Handler{Script: script}), serve(b, supportdesk.New()))

	b.Run("plain", func(b *testing.B) {
		burst(b, apptest.Start(b, yaml, app.Options{Logs: slog.DiscardHandler}).Clients)
	})
	b.Run("key and metrics", func(b *testing.B) {
		service := apptest.Start(b, yaml+keys("default/run"), app.Options{
			HTTP: "127.0.0.1:0",
			Logs: slog.DiscardHandler,
		})
		burst(b, as(b, service.Addr, "default/run"))
	})
}

func burst(b *testing.B, c *apptest.Clients) {
	b.SetParallelism(max(64/runtime.GOMAXPROCS(0), 1))
	b.ReportAllocs()
	b.ResetTimer()
	b.RunParallel(func(pb *testing.PB) {
		for pb.Next() {
			stream, err := c.StreamRun(b.Context(), &request{Agent: "a", Input: "Where is it?"})
			var end *runnelv1.RunFinished
			for err == nil {
				var event *runnelv1.Event
				event, err = stream.Recv()
				if err == nil {
					end = event.GetRunFinished()
				}
			}
			if !errors.Is(err, io.EOF) || end.GetState() != succeeded {
				b.Error(err, end)
				return
			}
		}
	})
}
