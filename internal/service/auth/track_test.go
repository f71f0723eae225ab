package auth_test

import (
	"context"
	"crypto/tls"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/runnel-dev/runnel/internal/service/auth"
	"github.com/runnel-dev/runnel/internal/testkit/authtest"
)

func TestAWithdrawnKeyIsNoticedWithoutAnyCall(t *testing.T) {
	t.Parallel()
	issuer := authtest.NewIssuer(t)
	a := start(t, "auth: {jwt: {%s}}", issuer.Settings())
	token := bearer(issuer.Token(t, nil))
	_, err := a.Authenticate(token)
	require.NoError(t, err)
	identify := a.Track(token)

	issuer.Rotate()
	require.Eventually(t, func() bool {
		_, err := identify()
		return err != nil
	}, 45*time.Second, 50*time.Millisecond)
	_, err = a.Authenticate(token)
	require.ErrorContains(t, err, "no key with the token's ID", "the cache does not keep it")
}

func TestAnOpenCallOutlastsAnOutageOfTheIssuer(t *testing.T) {
	t.Parallel()
	issuer, moved := authtest.NewIssuer(t), authtest.NewIssuer(t)
	a := start(t, "auth: {jwt: {%s}}", issuer.Settings())
	token := bearer(issuer.Token(t, nil))
	identify := a.Track(token)

	issuer.Down.Store(true)
	moved.Down.Store(true)
	for _, down := range []*authtest.Issuer{issuer, moved} {
		require.NoError(t, a.Reload(parse(t, "auth: {jwt: {%s}}", down.Settings())))
		_, err := a.Authenticate(bearer(moved.Token(t, nil))) // a fetch fails
		require.Error(t, err)
		_, err = identify()
		require.NoError(t, err)
	}
	_, err := a.Authenticate(token)
	require.Error(t, err, "a new call needs a signature that can be verified")
	_, err = a.Track(bearer(issuer.Token(t, claims{"exp": time.Now().Add(-time.Minute).Unix()})))()
	require.ErrorContains(t, err, "expired", "the claims still count")

	moved.Down.Store(false)
	_, err = a.Authenticate(bearer(moved.Token(t, nil)))
	require.NoError(t, err)
	_, err = identify()
	require.ErrorContains(t, err, "no key with the token's ID")
}

func TestAClientGetsToPresentItsRenewedCertificate(t *testing.T) {
	t.Parallel()
	ca := authtest.Authority(t)
	own := ca.Issue(t, "server")
	const yaml = "tls: {cert: %q, key: %q, client_ca: %q}\nauth: {client_certs: [{subject: shop, scopes: [run]}]}"
	a, files := start(t, yaml, own.File, own.KeyFile, ca.File), new(auth.TLS)
	require.NoError(t, files.Load(parse(t, yaml, own.File, own.KeyFile, ca.File)))
	authenticate := func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (
		any, error,
	) {
		if _, err := a.Authenticate(ctx); err != nil {
			return nil, err
		}
		return handle(ctx, request)
	}
	server := grpc.NewServer(grpc.Creds(auth.Credentials(files.Config())), grpc.UnaryInterceptor(authenticate))
	healthv1.RegisterHealthServer(server, health.NewServer())
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()

	var current atomic.Pointer[authtest.Cert]
	current.Store(ca.IssueUntil(t, time.Now().Add(3*time.Second), "shop"))
	settings := ca.Client(nil)
	settings.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
		return &current.Load().Certificate, nil
	}
	conn, err := grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(credentials.NewTLS(settings)))
	require.NoError(t, err)
	defer conn.Close()
	accepted := func() bool {
		_, err := healthv1.NewHealthClient(conn).Check(t.Context(), new(healthv1.HealthCheckRequest))
		return err == nil
	}

	require.True(t, accepted())
	current.Store(ca.Issue(t, "shop"))
	require.Eventually(t, func() bool { return !accepted() }, 45*time.Second, 50*time.Millisecond)
	require.Eventually(t, accepted, 45*time.Second, 50*time.Millisecond)
}
