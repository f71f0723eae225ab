package app

import (
	"context"

	"github.com/runnel-dev/runnel/internal/config"
)

func (a *App) observe(context.Context, *config.Config) error { return nil }
