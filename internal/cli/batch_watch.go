package cli

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/runnel-dev/runnel/internal/agent"
	"github.com/runnel-dev/runnel/internal/cli/terminal"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
	sdk "github.com/runnel-dev/runnel/sdk/go"
)

// maxResultsOnTerminal is the most results that are printed on a terminal without --out.
const maxResultsOnTerminal = 100

func (b batchCommands) watch() *cobra.Command {
	cmd := oneBatchCommand("watch", "Follow a batch until it ends or pauses")
	b.followResultOf(cmd, getBatch)
	return cmd
}

func (b batchCommands) retry() *cobra.Command {
	cmd := oneBatchCommand("retry", "Run the failed items again, repeating no finished tool call")
	follower := b.followResultOf(cmd, func(ctx context.Context, c *sdk.Client, id string) (*runnelv1.Batch, error) {
		batch, err := c.RetryBatch(ctx, &runnelv1.RetryBatchRequest{BatchId: id})
		if err == nil {
			b.notice("Each failed item is %s.", agent.RetryMessage)
		}
		return batch, err
	})
	follower.addDetachFlag(cmd)
	return cmd
}

// followResultOf gives a command the flags of a batchFollower, and the action of making a call and following the
// batch that it returns.
func (b batchCommands) followResultOf(cmd *cobra.Command, call batchCall) *batchFollower {
	cmd.Example += " --out results.csv"
	f := b.newBatchFollower(cmd)
	cmd.RunE = b.withClient(func(ctx context.Context, c *sdk.Client, args []string) error {
		if err := f.checkDestination(nil); err != nil {
			return err
		}
		batch, err := call(ctx, c, args[0])
		if err != nil {
			return err
		}
		link := b.newBatchLink(c, f.patience)
		link.Answered()
		return f.follow(ctx, link, batch)
	})
	return f
}

// batchFollower shows a batch's progress until it ends or pauses, and then writes its results.
type batchFollower struct {
	inv      *invocation
	out      *resultsFile
	patience time.Duration
	asJSON   bool
	detach   bool
	// printsResults makes the results go to standard output if neither --out nor --json is given.
	printsResults bool
}

// newBatchFollower returns a follower, and adds its flags to a command.
func (inv *invocation) newBatchFollower(cmd *cobra.Command) *batchFollower {
	f := &batchFollower{inv: inv, out: inv.addResultsFlags(cmd)}
	retryFlag(cmd, &f.patience)
	cmd.PersistentFlags().BoolVar(&f.asJSON, "json", false, "print the batch as JSON, and write results only to --out")
	return f
}

func (f *batchFollower) addDetachFlag(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&f.detach, "detach", false, "print the batch's ID and return at once")
	cmd.MarkFlagsMutuallyExclusive("detach", "out")
}

// checkDestination is called before anything is spent. input is the batch's own file, or nil.
func (f *batchFollower) checkDestination(input *os.File) error {
	if f.asJSON && f.out.path == "-" {
		return usagef("--json and --out - would both write to standard output")
	}
	return f.out.check(input)
}

// follow returns an error, with the exit code that docs/cli.md gives, unless every item has succeeded.
func (f *batchFollower) follow(ctx context.Context, link *sdk.Link, batch *runnelv1.Batch) error {
	if f.detach {
		return f.inv.printOutcome(f.asJSON, batch, "%s", batch.GetId())
	}
	f.announce(batch)
	batch, err := f.showProgress(ctx, link, batch)
	if err == nil {
		f.summarize(batch)
		err = f.writeResults(ctx, link, batch)
	}
	if err != nil {
		if ctx.Err() != nil || sdk.CutOff(err) {
			watch := append([]string{"batch watch", batch.GetId()}, f.out.asFlags()...)
			f.inv.notice("Detached; the batch goes on. To come back: %s", f.inv.commandLine(watch...))
		}
		return err
	}
	if f.asJSON {
		if err := f.inv.printJSON(batch); err != nil {
			return err
		}
	}
	return f.inv.batchError(batch)
}

func (f *batchFollower) announce(batch *runnelv1.Batch) {
	spec := batch.GetSpec()
	items := counted(batch.GetStoredCount(), "item")
	f.inv.stderr.Printf("%s: %s for %s\n", batch.GetId(), items, spec.GetRun().GetAgent())
	if batch.GetState() == runnelv1.BatchState_BATCH_STATE_UPLOADING {
		f.inv.notice("Nothing runs until the upload is complete. If it was cut short, submit the file again with: "+
			"--request-id %s", shellWord(spec.GetRequestId()))
	}
}

var errOverdue = errors.New("the deadline has long passed, and no worker has ended the batch")

// showProgress follows a batch until it ends, pauses or stalls. It returns the latest state, also with an error.
func (f *batchFollower) showProgress(
	ctx context.Context, link *sdk.Link, batch *runnelv1.Batch,
) (*runnelv1.Batch, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	if deadline := batch.GetSpec().GetDeadline().AsDuration(); deadline > 0 {
		// It is the workers that enforce a deadline. If none is running, a scheduled job must still come to an end.
		overdue := time.AfterFunc(deadline+f.patience, func() { cancel(errOverdue) })
		defer overdue.Stop()
	}

	progress := f.inv.stderr.NewProgress()
	defer f.inv.stderr.ClearProgress()
	var delays delayFilter
	err := link.FollowBatch(ctx, batch.GetId(), func(latest *runnelv1.Batch) bool {
		batch = latest
		if stalled(batch) {
			return false
		}
		if delays.admit(batch.GetDelay(), time.Now()) {
			f.inv.stderr.ClearProgress()
			f.inv.notice("Items are %s. The batch goes on by itself.", delayText(batch.GetDelay()))
		}
		total := max(batch.GetStoredCount(), batch.GetSpec().GetItemCount())
		progress.Show(endedItems(batch), total, batchDetailsText(batch))
		return true
	})
	if err != nil && errors.Is(context.Cause(ctx), errOverdue) {
		return batch, exitWith(exitCancelled, errOverdue)
	}
	return batch, err
}

func (f *batchFollower) summarize(batch *runnelv1.Batch) {
	f.inv.stderr.Printf("%s: %d of %d succeeded, %s\n",
		batchStateText(batch.GetState()), batch.GetSucceededCount(), batch.GetStoredCount(), batchDetailsText(batch))
	if n := batch.GetUnknownOutcomeCount(); n > 0 {
		f.inv.notice("Of those that succeeded, %d made a tool call whose outcome is unknown: "+
			"it may not have taken effect.", n)
	}
	if n := batch.GetDeniedCount(); n > 0 {
		f.inv.notice("Of those that succeeded, %d had a tool call denied, which was not made. "+
			"A batch waits for approvals only with --wait-for-approval.", n)
	}
}

func (f *batchFollower) writeResults(ctx context.Context, link *sdk.Link, batch *runnelv1.Batch) error {
	if f.out.path != "" {
		return f.out.write(ctx, link, batch)
	}
	if !f.printsResults || f.asJSON {
		return nil
	}
	if f.inv.stdout.IsTerminal() && batch.GetStoredCount() > maxResultsOnTerminal {
		f.inv.notice("For the results: %s", f.inv.commandLine("batch results", batch.GetId(), "--out results.csv"))
		return nil
	}
	return f.out.write(ctx, link, batch)
}

// delayFilter picks the delays of a batch that are worth a notice, out of the one that comes with every update.
type delayFilter struct {
	latest *runnelv1.Delay // the last that was admitted
	at     time.Time
}

// admit passes a delay with a new cause or subject at most once a second, and one in which only the message has
// changed at most every terminal.LogInterval.
func (f *delayFilter) admit(delay *runnelv1.Delay, now time.Time) bool {
	if delay == nil {
		return false
	}
	pause := time.Second
	if delay.GetCause() == f.latest.GetCause() && delay.GetSubject() == f.latest.GetSubject() {
		if delay.GetMessage() == f.latest.GetMessage() {
			return false
		}
		pause = terminal.LogInterval
	}
	if now.Sub(f.at) < pause {
		return false
	}
	f.latest = delay
	f.at = now
	return true
}

// stalled reports whether every item that has not ended waits for a larger budget of its own. Such a batch is still
// running, but will not move until someone acts. With --wait-for-approval, waiting is expected and is no stall.
func stalled(batch *runnelv1.Batch) bool {
	running := batch.GetState() == runnelv1.BatchState_BATCH_STATE_RUNNING
	left := batch.GetStoredCount() - endedItems(batch)
	allWait := left > 0 && batch.GetWaitingCount() == left
	waitsForApprovals := batch.GetSpec().GetRun().GetOnAsk() == runnelv1.AskPolicy_ASK_POLICY_WAIT
	return running && allWait && !waitsForApprovals
}

// batchError returns nil if a batch has ended with nothing for the user to look into. Otherwise its error has the
// exit code for the outcome, and says what can be done next.
func (inv *invocation) batchError(batch *runnelv1.Batch) error {
	id := batch.GetId()
	cancelled := batch.GetState() == runnelv1.BatchState_BATCH_STATE_CANCELLED
	switch {
	case batch.GetMonthlyBudget() != nil:
		return exitf(exitPaused, "the batch is paused: %s", monthlyBudgetText(batch.GetMonthlyBudget()))
	case batch.GetState() == runnelv1.BatchState_BATCH_STATE_PAUSED:
		return exitf(exitPaused, "the batch has spent its budget and is paused. To go on: %s",
			inv.commandLine("batch update", id, spentBudgetFlag(batch), "TOTAL"))
	case stalled(batch):
		return exitf(exitPaused, "%d items have spent their own budgets and wait. "+
			"After a restore, they may wait for approval instead: see `runnel runs list --awaiting`. "+
			"Raise the budgets with `runnel runs budget`, or end the items: %s",
			batch.GetWaitingCount(), inv.commandLine("batch cancel", id))
	case batch.GetDeadlineExceeded():
		return exitf(exitCancelled, "the deadline passed, and %d items were cancelled", batch.GetCancelledCount())
	case batch.GetFailedCount() > 0 && batch.GetFailedCount() == batch.GetInvalidCount() && !cancelled:
		return exitf(exitItemsFailed, "%d of %d items failed for mistakes in their rows; correct and submit those",
			batch.GetFailedCount(), batch.GetStoredCount())
	case batch.GetFailedCount() > 0 && !cancelled:
		return exitf(exitItemsFailed, "%d of %d items failed. To run them again: %s",
			batch.GetFailedCount(), batch.GetStoredCount(), inv.commandLine("batch retry", id))
	case batch.GetCancelledCount() > 0 || cancelled:
		return exitf(exitCancelled, "%d of %d items were cancelled", batch.GetCancelledCount(), batch.GetStoredCount())
	case batch.GetUnknownOutcomeCount() > 0:
		return exitf(exitUnknownOutcome,
			"check the items whose results have a note under `error`, and submit again those that had no effect")
	}
	return nil
}

// spentBudgetFlag returns the flag of the limit that has paused a batch.
func spentBudgetFlag(batch *runnelv1.Batch) string {
	limit := batch.GetSpec().GetBudget().GetTokens()
	if limit > 0 && spentTokens(batch) >= limit {
		return "--budget-tokens"
	}
	return "--budget-usd"
}
