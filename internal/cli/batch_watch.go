package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/runnel-dev/runnel/internal/agent"
	"github.com/runnel-dev/runnel/internal/cli/client"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// terminalResults is the most results that are shown on a terminal unasked.
const terminalResults = 100

// batchFollower stays with a batch until it rests, and then writes its results.
type batchFollower struct {
	*client.Link
	newLink      func(*client.Client) *client.Link
	out          resultsFile
	asJSON       *bool
	detach       bool
	printResults bool // also without --out
}

func (f *batchFollower) addFlags(cmd *cobra.Command) {
	f.newLink = linkFlag(cmd)
	f.out.flags(cmd)
	f.asJSON = jsonFlag(cmd)
	cmd.Flag("json").Usage = "print the batch as JSON, and write results only to --out"
}

// check refuses a destination for the results before anything is spent.
func (f *batchFollower) check(input *os.File) error {
	if *f.asJSON && f.out.path == "-" {
		return usagef("--json and --out - would both write to standard output")
	}
	return f.out.check(input)
}

func (f *batchFollower) detachFlag(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&f.detach, "detach", false, "print the batch's ID and return at once")
	cmd.MarkFlagsMutuallyExclusive("detach", "out")
}

// command makes a command that follows the batch that a call returns.
func (f *batchFollower) command(
	name, short string, call func(ctx context.Context, id string) (*runnelv1.Batch, error),
) *cobra.Command {
	cmd := batchCommand(name, short, func(ctx context.Context, c *client.Client, id string) error {
		if err := f.check(nil); err != nil {
			return err
		}
		f.Link = f.newLink(c)
		batch, err := call(ctx, id)
		if err != nil {
			return err
		}
		f.Heard()
		return f.follow(ctx, batch)
	})
	cmd.Example += " --out results.csv"
	f.addFlags(cmd)
	return cmd
}

func batchWatchCommand() *cobra.Command {
	f := new(batchFollower)
	return f.command("watch", "Follow a batch until it ends or pauses",
		func(ctx context.Context, id string) (*runnelv1.Batch, error) {
			return f.GetBatch(ctx, &runnelv1.GetBatchRequest{BatchId: id})
		})
}

func batchRetryCommand() *cobra.Command {
	f := new(batchFollower)
	cmd := f.command("retry", "Run the failed items again, repeating no finished tool call",
		func(ctx context.Context, id string) (*runnelv1.Batch, error) {
			batch, err := f.RetryBatch(ctx, &runnelv1.RetryBatchRequest{BatchId: id})
			if err == nil {
				notice("Each failed item is %s.", agent.RetryMessage)
			}
			return batch, err
		})
	f.detachFlag(cmd)
	return cmd
}

func (f *batchFollower) follow(ctx context.Context, batch *runnelv1.Batch) error {
	id := batch.GetId()
	if f.detach && *f.asJSON {
		return printJSON(batch)
	} else if f.detach {
		stdout.Printf("%s\n", id)
		return nil
	}
	stderr.Printf("%s: %s for %s\n",
		id, counted(int(batch.GetStoredCount()), "item"), batch.GetSpec().GetRun().GetAgent())
	if batch.GetState() == runnelv1.BatchState_BATCH_STATE_UPLOADING {
		notice("Nothing runs until the upload is complete. If it was cut short, submit the file again with: "+
			"--request-id %s", shellWord(batch.GetSpec().GetRequestId()))
	}
	batch, err := f.watch(ctx, batch)
	clearProgress()
	if err == nil {
		stderr.Printf("%s: %d of %d succeeded, %s\n",
			batchState(batch), batch.GetSucceededCount(), batch.GetStoredCount(), batchDetails(batch))
		if n := int(batch.GetUnknownOutcomeCount()); n > 0 {
			notice(
				"Of those that succeeded, %d made a tool call whose outcome is unknown: it may not have taken effect.",
				n)
		}
		if n := int(batch.GetDeniedCount()); n > 0 {
			notice("Of those that succeeded, %d had a tool call denied, which was not made. "+
				"A batch waits for approvals only with --wait-for-approval.", n)
		}
		switch tooMany := stdout.Terminal && batch.GetStoredCount() > terminalResults; {
		case f.out.path != "" || f.printResults && !tooMany:
			err = f.out.write(ctx, f.Link, batch)
		case f.printResults:
			notice("For the results: %s", commandLine("batch results", id, "--out results.csv"))
		}
	}
	if err != nil && (ctx.Err() != nil || client.CutOff(err)) {
		notice("Detached; the batch goes on. To come back: %s",
			commandLine(append([]string{"batch watch", id}, f.out.asFlags()...)...))
	}
	if err == nil && *f.asJSON {
		err = printJSON(batch)
	}
	if err != nil {
		return err
	}
	return batchVerdict(batch)
}

// stalled reports whether all that is left of a batch waits for something that no one was asked to give.
func stalled(batch *runnelv1.Batch) bool {
	return batch.GetState() == runnelv1.BatchState_BATCH_STATE_RUNNING && batch.GetWaitingCount() > 0 &&
		endedItems(batch)+batch.GetWaitingCount() == batch.GetStoredCount() &&
		batch.GetSpec().GetRun().GetOnAsk() != runnelv1.AskPolicy_ASK_POLICY_WAIT
}

func endedItems(batch *runnelv1.Batch) int64 {
	return batch.GetSucceededCount() + batch.GetFailedCount() + batch.GetCancelledCount()
}

// Workers enforce a deadline. This keeps a job from hanging when there are none.
var errOverdue = errors.New("the deadline has long passed, and no worker has ended the batch")

func (f *batchFollower) watch(ctx context.Context, batch *runnelv1.Batch) (*runnelv1.Batch, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	if deadline := batch.GetSpec().GetDeadline().AsDuration(); deadline > 0 {
		defer time.AfterFunc(deadline+f.Patience, func() { cancel(errOverdue) }).Stop()
	}
	bar, delays := newProgressBar(), new(delayNotices)
	err := f.Persist(ctx, func() error {
		stream, err := f.WatchBatch(ctx, &runnelv1.WatchBatchRequest{BatchId: batch.GetId()})
		for err == nil {
			var next *runnelv1.Batch
			next, err = stream.Recv()
			if err == nil {
				batch = next
				if stalled(batch) {
					return nil
				}
				f.Heard()
				delays.show(batch.GetDelay())
				bar.show(endedItems(batch), max(batch.GetStoredCount(), batch.GetSpec().GetItemCount()),
					batchDetails(batch))
			}
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
		return err
	})
	if err != nil && errors.Is(context.Cause(ctx), errOverdue) {
		return batch, exitWith(exitCancelled, errOverdue)
	}
	return batch, err
}

// batchVerdict gives a batch at rest its exit code, and says what can be done next.
func batchVerdict(batch *runnelv1.Batch) error {
	switch id := batch.GetId(); {
	case batch.GetState() == runnelv1.BatchState_BATCH_STATE_PAUSED:
		flag := "--budget-usd"
		if tokens := batch.GetSpec().GetBudget().GetTokens(); tokens > 0 && spentTokens(batch) >= tokens {
			flag = "--budget-tokens"
		}
		return exitWith(exitPaused,
			fmt.Errorf("the batch has spent its budget and is paused. To go on: %s",
				commandLine("batch update", id, flag, "TOTAL")))
	case stalled(batch):
		return exitWith(exitPaused,
			fmt.Errorf("%d items have spent their own budgets and wait. "+
				"Raise these with `runnel runs budget`, or end them: %s", batch.GetWaitingCount(),
				commandLine("batch cancel", id)))
	case batch.GetDeadlineExceeded():
		return exitWith(exitCancelled,
			fmt.Errorf("the deadline passed, and %d items were cancelled", batch.GetCancelledCount()))
	case batch.GetFailedCount() > 0 && batch.GetState() != runnelv1.BatchState_BATCH_STATE_CANCELLED:
		return exitWith(exitItemsFailed,
			fmt.Errorf("%d of %d items failed. To run them again: %s",
				batch.GetFailedCount(), batch.GetStoredCount(), commandLine("batch retry", id)))
	case batch.GetCancelledCount() > 0 || batch.GetState() == runnelv1.BatchState_BATCH_STATE_CANCELLED:
		return exitWith(exitCancelled,
			fmt.Errorf("%d of %d items were cancelled", batch.GetCancelledCount(), batch.GetStoredCount()))
	case batch.GetUnknownOutcomeCount() > 0:
		return exitWith(exitUnknown,
			errors.New(
				"check the items whose results have a note under `error`, and submit again those that had no effect"))
	}
	return nil
}
