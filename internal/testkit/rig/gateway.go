package rig

import (
	"net/http"
	"sync/atomic"
	"testing"

	"github.com/runnel-dev/runnel/internal/testkit"
)

// Gateway is a proxy in front of an HTTP server. It can break connections, or answer 503 in the server's place.
type Gateway struct {
	*testkit.FaultProxy
	unavailable atomic.Bool
}

func newGateway(t testing.TB, server http.Handler) *Gateway {
	g := new(Gateway)
	g.FaultProxy = testkit.Proxy(t, serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if g.unavailable.Load() {
			http.Error(w, "no healthy upstream", http.StatusServiceUnavailable)
			return
		}
		server.ServeHTTP(w, r)
	})))
	return g
}

// Answer503 sets whether every new request gets that status, without reaching the server.
func (g *Gateway) Answer503(on bool) { g.unavailable.Store(on) }
