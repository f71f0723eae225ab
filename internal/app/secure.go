package app

import (
	"context"
	"errors"

	"github.com/runnel-dev/runnel/internal/config"
)

func (a *App) secure(_ context.Context, cfg *config.Config) error {
	if cfg.Auth.Enabled() || cfg.TLS.Cert != "" {
		return errors.New("this build has no authentication or TLS")
	}
	return nil
}
