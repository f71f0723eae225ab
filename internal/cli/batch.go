package cli

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/runnel-dev/runnel/internal/cli/client"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// The exit codes that only batches have.
const (
	exitItemsFailed = 6
	exitPaused      = 7
	exitBadFile     = 8
	exitUnknown     = 9
)

func init() {
	cmd := &cobra.Command{
		Use:     "batch",
		Short:   "Run an agent over every row of a file",
		GroupID: groupRun,
		Example: `  runnel batch submit tickets.csv --agent support --out answers.csv
  runnel batch retry BATCH --out answers.csv`,
		Long: `Run an agent over every row of a file. A batch runs on the server, so leaving does not stop it.

submit, watch and retry exit with 0 if every item succeeded, 3 if the server cannot be reached, 5 if
items were cancelled, 6 if items failed, 7 if the batch is paused, 8 for a mistake in the file,
and 9 if all succeeded but some tool calls have an unknown outcome.`,
	}
	serverFlags(cmd)
	cmd.AddCommand(
		batchSubmitCommand(), batchListCommand(), batchGetCommand(), batchWatchCommand(), batchResultsCommand(),
		batchUpdateCommand(), batchRetryCommand(), batchCancelCommand(), batchDeleteCommand(),
	)
	root.AddCommand(cmd)
}

// batchCommand makes a command that takes one batch's ID.
func batchCommand(name, short string, run func(ctx context.Context, c *client.Client, id string) error) *cobra.Command {
	return &cobra.Command{
		Use: name + " BATCH", Short: short, Example: "  runnel batch " + name + " BATCH", Args: arguments,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			return run(cmd.Context(), c, args[0])
		}),
	}
}

// batchShowingCommand is batchCommand for a call whose reply is printed.
func batchShowingCommand(
	name, short string, call func(ctx context.Context, c *client.Client, id string) (*runnelv1.Batch, error),
) *cobra.Command {
	var asJSON *bool
	cmd := batchCommand(name, short, func(ctx context.Context, c *client.Client, id string) error {
		batch, err := call(ctx, c, id)
		if err != nil {
			return err
		} else if *asJSON {
			return printJSON(batch)
		}
		return printBatch(batch)
	})
	asJSON = jsonFlag(cmd)
	return cmd
}

func batchState(batch *runnelv1.Batch) string { return enumWord(batch.GetState(), "BATCH_STATE_") }

func printBatch(batch *runnelv1.Batch) error {
	return fields(
		"ID", batch.GetId(), "State", batchState(batch), "Agent", batch.GetSpec().GetRun().GetAgent(), "Request",
		batch.GetSpec().GetRequestId(),
		"Items", fmt.Sprint(batch.GetStoredCount()), "Succeeded", fmt.Sprint(batch.GetSucceededCount()), "Failed",
		fmt.Sprint(batch.GetFailedCount()),
		"Cancelled", fmt.Sprint(batch.GetCancelledCount()), "Waiting", fmt.Sprint(batch.GetWaitingCount()), "Spent",
		batchSpending(batch),
		"Delayed", delayedText(batch), "Unknown outcomes", nonZero(batch.GetUnknownOutcomeCount()),
		"With denied calls", nonZero(batch.GetDeniedCount()),
		"Created", timeText(batch.GetCreateTime()), "Ended", timeText(batch.GetEndTime()),
	)
}

func delayedText(batch *runnelv1.Batch) string {
	if batch.GetDelay() == nil {
		return ""
	}
	return fmt.Sprintf("%d, %s", batch.GetDelayedCount(), delayText(batch.GetDelay()))
}

func nonZero(n int64) string {
	if n == 0 {
		return ""
	}
	return fmt.Sprint(n)
}

func batchGetCommand() *cobra.Command {
	return batchShowingCommand("get", "Show a batch's state and counts",
		func(ctx context.Context, c *client.Client, id string) (*runnelv1.Batch, error) {
			return c.GetBatch(ctx, &runnelv1.GetBatchRequest{BatchId: id})
		})
}

func batchCancelCommand() *cobra.Command {
	return batchShowingCommand("cancel", "Cancel every item that has not ended",
		func(ctx context.Context, c *client.Client, id string) (*runnelv1.Batch, error) {
			return c.CancelBatch(ctx, &runnelv1.CancelBatchRequest{BatchId: id})
		})
}

func batchUpdateCommand() *cobra.Command {
	var budget *budgetChoice
	cmd := batchShowingCommand("update", "Change a batch's total budget; 0 lifts a limit",
		func(ctx context.Context, c *client.Client, id string) (*runnelv1.Batch, error) {
			batch, err := c.GetBatch(ctx, &runnelv1.GetBatchRequest{BatchId: id})
			if err != nil {
				return nil, err
			}
			return c.UpdateBatch(ctx, &runnelv1.UpdateBatchRequest{
				BatchId: id,
				Budget:  budget.over(batch.GetSpec().GetBudget()),
			})
		})
	cmd.Example += " --budget-usd 50"
	budget = budgetFlags(cmd, "budget-")
	cmd.MarkFlagsOneRequired("budget-tokens", "budget-usd")
	return cmd
}

func batchDeleteCommand() *cobra.Command {
	return batchCommand("delete", "Delete a batch that has ended or never started, with its runs",
		func(ctx context.Context, c *client.Client, id string) error {
			_, err := c.DeleteBatch(ctx, &runnelv1.DeleteBatchRequest{BatchId: id})
			if client.Reason(err) == "NOT_ENDED" {
				return fmt.Errorf("the batch has not ended; first run: %s", commandLine("batch cancel", id))
			}
			return err
		})
}

func batchListCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "list",
		Aliases:           []string{"ls"},
		Short:             "List batches, newest first",
		Args:              arguments,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	cmd.Example = "  runnel batch list --limit 0 --json | jq -r .id"
	asJSON, limit := jsonFlag(cmd), limitFlag(cmd, defaultLimit)
	cmd.RunE = withClient(func(cmd *cobra.Command, c *client.Client, _ []string) error {
		return listing[*runnelv1.Batch]{
			JSON: *asJSON, Limit: *limit, Empty: "No batches.",
			Headings: []any{"ID", "STATE", "AGENT", "ITEMS", "SUCCEEDED", "FAILED", "CREATED"},
			Row: func(b *runnelv1.Batch) []any {
				return []any{
					b.GetId(), batchState(b), b.GetSpec().GetRun().GetAgent(), b.GetStoredCount(),
					b.GetSucceededCount(), b.GetFailedCount(), timeText(b.GetCreateTime()),
				}
			},
		}.printPages(func(size int32, token string) ([]*runnelv1.Batch, string, error) {
			page, err := c.ListBatches(cmd.Context(), &runnelv1.ListBatchesRequest{PageSize: size, PageToken: token})
			return page.GetBatches(), page.GetNextPageToken(), err
		})
	})
	return cmd
}

// linkFlag adds --retry-for, and returns what makes a link of a client by it.
func linkFlag(cmd *cobra.Command) func(*client.Client) *client.Link {
	var patience time.Duration
	retryFlag(cmd, &patience)
	return func(c *client.Client) *client.Link {
		return &client.Link{Client: c, Patience: patience, OnOutage: func() {
			clearProgress()
			notice("The server is away; trying again for up to %v.", patience)
		}}
	}
}
