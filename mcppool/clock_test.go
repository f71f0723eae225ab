package mcppool_test

import (
	"context"
	"encoding/json"
	"net"
	"net/http"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/test/bufconn"

	"github.com/runnel-dev/runnel/mcppool"
)

// The tests in this file are about people who take longer than a timeout. They run under testing/synctest, where a
// sleep takes no real time. Its clock stands still while a goroutine waits on a socket, so the server is in
// memory.

// inMemoryURL stands for the server of serveInMemory. Nothing is ever sent to that address.
const inMemoryURL = "http://127.0.0.1:1"

// serveInMemory returns a transport on which every request reaches the handler.
func serveInMemory(t *testing.T, handler http.Handler) *http.Transport {
	listener := bufconn.Listen(64 << 10)
	server := &http.Server{Handler: handler}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { _ = server.Close() })
	return &http.Transport{
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) { return listener.DialContext(ctx) },
	}
}

func TestAPersonsTimeIsNotTheTools(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		network := serveInMemory(t, newHTTPHandler())
		s := mcppool.Server{Name: "s", URL: inMemoryURL + "/mcp", Protocol: legacy, CallTimeout: 3 * time.Second}
		lease := acquire(t, newPool(t, s, mcppool.WithHTTPTransport(network)), mcppool.Caller{})

		result, err := lease.Call(t.Context(), mcppool.Call{
			Tool: "ask",
			OnInput: func(ctx context.Context, request mcppool.InputRequest) (json.RawMessage, error) {
				// This is longer than CallTimeout, and than the 30 seconds that mcp-go gives a handler of requests.
				time.Sleep(40 * time.Second)
				return answerAnn(ctx, request)
			},
		})
		require.NoError(t, err)
		require.Contains(t, result.Text, "Ann")
	})
}

func TestASlowPersonCostsNoSession(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		const connectTimeout = 3 * time.Second
		mux := http.NewServeMux()
		network := serveInMemory(t, mux)
		p := newPortalAt(inMemoryURL, mux)
		signedInAgain := make(chan struct{})
		var prompts atomic.Int64
		s := p.server(func(ctx context.Context, address string) (string, error) {
			if prompts.Add(1) == 2 {
				defer close(signedInAgain)
				time.Sleep(3 * connectTimeout) // A server gets connectTimeout to answer a health check.
			}
			return browseWith(ctx, network, address)
		})
		s.Protocol = legacy
		s.ConnectTimeout = connectTimeout
		lease := acquire(t, newPool(t, s, mcppool.WithHTTPTransport(network)), mcppool.Caller{})
		instance := lease.Instance()

		p.revokeTokens()
		<-signedInAgain
		require.Equal(t, "Bearer access-2", authorization(t, lease))
		require.Equal(t, instance, lease.Instance())
	})
}

func TestASlowPersonCostsNoRevision(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		mux := http.NewServeMux()
		network := serveInMemory(t, mux)
		s := newPortalAt(inMemoryURL, mux).server(func(ctx context.Context, address string) (string, error) {
			time.Sleep(10 * time.Second) // A server gets 5 seconds to say which revisions it speaks.
			return browseWith(ctx, network, address)
		})
		pool := newPool(t, s, mcppool.WithHTTPTransport(network))
		acquire(t, pool, mcppool.Caller{})
		require.Equal(t, modern, pool.Status()[0].Protocol)
	})
}
