package cli

import (
	"context"
	"errors"
	"fmt"

	"google.golang.org/grpc/status"

	"github.com/runnel-dev/runnel/internal/cli/client"
	"github.com/runnel-dev/runnel/internal/cli/terminal"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// This file holds what a runFollower does when its run waits for an answer or for a larger budget.

// handleWait deals with a run_waiting event. It prompts the user, or prints the commands that let the run go on.
func (f *runFollower) handleWait(ctx context.Context, event *runnelv1.Event) error {
	// A run is replayed from its start, so the event may be old. Only the run's present state tells.
	run, err := f.fetchRun(ctx)
	if err != nil {
		return err
	}
	hasLaterEvents := run.GetLastSequence() > event.GetSequence()
	if hasLaterEvents && run.GetState() != runnelv1.RunState_RUN_STATE_WAITING {
		return nil
	}

	waiting := event.GetRunWaiting()
	if waiting.GetReason() == runnelv1.WaitReason_WAIT_REASON_BUDGET {
		if f.inProcess {
			return fmt.Errorf("the run has spent its budget (%s)", usageText(run.GetUsage()))
		}
		if run.GetLastSequence() == event.GetSequence() {
			f.warn("%s", f.inv.budgetSteps(run))
		}
		return nil
	}
	for _, call := range waiting.GetPendingCalls() {
		now := findCall(run, call.GetId())
		if now.GetState() != call.GetState() || now.GetInputRound() != call.GetInputRound() {
			continue // it has been answered since the event
		}
		if err := f.handleWaitingCall(ctx, call, event.GetSequence()); err != nil {
			return err
		}
	}
	return nil
}

// handleWaitingCall gets one call its answer. sequence is that of the event which said that the call waits.
func (f *runFollower) handleWaitingCall(ctx context.Context, call *runnelv1.ToolCall, sequence int64) error {
	keyboard, err := terminal.OpenKeyboard(f.inv.stderr)
	if err != nil {
		return f.handleWithoutKeyboard(ctx, call)
	}
	defer keyboard.Close()
	keyboard.DiscardTypedAhead()

	unanswered, stop := f.untilAnswered(ctx, call, sequence)
	defer stop()
	answer, err := prompter{keyboard, f.inv.stderr}.answerTo(unanswered, call)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if err != nil {
		f.warn("\nThe call no longer waits for an answer.")
		return nil
	}
	return f.sendAnswer(ctx, call, answer)
}

// handleWithoutKeyboard leaves a call for others to answer. If nobody else can reach the run, it denies the call.
func (f *runFollower) handleWithoutKeyboard(ctx context.Context, call *runnelv1.ToolCall) error {
	if !f.inProcess {
		f.warn("%s", f.inv.callSteps(f.RunID, call))
		return nil
	}
	f.warn("%s was denied: it is %s, and there is no terminal to ask on.",
		terminal.OneLine(call.GetName()), callStateText(call.GetState()))
	return f.sendAnswer(ctx, call, denial("nobody is there to answer"))
}

func (f *runFollower) sendAnswer(
	ctx context.Context, call *runnelv1.ToolCall, answer *runnelv1.ResolveToolCallRequest,
) error {
	answer.RunId = f.RunID
	answer.CallId = call.GetId()
	answer.InputRound = call.GetInputRound()
	err := f.Persist(ctx, func() error {
		_, err := f.ResolveToolCall(ctx, answer)
		return err
	})
	if err == nil || f.inProcess || ctx.Err() != nil || client.Unavailable(err) {
		return err
	}
	// Someone else answered first, or this key may not approve. In both cases the run goes on, so keep following it.
	f.warn("The answer was not taken: %s", status.Convert(err).Message())
	return nil
}

var errAnswered = errors.New("the call has been answered")

// untilAnswered returns a context that ends when someone else answers a call, or the call ends in another way.
// It watches the run on a second stream, from the event after the given sequence.
func (f *runFollower) untilAnswered(
	ctx context.Context, call *runnelv1.ToolCall, after int64,
) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	watcher := client.Follower{
		Link:  client.Link{Client: f.Client, Patience: f.Patience, Reached: true},
		RunID: f.RunID,
		After: after,
	}
	go func() {
		err := watcher.Follow(ctx, func(event *runnelv1.Event) error {
			resolved := event.GetToolCallResolved().GetCallId() == call.GetId()
			finished := event.GetToolCallFinished().GetCallId() == call.GetId()
			if resolved || finished {
				return errAnswered
			}
			return nil
		})
		// After any other failure the prompt stays on the screen, and the user can still answer it.
		if errors.Is(err, errAnswered) {
			cancel()
		}
	}()
	return ctx, cancel
}
