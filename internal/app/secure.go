package app

import (
	"context"
	"net/netip"

	"google.golang.org/grpc"

	"github.com/runnel-dev/runnel/api"
	"github.com/runnel-dev/runnel/internal/config"
	"github.com/runnel-dev/runnel/internal/service/auth"
)

// secure sets up TLS and authentication. Both follow a reload.
func (a *App) secure(cfg *config.Config) error {
	if cfg.TLS.Cert != "" {
		if err := a.loadTLS(cfg); err != nil {
			return err
		}
	}
	if a.opts.Role == Worker {
		return nil // it serves only probes and metrics, which need no credential
	}
	if !cfg.Auth.Enabled() {
		a.authenticate = auth.None
		return nil
	}
	authenticator, err := auth.New(AuthOptions(cfg), a.redactor, a.Logger)
	if err != nil {
		return err
	}
	a.authenticate = authenticator.Authenticate
	a.onReload(func(cfg *config.Config) error { return authenticator.Reload(AuthOptions(cfg)) })
	a.onClose(func(context.Context) error {
		authenticator.Close()
		return nil
	})
	if a.tls == nil {
		a.warnOfCredentialsInClear()
	}
	return nil
}

func (a *App) loadTLS(cfg *config.Config) error {
	files := new(auth.TLS)
	load := func(cfg *config.Config) error { return files.Load(tlsOptions(cfg)) }
	if err := load(cfg); err != nil {
		return err
	}
	a.onReload(load)
	a.tls = files.Config()
	a.grpcOptions = append(a.grpcOptions, grpc.Creds(api.TLS(a.tls)))
	return nil
}

func (a *App) warnOfCredentialsInClear() {
	for _, address := range []string{a.Addr, a.HTTPAddr} {
		bound, err := netip.ParseAddrPort(address) // it fails for a listener that is off
		if err == nil && !bound.Addr().IsLoopback() {
			a.Logger.Warn(
				"credentials travel in clear: set tls.cert and tls.key, unless a proxy or mesh encrypts the way here",
				"address", address)
		}
	}
}
