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

// bridge is the HTTP server that a CLI takes for its model API and its MCP server. It calls no model and no tool
// itself. A model request waits until the engine relays it, and a tool call waits until the engine delivers the
// result that the worker has recorded.
type bridge struct {
	url, token string
	requests   chan *modelRequest
	listed     atomic.Bool // the CLI has read the list of tools

	server *http.Server
	callID string // see [cli.callID]

	mu    sync.Mutex              // guards the fields below
	calls map[string]*pendingCall // the calls that the CLI has yet to make, by the provider's ID
	turn  []*pendingCall          // the latest turn's calls in order, until their results are delivered
	owed  int                     // how many of that turn's results the CLI has yet to receive
	shape string                  // the model, stream flag and first tool of the CLI's first model request
}

// modelRequest is a CLI's request for a turn.
type modelRequest struct {
	header http.Header
	query  string
	body   []byte
	// lacksResult says that the CLI went on without one of the worker's results, because it refused the call or
	// gave up on it. The conversation in the body then differs from the one in the run's log.
	lacksResult bool
	reply       chan []byte // takes the provider's whole event stream
}

// pendingCall is a call that the model has made and the worker is running.
type pendingCall struct {
	ready  chan struct{} // closed once result is set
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
	go func() { _ = b.server.Serve(listener) }() // a failure shows as that of the CLI, which cannot connect
	return b, nil
}

func (b *bridge) close() { _ = b.server.Close() }

// guard refuses requests without the bridge's token, which only its own CLI has.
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
	// A CLI may call a model for a task of its own, such as making up a title, and that reply would be taken for
	// the agent's. Such a request differs from the first one in its model or its tools, and is refused.
	shape := gjson.GetBytes(body, "[model,stream,tools.0.name]").Raw
	b.mu.Lock()
	b.shape = cmp.Or(b.shape, shape)
	isAgentTurn := shape == b.shape
	lacksResult := b.owed > 0
	b.mu.Unlock()
	if !isAgentTurn {
		http.Error(w, "only the agent's own turns are relayed", http.StatusBadRequest)
		return
	}

	request := &modelRequest{
		header:      r.Header.Clone(),
		query:       r.URL.RawQuery,
		body:        body,
		lacksResult: lacksResult,
		reply:       make(chan []byte, 1),
	}
	select {
	case b.requests <- request:
	case <-r.Context().Done():
		return
	}
	select {
	case events := <-request.reply:
		w.Header().Set("Content-Type", "text/event-stream")
		_, _ = w.Write(events) // if the CLI has gone, its exit reports that
	case <-r.Context().Done():
	}
}

// expect registers the calls of a turn. It must be called before the CLI gets the turn.
func (b *bridge) expect(calls []model.Call) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.calls = map[string]*pendingCall{}
	b.turn = nil
	b.owed = len(calls)
	for _, call := range calls {
		pending := &pendingCall{ready: make(chan struct{})}
		b.calls[call.ID] = pending
		b.turn = append(b.turn, pending)
	}
}

// deliver answers the expected calls, in their order, whether or not the CLI has made them yet.
func (b *bridge) deliver(results []model.Message) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for i, pending := range b.turn {
		pending.result = results[i]
		close(pending.ready)
	}
	b.turn = nil
}

// serveCall answers an MCP call with the worker's result. Only an expected call gets one, and only once.
func (b *bridge) serveCall(ctx context.Context, request mcp.CallToolRequest) (*mcp.CallToolResult, error) {
	var id string
	if meta := request.Params.Meta; meta != nil {
		id, _ = meta.AdditionalFields[b.callID].(string)
	}
	b.mu.Lock()
	pending := b.calls[id]
	delete(b.calls, id)
	b.mu.Unlock()
	if pending == nil {
		return mcp.NewToolResultError("The model made no such call."), nil
	}
	select {
	case <-pending.ready:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	b.mu.Lock()
	b.owed--
	b.mu.Unlock()

	result := mcp.NewToolResultText(pending.result.Text)
	result.IsError = pending.result.IsError
	for _, image := range pending.result.Media {
		result.Content = append(result.Content,
			mcp.NewImageContent(base64.StdEncoding.EncodeToString(image.Data), image.Type))
	}
	return result, nil
}
