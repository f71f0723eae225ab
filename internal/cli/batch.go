package cli

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
	sdk "github.com/runnel-dev/runnel/sdk/go"
)

// batchCommands builds the subcommands of `runnel batch`.
type batchCommands struct{ *invocation }

func (inv *invocation) batchCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "batch",
		Short: "Run an agent over every row of a file",
		Long: `Run an agent over every row of a file. A batch runs on the server, so leaving does not stop it.

submit, watch and retry exit with 0 if every item succeeded, 3 if the server cannot be reached, 5 if
items were cancelled, 6 if items failed, 7 if the batch is paused, 8 for a mistake in the file,
and 9 if all succeeded but some tool calls have an unknown outcome.`,
		Example: `  runnel batch submit tickets.csv --agent support --out answers.csv
  runnel batch retry BATCH --out answers.csv`,
		GroupID: groupRun,
	}
	inv.serverFlags(cmd)
	b := batchCommands{inv}
	cmd.AddCommand(b.submit(), b.list(), b.get(), b.watch(), b.results(), b.compare())
	cmd.AddCommand(b.update(), b.retry(), b.cancel(), b.delete())
	return cmd
}

// oneBatchCommand returns a command, still without an action, whose argument is a batch's ID.
func oneBatchCommand(name, short string) *cobra.Command {
	return &cobra.Command{
		Use:               name + " BATCH",
		Short:             short,
		Example:           "  runnel batch " + name + " BATCH",
		Args:              argsAsInUse,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
}

// batchCall is a call to the server that returns the batch with an ID.
type batchCall func(ctx context.Context, c *sdk.Client, id string) (*runnelv1.Batch, error)

func getBatch(ctx context.Context, c *sdk.Client, id string) (*runnelv1.Batch, error) {
	return c.GetBatch(ctx, &runnelv1.GetBatchRequest{BatchId: id})
}

// printResultOf gives a command --json, and the action of making a call and printing the batch that it returns.
func (b batchCommands) printResultOf(cmd *cobra.Command, call batchCall) {
	asJSON := jsonFlag(cmd)
	cmd.RunE = b.withClient(func(ctx context.Context, c *sdk.Client, args []string) error {
		batch, err := call(ctx, c, args[0])
		if err != nil {
			return err
		}
		if *asJSON {
			return b.printJSON(batch)
		}
		return b.printBatch(batch)
	})
}

func (b batchCommands) get() *cobra.Command {
	cmd := oneBatchCommand("get", "Show a batch's state and counts")
	b.printResultOf(cmd, getBatch)
	return cmd
}

func (b batchCommands) cancel() *cobra.Command {
	cmd := oneBatchCommand("cancel", "Cancel every item that has not ended")
	b.printResultOf(cmd, func(ctx context.Context, c *sdk.Client, id string) (*runnelv1.Batch, error) {
		return c.CancelBatch(ctx, &runnelv1.CancelBatchRequest{BatchId: id})
	})
	return cmd
}

func (b batchCommands) update() *cobra.Command {
	cmd := oneBatchCommand("update", "Change a batch's total budget; 0 lifts a limit")
	cmd.Example += " --budget-usd 50"
	limits := addBudgetFlags(cmd, "budget-")
	cmd.MarkFlagsOneRequired("budget-tokens", "budget-usd")
	b.printResultOf(cmd, func(ctx context.Context, c *sdk.Client, id string) (*runnelv1.Batch, error) {
		batch, err := getBatch(ctx, c, id)
		if err != nil {
			return nil, err
		}
		budget := limits.applyTo(batch.GetSpec().GetBudget())
		return c.UpdateBatch(ctx, &runnelv1.UpdateBatchRequest{BatchId: id, Budget: budget})
	})
	return cmd
}

func (b batchCommands) delete() *cobra.Command {
	cmd := oneBatchCommand("delete", "Delete a batch that has ended or never started, with its runs")
	cmd.RunE = b.withClient(func(ctx context.Context, c *sdk.Client, args []string) error {
		_, err := c.DeleteBatch(ctx, &runnelv1.DeleteBatchRequest{BatchId: args[0]})
		if sdk.Reason(err) == "NOT_ENDED" {
			return fmt.Errorf("the batch has not ended; first run: %s", b.commandLine("batch cancel", args[0]))
		}
		return err
	})
	return cmd
}

func (b batchCommands) list() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "list",
		Aliases:           []string{"ls"},
		Short:             "List batches, newest first",
		Example:           "  runnel batch list --limit 0 --json | jq -r .id",
		Args:              argsAsInUse,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	asJSON := jsonFlag(cmd)
	limit := limitFlag(cmd)
	cmd.RunE = b.withClient(func(ctx context.Context, c *sdk.Client, _ []string) error {
		list := listing[*runnelv1.Batch]{
			asJSON:   *asJSON,
			limit:    *limit,
			ifEmpty:  "No batches.",
			headings: []any{"ID", "STATE", "AGENT", "ITEMS", "SUCCEEDED", "FAILED", "CREATED"},
			row:      batchRow,
		}
		return list.printPages(b.invocation, func(size int32, token string) ([]*runnelv1.Batch, string, error) {
			page, err := c.ListBatches(ctx, &runnelv1.ListBatchesRequest{PageSize: size, PageToken: token})
			return page.GetBatches(), page.GetNextPageToken(), err
		})
	})
	return cmd
}

// newBatchLink returns a link that waits out an outage for as long as patience, and says so in place of the
// progress bar.
func (inv *invocation) newBatchLink(c *sdk.Client, patience time.Duration) *sdk.Link {
	onOutage := func() {
		inv.stderr.ClearProgress()
		inv.notice("The server is away; trying again for up to %v.", patience)
	}
	return &sdk.Link{Client: c, Patience: patience, OnOutage: onOutage}
}
