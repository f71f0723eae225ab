// Package rig surrounds real Runnel processes with all that a fault test judges them from: an MCP
// server that keeps a ledger, a strict scripted model, and clients that keep their streams.
package rig

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"

	"github.com/runnel-dev/runnel/e2e/e2etest"
	"github.com/runnel-dev/runnel/internal/app/apptest"
	"github.com/runnel-dev/runnel/internal/model/providers"
	"github.com/runnel-dev/runnel/internal/testkit"
)

// workerHeader tells the model and the ledger which worker is calling.
const workerHeader = "X-Worker"

// Impatient is the agent whose approvals time out. Each of [providers.Types] also names an agent,
// which speaks that protocol.
const Impatient = "impatient"

// Rig starts frontends and workers that share a model and a ledger.
type Rig struct {
	*e2etest.Project
	Ledger *Ledger
	// ToolLink carries every connection to the ledger.
	ToolLink *testkit.FaultProxy
}

// New serves a model and a ledger. settings is more top-level YAML.
func New(t testing.TB, model http.Handler, ledger *Ledger, settings string) *Rig {
	t.Helper()
	link, modelAddr := testkit.Proxy(t, serve(t, ledger)), serve(t, model)
	var entries, agents strings.Builder
	const tools = "tools: [ledger], ask: [" + Refund + "]"
	for _, kind := range providers.Types() {
		fmt.Fprintf(&entries, "  via-%s: {type: %[1]s, base_url: 'http://%s/v1', headers: {%s: '${WORKER}'}}\n", kind, modelAddr, workerHeader)
		fmt.Fprintf(&agents, "  %s: {model: via-%[1]s/scripted, %s}\n", kind, tools)
	}
	fmt.Fprintf(&agents, "  %s: {model: via-openai-chat/scripted, %s, ask_timeout: 3s}\n", Impatient, tools)
	config := fmt.Sprintf(`providers:
%sagents:
%smcp_servers:
  ledger:
    url: http://%s/mcp
    headers: {%s: '${WORKER}'}
    tools: {note: {operation_id_argument: operation_id}}
%s
`, &entries, &agents, link.Addr, workerHeader, settings)
	return &Rig{Project: e2etest.New(t, config), Ledger: ledger, ToolLink: link}
}

func serve(t testing.TB, handler http.Handler) (addr string) {
	server := httptest.NewServer(handler)
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	return server.Listener.Addr().String()
}

// Worker starts a worker that the model and the ledger know by name.
func (r *Rig) Worker(name, redisURL string) *e2etest.Server {
	return r.With("WORKER="+name).Serve("--role", "worker", "--redis", redisURL)
}

// WorkerOf returns the name of the worker that sent a request.
func WorkerOf(header http.Header) string { return header.Get(workerHeader) }

// Frontend is a frontend's process and a connection to it.
type Frontend struct {
	*e2etest.Server
	*apptest.Clients
}

// Frontend starts a frontend. Its connection finds it again soon after a restart. Without a URL it
// is plain `runnel serve`: a frontend, a worker and their private Redis.
func (r *Rig) Frontend(redisURL string, opts ...grpc.DialOption) Frontend {
	args := []string{"--http", "off"}
	if redisURL != "" {
		args = append(args, "--role", "api", "--redis", redisURL)
	}
	server := r.With("WORKER=all").Serve(args...)
	soon := grpc.WithConnectParams(grpc.ConnectParams{
		Backoff:           backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 1, MaxDelay: 50 * time.Millisecond},
		MinConnectTimeout: e2etest.Patience,
	})
	return Frontend{server, server.Dial(append(opts, soon)...)}
}

// Operation returns what marks one of the queue's operations in the bytes sent to Redis.
func Operation(name string) string { return "\r\n" + name + "\r\n" }
