package app

import (
	"net"

	"github.com/runnel-dev/runnel/internal/config"
)

func (a *App) serveHTTP(net.Listener, *config.Config) error { return nil }
