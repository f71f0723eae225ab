package cli

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/runnel-dev/runnel/internal/cli/client"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

func init() {
	agents := &cobra.Command{
		Use: "agents", Short: "List the agents that a server lets you run",
		Example: "  runnel agents --json | jq -r .name",
		GroupID: groupRun, Args: arguments,
	}
	serverFlags(agents)
	agentsJSON := jsonFlag(agents)
	agents.RunE = withClient(func(cmd *cobra.Command, c *client.Client, _ []string) error {
		reply, err := c.ListAgents(cmd.Context(), &runnelv1.ListAgentsRequest{})
		if err != nil {
			return err
		}
		return listing[*runnelv1.Agent]{
			JSON: *agentsJSON, Empty: "No agents.", Headings: []any{"NAME", "MODEL", "MCP SERVERS", "DESCRIPTION"},
			Row: func(a *runnelv1.Agent) []any {
				return []any{
					a.GetName(), a.GetModel(), strings.Join(a.GetServers(), ","), oneLine(a.GetDescription(), 60),
				}
			},
		}.print(reply.GetAgents())
	})

	workers := &cobra.Command{
		Use: "workers", Short: "Show a server's workers and the health of their MCP connections",
		Example: "  runnel workers --server runnel.internal:7070 --tls",
		GroupID: groupOperate, Args: arguments,
	}
	serverFlags(workers)
	workersJSON := jsonFlag(workers)
	workers.RunE = withClient(func(cmd *cobra.Command, c *client.Client, _ []string) error {
		reply, err := c.ListWorkers(cmd.Context(), &runnelv1.ListWorkersRequest{})
		if err != nil {
			return err
		}
		return printWorkers(reply.GetWorkers(), *workersJSON)
	})
	root.AddCommand(agents, workers)
}

func agentNames(ctx context.Context, c *client.Client) (names []string, err error) {
	reply, err := c.ListAgents(ctx, &runnelv1.ListAgentsRequest{})
	for _, a := range reply.GetAgents() {
		names = append(names, a.GetName())
	}
	return names, err
}

func printWorkers(workers []*runnelv1.Worker, asJSON bool) error {
	var troubles []string
	err := listing[*runnelv1.Worker]{
		JSON: asJSON, Empty: "No worker is running.", Headings: []any{"ID", "HOST", "STARTED", "RUNS", "MCP SERVERS"},
		Row: func(w *runnelv1.Worker) []any {
			if w.GetError() != "" {
				troubles = append(troubles, w.GetId()+": "+w.GetError())
			}
			var servers []string
			for _, s := range w.GetServers() {
				servers = append(servers,
					fmt.Sprintf("%s (%s, %s)", s.GetName(), s.GetHealth(), counted(int(s.GetToolCount()), "tool")))
				if s.GetHealth() != "up" && s.GetLastError() != "" && w.GetError() == "" {
					troubles = append(troubles, w.GetId()+": "+s.GetName()+": "+s.GetLastError())
				}
				for _, warning := range s.GetWarnings() {
					troubles = append(troubles, w.GetId()+": "+s.GetName()+": "+warning)
				}
			}
			return []any{
				w.GetId(), w.GetHost(), timeText(w.GetStartTime()),
				fmt.Sprint(w.GetRunningCount(), "/", w.GetMaxRuns()), strings.Join(servers, ", "),
			}
		},
	}.print(workers)
	for _, trouble := range troubles {
		notice("%s", trouble)
	}
	return err
}
