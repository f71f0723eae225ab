package auth

import (
	"crypto/tls"
	"fmt"
	"sync/atomic"

	"github.com/runnel-dev/runnel/internal/base/trust"
)

// TLSOptions name the PEM files of the listeners.
type TLSOptions struct {
	Cert     string
	Key      string
	ClientCA string // the authority that signs clients' certificates; empty for none
	// ClientCertOptional lets a client connect without a certificate, although ClientCA is set.
	ClientCertOptional bool
}

// TLS holds the listeners' certificate and the authority for clients. Load it before use.
type TLS struct {
	current atomic.Pointer[tls.Config]
}

// Config returns settings for a listener. Each new connection gets what was last loaded.
func (t *TLS) Config() *tls.Config {
	return &tls.Config{
		MinVersion:         tls.VersionTLS12,
		GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return t.current.Load(), nil },
	}
}

// Load reads the files. If it fails, nothing has changed.
func (t *TLS) Load(opts TLSOptions) error {
	cert, err := tls.LoadX509KeyPair(opts.Cert, opts.Key)
	if err != nil {
		return fmt.Errorf("tls.cert and tls.key: %w", err)
	}
	next := &tls.Config{
		MinVersion:   tls.VersionTLS12,
		Certificates: []tls.Certificate{cert},
		NextProtos:   []string{"h2", "http/1.1"},
	}
	if opts.ClientCA != "" {
		next.ClientCAs, err = trust.Authorities(opts.ClientCA)
		if err != nil {
			return fmt.Errorf("tls.client_ca: %w", err)
		}
		next.ClientAuth = tls.RequireAndVerifyClientCert
		if opts.ClientCertOptional {
			next.ClientAuth = tls.VerifyClientCertIfGiven
		}
	}
	t.current.Store(next)
	return nil
}
