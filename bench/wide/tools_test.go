//go:build linux

package wide

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/mark3labs/mcp-go/mcp"
	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/model/scripted"
	"github.com/runnel-dev/runnel/internal/testkit"
	"github.com/runnel-dev/runnel/mcppool"
)

// BenchmarkTools is the support task with many tools on offer: its own two, and the rest as published
// servers list them. The desk offers those in their servers' place, so that none can be called.
// Schemas are adapted to a protocol once, which only the first run pays for.
func BenchmarkTools(b *testing.B) {
	published := publishedTools(b)
	for _, protocol := range protocols {
		b.Run(protocol, func(b *testing.B) {
			pair(b, 13, 128, func(b *testing.B, tools int) {
				desk := newDesk()
				for _, tool := range spread(b, published, tools-len(desk.ListTools())) {
					desk.AddTool(mcp.NewToolWithRawSchema(tool.Tool, tool.Description, tool.Schema), refuseCall)
				}
				r := newModel(b, supportTask(func(ctx context.Context, c scripted.Conversation) scripted.Reply {
					if len(c.Tools) != tools {
						return refuse("%d of %d tools were offered", len(c.Tools), tools)
					}
					return sayAnswer(ctx, c)
				})).serve(b, protocol, overStreamableHTTP(b, desk))
				first := r.cost(b, repeats(1), r.support("agent"))
				r.time(b, repeats(100), 1, "run", r.support("agent"))
				b.ReportMetric(ms(first.cpu), "first-run-cpu-ms")
			})
		})
	}
}

func refuseCall(context.Context, mcp.CallToolRequest) (*mcp.CallToolResult, error) {
	return mcp.NewToolResultError("not part of the task"), nil
}

// spread picks tools at even intervals, so that a few are a fair sample of all the servers'.
func spread(b *testing.B, tools []mcppool.Tool, count int) []mcppool.Tool {
	require.GreaterOrEqual(b, len(tools), count, "the published servers have too few tools")
	picked := make([]mcppool.Tool, count)
	for i := range picked {
		picked[i] = tools[i*len(tools)/count]
	}
	return picked
}

// publishedTools installs the servers pinned in testdata/servers, lists their tools and stops them.
func publishedTools(b *testing.B) []mcppool.Tool {
	dir := b.TempDir()
	require.NoError(b, os.CopyFS(dir, os.DirFS("testdata/servers")))
	install := exec.CommandContext(b.Context(), testkit.Need(b, "npm"), "ci", "--ignore-scripts", "--prefer-offline",
		"--no-audit", "--no-fund")
	install.Dir = dir
	output, err := install.CombinedOutput()
	require.NoError(b, err, "%s", output)

	server := func(program string, args ...string) mcppool.Server {
		return mcppool.Server{
			Name: program, Command: filepath.Join(dir, "node_modules", ".bin", program), Args: args, Dir: dir,
		}
	}
	pool, err := mcppool.New([]mcppool.Server{
		server("mcp-server-chart"), server("mcp-server-everything"), server("mcp-server-filesystem", dir),
		server("mcp-server-github"),
		server("mcp-server-memory"), server("notion-mcp-server"), server("playwright-mcp"),
	})
	require.NoError(b, err)
	defer pool.Close()
	tools, err := pool.Tools(b.Context())
	require.NoError(b, err)
	return tools
}
