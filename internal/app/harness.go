package app

import (
	"context"
	"maps"
	"slices"

	"github.com/runnel-dev/runnel/internal/config"
	"github.com/runnel-dev/runnel/internal/model/harness"
	"github.com/runnel-dev/runnel/internal/model/providers"
)

// startHarnesses gives the worker its pool of harnesses. It runs no CLI and opens no listener unless an agent
// uses one.
func (a *App) startHarnesses(ctx context.Context, cfg *config.Config) error {
	pool, err := harness.New(ctx, HarnessOptions(cfg))
	if err != nil {
		return err
	}
	a.workerOptions.Harnesses = pool
	a.onReload(func(cfg *config.Config) error { return pool.Reload(a.serving, HarnessOptions(cfg)) })
	return nil
}

// HarnessOptions returns the part of a configuration that concerns harnesses.
func HarnessOptions(cfg *config.Config) harness.Options {
	opts := harness.Options{
		MaxProcesses: cfg.Worker.MaxHarnesses,
		BatchShare:   cfg.Worker.BatchShare,
		Commands:     cfg.Worker.HarnessCommands,
		Providers:    map[string]providers.Config{},
	}
	for name, provider := range cfg.Providers {
		opts.Providers[name] = provider.Config
	}
	for _, name := range slices.Sorted(maps.Keys(cfg.Agents)) {
		def := cfg.Agents[name]
		if def.Harness == nil {
			continue
		}
		opts.Agents = append(opts.Agents, harness.Agent{
			Name:    name,
			Harness: *def.Harness,
			Model:   def.Model,
			Models:  config.ModelsOf(def),
		})
	}
	return opts
}
