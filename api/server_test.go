package api_test

import (
	"bytes"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
	reflectionv1 "google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"

	"github.com/runnel-dev/runnel/api"
	"github.com/runnel-dev/runnel/internal/app"
	"github.com/runnel-dev/runnel/internal/service"
	"github.com/runnel-dev/runnel/internal/service/auth"
	"github.com/runnel-dev/runnel/internal/storage"
	"github.com/runnel-dev/runnel/internal/testkit/apptest"
	"github.com/runnel-dev/runnel/internal/testkit/authtest"
	"github.com/runnel-dev/runnel/internal/testkit/redistest"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
	"github.com/runnel-dev/runnel/queue"
)

func TestAPanicFailsOnlyItsOwnCall(t *testing.T) {
	t.Parallel()
	useCases := service.New(service.Settings{}, service.Options{
		Storage: storage.New(queue.New(redistest.OpenMemory(t), queue.Options{}), nil),
	})
	defer useCases.Stop()
	var log bytes.Buffer
	frontend := api.New(api.Options{
		Service:      useCases,
		Authenticate: func(auth.Credentials) (service.Principal, error) { panic("a fault in a handler") },
		Logger:       slog.New(slog.NewTextHandler(&log, nil)),
	})
	defer frontend.Stop()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	server := frontend.GRPC()
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()
	client := apptest.Dial(t, listener.Addr().String())

	_, unaryErr := client.GetRun(t.Context(), new(runnelv1.GetRunRequest))
	stream, err := client.WatchRun(t.Context(), new(runnelv1.WatchRunRequest))
	require.NoError(t, err)
	_, streamErr := stream.Recv()
	for _, err := range []error{unaryErr, streamErr} {
		require.Equal(t, codes.Internal, status.Code(err))
		require.NotContains(t, err.Error(), "a fault in a handler")
	}
	server.GracefulStop()
	require.Contains(t, log.String(), "a fault in a handler")
}

func TestStoppingEndsTheStreamsOfHealthAndReflection(t *testing.T) {
	t.Parallel()
	s := apptest.Start(t, "agents: {}", app.Options{Redis: app.Memory})
	health, err := healthv1.NewHealthClient(s.Conn).Watch(t.Context(), new(healthv1.HealthCheckRequest))
	require.NoError(t, err)
	_, err = health.Recv()
	require.NoError(t, err)
	reflection, err := reflectionv1.NewServerReflectionClient(s.Conn).ServerReflectionInfo(t.Context())
	require.NoError(t, err)
	require.NoError(t, reflection.Send(&reflectionv1.ServerReflectionRequest{
		MessageRequest: new(reflectionv1.ServerReflectionRequest_ListServices),
	}))
	_, err = reflection.Recv()
	require.NoError(t, err)

	require.NoError(t, s.Stop(t.Context()))
	for err == nil {
		_, err = health.Recv()
	}
	require.ErrorContains(t, err, service.ErrStopping.Message)
	_, err = reflection.Recv()
	require.ErrorContains(t, err, service.ErrStopping.Message)
}

func TestAMessageOfAnUploadThatIsTooLargeKeepsItsStatus(t *testing.T) {
	t.Parallel()
	s := apptest.Start(t, helloConfig(t), app.Options{})
	stream, err := s.CreateBatch(t.Context())
	require.NoError(t, err)
	item := &runnelv1.BatchItem{Input: string(make([]byte, api.MaxRequestBytes))}
	_ = stream.Send(&runnelv1.CreateBatchRequest{Items: []*runnelv1.BatchItem{item}}) // the reply has the reason
	_, err = stream.CloseAndRecv()
	require.Equal(t, codes.ResourceExhausted, status.Code(err))
}

func TestAClientGetsToPresentItsRenewedCertificate(t *testing.T) {
	t.Parallel()
	ca := authtest.Authority(t)
	own := ca.Issue(t, "server")
	const yaml = "tls: {cert: %q, key: %q, client_ca: %q}\nauth: {client_certs: [{subject: shop, scopes: [run]}]}"
	s := apptest.Start(t, fmt.Sprintf(yaml, own.File, own.KeyFile, ca.File), app.Options{Redis: app.Memory})

	var current atomic.Pointer[authtest.Cert]
	current.Store(ca.IssueUntil(t, time.Now().Add(3*time.Second), "shop"))
	settings := ca.Client(nil)
	settings.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
		return &current.Load().Certificate, nil
	}
	client := apptest.Dial(t, s.Addr, grpc.WithTransportCredentials(credentials.NewTLS(settings)))
	accepted := func() bool {
		_, err := client.ListAgents(t.Context(), new(runnelv1.ListAgentsRequest))
		return err == nil
	}

	require.True(t, accepted())
	current.Store(ca.Issue(t, "shop"))
	require.Eventually(t, func() bool { return !accepted() }, 45*time.Second, 50*time.Millisecond)
	require.Eventually(t, accepted, 45*time.Second, 50*time.Millisecond)
}
