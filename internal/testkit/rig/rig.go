// Package rig puts real Runnel processes between parts that record what they see, so that a test can cause faults
// and then check that Runnel kept its guarantees.
//
// The [Ledger] is an MCP server that records every call. The model is scripted, and rejects a malformed
// conversation. A [Load] adds clients that start runs and keep every event that they receive. [Load.Judge]
// compares these records with each other, and returns each [Rule] that was broken.
package rig

import (
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"

	"github.com/runnel-dev/runnel/internal/testkit/apptest"
	"github.com/runnel-dev/runnel/internal/testkit/e2etest"
)

// workerHeader tells the model and the ledger which worker is calling.
const workerHeader = "X-Worker"

// Rig starts frontends and workers that share a model and a ledger.
type Rig struct {
	*e2etest.Project
	Ledger *Ledger
	// ToolLink carries every connection to the ledger's HTTP server.
	ToolLink *Gateway

	config atomic.Pointer[Config]
}

// New serves a model and a ledger. settings is more top-level YAML.
func New(t testing.TB, model http.Handler, ledger *Ledger, settings string) *Rig {
	t.Helper()
	return newRig(t, ledger, Config{modelAddr: serve(t, model), more: settings})
}

func newRig(t testing.TB, ledger *Ledger, config Config) *Rig {
	r := &Rig{Ledger: ledger, ToolLink: newGateway(t, ledger)}
	config.ledgerAddr = r.ToolLink.Addr
	r.Project = e2etest.New(t, config.YAML())
	r.SetConfig(config)
	return r
}

// Config returns the newest configuration.
func (r *Rig) Config() Config { return *r.config.Load() }

// SetConfig notes that some process has been given a newer configuration.
func (r *Rig) SetConfig(config Config) { r.config.Store(&config) }

func serve(t testing.TB, handler http.Handler) (addr string) {
	server := httptest.NewServer(handler)
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	return server.Listener.Addr().String()
}

// Worker starts a worker that the model and the ledger know by name. args are more arguments of serve.
func (r *Rig) Worker(name, redisURL string, args ...string) *e2etest.Server {
	args = append([]string{"--role", "worker", "--redis", redisURL}, args...)
	return r.With("WORKER=" + name).Serve(args...)
}

// WorkerOf returns the name of the worker that sent a request.
func WorkerOf(header http.Header) string { return header.Get(workerHeader) }

// Frontend is a frontend's process and a connection to it.
type Frontend struct {
	*e2etest.Server
	*apptest.Clients
}

// Frontend starts a frontend, with a client connection that reconnects quickly after a restart. With an empty
// redisURL it starts plain `runnel serve`: a frontend, a worker and their private Redis.
func (r *Rig) Frontend(redisURL string, opts ...grpc.DialOption) Frontend {
	if redisURL == "" {
		return r.frontend(nil, opts)
	}
	return r.frontend([]string{"--role", "api", "--redis", redisURL}, opts)
}

// FrontendWithHistory is Frontend for a store that has a history.
func (r *Rig) FrontendWithHistory(redisURL, historyURL string) Frontend {
	return r.frontend([]string{"--role", "api", "--redis", redisURL, "--history", historyURL}, nil)
}

func (r *Rig) frontend(args []string, opts []grpc.DialOption) Frontend {
	server := r.With("WORKER=all").Serve(append(args, "--http", "off")...)
	soon := grpc.WithConnectParams(grpc.ConnectParams{
		Backoff: backoff.Config{
			BaseDelay:  50 * time.Millisecond,
			Multiplier: 1,
			MaxDelay:   50 * time.Millisecond,
		},
		MinConnectTimeout: e2etest.Patience,
	})
	return Frontend{server, server.Dial(append(opts, soon)...)}
}

// Operation returns the bytes by which a request to Redis can be recognised as one of the queue's operations.
func Operation(name string) string { return "\r\n" + name + "\r\n" }
