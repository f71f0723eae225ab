package api_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding/gzip"
	"google.golang.org/grpc/status"

	"github.com/runnel-dev/runnel/api"
	"github.com/runnel-dev/runnel/internal/app"
	"github.com/runnel-dev/runnel/internal/service/auth"
	"github.com/runnel-dev/runnel/internal/testkit/apptest"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// The message of the refusal is Runnel's own, so this also fails if gRPC stops giving access to a request's frames.
func TestARequestIsReadWithOrWithoutCompressionUpToItsLimit(t *testing.T) {
	t.Parallel()
	s := apptest.Start(t, "agents: {}", app.Options{Redis: app.Memory, MemoryLimit: 256 << 20})
	for _, options := range [][]grpc.CallOption{nil, {grpc.UseCompressor(gzip.Name)}} {
		request := &runnelv1.CreateRunRequest{Agent: "absent", Input: strings.Repeat("a", 500_000)}
		_, err := s.CreateRun(t.Context(), request, options...)
		require.ErrorContains(t, err, "absent")

		request.Input = strings.Repeat("a", api.MaxRequestBytes)
		_, err = s.CreateRun(t.Context(), request, options...)
		require.Equal(t, codes.ResourceExhausted, status.Code(err))
		require.ErrorContains(t, err, "larger than max (16777216 bytes)")
	}
}

func TestAStrangersLargeRequestIsNotRead(t *testing.T) {
	t.Parallel()
	_, hash := auth.NewKey()
	yaml := fmt.Sprintf("agents: {}\nauth: {api_keys: [{name: a, hash: %q, scopes: [run]}]}", hash)
	s := apptest.Start(t, yaml, app.Options{Redis: app.Memory, MemoryLimit: 256 << 20})
	// Reading it would show that it is too large.
	request := &runnelv1.CreateRunRequest{Input: strings.Repeat("a", api.MaxRequestBytes)}
	_, err := s.CreateRun(t.Context(), request, grpc.UseCompressor(gzip.Name))
	require.Equal(t, codes.Unauthenticated, status.Code(err))
}
