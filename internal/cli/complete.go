package cli

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/runnel-dev/runnel/internal/cli/client"
	"github.com/runnel-dev/runnel/internal/config"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// addCompletion adds cobra's command ahead of its time, to give it examples.
func addCompletion() {
	root.InitDefaultCompletionCmd()
	cmd, _, _ := root.Find([]string{"completion"}) // it was just added
	cmd.Example = `  source <(runnel completion bash)
  runnel completion zsh > "${fpath[1]}/_runnel"`
}

// Completion is a convenience, so every failure here yields no words. Only names that are safe
// in a shell are offered.

func offer(words []string) ([]string, cobra.ShellCompDirective) {
	return slices.DeleteFunc(words, func(word string) bool {
		return !plainWord.MatchString(word)
	}), cobra.ShellCompDirectiveNoFileComp
}

func configToComplete(cmd *cobra.Command) *config.Config {
	path, _ := cmd.Flags().GetString("config") // the default will do for a command without the flag
	if cfg, err := loadOptional(path); err == nil {
		return cfg
	}
	return config.Empty()
}

func askToComplete(
	cmd *cobra.Command, ask func(context.Context, *client.Client) []string,
) ([]string, cobra.ShellCompDirective) {
	c, err := connect()
	if err != nil {
		return offer(nil)
	}
	defer c.Close()
	ctx, cancel := context.WithTimeout(cmd.Context(), 2*time.Second)
	defer cancel()
	return offer(ask(ctx, c))
}

func completeAgents(cmd *cobra.Command, _ []string, _ string) ([]string, cobra.ShellCompDirective) {
	if namedServer() == "" {
		return offer(slices.Sorted(maps.Keys(configToComplete(cmd).Agents)))
	}
	return askToComplete(cmd, func(ctx context.Context, c *client.Client) []string {
		names, _ := agentNames(ctx, c)
		return names
	})
}

func completeServers(cmd *cobra.Command, _ []string, _ string) ([]string, cobra.ShellCompDirective) {
	return offer(serverNames(configToComplete(cmd)))
}

// completeRuns offers the latest runs in a state, or in any for the zero state, as the first argument.
func completeRuns(state runnelv1.RunState) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
		if len(args) > 0 {
			return offer(nil)
		}
		return askToComplete(cmd, func(ctx context.Context, c *client.Client) (ids []string) {
			page, _ := c.ListRuns(ctx, &runnelv1.ListRunsRequest{State: state})
			for _, run := range page.GetRuns() {
				ids = append(ids, run.GetId())
			}
			return ids
		})
	}
}

// agentFlag adds --agent.
func agentFlag(cmd *cobra.Command, name *string, usage string) {
	cmd.Flags().StringVarP(name, "agent", "a", "", usage)
	_ = cmd.RegisterFlagCompletionFunc("agent", completeAgents) // the flag exists
}
