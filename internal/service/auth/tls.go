package auth

import (
	"crypto/tls"
	"fmt"
	"sync/atomic"

	"github.com/runnel-dev/runnel/internal/base/trust"
	"github.com/runnel-dev/runnel/internal/config"
)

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

// Load reads the files that a configuration names. If it fails, nothing has changed.
func (t *TLS) Load(cfg *config.Config) error {
	cert, err := tls.LoadX509KeyPair(cfg.TLS.Cert, cfg.TLS.Key)
	if err != nil {
		return fmt.Errorf("tls.cert and tls.key: %w", err)
	}
	next := &tls.Config{
		MinVersion:   tls.VersionTLS12,
		Certificates: []tls.Certificate{cert},
		NextProtos:   []string{"h2", "http/1.1"},
	}
	if cfg.TLS.ClientCA != "" {
		next.ClientCAs, err = trust.Authorities(cfg.TLS.ClientCA)
		if err != nil {
			return fmt.Errorf("tls.client_ca: %w", err)
		}
		// Where certificates are credentials, a caller may bring a key or a token instead. Where
		// they are not, the authority can only be meant as a gate for every connection.
		next.ClientAuth = tls.RequireAndVerifyClientCert
		if len(cfg.Auth.ClientCerts) > 0 {
			next.ClientAuth = tls.VerifyClientCertIfGiven
		}
	}
	t.current.Store(next)
	return nil
}
