// Package modeltest runs a [scripted] model for a test.
//
//	server := modeltest.Start(t, modeltest.Steps(
//		modeltest.Call("support__get_ticket", `{"id":"T-1"}`),
//		modeltest.Say("It ships ", "tomorrow."),
//	))
//
// The server's URL is a base URL for every type of provider. A request that a real API would
// reject gets HTTP 400 and fails the test.
package modeltest

import (
	"context"
	"net/http/httptest"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/model"
	"github.com/runnel-dev/runnel/internal/model/providers"
	"github.com/runnel-dev/runnel/internal/model/scripted"
)

type (
	// Script answers one request. These aliases let a test do with one import.
	Script = scripted.Script
	// Conversation is a request.
	Conversation = scripted.Conversation
	// Reply is a turn or an HTTP error.
	Reply = scripted.Reply
)

// The endings of a [Reply].
const (
	Cut       = scripted.Cut
	Truncated = scripted.Truncated
	Refused   = scripted.Refused
	Faulted   = scripted.Faulted
)

// Replies and scripts; see package [scripted].
var (
	Say     = scripted.Say
	Call    = scripted.Call
	Fail    = scripted.Fail
	TooLong = scripted.TooLong
	Steps   = scripted.Steps
)

// Sequence is a script that gives the replies in order, one for each request, and the last from then
// on. It suits retries; [Steps] suits everything that should not depend on how often it is asked.
func Sequence(replies ...Reply) Script {
	var requests atomic.Int64
	return func(context.Context, Conversation) Reply {
		n := int(requests.Add(1))
		return replies[min(n, len(replies))-1]
	}
}

// Server is a scripted model on loopback.
type Server struct {
	URL string

	t        testing.TB
	mu       sync.Mutex
	requests []Conversation
}

// Start serves script until the test ends, which also ends the context of any script still blocked.
func Start(t testing.TB, script Script) *Server {
	t.Helper()
	s := &Server{t: t}
	server := httptest.NewServer(scripted.Handler{
		Rejected: func(err error) { t.Errorf("the model rejected a request: %v", err) },
		Script: func(ctx context.Context, c Conversation) Reply {
			s.mu.Lock()
			s.requests = append(s.requests, c)
			s.mu.Unlock()
			return script(ctx, c)
		},
	})
	t.Cleanup(func() {
		_ = server.Listener.Close() // first, so that no retry slips in and blocks
		server.CloseClientConnections()
		server.Close()
	})
	s.URL = server.URL + "/v1"
	return s
}

// Requests returns the valid requests so far, in order of arrival.
func (s *Server) Requests() []Conversation {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.requests)
}

// Provider returns an adapter of the given type, one of [providers.Types], for this server.
func (s *Server) Provider(kind string) model.Provider {
	s.t.Helper()
	p, err := providers.New(providers.Config{Name: "scripted", Type: kind, BaseURL: s.URL})
	require.NoError(s.t, err)
	return p
}
