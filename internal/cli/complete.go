package cli

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/runnel-dev/runnel/internal/config"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
	sdk "github.com/runnel-dev/runnel/sdk/go"
)

// This file completes words for a shell. Completion is only a convenience, so a failure offers no words and
// prints no error.

// completionTimeout bounds how long a press of the Tab key waits for a server.
const completionTimeout = 2 * time.Second

// addCompletionCommand adds cobra's completion command earlier than cobra would, so that it can be given examples.
func addCompletionCommand(root *cobra.Command) {
	root.InitDefaultCompletionCmd()
	cmd, _, _ := root.Find([]string{"completion"}) // it was just added
	cmd.Example = `  source <(runnel completion bash)
  runnel completion zsh > "${fpath[1]}/_runnel"`
}

// offer returns those of the words that are safe to put on a shell's command line without quotes.
func offer(words []string) ([]string, cobra.ShellCompDirective) {
	needsQuotes := func(word string) bool { return !plainWord.MatchString(word) }
	return slices.DeleteFunc(words, needsQuotes), cobra.ShellCompDirectiveNoFileComp
}

// offerFromServer offers the words that fetch gets from the server.
func (inv *invocation) offerFromServer(
	ctx context.Context, fetch func(context.Context, *sdk.Client) ([]string, error),
) ([]string, cobra.ShellCompDirective) {
	c, err := inv.connect()
	if err != nil {
		return offer(nil)
	}
	defer c.Close()
	ctx, cancel := context.WithTimeout(ctx, completionTimeout)
	defer cancel()
	words, err := fetch(ctx, c)
	if err != nil {
		return offer(nil)
	}
	return offer(words)
}

func (inv *invocation) configToComplete(cmd *cobra.Command) *config.Config {
	path, _ := cmd.Flags().GetString("config") // a command without the flag uses the default file
	cfg, err := inv.loadOptionalConfig(path)
	if err != nil {
		return new(config.Config)
	}
	return cfg
}

func (inv *invocation) completeAgents(cmd *cobra.Command, _ []string, _ string) ([]string, cobra.ShellCompDirective) {
	if inv.namedServer() != "" {
		return inv.offerFromServer(cmd.Context(), agentNames)
	}
	return offer(slices.Sorted(maps.Keys(inv.configToComplete(cmd).Agents)))
}

func (inv *invocation) completeServers(cmd *cobra.Command, _ []string, _ string) ([]string, cobra.ShellCompDirective) {
	return offer(inv.configToComplete(cmd).ServerNames())
}

// completeRuns completes a command's first argument with the latest runs that match a filter.
func (inv *invocation) completeRuns(filter *runnelv1.ListRunsRequest) cobra.CompletionFunc {
	runIDs := func(ctx context.Context, c *sdk.Client) ([]string, error) {
		page, err := c.ListRuns(ctx, filter)
		var ids []string
		for _, run := range page.GetRuns() {
			ids = append(ids, run.GetId())
		}
		return ids, err
	}
	return func(cmd *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
		if len(args) > 0 {
			return offer(nil)
		}
		return inv.offerFromServer(cmd.Context(), runIDs)
	}
}
