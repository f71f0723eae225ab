package auth

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/peer"
)

// byCertificate identifies a caller by the certificate of its connection.
func (r *rules) byCertificate(ctx context.Context) (verdict, error) {
	from := connectionOf(ctx)
	chains := from.State.VerifiedChains
	if len(chains) == 0 {
		return verdict{}, errNoCredential
	}
	if len(r.subjects) == 0 {
		return verdict{}, fmt.Errorf("auth.client_certs lists no certificate, and %w", errNoCredential)
	}
	until, err := r.trustedUntil(chains)
	if err != nil {
		from.hangUp()
		return verdict{}, err
	}
	cert := chains[0][0]
	var names []string
	for _, uri := range cert.URIs {
		names = append(names, uri.String())
	}
	names = append(append(names, cert.DNSNames...), cert.Subject.CommonName)
	for _, name := range names {
		if who := r.subjects[name]; who != nil && name != "" {
			return verdict{who: who, until: until}, nil
		}
	}
	return verdict{}, fmt.Errorf("auth.client_certs lists none of the certificate's names: %q", names)
}

// trustedUntil finds a chain that is still good, and returns when it expires. The handshake verified
// the chains, but a connection can outlast both a certificate and the trust in its authority.
func (r *rules) trustedUntil(chains [][]*x509.Certificate) (time.Time, error) {
	options := x509.VerifyOptions{Roots: r.authorities, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageAny}}
	var problem error
	for _, chain := range chains {
		until := slices.MinFunc(chain, func(a, b *x509.Certificate) int {
			return a.NotAfter.Compare(b.NotAfter)
		}).NotAfter
		if time.Now().After(until) {
			problem = fmt.Errorf("the client certificate expired at %s", until.UTC().Format(time.RFC3339))
			continue
		}
		// While the authority is in the pool, this is a look-up and checks no signature.
		if _, err := chain[len(chain)-1].Verify(options); err != nil {
			problem = errors.New("tls.client_ca no longer holds the client certificate's authority")
			continue
		}
		return until, nil
	}
	return time.Time{}, problem
}

// connection is what a call knows of the connection that it came over.
type connection struct {
	credentials.TLSInfo
	hangUp func()
}

func connectionOf(ctx context.Context) connection {
	plain := connection{hangUp: func() {}}
	if from, ok := peer.FromContext(ctx); ok {
		switch info := from.AuthInfo.(type) {
		case connection:
			return info
		case credentials.TLSInfo:
			plain.TLSInfo = info
		}
	}
	return plain
}

// hangUpDelay lets the frontend tell each of a connection's streams why it ends.
const hangUpDelay = 3 * time.Second

// Credentials returns TLS for a gRPC listener, which closes a connection soon after its certificate
// has been refused. A gRPC client keeps a connection for as long as it works, so it would otherwise
// never present its renewed certificate.
func Credentials(settings *tls.Config) credentials.TransportCredentials {
	return closingTLS{credentials.NewTLS(settings)}
}

type closingTLS struct {
	credentials.TransportCredentials
}

func (c closingTLS) ServerHandshake(raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	conn, info, err := c.TransportCredentials.ServerHandshake(raw)
	if err != nil {
		return nil, nil, err
	}
	hangUp := sync.OnceFunc(func() {
		time.AfterFunc(hangUpDelay, func() { _ = conn.Close() }) // it may be closed already
	})
	return conn, connection{info.(credentials.TLSInfo), hangUp}, nil
}
