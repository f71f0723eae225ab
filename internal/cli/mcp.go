package cli

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/runnel-dev/runnel/internal/agent"
	"github.com/runnel-dev/runnel/internal/cli/client"
	"github.com/runnel-dev/runnel/internal/config"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// mcpFlags are those of every mcp command.
type mcpFlags struct {
	path   *string
	asJSON *bool
}

func (m mcpFlags) file() string { return cmp.Or(*m.path, config.DefaultPath) }

func init() {
	cmd := &cobra.Command{
		Use:   "mcp",
		Short: "Manage the MCP servers in the configuration",
		Long: `Manage the MCP servers in the configuration. Edits keep the file's comments.
A running service takes them up on SIGHUP.`,
		Example: `  runnel mcp add memory -- npx -y @modelcontextprotocol/server-memory
  runnel mcp tools memory`,
		GroupID: groupOperate,
	}
	m := mcpFlags{configFlag(cmd), jsonFlag(cmd)}
	for _, sub := range []*cobra.Command{
		m.list(), m.show(), m.remove(), m.importFile(), m.tools(), m.reconnect(), m.login(), m.logout(),
	} {
		sub.Args = arguments
		cmd.AddCommand(sub)
	}
	cmd.AddCommand(m.add())
	root.AddCommand(cmd)
}

func (m mcpFlags) list() *cobra.Command {
	return &cobra.Command{
		Use: "list", Aliases: []string{"ls"}, Short: "List the MCP servers", Example: "  runnel mcp list",
		RunE: func(*cobra.Command, []string) error {
			cfg, err := loadOptional(*m.path)
			if err != nil {
				return err
			}
			return listing[config.ServerView]{
				JSON: *m.asJSON, Empty: "No MCP servers. Add one with `runnel mcp add`.",
				Headings: []any{"NAME", "TRANSPORT", "COMMAND OR URL"},
				Row:      func(v config.ServerView) []any { return []any{v.Name, v.Transport, v.Target} },
			}.print(cfg.ServerViews())
		},
	}
}

func (m mcpFlags) show() *cobra.Command {
	return &cobra.Command{
		Use: "show NAME", Short: "Print an MCP server's settings, with secrets masked",
		Example: "  runnel mcp show memory", ValidArgsFunction: completeServers,
		RunE: func(_ *cobra.Command, args []string) error {
			cfg, err := loadOptional(*m.path)
			if err != nil {
				return err
			}
			view, err := cfg.ServerView(args[0])
			if err != nil {
				return err
			} else if *m.asJSON {
				return printJSON(view)
			}
			var text bytes.Buffer
			encoder := json.NewEncoder(&text)
			encoder.SetIndent("", "  ")
			encoder.SetEscapeHTML(false)
			err = encoder.Encode(view)
			stdout.Printf("%s", &text)
			return err
		},
	}
}

func (m mcpFlags) remove() *cobra.Command {
	return &cobra.Command{
		Use: "remove NAME", Aliases: []string{"rm"}, Short: "Remove an MCP server that no agent names",
		Example: "  runnel mcp remove memory", ValidArgsFunction: completeServers,
		RunE: func(_ *cobra.Command, args []string) error {
			if err := config.RemoveServer(*m.path, args[0]); err != nil {
				return err
			}
			return printOutcome(*m.asJSON, map[string]string{"removed": args[0]}, "Removed %s from %s",
				args[0], m.file())
		},
	}
}

func (m mcpFlags) importFile() *cobra.Command {
	cmd := &cobra.Command{
		Use: "import FILE", Short: "Add the servers of another program's file",
		Long: `Add the servers of another program's file: that of Claude Desktop, Claude Code, Cursor,
VS Code, Windsurf, Gemini CLI, Zed, Cline or OpenCode, or a snippet from a README.
It starts none of them. What cannot be imported is named, and the rest is added.`,
		Example: `  runnel mcp import ~/.cursor/mcp.json
  pbpaste | runnel mcp import -`,
	}
	scope := scopeFlag(cmd, "who shares the process of each stdio server")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		data, err := readFile(cmd.Context(), args[0], 16<<20)
		if err != nil {
			return err
		}
		imported, err := config.ImportServers(*m.path, data, args[0], *scope)
		if err != nil {
			return suggestScopeFlag(err)
		}
		for _, note := range imported.Notes {
			notice("%s", note)
		}
		return printOutcome(*m.asJSON, imported, "Added %s to %s",
			cmp.Or(strings.Join(imported.Added, ", "), "nothing"), m.file())
	}
	return cmd
}

func (m mcpFlags) tools() *cobra.Command {
	cmd := &cobra.Command{
		Use: "tools [NAME]", Short: "List the tools of one MCP server, or of all",
		Long: `List the tools of one MCP server, or of all. It connects from here, unless
--server or RUNNEL_SERVER names a Runnel server, which then asks one of its workers.`,
		Example: `  runnel mcp tools memory
  runnel mcp tools --server 127.0.0.1:7070 --agent support --json`,
		ValidArgsFunction: completeServers,
	}
	request := new(runnelv1.ListToolsRequest)
	agentFlag(cmd, &request.Agent, "only the tools of the agent with this `name`")
	cmd.Flags().StringVar(&request.User, "user", "",
		"the end user's `ID`, for servers that give each user their own connection")
	serverFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		request.Server = strings.Join(args, "")
		list := m.localTools
		if namedServer() != "" {
			list = remoteTools
		}
		tools, failures, err := list(cmd.Context(), request)
		if err != nil {
			return err
		}
		if len(tools) > 0 || len(failures) == 0 {
			err = listing[*runnelv1.Tool]{
				JSON: *m.asJSON, Empty: "No tools.", Headings: []any{"NAME", "EFFECT", "DESCRIPTION"},
				Row: func(t *runnelv1.Tool) []any {
					return []any{t.GetName(), effectWord(t), oneLine(t.GetDescription(), 70)}
				},
			}.print(tools)
		}
		return errors.Join(append(failures, err)...)
	}
	return cmd
}

func effectWord(tool *runnelv1.Tool) string {
	if tool.GetReadOnly() {
		return "read-only"
	} else if tool.GetRepeatable() {
		return "repeatable"
	}
	return "writes"
}

func (m mcpFlags) localTools(
	ctx context.Context, request *runnelv1.ListToolsRequest,
) (tools []*runnelv1.Tool, failures []error, err error) {
	cfg, err := loadOptional(*m.path)
	if err != nil {
		return nil, nil, err
	}
	offered := func(string) bool { return true }
	if request.GetAgent() != "" {
		var definition *agent.Definition
		cfg, definition, err = cfg.OneShot(config.Choice{Agent: request.GetAgent()})
		if err != nil {
			return nil, nil, err
		}
		offered = definition.Offers
	}
	names := serverNames(cfg)
	if request.GetServer() != "" {
		names = []string{request.GetServer()}
	}
	for _, server := range probe(ctx, cfg, names, request.GetUser()) {
		tools = append(tools,
			slices.DeleteFunc(server.tools, func(t *runnelv1.Tool) bool { return !offered(t.GetName()) })...)
		if server.err != nil {
			failures = append(failures, server.err)
		}
		for _, warning := range server.warnings {
			notice("%s: %s", server.name, warning)
		}
	}
	return tools, failures, nil
}

func remoteTools(
	ctx context.Context, request *runnelv1.ListToolsRequest,
) (tools []*runnelv1.Tool, failures []error, err error) {
	c, err := connect()
	if err != nil {
		return nil, nil, err
	}
	defer c.Close()
	unavailable := map[string]string{}
	_, err = each(0, func(_ int32, token string) ([]*runnelv1.Tool, string, error) {
		request.PageToken = token
		page, err := c.ListTools(ctx, request)
		maps.Copy(unavailable, page.GetUnavailable())
		return page.GetTools(), page.GetNextPageToken(), err
	}, func(tool *runnelv1.Tool) error {
		tools = append(tools, tool)
		return nil
	})
	for _, name := range slices.Sorted(maps.Keys(unavailable)) {
		failures = append(failures, errors.New(unavailable[name]))
	}
	return tools, failures, err
}

func (m mcpFlags) reconnect() *cobra.Command {
	cmd := &cobra.Command{
		Use: "reconnect NAME", Short: "Replace an MCP server's connections on every worker",
		Example:           "  runnel mcp reconnect support    # calls in flight finish on the old connections",
		ValidArgsFunction: completeServers,
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			reply, err := c.ReconnectServer(cmd.Context(), &runnelv1.ReconnectServerRequest{Server: args[0]})
			if err != nil {
				return err
			}
			failed := 0
			for _, worker := range reply.GetWorkers() {
				worker.Servers = slices.DeleteFunc(worker.Servers, func(s *runnelv1.ServerStatus) bool {
					return s.GetName() != args[0]
				})
				if worker.GetError() != "" {
					failed++
				}
			}
			err = printWorkers(reply.GetWorkers(), *m.asJSON)
			if failed > 0 {
				return fmt.Errorf("%s could not reconnect", counted(failed, "worker"))
			}
			return err
		}),
	}
	serverFlags(cmd)
	return cmd
}
