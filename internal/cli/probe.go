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
	"github.com/runnel-dev/runnel/internal/service"
	"github.com/runnel-dev/runnel/mcppool"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// This file connects to MCP servers from this process, for the commands that work without a Runnel server.

// probedServer is what one connection to an MCP server showed, with the configuration's secrets redacted.
type probedServer struct {
	name     string
	tools    []*runnelv1.Tool
	warnings []string
	err      error
}

// probeServers connects to the named servers, all at once, and leaves none of them running.
func probeServers(ctx context.Context, cfg *config.Config, names []string, user string) []probedServer {
	redactor := secret.New(cfg.Secrets()...)
	owner := mcppool.Caller{Tenant: tenantToProbeAs(cfg), User: user}
	results := make([]probedServer, len(names))
	var group sync.WaitGroup
	for i, name := range names {
		group.Go(func() {
			catalog, err := readCatalog(ctx, cfg, name, owner, redactor)
			if err != nil {
				results[i] = probedServer{name: name, err: redactProbeError(name, err, redactor)}
				return
			}
			results[i] = redactCatalog(name, catalog, redactor)
		})
	}
	group.Wait()
	return results
}

// tenantToProbeAs returns the default tenant or, if the configuration lists only others, the first of those.
func tenantToProbeAs(cfg *config.Config) string {
	_, hasDefault := cfg.Tenant(service.DefaultTenant)
	if hasDefault || len(cfg.Tenants) == 0 {
		return service.DefaultTenant
	}
	return slices.Min(slices.Collect(maps.Keys(cfg.Tenants)))
}

func readCatalog(
	ctx context.Context, cfg *config.Config, name string, owner mcppool.Caller, redactor *secret.Redactor,
) (*mcppool.Catalog, error) {
	server, err := cfg.Server(name)
	if err != nil {
		return nil, err
	}
	if server.NeedsUser() && owner.User == "" {
		return nil, fmt.Errorf("MCP server %q needs an end user: add --user", name)
	}
	pool, err := newLocalPool(cfg, redactor, server)
	if err != nil {
		return nil, err
	}
	defer pool.Close()
	return pool.Probe(ctx, name, owner)
}

// redactProbeError keeps an UnavailableError's type, so that its cause can still be shown without the server's name.
func redactProbeError(server string, err error, redactor *secret.Redactor) error {
	if unavailable, ok := errors.AsType[*mcppool.UnavailableError](err); ok {
		cause := errors.New(redactor.String(unavailable.Err.Error()))
		return &mcppool.UnavailableError{Server: server, Err: cause}
	}
	return errors.New(redactor.String(err.Error()))
}

func redactCatalog(server string, catalog *mcppool.Catalog, redactor *secret.Redactor) probedServer {
	result := probedServer{name: server}
	for _, tool := range catalog.Tools {
		result.tools = append(result.tools, &runnelv1.Tool{
			Name:            redactor.String(tool.Name),
			Server:          server,
			Description:     redactor.String(tool.Description),
			InputSchemaJson: string(redactor.Bytes(tool.Schema)),
			ReadOnly:        tool.ReadOnly,
			Repeatable:      tool.Repeatable(),
		})
	}
	for _, warning := range catalog.Warnings {
		result.warnings = append(result.warnings, redactor.String(warning))
	}
	return result
}

// newLocalPool returns a pool that connects only on demand, and uses the sign-ins kept beside the configuration.
func newLocalPool(cfg *config.Config, redactor *secret.Redactor, servers ...mcppool.Server) (*mcppool.Pool, error) {
	for i := range servers {
		servers[i].Lazy = true
		servers[i].Spares = -1 // none, since a command needs only one connection
	}
	store, err := signin.InFolder(signin.FolderIn(config.DataDir(cfg.Path)), redactor.AddTransient)
	if err != nil {
		return nil, err
	}
	return mcppool.New(servers, mcppool.WithSecretHook(redactor.AddTransient), store.PoolOption(false))
}
