package app

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"

	"github.com/runnel-dev/runnel/internal/config"
	"github.com/runnel-dev/runnel/mcppool"
	"github.com/runnel-dev/runnel/worker"
)

func (a *App) openPool(cfg *config.Config) error {
	signIns, err := a.signInOption(cfg)
	if err != nil {
		return err
	}
	options := []mcppool.Option{mcppool.WithLogger(a.Logger), mcppool.WithSecretHook(a.redactor.AddTransient), signIns}
	if tenants := knownTenants(cfg); len(tenants) > 0 {
		options = append(options, mcppool.WithTenants(tenants...))
	}
	a.pool, err = mcppool.New(cfg.Servers, options...)
	if err == nil {
		a.onClose(func(context.Context) error { return a.pool.Close() })
	}
	return err
}

// knownTenants are those to keep connections warm for.
func knownTenants(cfg *config.Config) []string {
	tenants := slices.Collect(maps.Keys(cfg.Tenants))
	if cfg.Tenants == nil {
		for _, key := range cfg.Auth.APIKeys {
			tenants = append(tenants, key.Tenant)
		}
		for _, cert := range cfg.Auth.ClientCerts {
			tenants = append(tenants, cert.Tenant)
		}
	}
	slices.Sort(tenants)
	return slices.Compact(tenants)
}

func (a *App) startWorker(ctx context.Context, cfg *config.Config) error {
	if err := a.startHarnesses(ctx, cfg); err != nil {
		return err
	}
	a.startFleet(cfg)
	a.serveSignIns(cfg)
	// A server that is down holds up only the runs that need it. A private service has no others.
	if err := a.pool.Warm(ctx); ctx.Err() != nil {
		return ctx.Err()
	} else if a.opts.Listener != nil && misconfigured(cfg, err) != nil {
		return err
	} else if err != nil {
		a.Logger.Warn("some MCP servers are down; the pool keeps trying them", "error", err)
	}
	if err := checkTools(ctx, cfg, a.pool); err != nil {
		return err
	}
	settings, err := workerSettings(cfg, a.redactor)
	if err != nil {
		return err
	}
	a.workerOptions.Restore, err = a.queue.LatestRestore(ctx)
	if err != nil {
		return err
	}
	a.workerOptions.Storage = a.storage
	a.workerOptions.Pool = a.pool
	a.workerOptions.RunMemory = a.memory.runs
	a.workerOptions.ResultMemory = a.memory.results
	a.workerOptions.Redactor = a.redactor
	a.workerOptions.Logger = a.Logger
	a.workerOptions.CheckTools = config.CheckGuards
	a.worker = worker.Start(settings, a.workerOptions)
	return nil
}

// misconfigured returns the errors among those of [mcppool.Pool.Warm] that are no outage: a program of our
// own that does not start, or a server that refuses our address or credentials.
func misconfigured(cfg *config.Config, warmErr error) error {
	joined, ok := warmErr.(interface{ Unwrap() []error })
	if !ok {
		return warmErr
	}
	return errors.Join(slices.DeleteFunc(slices.Clone(joined.Unwrap()), func(err error) bool {
		down, ok := errors.AsType[*mcppool.UnavailableError](err)
		if !ok || errors.Is(err, mcppool.ErrSignInNeeded) {
			return false
		}
		server, _ := cfg.Server(down.Server) // it is configured, or the pool would not have it
		status, answered := errors.AsType[*mcppool.StatusError](err)
		return server.Command == "" &&
			(!answered || status.Temporary() || status.Code >= http.StatusInternalServerError)
	})...)
}

// serverSet is a pool, or the servers that are staged for one.
type serverSet interface {
	Status() []mcppool.Status
	Acquire(ctx context.Context, server string, c mcppool.Caller) (*mcppool.Lease, error)
}

// checkTools compares the tools that agents name with those of the servers that are up.
func checkTools(ctx context.Context, cfg *config.Config, servers serverSet) error {
	caller := mcppool.Caller{}
	if tenants := knownTenants(cfg); len(tenants) > 0 {
		caller.Tenant = tenants[0]
	}
	var errs []error
	for _, status := range servers.Status() {
		if status.Health == mcppool.HealthUp && cfg.CheckTools(status.Name, nil) != nil {
			if server, err := cfg.Server(status.Name); err != nil || server.NeedsUser() {
				continue // its tools may differ from user to user
			}
			if lease, err := servers.Acquire(ctx, status.Name, caller); err == nil {
				var tools []string
				for _, tool := range lease.Catalog().Tools {
					tools = append(tools, tool.Name)
				}
				lease.Release()
				errs = append(errs, cfg.CheckTools(status.Name, tools)...)
			}
		}
	}
	return errors.Join(errs...)
}
