package api

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"sync"
	"time"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"

	"github.com/runnel-dev/runnel/internal/base/allowance"
	"github.com/runnel-dev/runnel/internal/service"
	"github.com/runnel-dev/runnel/internal/service/auth"
)

// closeDelay is how long a connection stays open after its certificate has been refused. It gives the
// service time to tell each of the connection's streams why it ends.
const closeDelay = 3 * time.Second

// principal authenticates a call by its authorization metadata and its connection's client certificate.
func (s *Server) principal(ctx context.Context) (service.Principal, error) {
	presented := auth.Credentials{Authorization: metadata.ValueFromIncomingContext(ctx, "authorization")}
	if connection := tlsConnectionOf(ctx); connection != nil {
		presented.VerifiedChains = connection.State.VerifiedChains
	}
	principal, err := s.authenticate(presented)
	allowance.ShareOf(ctx).SetOwner(principal.Tenant)
	return principal, err
}

// TLS returns the transport credentials for a listener with TLS. A server must use them for client
// certificates to count as credentials.
func TLS(settings *tls.Config) credentials.TransportCredentials {
	return closableTLS{credentials.NewTLS(settings)}
}

// closableTLS is gRPC's own TLS, but it gives each call a way to close its connection.
type closableTLS struct {
	credentials.TransportCredentials
}

func (c closableTLS) ServerHandshake(raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	conn, info, err := c.TransportCredentials.ServerHandshake(raw)
	if err != nil {
		return nil, nil, err
	}
	closeSoon := sync.OnceFunc(func() {
		time.AfterFunc(closeDelay, func() { _ = conn.Close() }) // it may be closed already
	})
	return conn, &tlsConnection{TLSInfo: info.(credentials.TLSInfo), closeSoon: closeSoon}, nil
}

// tlsConnection is what a call knows of the TLS connection that it came over.
type tlsConnection struct {
	credentials.TLSInfo
	closeSoon func()
}

// tlsConnectionOf returns nil for a call without TLS.
func tlsConnectionOf(ctx context.Context) *tlsConnection {
	client, ok := peer.FromContext(ctx)
	if !ok {
		return nil
	}
	connection, _ := client.AuthInfo.(*tlsConnection)
	return connection
}

// closeIfCertificateIsStale closes the connection of a call that failed for an expired or distrusted
// certificate. A gRPC client keeps a connection for as long as it stays open, so the client would
// otherwise never present its renewed certificate.
func closeIfCertificateIsStale(ctx context.Context, err error) {
	if _, stale := errors.AsType[auth.StaleCertificateError](err); !stale {
		return
	}
	if connection := tlsConnectionOf(ctx); connection != nil {
		connection.closeSoon()
	}
}
