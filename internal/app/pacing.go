package app

import (
	"github.com/runnel-dev/runnel/internal/config"
)

func (a *App) startPacing(*config.Config) error { return nil }
