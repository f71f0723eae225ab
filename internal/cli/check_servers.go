package cli

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/runnel-dev/runnel/internal/config"
	"github.com/runnel-dev/runnel/mcppool"
)

func serverSubject(name string) string { return "MCP server " + name }

// checkUserFiles looks for stdio servers that give each end user a process, but start all of them with the same
// settings. That is only a warning, because a server that keeps no files has no need of ${user}.
func (c *checker) checkUserFiles(cfg *config.Config) {
	for i := range cfg.Servers {
		server := &cfg.Servers[i]
		settings := slices.Concat([]string{server.Dir}, server.Args, slices.Collect(maps.Values(server.Env)))
		namesUser := strings.Contains(strings.Join(settings, " "), "${user}")
		if server.Scope == mcppool.ScopeUser && server.Command != "" && !namesUser {
			c.report(levelWarning, serverSubject(server.Name),
				"each user has their own process, but all use the same files: "+
					"if it keeps any, put ${user} in its args, env or dir")
		}
	}
}

// checkServers connects to each MCP server, and compares its tools with those that the agents name.
func (c *checker) checkServers(ctx context.Context, cfg *config.Config) {
	var names []string
	for i := range cfg.Servers {
		server := &cfg.Servers[i]
		if server.NeedsUser() && c.user == "" {
			c.report(levelWarning, serverSubject(server.Name), "not checked, because it needs an end user: add --user")
			continue
		}
		names = append(names, server.Name)
	}
	for _, server := range probeServers(ctx, cfg, names, c.user) {
		if ctx.Err() != nil {
			return
		}
		c.reportServer(cfg, server)
	}
}

func (c *checker) reportServer(cfg *config.Config, server probedServer) {
	subject := serverSubject(server.name)
	if server.err != nil {
		level := levelError
		settings, _ := cfg.Server(server.name) // if this fails, the probe has failed with the same error
		if settings.Optional {
			level = levelWarning
		}
		cause := cmp.Or(errors.Unwrap(server.err), server.err) // the subject names the server already
		c.report(level, subject, cause.Error())
		return
	}

	var tools []string
	for _, tool := range server.tools {
		tools = append(tools, tool.GetName())
	}
	c.reportFinding(finding{Level: levelOK, Subject: subject, Message: counted(len(tools), "tool"), Tools: tools})
	for _, warning := range server.warnings {
		c.report(levelWarning, subject, warning)
	}
	for _, err := range cfg.CheckTools(server.name, tools) {
		c.report(levelError, subject, err.Error())
	}
}
