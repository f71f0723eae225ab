package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/runnel-dev/runnel/internal/app"
	"github.com/runnel-dev/runnel/internal/config"
	"github.com/runnel-dev/runnel/internal/model/harness"
	"github.com/runnel-dev/runnel/mcppool"
)

// finding is one line of the report of `runnel check`.
type finding struct {
	Level   string   `json:"level"` // ok, warning or error
	Subject string   `json:"subject"`
	Message string   `json:"message"`
	Tools   []string `json:"tools,omitempty"`
}

type checker struct {
	asJSON bool
	errors int
}

func init() {
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Check the configuration, its keys and its MCP servers",
		Long: `Check the configuration and its chains, that each agent's models have their keys,
take its settings and are not retired, and that each MCP server connects and has
the tools that the agents name. It calls no tool of theirs, and no model unless
--models or --model asks for that.`,
		Example: `  runnel check
  runnel check --config prod.yaml --offline
  runnel check --models
  runnel check --model bedrock/global.anthropic.claude-sonnet-5-5`,
		GroupID: groupOperate,
		Args:    arguments,
	}
	path, asJSON := configFlag(cmd), jsonFlag(cmd)
	offline := cmd.Flags().Bool("offline", false, "start and connect nothing")
	user := cmd.Flags().String("user", "",
		"connect as the end user with this `ID`, to servers that give each user their own connection")
	models := modelFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		c := &checker{asJSON: *asJSON}
		if err := models.validate(*offline); err != nil {
			return err
		}
		if models.refs != nil {
			return c.checkNamedModels(cmd.Context(), *path, models)
		}
		cfg, err := config.Load(*path, config.Options{})
		if err != nil {
			if c.asJSON {
				for line := range strings.Lines(err.Error()) {
					c.report(finding{Level: "error", Subject: "configuration", Message: strings.TrimSpace(line)})
				}
			}
			return err
		}
		c.report(finding{
			Level:   "ok",
			Subject: cfg.Path,
			Message: counted(len(cfg.Agents), "agent") + ", " + counted(len(cfg.Servers), "MCP server"),
		})
		c.checkAgents(cfg)
		c.checkShutdowns(cfg)
		c.checkUserFiles(cfg)
		if !*offline {
			if err := harness.Check(cmd.Context(), app.HarnessOptions(cfg)); err != nil {
				c.report(finding{Level: "error", Subject: "harness", Message: err.Error()})
			}
			c.checkServers(cmd.Context(), cfg, *user)
			c.checkSignIns(cmd.Context(), cfg)
		}
		if models.all {
			c.tryModels(cmd.Context(), cfg, trialsOf(cfg), models.timeout)
		}
		if c.errors > 0 {
			return fmt.Errorf("%s has %s", cfg.Path, counted(c.errors, "problem"))
		}
		return cmd.Context().Err()
	}
	root.AddCommand(cmd)
}

func (c *checker) report(f finding) {
	if f.Level == "error" {
		c.errors++
	}
	if c.asJSON {
		_ = printJSON(f) // stdout remembers a failure
		return
	}
	const margin = "         "
	stdout.Paint(map[string]style{"ok": green, "warning": yellow, "error": red}[f.Level], "%-9s", f.Level)
	stdout.Printf("%s: %s\n", f.Subject, indented(f.Message, margin)[len(margin):])
	for _, tool := range f.Tools {
		stdout.Paint(dim, "%s  %s\n", margin, oneLine(tool, 0))
	}
}

func (c *checker) checkAgents(cfg *config.Config) {
	if len(cfg.Agents) == 0 {
		c.report(finding{
			Level:   "warning",
			Subject: cfg.Path,
			Message: "without an agent, only `runnel run --model` and `runnel run --chain` can use it",
		})
	}
	for _, name := range slices.Sorted(maps.Keys(cfg.Agents)) {
		subject, models, before := "agent "+name, config.ModelsOf(cfg.Agents[name]), c.errors
		for i, problem := range modelProblems(cfg, cfg.Agents[name]) {
			if problem != nil {
				c.report(finding{Level: "error", Subject: subject, Message: models[i] + ": " + problem.Error()})
			}
		}
		c.checkSettings(cfg, subject, cfg.Agents[name])
		if c.errors == before {
			c.report(finding{Level: "ok", Subject: subject, Message: cmp.Or(strings.Join(models, ", "), "no model")})
		}
	}
}

// checkUserFiles only warns, because a server that keeps no files needs no ${user}.
func (c *checker) checkUserFiles(cfg *config.Config) {
	for i := range cfg.Servers {
		server := &cfg.Servers[i]
		settings := slices.Concat([]string{server.Dir}, server.Args, slices.Collect(maps.Values(server.Env)))
		namesUser := strings.Contains(strings.Join(settings, " "), "${user}")
		if server.Scope == mcppool.ScopeUser && server.Command != "" && !namesUser {
			c.report(finding{
				Level: "warning", Subject: "MCP server " + server.Name,
				Message: "each user has their own process, but all use the same files: " +
					"if it keeps any, put ${user} in its args, env or dir",
			})
		}
	}
}

func (c *checker) checkServers(ctx context.Context, cfg *config.Config, user string) {
	var names []string
	for i := range cfg.Servers {
		if server := &cfg.Servers[i]; server.NeedsUser() && user == "" {
			c.report(finding{
				Level:   "warning",
				Subject: "MCP server " + server.Name,
				Message: "not checked, because it needs an end user: add --user",
			})
		} else {
			names = append(names, server.Name)
		}
	}
	for _, server := range probe(ctx, cfg, names, user) {
		subject := "MCP server " + server.name
		if ctx.Err() != nil {
			return
		} else if server.err != nil {
			level := "error"
			if settings, _ := cfg.Server(server.name); settings.Optional {
				level = "warning"
			}
			c.report(finding{
				Level:   level,
				Subject: subject,
				Message: cmp.Or(errors.Unwrap(server.err), server.err).Error(),
			})
			continue
		}
		var tools []string
		for _, tool := range server.tools {
			tools = append(tools, tool.GetName())
		}
		c.report(finding{Level: "ok", Subject: subject, Message: counted(len(tools), "tool"), Tools: tools})
		for _, warning := range server.warnings {
			c.report(finding{Level: "warning", Subject: subject, Message: warning})
		}
		for _, err := range cfg.CheckTools(server.name, tools) {
			c.report(finding{Level: "error", Subject: subject, Message: err.Error()})
		}
	}
}
