package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/status"

	"github.com/runnel-dev/runnel/internal/cli/client"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// following is a run that is being shown to the user, who may be asked about its calls.
type following struct {
	client.Follower
	view
	// private means that the run lives in this process, so that nobody else can answer it.
	private bool

	stream bool
	asJSON *bool
	end    *runnelv1.RunFinished
}

// followFlags adds the flags that `run` and `runs watch` share, apart from --json.
func followFlags(cmd *cobra.Command, asJSON *bool) *following {
	f, flags := &following{asJSON: asJSON}, cmd.Flags()
	flags.BoolVar(&f.trace, "trace", false, "show each tool call, with its arguments, result and time, on stderr")
	flags.BoolVar(&f.stream, "stream", false,
		"write every turn's text as it comes, even to a pipe, where it cannot be taken back")
	retryFlag(cmd, &f.Patience)
	return f
}

func (f *following) prepare(c *client.Client) {
	f.Client, f.log = c, stderr
	f.events, f.silent = *f.asJSON && f.stream, *f.asJSON
	f.live = !*f.asJSON && (f.stream || stdout.Terminal)
	f.OnOutage = func() { f.say(yellow, "The server is unavailable; trying again.") }
}

// follow shows the run to its end, and returns an error unless it succeeded.
func (f *following) follow(ctx context.Context) error {
	moved := func() bool { return false }
	defer func() { moved() }()
	err := f.Follow(ctx, func(event *runnelv1.Event) error {
		moved()
		if event.GetRunCreated() != nil && !f.private {
			moved = time.AfterFunc(3*time.Second, func() {
				notice("The run is queued: it waits for a worker, or for its session's earlier runs.")
			}).Stop
		}
		if err := f.show(event); err != nil {
			return err
		}
		f.end = event.GetRunFinished()
		if event.GetRunWaiting() != nil {
			f.draft.keep()
			return f.attend(ctx, event)
		}
		return nil
	})
	if err != nil {
		return f.leave(ctx, err)
	}
	return f.conclude(ctx)
}

// leave says how to come back to a run that goes on without us.
func (f *following) leave(ctx context.Context, err error) error {
	f.draft.keep()
	if ctx.Err() != nil && stderr.Terminal {
		stderr.Printf("\n") // after the ^C
	}
	switch {
	case f.private || ctx.Err() == nil && !client.CutOff(err):
	case f.RunID != "" && (f.Reached || client.Unavailable(err) || ctx.Err() != nil):
		notice("The run goes on. To come back to it, or to end it:\n  %s\n  %s",
			commandLine("runs watch", f.RunID), commandLine("runs cancel", f.RunID))
	case f.RunID == "" && f.Reached && (ctx.Err() != nil || client.Unavailable(err)):
		notice("The run may have been stored. Repeat the command with --request-id %s to get it, and not a second one.",
			shellWord(f.Request.GetRequestId()))
	}
	return err
}

func (f *following) conclude(ctx context.Context) error {
	if summary := f.silent && !f.events; summary || f.end == nil { // without an end, we began after it
		run, err := f.current(ctx)
		if err != nil {
			return err
		}
		if f.end == nil {
			f.end = &runnelv1.RunFinished{State: run.GetState(), Error: run.GetError()}
		}
		run.Output = f.end.GetOutput()
		if summary { // the event's is never abridged
			if err := printJSON(run); err != nil {
				return err
			}
		}
	}
	switch f.end.GetState() {
	case runnelv1.RunState_RUN_STATE_SUCCEEDED:
		return nil
	case runnelv1.RunState_RUN_STATE_CANCELLED:
		return exitWith(exitCancelled, fmt.Errorf("the run was cancelled: %s", f.end.GetError()))
	}
	if !f.private {
		notice("To go on from where it stopped: %s", commandLine("runs retry", f.RunID))
	}
	return fmt.Errorf("the run failed: %s", f.end.GetError())
}

func (f *following) current(ctx context.Context) (run *runnelv1.Run, err error) {
	err = f.Persist(ctx, func() (err error) {
		run, err = f.GetRun(ctx, &runnelv1.GetRunRequest{RunId: f.RunID})
		return err
	})
	return run, err
}

// attend deals with a run_waiting: it asks the user, or says what others can do about it.
func (f *following) attend(ctx context.Context, event *runnelv1.Event) error {
	// The event may be an old one, replayed.
	run, err := f.current(ctx)
	if err != nil ||
		run.GetLastSequence() > event.GetSequence() && run.GetState() != runnelv1.RunState_RUN_STATE_WAITING {
		return err
	}
	waiting := event.GetRunWaiting()
	if waiting.GetReason() == runnelv1.WaitReason_WAIT_REASON_BUDGET {
		if f.private {
			return fmt.Errorf("the run has spent its budget (%s)", usageText(run.GetUsage()))
		} else if run.GetLastSequence() == event.GetSequence() {
			f.say(yellow, "%s", nextSteps(f.RunID, waiting.GetReason(), nil))
		}
		return nil
	}
	for _, call := range waiting.GetPendingCalls() {
		if now := findCall(run, call.GetId()); now.GetState() == call.GetState() &&
			now.GetInputRound() == call.GetInputRound() {
			if err := f.attendCall(ctx, call, event.GetSequence()); err != nil {
				return err
			}
		}
	}
	return nil
}

func (f *following) attendCall(ctx context.Context, call *runnelv1.ToolCall, sequence int64) error {
	answer := &runnelv1.ResolveToolCallRequest{RunId: f.RunID, CallId: call.GetId(), InputRound: call.GetInputRound()}
	steps := nextSteps(f.RunID, 0, []*runnelv1.ToolCall{call})
	keys, err := openKeyboard()
	switch {
	case err == nil:
		defer keys.close()
		asking, stop := f.untilAnswered(ctx, call, sequence)
		defer stop()
		if err := keys.askAbout(asking, call, answer); ctx.Err() != nil {
			return ctx.Err()
		} else if err != nil {
			f.say(yellow, "\nThe call no longer waits for an answer.")
			return nil
		}
	case f.private:
		f.say(yellow, "%s was denied: it is %s, and there is no terminal to ask on.",
			oneLine(call.GetName(), 0), callStateWord(call.GetState()))
		answer.Answer = denial("nobody is there to answer")
	default:
		f.say(yellow, "%s", steps)
		return nil
	}
	err = f.Persist(ctx, func() error { _, err := f.ResolveToolCall(ctx, answer); return err })
	if err == nil || f.private || ctx.Err() != nil || client.Unavailable(err) {
		return err
	}
	// Someone was quicker, or this key may not approve. Either way the run is worth watching.
	f.say(yellow, "The answer was not taken: %s", status.Convert(err).Message())
	return nil
}

// untilAnswered returns a context that ends when someone else answers a call, or the run ends.
func (f *following) untilAnswered(
	ctx context.Context, call *runnelv1.ToolCall, after int64,
) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	watcher := client.Follower{
		Link:  client.Link{Client: f.Client, Patience: f.Patience, Reached: true},
		RunID: f.RunID,
		After: after,
	}
	go func() {
		_ = watcher.Follow(ctx, func(event *runnelv1.Event) error { // if it fails, the question just stays up
			if event.GetToolCallResolved().GetCallId() == call.GetId() ||
				event.GetToolCallFinished().GetCallId() == call.GetId() {
				cancel()
				return errors.New("answered")
			}
			return nil
		})
	}()
	return ctx, cancel
}

func denial(reason string) *runnelv1.ResolveToolCallRequest_Deny_ {
	return &runnelv1.ResolveToolCallRequest_Deny_{Deny: &runnelv1.ResolveToolCallRequest_Deny{Reason: reason}}
}

func approval() *runnelv1.ResolveToolCallRequest_Approve_ {
	return &runnelv1.ResolveToolCallRequest_Approve_{Approve: &runnelv1.ResolveToolCallRequest_Approve{}}
}

func resultAnswer(text string, isError bool) *runnelv1.ResolveToolCallRequest_Result_ {
	return &runnelv1.ResolveToolCallRequest_Result_{
		Result: &runnelv1.ResolveToolCallRequest_Result{Text: text, IsError: isError},
	}
}
