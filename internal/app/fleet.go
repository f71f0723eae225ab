package app

import (
	"context"

	"github.com/runnel-dev/runnel/internal/config"
	"github.com/runnel-dev/runnel/internal/fleet/outage"
	"github.com/runnel-dev/runnel/internal/fleet/ratelimit"
	"github.com/runnel-dev/runnel/internal/fleet/webhook"
)

// startFleet gives a worker what it shares with the other workers: the providers' rate limits, the
// probes of models and tools that are down, and the webhooks to send.
func (a *App) startFleet(cfg *config.Config) {
	limiter := ratelimit.New(a.store, ProviderLimits(cfg), a.Logger)
	sender := webhook.Start(WebhookEndpoints(cfg), webhook.Options{Store: a.store, Logger: a.Logger})
	a.workerOptions.Peers = a.peers
	a.workerOptions.Limiter = limiter
	a.workerOptions.Outages = outage.New(a.store, a.Logger)
	a.onReload(func(cfg *config.Config) error {
		limiter.Reload(ProviderLimits(cfg))
		sender.Reload(WebhookEndpoints(cfg))
		return nil
	})
	a.onClose(func(context.Context) error {
		sender.Close()
		limiter.Close()
		return nil
	})
}

// ProviderLimits returns the limits of each configured provider.
func ProviderLimits(cfg *config.Config) map[string]ratelimit.Limits {
	limits := map[string]ratelimit.Limits{}
	for name, provider := range cfg.Providers {
		limits[name] = ratelimit.Limits(provider.Limits)
	}
	return limits
}

// WebhookEndpoints returns the configured webhook endpoints.
func WebhookEndpoints(cfg *config.Config) map[string]webhook.Endpoint {
	endpoints := map[string]webhook.Endpoint{}
	for name, hook := range cfg.Webhooks {
		endpoints[name] = webhook.Endpoint{URL: hook.URL, Secrets: hook.Secrets, Wants: hook.Wants}
	}
	return endpoints
}
