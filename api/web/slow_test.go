package web_test

import (
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"

	"github.com/runnel-dev/runnel/api/web"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// flood sends a run's events as fast as they are taken, which no store could.
type flood struct {
	runnelv1.UnimplementedRunServiceServer
	sent atomic.Int64 // bytes
}

func (f *flood) WatchRun(_ *runnelv1.WatchRunRequest, stream runnelv1.RunService_WatchRunServer) error {
	text := strings.Repeat("x", 32<<10)
	for f.sent.Add(int64(len(text))) < 128<<20 {
		if err := stream.Send(&runnelv1.Event{Kind: &runnelv1.Event_TextDelta{
			TextDelta: &runnelv1.TextDelta{Text: text},
		}}); err != nil {
			return err
		}
	}
	return nil
}

func TestAClientThatDoesNotReadHoldsUpOnlyItself(t *testing.T) {
	t.Parallel()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	source := new(flood)
	server, err := web.Serve(listener, web.Options{
		GRPC: func(opts ...grpc.ServerOption) *grpc.Server {
			server := grpc.NewServer(opts...)
			runnelv1.RegisterRunServiceServer(server, source)
			return server
		},
		AllowedHosts: func() []string { return nil },
		Logger:       slog.New(slog.DiscardHandler),
	})
	require.NoError(t, err)
	defer server.Stop(t.Context()) // it returns although the client never reads
	s := &service{url: "http://" + listener.Addr().String(), client: http.DefaultClient}

	s.open(t, "GET /v1/runs/r:watch", "")
	// A stall gives no signal.
	for before := int64(-1); source.sent.Load() != before; time.Sleep(300 * time.Millisecond) {
		before = source.sent.Load()
	}
	require.Less(t, source.sent.Load(), int64(64<<20), "little more than the kernel's socket buffers hold")
	s.call(t, 501, "GET /v1/runs/r", "")
}
