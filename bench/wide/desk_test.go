//go:build linux

package wide

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/mark3labs/mcp-go/mcp"
	"github.com/mark3labs/mcp-go/server"
	"github.com/stretchr/testify/require"
)

// newDesk is an MCP server for any transport, with the fixture's two tools.
func newDesk() *server.MCPServer {
	desk := server.NewMCPServer("desk", "1", server.WithToolCapabilities(false))
	addLookup(desk, "get_ticket", "ticket_id", "T-100", `{"ticket_id":"T-100","order_id":"O-100"}`)
	addLookup(desk, "get_order", "order_id", "O-100", order)
	return desk
}

const order = `{"order_id":"O-100","status":"shipped","delivery":"tomorrow"}`

func addLookup(desk *server.MCPServer, name, argument, id, record string) {
	schema := fmt.Appendf(nil, `{"type":"object","properties":{%q:{"type":"string"}},"required":[%[1]q]}`, argument)
	desk.AddTool(mcp.NewToolWithRawSchema(name, "Look up a record.", schema),
		func(_ context.Context, call mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			if call.GetString(argument, "") != id {
				return mcp.NewToolResultError("no such record"), nil
			}
			return mcp.NewToolResultText(record), nil
		})
}

// overStreamableHTTP serves a desk, and returns the settings that reach it.
func overStreamableHTTP(b *testing.B, desk *server.MCPServer) string {
	return fmt.Sprintf("url: %q", listen(b, server.NewStreamableHTTPServer(desk))+"/mcp")
}

// overStdio returns the settings that start this program as a desk.
func overStdio(b *testing.B) string {
	self, err := os.Executable()
	require.NoError(b, err)
	return fmt.Sprintf("command: %q, args: [-desk]", self)
}

// orderHistory is the order followed by lines of JSON, so many bytes in all.
func orderHistory(bytes int) string {
	var text strings.Builder
	text.WriteString(order)
	for i := 0; text.Len() < bytes; i++ {
		fmt.Fprintf(&text, "\n"+`{"scan":%d,"depot":"D-%03d","parcel":"%08x","note":"Sorted onto belt %d"}`, i, i%977,
			uint32(i)*2654435761, i%12)
	}
	return text.String()[:bytes]
}
