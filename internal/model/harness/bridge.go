package harness

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/subtle"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mark3labs/mcp-go/mcp"
	"github.com/mark3labs/mcp-go/server"
	"github.com/tidwall/gjson"

	"github.com/runnel-dev/runnel/internal/model"
)

// bridge is the one address that a CLI knows. It carries nothing out: a model request waits for the
// engine to take it, and a tool call for the result of a call that the worker has on record.
type bridge struct {
	url, token string
	requests   chan *modelRequest
	listed     atomic.Bool // the CLI has read the list of tools

	server *http.Server
	callID string

	mu    sync.Mutex
	calls map[string]*heldCall // by the provider's ID
	turn  []*heldCall
	owed  int    // the results of the turn that the CLI has yet to receive
	loop  string // what the requests of the CLI's loop have in common
}

// modelRequest is a CLI's request for a turn.
type modelRequest struct {
	header http.Header
	query  string
	body   []byte
	// astray says that the CLI went on without some result, having refused or given up on the call.
	// The conversation in the body is then not the one in the log.
	astray bool
	reply  chan []byte // takes the provider's whole event stream
}

type heldCall struct {
	ready  chan struct{}
	result model.Message
}

func openBridge(tools []listedTool, callID string) (*bridge, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, fmt.Errorf("open the bridge: %w", err)
	}
	b := &bridge{
		url:      "http://" + listener.Addr().String(),
		token:    rand.Text(),
		requests: make(chan *modelRequest),
		callID:   callID,
	}

	hooks := new(server.Hooks)
	hooks.AddAfterListTools(func(context.Context, any, *mcp.ListToolsRequest, *mcp.ListToolsResult) {
		b.listed.Store(true)
	})
	toolServer := server.NewMCPServer(serverName, "1", server.WithToolCapabilities(false), server.WithHooks(hooks))
	for _, tool := range tools {
		toolServer.AddTool(tool.definition(), b.serveCall)
	}
	mux := http.NewServeMux()
	mux.Handle("POST /mcp", server.NewStreamableHTTPServer(toolServer, server.WithStateLess(true)))
	mux.HandleFunc("POST /v1/messages", b.serveModel)
	mux.HandleFunc("POST /v1/responses", b.serveModel)
	b.server = &http.Server{Handler: b.guard(http.MaxBytesHandler(mux, maxMessage)), ReadHeaderTimeout: time.Minute}
	go func() { _ = b.server.Serve(listener) }() // if it fails, the CLI does too
	return b, nil
}

func (b *bridge) close() { _ = b.server.Close() }

func (b *bridge) guard(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		token := cmp.Or(r.Header.Get("X-Api-Key"), strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "))
		if subtle.ConstantTimeCompare([]byte(token), []byte(b.token)) != 1 {
			http.Error(w, "the token is not this run's", http.StatusUnauthorized)
			return
		}
		next.ServeHTTP(w, r)
	})
}

func (b *bridge) serveModel(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		http.Error(w, err.Error(), http.StatusRequestEntityTooLarge)
		return
	}
	// A CLI may want a model for chores of its own, such as a title. The answer would pass for the agent's.
	shape := gjson.GetBytes(body, "[model,stream,tools.0.name]").Raw
	b.mu.Lock()
	b.loop = cmp.Or(b.loop, shape)
	ofLoop, astray := shape == b.loop, b.owed > 0
	b.mu.Unlock()
	if !ofLoop {
		http.Error(w, "only the agent's own turns are relayed", http.StatusBadRequest)
		return
	}

	request := &modelRequest{
		header: r.Header.Clone(), query: r.URL.RawQuery, body: body, astray: astray, reply: make(chan []byte, 1),
	}
	select {
	case b.requests <- request:
	case <-r.Context().Done():
		return
	}
	select {
	case events := <-request.reply:
		w.Header().Set("Content-Type", "text/event-stream")
		_, _ = w.Write(events) // a CLI that has gone is noticed by its exit
	case <-r.Context().Done():
	}
}

// expect names the calls of a turn, before the CLI learns of them.
func (b *bridge) expect(calls []model.Call) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.calls, b.turn, b.owed = map[string]*heldCall{}, nil, len(calls)
	for _, call := range calls {
		held := &heldCall{ready: make(chan struct{})}
		b.calls[call.ID], b.turn = held, append(b.turn, held)
	}
}

// deliver answers the expected calls, in their order, whether or not the CLI has made them yet.
func (b *bridge) deliver(results []model.Message) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for i, held := range b.turn {
		held.result = results[i]
		close(held.ready)
	}
	b.turn = nil
}

func (b *bridge) serveCall(ctx context.Context, request mcp.CallToolRequest) (*mcp.CallToolResult, error) {
	var id string
	if meta := request.Params.Meta; meta != nil {
		id, _ = meta.AdditionalFields[b.callID].(string)
	}
	b.mu.Lock()
	held := b.calls[id]
	delete(b.calls, id)
	b.mu.Unlock()
	if held == nil {
		return mcp.NewToolResultError("The model made no such call."), nil
	}
	select {
	case <-held.ready:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	b.mu.Lock()
	b.owed--
	b.mu.Unlock()

	result := mcp.NewToolResultText(held.result.Text)
	result.IsError = held.result.IsError
	for _, image := range held.result.Media {
		result.Content = append(result.Content,
			mcp.NewImageContent(base64.StdEncoding.EncodeToString(image.Data), image.Type))
	}
	return result, nil
}
