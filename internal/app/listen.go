package app

import (
	"context"
	"fmt"
	"net"

	"github.com/runnel-dev/runnel/internal/config"
)

func (a *App) listenGRPC(cfg *config.Config) (listener net.Listener, err error) {
	if a.opts.Role == Worker || a.opts.Listener != nil {
		return a.opts.Listener, nil
	}
	listener, err = a.listen("--listen", a.opts.Listen, cfg)
	if err == nil {
		a.Addr = listener.Addr().String()
	}
	return listener, err
}

func (a *App) listenHTTP(cfg *config.Config) (listener net.Listener, err error) {
	if a.opts.HTTP == "" {
		return nil, nil
	}
	listener, err = a.listen("--http", a.opts.HTTP, cfg)
	if err == nil {
		a.HTTPAddr = listener.Addr().String()
	}
	return listener, err
}

// listen binds the address that a flag gives. Without authentication it binds loopback only. It resolves
// a host name once, and both checks and binds the result, so that the name cannot change in between.
func (a *App) listen(flag, address string, cfg *config.Config) (net.Listener, error) {
	resolved, err := net.ResolveTCPAddr("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", flag, err)
	}
	if !resolved.IP.IsLoopback() && !cfg.Auth.Enabled() && !a.opts.TrustProxy {
		return nil, fmt.Errorf(
			"%s %s would let anyone on the network run agents: without authentication Runnel binds loopback only; "+
				"make a key with `runnel keys create`, or pass --trust-proxy if a proxy authenticates callers",
			flag, address)
	}
	listener, err := net.ListenTCP("tcp", resolved)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", flag, err)
	}
	a.onClose(func(context.Context) error {
		_ = listener.Close() // its server has normally closed it already
		return nil
	})
	return listener, nil
}
