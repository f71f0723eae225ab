package app

import (
	"context"
	"net/netip"

	"google.golang.org/grpc"

	"github.com/runnel-dev/runnel/internal/config"
	"github.com/runnel-dev/runnel/internal/service/auth"
)

// secure sets up TLS and authentication. Both follow a reload.
func (a *App) secure(cfg *config.Config) error {
	if cfg.TLS.Cert != "" {
		files := new(auth.TLS)
		if err := files.Load(cfg); err != nil {
			return err
		}
		a.onReload(files.Load)
		a.tls = files.Config()
		a.grpcOptions = append(a.grpcOptions, grpc.Creds(auth.Credentials(a.tls)))
	}
	if !cfg.Auth.Enabled() || a.opts.Role == Worker {
		return nil
	}
	authenticator, err := auth.New(cfg, a.Logger)
	if err != nil {
		return err
	}
	a.apiOptions.Authenticator = authenticator
	a.onReload(authenticator.Reload)
	a.onClose(func(context.Context) error {
		authenticator.Close()
		return nil
	})
	for _, address := range []string{a.Addr, a.HTTPAddr} {
		if bound, err := netip.ParseAddrPort(address); err == nil && a.tls == nil && !bound.Addr().IsLoopback() {
			a.Logger.Warn(
				"credentials travel in clear: set tls.cert and tls.key, unless a proxy or mesh encrypts the way here",
				"address", address)
		}
	}
	return nil
}
