// Package supportdesk is the example MCP server: one ticket, its order, and notes
// that are saved once per operation ID. The demo, the examples and tests share it.
package supportdesk

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync"

	"github.com/mark3labs/mcp-go/mcp"
	"github.com/mark3labs/mcp-go/server"
)

// Note is an internal remark on a ticket.
type Note struct {
	OperationID string `json:"operation_id"`
	TicketID    string `json:"ticket_id"`
	Note        string `json:"note"`
}

type ticket struct {
	TicketID string `json:"ticket_id"`
	OrderID  string `json:"order_id"`
	Subject  string `json:"subject"`
}

type order struct {
	OrderID  string `json:"order_id"`
	Status   string `json:"status"`
	Delivery string `json:"delivery"`
}

var (
	tickets = map[string]ticket{"T-100": {"T-100", "O-100", "My parcel has not arrived"}}
	orders  = map[string]order{"O-100": {"O-100", "shipped", "tomorrow"}}
)

// Desk serves MCP over streamable HTTP, on whichever path it is mounted. Notes live in memory.
type Desk struct {
	http.Handler
	server *server.MCPServer

	mu          sync.Mutex // guards notes and byOperation
	notes       []Note
	byOperation map[string]Note
}

// New returns a desk with no notes.
func New() *Desk {
	d := &Desk{
		server: server.NewMCPServer("support-desk", "1.0.0", server.WithToolCapabilities(false),
			server.WithInputSchemaValidation()),
		byOperation: map[string]Note{},
	}
	d.Handler = server.NewStreamableHTTPServer(d.server, server.WithStateLess(true), server.WithDisableStreaming(true))

	ticketID := text("ticket_id", "The ticket's ID, such as T-100.")
	d.server.AddTool(tool("get_ticket", "Look up a support ticket and the order it is about.", true, ticketID),
		handler(func(t ticket) (ticket, error) { return find(tickets, "ticket", t.TicketID) }))
	d.server.AddTool(tool("get_order", "Look up an order's status and delivery date.", true,
		text("order_id", "The order's ID, as given on a ticket.")),
		handler(func(o order) (order, error) { return find(orders, "order", o.OrderID) }))
	// save_note is not marked idempotent, because repeating it is safe only with the same operation ID.
	d.server.AddTool(tool("save_note", "Add an internal note to a ticket.", false,
		text("operation_id", "Names this change. Sending the same one again saves nothing new."),
		ticketID, text("note", "The note's text.")),
		handler(d.saveNote))
	return d
}

// ServeStdio serves MCP on a pair of streams until in or ctx ends.
func (d *Desk) ServeStdio(ctx context.Context, in io.Reader, out io.Writer) error {
	return server.NewStdioServer(d.server).Listen(ctx, in, out)
}

// Notes returns the saved notes, oldest first.
func (d *Desk) Notes() []Note {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Clone(d.notes)
}

func (d *Desk) saveNote(note Note) (Note, error) {
	if _, err := find(tickets, "ticket", note.TicketID); err != nil {
		return Note{}, err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	saved, ok := d.byOperation[note.OperationID]
	switch {
	case !ok:
		d.byOperation[note.OperationID] = note
		d.notes = append(d.notes, note)
	case saved != note:
		return Note{}, fmt.Errorf("conflict: operation %q already saved a different note", note.OperationID)
	}
	return note, nil
}

func find[T any](records map[string]T, kind, id string) (T, error) {
	record, ok := records[id]
	if !ok {
		return record, fmt.Errorf("there is no %s %q", kind, id)
	}
	return record, nil
}

func tool(name, description string, readOnly bool, arguments ...mcp.ToolOption) mcp.Tool {
	return mcp.NewTool(name, append(arguments,
		mcp.WithDescription(description),
		mcp.WithReadOnlyHintAnnotation(readOnly),
		mcp.WithDestructiveHintAnnotation(false),
		mcp.WithOpenWorldHintAnnotation(false),
	)...)
}

func text(name, description string) mcp.ToolOption {
	return mcp.WithString(name, mcp.Required(), mcp.MinLength(1), mcp.Description(description))
}

// handler answers with fn's record as JSON text, or with its error as a tool error that the model can read.
func handler[T any](fn func(T) (T, error)) server.ToolHandlerFunc {
	return mcp.NewTypedToolHandler(
		func(_ context.Context, _ mcp.CallToolRequest, arguments T) (*mcp.CallToolResult, error) {
			record, err := fn(arguments)
			if err != nil {
				return mcp.NewToolResultError(err.Error()), nil
			}
			data, err := json.Marshal(record)
			return mcp.NewToolResultText(string(data)), err
		})
}
