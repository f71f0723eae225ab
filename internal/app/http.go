package app

import (
	"context"
	"net"
	"slices"

	"google.golang.org/grpc"

	"github.com/runnel-dev/runnel/internal/web"
)

func (a *App) serveHTTP(listener net.Listener) error {
	opts := web.Options{
		Ops:          a.ops,
		AllowedHosts: func() []string { return a.config.Load().HTTP.AllowedHosts },
		TLS:          a.tls.Clone(),
		Logger:       a.Logger,
	}
	if a.api != nil {
		opts.GRPC = func(more ...grpc.ServerOption) *grpc.Server { return a.api.GRPC(slices.Concat(a.grpcOptions, more)...) }
	}
	server, err := web.Serve(listener, opts)
	if err != nil {
		return err
	}
	// It stays up while the worker drains, so that probes and scrapes are still answered.
	a.onClose(func(ctx context.Context) error {
		server.Stop(ctx)
		return nil
	})
	return nil
}
