package app

import (
	"context"

	"github.com/runnel-dev/runnel/internal/config"
)

func (a *App) startHarnesses(context.Context, *config.Config) error { return nil }
