package rig

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/mark3labs/mcp-go/mcp"
	"github.com/mark3labs/mcp-go/server"

	"github.com/runnel-dev/runnel/mcppool"
)

// The ledger's tools, as a model names them until a server is renamed. Each takes a key, and returns a receipt.
const (
	Look   = "ledger__look"   // read-only
	Note   = "ledger__note"   // safe to repeat, because Runnel gives it an operation ID
	Charge = "ledger__charge" // unsafe
	Refund = "ledger__refund" // unsafe, and needs approval
	Save   = "files__save"    // unsafe, and needs the write lock: it is on a stdio server, which only a [Load] has
)

const (
	receiptPrefix = "receipt-"
	editionHeader = "X-Edition"
)

// ownName returns a tool's name without its server's. No two of the ledger's tools have the same.
func ownName(tool string) string {
	_, name, _ := strings.Cut(tool, "__")
	return name
}

// toolOf returns the constant for a tool, whatever its server is called.
func toolOf(name string) string {
	if ownName(name) == ownName(Save) {
		return Save
	}
	return "ledger__" + ownName(name)
}

func unsafe(tool string) bool { return tool == Charge || tool == Refund || tool == Save }

// Arguments returns the arguments of a call about a key.
func Arguments(key string) string { return fmt.Sprintf(`{"key":%q}`, key) }

// Delivery is one call that reached the ledger. It has taken effect, whether or not its reply arrives.
type Delivery struct {
	Tool, Key, Worker string
	Edition           int    // the Config.Edition of the worker that made the call
	OperationID       string // from _meta
	OperationArgument string // from the argument operation_id
	Receipt           string // the call's result, which is unique
	// EndedAfter is how many calls had arrived when this one's work was done, or 0 until then.
	EndedAfter int
}

func newDelivery(tool string, call mcp.CallToolRequest) Delivery {
	d := Delivery{Tool: tool, Key: call.GetString("key", ""), OperationArgument: call.GetString("operation_id", "")}
	if meta := call.Params.Meta; meta != nil {
		d.OperationID, _ = meta.AdditionalFields[mcppool.MetaOperationID].(string)
	}
	return d
}

// Ledger is an MCP server that writes down every call.
type Ledger struct {
	http.Handler
	work func(context.Context, Delivery)

	// mu guards the fields below. It is not held during work.
	mu         sync.Mutex
	deliveries []Delivery
	byJob      map[string][]int // each job's indexes into deliveries
}

// NewLedger returns a ledger whose tools reply once work returns. ctx ends when the worker hangs up.
func NewLedger(work func(ctx context.Context, d Delivery)) *Ledger {
	l := &Ledger{work: work, byJob: map[string][]int{}}
	tools := server.NewMCPServer("ledger", "1.0.0", server.WithToolCapabilities(false))
	for _, name := range []string{Look, Note, Charge, Refund} {
		options := []mcp.ToolOption{mcp.WithString("key", mcp.Required()), mcp.WithReadOnlyHintAnnotation(name == Look)}
		if name == Note {
			options = append(options, mcp.WithString("operation_id", mcp.Required()))
		}
		tools.AddTool(mcp.NewTool(ownName(name), options...), l.handler(name))
	}
	l.Handler = server.NewStreamableHTTPServer(tools, server.WithStateLess(true), server.WithDisableStreaming(true))
	return l
}

func (l *Ledger) handler(tool string) server.ToolHandlerFunc {
	return func(ctx context.Context, call mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		d := newDelivery(tool, call)
		d.Worker = WorkerOf(call.Header)
		d.Edition, _ = strconv.Atoi(call.Header.Get(editionHeader)) // Every configuration sets a number.
		return mcp.NewToolResultText(l.deliver(ctx, d)), nil
	}
}

// deliver writes a call down, does its work and returns its receipt.
func (l *Ledger) deliver(ctx context.Context, d Delivery) (receipt string) {
	l.mu.Lock()
	index := len(l.deliveries)
	job := jobOf(d.Key)
	d.Receipt = fmt.Sprint(receiptPrefix, index+1)
	l.deliveries = append(l.deliveries, d)
	l.byJob[job] = append(l.byJob[job], index)
	l.mu.Unlock()

	l.work(ctx, d)

	l.mu.Lock()
	defer l.mu.Unlock()
	l.deliveries[index].EndedAfter = len(l.deliveries)
	return d.Receipt
}

// Deliveries returns all calls so far, in order of arrival.
func (l *Ledger) Deliveries() []Delivery {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.deliveries)
}

// of returns one job's calls so far.
func (l *Ledger) of(job string) (deliveries []Delivery) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, index := range l.byJob[job] {
		deliveries = append(deliveries, l.deliveries[index])
	}
	return deliveries
}
