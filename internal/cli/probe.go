package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/runnel-dev/runnel/internal/base/secret"
	"github.com/runnel-dev/runnel/internal/config"
	"github.com/runnel-dev/runnel/internal/fleet/signin"
	"github.com/runnel-dev/runnel/mcppool"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// probed is what one connection to an MCP server showed, with secrets removed.
type probed struct {
	name     string
	tools    []*runnelv1.Tool
	warnings []string
	err      error
}

func serverNames(cfg *config.Config) (names []string) {
	for i := range cfg.Servers {
		names = append(names, cfg.Servers[i].Name)
	}
	return names
}

// probe connects to servers from this process, all at once, and leaves none running.
func probe(ctx context.Context, cfg *config.Config, names []string, user string) []probed {
	redactor := secret.New(cfg.Secrets()...)
	caller := mcppool.Caller{Tenant: config.DefaultTenant, User: user}
	if _, ok := cfg.Tenant(caller.Tenant); !ok && len(cfg.Tenants) > 0 {
		caller.Tenant = slices.Sorted(maps.Keys(cfg.Tenants))[0]
	}
	results := make([]probed, len(names))
	var group sync.WaitGroup
	for i, name := range names {
		group.Go(func() {
			result := &results[i]
			catalog, err := readCatalog(ctx, cfg, name, caller, redactor)
			result.name = name
			if err != nil {
				if down, ok := errors.AsType[*mcppool.UnavailableError](err); ok {
					result.err = &mcppool.UnavailableError{
						Server: name,
						Err:    errors.New(redactor.String(down.Err.Error())),
					}
				} else {
					result.err = errors.New(redactor.String(err.Error()))
				}
				return
			}
			for _, tool := range catalog.Tools {
				result.tools = append(result.tools, &runnelv1.Tool{
					Name: redactor.String(tool.Name), Server: name, Description: redactor.String(tool.Description),
					InputSchemaJson: string(redactor.Bytes(tool.Schema)), ReadOnly: tool.ReadOnly,
					Repeatable: tool.Repeatable(),
				})
			}
			for _, warning := range catalog.Warnings {
				result.warnings = append(result.warnings, redactor.String(warning))
			}
		})
	}
	group.Wait()
	return results
}

func readCatalog(
	ctx context.Context, cfg *config.Config, name string, caller mcppool.Caller, redactor *secret.Redactor,
) (*mcppool.Catalog, error) {
	server, err := cfg.Server(name)
	if err != nil {
		return nil, err
	}
	if server.NeedsUser() && caller.User == "" {
		return nil, fmt.Errorf("MCP server %q needs an end user: add --user", name)
	}
	pool, err := localPool(cfg, redactor, server)
	if err != nil {
		return nil, err
	}
	defer pool.Close()
	return pool.Probe(ctx, name, caller)
}

// localPool connects only on demand, and with the sign-ins of this machine.
func localPool(cfg *config.Config, redactor *secret.Redactor, servers ...mcppool.Server) (*mcppool.Pool, error) {
	for i := range servers {
		servers[i].Lazy, servers[i].Spares = true, -1 // one connection is enough
	}
	store, err := signin.InFolder(signin.FolderIn(config.DataDir(cfg.Path)), redactor.AddTransient)
	if err != nil {
		return nil, err
	}
	return mcppool.New(servers, mcppool.WithSecretHook(redactor.AddTransient), store.PoolOption(false))
}
