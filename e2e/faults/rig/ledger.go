package rig

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/mark3labs/mcp-go/mcp"
	"github.com/mark3labs/mcp-go/server"

	"github.com/runnel-dev/runnel/mcppool"
)

// The ledger's tools, as a model names them. Each takes a key, and returns a receipt.
const (
	Look   = toolPrefix + "look"   // read-only
	Note   = toolPrefix + "note"   // safe to repeat, because Runnel gives it an operation ID
	Charge = toolPrefix + "charge" // unsafe
	Refund = toolPrefix + "refund" // unsafe, and needs approval

	toolPrefix    = "ledger__"
	receiptPrefix = "receipt-"
)

func unsafe(tool string) bool { return tool == Charge || tool == Refund }

// Arguments returns the arguments of a call about a key.
func Arguments(key string) string { return fmt.Sprintf(`{"key":%q}`, key) }

// Delivery is one call that reached the ledger. It has taken effect, whether or not its reply arrives.
type Delivery struct {
	Tool, Key, Worker string
	OperationID       string // from _meta
	OperationArgument string
	Receipt           string // unique
}

// Ledger is an MCP server that writes down every call.
type Ledger struct {
	http.Handler

	mu         sync.Mutex
	deliveries []Delivery
}

// NewLedger returns a ledger whose tools reply once work returns. ctx ends when the caller leaves.
func NewLedger(work func(ctx context.Context, d Delivery)) *Ledger {
	l, tools := new(Ledger), server.NewMCPServer("ledger", "1.0.0", server.WithToolCapabilities(false))
	for _, name := range []string{Look, Note, Charge, Refund} {
		options := []mcp.ToolOption{mcp.WithString("key", mcp.Required()), mcp.WithReadOnlyHintAnnotation(name == Look)}
		if name == Note {
			options = append(options, mcp.WithString("operation_id", mcp.Required()))
		}
		tools.AddTool(mcp.NewTool(strings.TrimPrefix(name, toolPrefix), options...), func(ctx context.Context, call mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			d := l.write(name, call)
			work(ctx, d)
			return mcp.NewToolResultText(d.Receipt), nil
		})
	}
	l.Handler = server.NewStreamableHTTPServer(tools, server.WithStateLess(true), server.WithDisableStreaming(true))
	return l
}

func (l *Ledger) write(tool string, call mcp.CallToolRequest) Delivery {
	d := Delivery{Tool: tool, Key: call.GetString("key", ""), Worker: WorkerOf(call.Header), OperationArgument: call.GetString("operation_id", "")}
	if meta := call.Params.Meta; meta != nil {
		d.OperationID, _ = meta.AdditionalFields[mcppool.MetaOperationID].(string)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	d.Receipt = fmt.Sprint(receiptPrefix, len(l.deliveries)+1)
	l.deliveries = append(l.deliveries, d)
	return d
}

// Deliveries returns all calls so far, in order of arrival.
func (l *Ledger) Deliveries() []Delivery {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.deliveries)
}
