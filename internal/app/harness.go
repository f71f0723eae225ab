package app

import (
	"context"

	"github.com/runnel-dev/runnel/internal/config"
	"github.com/runnel-dev/runnel/internal/harness"
)

// startHarnesses runs no CLI and opens no listener unless an agent uses one.
func (a *App) startHarnesses(ctx context.Context, cfg *config.Config) error {
	pool, err := harness.New(ctx, cfg)
	if err != nil {
		return err
	}
	a.workerOptions.Harnesses = pool
	a.onReload(func(cfg *config.Config) error { return pool.Reload(context.WithoutCancel(ctx), cfg) })
	return nil
}
