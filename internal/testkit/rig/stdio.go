package rig

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"log"
	"net/http"
	"os"

	"github.com/mark3labs/mcp-go/mcp"
	"github.com/mark3labs/mcp-go/server"
)

// stdioArgument makes a test binary the ledger's stdio server.
const stdioArgument = "be-stdio-server"

// ServeStdioIfChild runs the ledger's stdio server, and never returns, if a worker has started this test binary
// for that. The TestMain of a package that uses a [Load] must call it first.
func ServeStdioIfChild() {
	if len(os.Args) != 3 || os.Args[1] != stdioArgument {
		return
	}
	tools := server.NewMCPServer("files", "1.0.0", server.WithToolCapabilities(false))
	schema := json.RawMessage(`{"type": "object", "required": ["key"], "properties":
		{"key": {"type": "string"}, "worker": {"type": "string"}, "edition": {"type": "integer"}}}`)
	// The tool is made from a raw schema so that it has no annotations, and so counts as unsafe.
	tools.AddTool(mcp.NewToolWithRawSchema(ownName(Save), "", schema), forwardTo(os.Args[2]))
	if err := server.ServeStdio(tools); err != nil {
		log.Fatal(err)
	}
	os.Exit(0)
}

// forwardTo returns a tool that has the ledger, in the test's process, write each call down and do its work.
func forwardTo(url string) server.ToolHandlerFunc {
	return func(ctx context.Context, call mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		d := newDelivery(Save, call)
		d.Worker = call.GetString("worker", "")
		d.Edition = call.GetInt("edition", 0)
		body, _ := json.Marshal(d) // A Delivery always encodes.
		request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(body))
		if err != nil {
			return nil, err
		}
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			return nil, err
		}
		defer response.Body.Close()
		receipt, err := io.ReadAll(response.Body)
		return mcp.NewToolResultText(string(receipt)), err
	}
}

// takeForwarded is the other end of forwardTo.
func (l *Ledger) takeForwarded(w http.ResponseWriter, r *http.Request) {
	var d Delivery
	if err := json.NewDecoder(r.Body).Decode(&d); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	_, _ = io.WriteString(w, l.deliver(r.Context(), d)) // The stdio server may have been killed.
}
