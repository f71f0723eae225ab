package web_test

import (
	"bytes"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/runnel-dev/runnel/api/web"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

func textEvent(text string) *runnelv1.Event {
	return &runnelv1.Event{Kind: &runnelv1.Event_TextDelta{TextDelta: &runnelv1.TextDelta{Text: text}}}
}

func TestAClientThatDoesNotReadDelaysOnlyItself(t *testing.T) {
	t.Parallel()
	// flood yields events as fast as they are taken, which no store could.
	var sentBytes atomic.Int64
	floodEnded := make(chan struct{})
	flood := func(yield func(*runnelv1.Event, error) bool) {
		defer close(floodEnded)
		text := strings.Repeat("x", 32<<10)
		for sentBytes.Add(int64(len(text))) < 128<<20 {
			if !yield(textEvent(text), nil) {
				return
			}
		}
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	logger := slog.New(slog.DiscardHandler)
	server, err := web.Serve(listener, web.Options{
		Ops:          web.EventsHandler(flood, logger),
		AllowedHosts: func() []string { return nil },
		Logger:       logger,
	})
	require.NoError(t, err)
	defer server.Stop(t.Context())
	s := &service{url: "http://" + listener.Addr().String(), client: http.DefaultClient}

	s.open(t, "GET /metrics", "")
	// Nothing signals that a write is blocked, so this waits until the count stands still.
	for before := int64(-1); sentBytes.Load() != before; time.Sleep(300 * time.Millisecond) {
		before = sentBytes.Load()
	}
	s.call(t, 404, "GET /v1/runs/r", "")
	server.Stop(t.Context()) // it returns although the client never reads
	<-floodEnded
	require.Less(t, sentBytes.Load(), int64(64<<20), "little more than fits the kernel's socket buffers")
}

func TestAPanicIsLoggedAndAnsweredAsAnInternalError(t *testing.T) {
	t.Parallel()
	panicAfter := func(events int) *httptest.ResponseRecorder {
		var log bytes.Buffer
		handler := web.EventsHandler(func(yield func(*runnelv1.Event, error) bool) {
			for range events {
				yield(textEvent("a"), nil)
			}
			panic("a fault in a use case")
		}, slog.New(slog.NewTextHandler(&log, nil)))
		response := httptest.NewRecorder()
		handler(response, httptest.NewRequest(http.MethodGet, "/", nil))
		require.Contains(t, log.String(), "a fault in a use case")
		require.NotContains(t, response.Body.String(), "a fault in a use case")
		return response
	}

	early := panicAfter(0)
	require.Equal(t, http.StatusInternalServerError, early.Code)
	require.Equal(t, "INTERNAL", gjson.Get(early.Body.String(), "error.reason").Str)

	late := readEvents(t, panicAfter(1).Body)
	require.Len(t, late, 2)
	require.Equal(t, "stream_error", last(late).name)
	require.Equal(t, "INTERNAL", last(late).get("error.reason"))
}
