package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/runnel-dev/runnel/internal/cli/client"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// This file holds the commands that let a waiting run go on.

var completeWaiting = completeRuns(runnelv1.RunState_RUN_STATE_WAITING)

func runsApprove(asJSON *bool) *cobra.Command {
	cmd := &cobra.Command{
		Use: "approve RUN [CALL]", Short: "Let a waiting tool call be sent",
		Example: `  runnel runs approve RUN           # its only waiting call
  runnel runs approve RUN call_3`,
	}
	return deciding(cmd, asJSON, "Approved", awaitsApproval, func(r *runnelv1.ResolveToolCallRequest) {
		r.Answer = approval()
	})
}

func runsDeny(asJSON *bool) *cobra.Command {
	cmd := &cobra.Command{
		Use: "deny RUN [CALL]", Short: "Refuse a waiting tool call, or a server's request for input",
		Example: `  runnel runs deny RUN --reason "Ask the customer first"`,
	}
	reason := cmd.Flags().String("reason", "", "the `text` that the model is told")
	return deciding(cmd, asJSON, "Denied", awaitsAnswer, func(r *runnelv1.ResolveToolCallRequest) {
		r.Answer = denial(*reason)
	})
}

func deciding(
	cmd *cobra.Command, asJSON *bool, done string, fits func(*runnelv1.ToolCall) bool,
	decide func(*runnelv1.ResolveToolCallRequest),
) *cobra.Command {
	all := cmd.Flags().Bool("all", false, "every call that waits now")
	cmd.ValidArgsFunction = completeWaiting
	cmd.RunE = withClient(func(cmd *cobra.Command, c *client.Client, args []string) (err error) {
		calls := args[1:]
		if len(calls) > 0 && *all {
			return usagef("give CALL or --all, not both")
		} else if len(calls) == 0 {
			calls, err = waitingCalls(cmd.Context(), c, args[0], fits, *all)
			if err != nil {
				return err
			}
		}
		return forEach(calls, func(call string) error {
			request := &runnelv1.ResolveToolCallRequest{RunId: args[0], CallId: call}
			decide(request)
			return resolve(cmd.Context(), c, request, *asJSON, done)
		})
	})
	return cmd
}

// waitingCalls finds the calls that are meant when none is named.
func waitingCalls(
	ctx context.Context, c *client.Client, id string, fits func(*runnelv1.ToolCall) bool, all bool,
) (ids []string, err error) {
	run, err := c.GetRun(ctx, &runnelv1.GetRunRequest{RunId: id})
	if err != nil {
		return nil, err
	}
	for _, call := range run.GetToolCalls() {
		if fits(call) {
			ids = append(ids, call.GetId())
		}
	}
	switch steps := nextSteps(id, run.GetWaitReason(), run.GetToolCalls()); {
	case len(ids) == 0:
		return nil, fmt.Errorf("no call waits for that; the run's state is %s\n%s", stateWord(run.GetState()), steps)
	case len(ids) > 1 && !all:
		return nil, usagef("%d calls are waiting: name one, or add --all\n%s", len(ids), steps)
	}
	return ids, nil
}

func resolve(
	ctx context.Context, c *client.Client, request *runnelv1.ResolveToolCallRequest, asJSON bool, done string,
) error {
	// The answer is for the server's latest question. A key that may only approve cannot read the
	// run, and has no question to answer; any other failure will recur in the next call.
	before, _ := c.GetRun(ctx, &runnelv1.GetRunRequest{RunId: request.GetRunId()})
	request.InputRound = findCall(before, request.GetCallId()).GetInputRound()
	run, err := c.ResolveToolCall(ctx, request)
	if err != nil {
		return err
	}
	call := findCall(run, request.GetCallId())
	return printOutcome(asJSON, run, "%s %s %s",
		done, request.GetCallId(), oneLine(call.GetName()+" "+call.GetArgumentsJson(), 200))
}

func findCall(run *runnelv1.Run, id string) *runnelv1.ToolCall {
	for _, call := range run.GetToolCalls() {
		if call.GetId() == id {
			return call
		}
	}
	return nil
}

func runsAnswer(asJSON *bool) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "answer RUN CALL [TEXT]",
		Short: "Give a server the input that it asked for, or a caller's tool its result",
		Long: `Give a server the input that it asked for, as a JSON object, or a caller's tool
its result. Without TEXT the answer is read from standard input.`,
		Example: `  runnel runs answer RUN call_2 '{"seat": "12A"}'
  ./lookup.sh | runnel runs answer RUN call_2`,
		ValidArgsFunction: completeWaiting,
	}
	failed := cmd.Flags().Bool("error", false, "the caller's tool failed, and the text says why")
	cmd.RunE = withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
		if len(args) == 2 {
			text, err := readText(cmd.Context(), "-")
			if err != nil {
				return err
			}
			args = append(args, text)
		}
		request := &runnelv1.ResolveToolCallRequest{
			RunId:  args[0],
			CallId: args[1],
			Answer: resultAnswer(args[2], *failed),
		}
		return resolve(cmd.Context(), c, request, *asJSON, "Answered")
	})
	return cmd
}

func runsBudget(asJSON *bool) *cobra.Command {
	cmd := &cobra.Command{
		Use: "budget RUN", Short: "Change a run's budget, so that one that has spent it goes on",
		Example:           "  runnel runs budget RUN --tokens 200000    # the total, counting what is spent",
		ValidArgsFunction: completeWaiting,
	}
	budget := budgetFlags(cmd, "")
	cmd.MarkFlagsOneRequired("tokens", "usd")
	cmd.RunE = withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
		run, err := c.GetRun(cmd.Context(), &runnelv1.GetRunRequest{RunId: args[0]})
		if err != nil {
			return err
		}
		run, err = c.UpdateRunBudget(cmd.Context(), &runnelv1.UpdateRunBudgetRequest{
			RunId:  args[0],
			Budget: budget.over(run.GetBudget()),
		})
		if err != nil {
			return err
		}
		return printOutcome(*asJSON, run, "%s has its new budget; so far it has used %s",
			run.GetId(), usageText(run.GetUsage()))
	})
	return cmd
}
