package app

import (
	"context"

	"github.com/runnel-dev/runnel/internal/config"
	"github.com/runnel-dev/runnel/internal/limit"
	"github.com/runnel-dev/runnel/internal/webhook"
)

// startPacing gives a worker its limiter and its share of the webhooks to send.
func (a *App) startPacing(cfg *config.Config) error {
	limiter := limit.New(a.queue, cfg.Providers, a.Logger)
	sender := webhook.Start(cfg.Webhooks, webhook.Options{Queue: a.queue, Logger: a.Logger})
	a.workerOptions.Limiter = limiter
	a.onReload(func(cfg *config.Config) error {
		limiter.Reload(cfg.Providers)
		sender.Reload(cfg.Webhooks)
		return nil
	})
	a.onClose(func(context.Context) error {
		sender.Close()
		limiter.Close()
		return nil
	})
	return nil
}
