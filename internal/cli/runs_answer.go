package cli

import (
	"cmp"
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/runnel-dev/runnel/internal/cli/terminal"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
	sdk "github.com/runnel-dev/runnel/sdk/go"
)

// This file holds the commands that let a waiting run go on.

func (r runsCommands) completeWaitingRuns() cobra.CompletionFunc {
	return r.completeRuns(&runnelv1.ListRunsRequest{AwaitingAnswer: true})
}

func (r runsCommands) approve() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "approve RUN [CALL]",
		Short: "Let a waiting tool call be sent",
		Example: `  runnel runs approve RUN                  # its only waiting call
  runnel runs approve RUN call_3
  runnel runs approve RUN call_1.call_2    # a delegate's call
  runnel runs approve RUN --arguments '{"amount": 20}'
  runnel runs approve RUN --for-session`,
	}
	arguments := cmd.Flags().String("arguments", "", "send this `JSON` object in place of all the model's arguments")
	forSession := cmd.Flags().Bool("for-session", false,
		"also approve the tool's later calls in the session, whatever their arguments")
	answer := func() *runnelv1.ResolveToolCallRequest { return approval(*arguments, *forSession) }
	r.addDecision(cmd, decision{verb: "Approved", appliesTo: awaitsApproval, answer: answer})
	cmd.MarkFlagsMutuallyExclusive("arguments", "all")
	return cmd
}

func (r runsCommands) deny() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "deny RUN [CALL]",
		Short:   "Refuse a waiting tool call, or a server's request for input",
		Example: `  runnel runs deny RUN --reason "Ask the customer first"`,
	}
	reason := cmd.Flags().String("reason", "", "the `text` that the model is told")
	answer := func() *runnelv1.ResolveToolCallRequest { return denial(*reason) }
	r.addDecision(cmd, decision{verb: "Denied", appliesTo: awaitsAnswer, answer: answer})
	return cmd
}

// decision is what differs between `runs approve` and `runs deny`.
type decision struct {
	verb      string                        // begins the line that confirms it
	appliesTo func(*runnelv1.ToolCall) bool // picks the calls if the user names none
	answer    func() *runnelv1.ResolveToolCallRequest
}

// addDecision gives `runs approve` or `runs deny` its --all flag and its action.
func (r runsCommands) addDecision(cmd *cobra.Command, d decision) {
	all := cmd.Flags().Bool("all", false, "every call that waits now")
	cmd.ValidArgsFunction = r.completeWaitingRuns()
	cmd.RunE = r.withClient(func(ctx context.Context, c *sdk.Client, args []string) error {
		runID := args[0]
		callIDs := args[1:]
		if len(callIDs) > 0 && *all {
			return usagef("give CALL or --all, not both")
		}
		if len(callIDs) == 0 {
			run, err := c.GetRun(ctx, &runnelv1.GetRunRequest{RunId: runID})
			if err != nil {
				return err
			}
			callIDs, err = r.impliedCalls(run, d, *all)
			if err != nil {
				return err
			}
		}
		return forEachArgument(callIDs, func(callID string) error {
			request := d.answer()
			request.RunId = runID
			request.CallId = callID
			return r.resolve(ctx, c, request, d.verb)
		})
	})
}

// impliedCalls returns the IDs of the calls that a decision is about when the user has named none.
func (r runsCommands) impliedCalls(run *runnelv1.Run, d decision, all bool) ([]string, error) {
	var ids []string
	for _, call := range run.GetToolCalls() {
		if d.appliesTo(call) {
			ids = append(ids, call.GetId())
		}
	}
	switch {
	case len(ids) == 0:
		state := runStateText(run.GetState())
		return nil, fmt.Errorf("no call waits for that; the run's state is %s\n%s", state, r.nextSteps(run))
	case len(ids) > 1 && !all:
		return nil, usagef("%d calls are waiting: name one, or add --all\n%s", len(ids), r.nextSteps(run))
	}
	return ids, nil
}

// resolve sends an answer to a call, and confirms it in a line that begins with verb.
func (r runsCommands) resolve(
	ctx context.Context, c *sdk.Client, request *runnelv1.ResolveToolCallRequest, verb string,
) error {
	// An MCP server may make several input requests in one call, and an answer must say which it is for: here, the
	// latest. A failure to read the run is ignored. A key that may only approve cannot read runs and needs no such
	// number, and any other failure will happen again in ResolveToolCall.
	before, _ := c.GetRun(ctx, &runnelv1.GetRunRequest{RunId: request.GetRunId()})
	request.InputRound = findCall(before, request.GetCallId()).GetInputRound()

	run, err := c.ResolveToolCall(ctx, request)
	if err != nil {
		return err
	}
	call := findCall(run, request.GetCallId())
	// The run shows an edit only once a worker has recorded it.
	arguments := cmp.Or(request.GetApprove().GetArgumentsJson(), sentArguments(call))
	described := terminal.Shorten(callTitle(call)+" "+arguments, 200)
	if request.GetApprove().GetForSession() {
		described += ", and the tool's later calls in the session"
	}
	return r.printOutcome(*r.asJSON, run, "%s %s %s", verb, request.GetCallId(), described)
}

func (r runsCommands) answer() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "answer RUN CALL [TEXT]",
		Short: "Answer an MCP server's input request, or give a caller tool's result",
		Long: `Answer an MCP server's input request with a JSON object, or give the result of a
tool that the caller runs itself. Without TEXT the answer is read from standard input.`,
		Example: `  runnel runs answer RUN call_2 '{"seat": "12A"}'
  ./lookup.sh | runnel runs answer RUN call_2`,
		ValidArgsFunction: r.completeWaitingRuns(),
	}
	failed := cmd.Flags().Bool("error", false, "the caller's tool failed, and the text says why")
	cmd.RunE = r.withClient(func(ctx context.Context, c *sdk.Client, args []string) error {
		if len(args) == 2 {
			text, err := r.readText(ctx, "-")
			if err != nil {
				return err
			}
			args = append(args, text)
		}
		request := resultAnswer(args[2], *failed)
		request.RunId = args[0]
		request.CallId = args[1]
		return r.resolve(ctx, c, request, "Answered")
	})
	return cmd
}

func (r runsCommands) budget() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "budget RUN",
		Short:             "Change a run's budget, so that one that has spent it goes on",
		Example:           "  runnel runs budget RUN --tokens 200000    # the total, counting what is spent",
		ValidArgsFunction: r.completeWaitingRuns(),
	}
	budget := addBudgetFlags(cmd, "")
	cmd.MarkFlagsOneRequired("tokens", "usd")
	cmd.RunE = r.withClient(func(ctx context.Context, c *sdk.Client, args []string) error {
		run, err := c.GetRun(ctx, &runnelv1.GetRunRequest{RunId: args[0]})
		if err != nil {
			return err
		}
		request := &runnelv1.UpdateRunBudgetRequest{RunId: args[0], Budget: budget.applyTo(run.GetBudget())}
		run, err = c.UpdateRunBudget(ctx, request)
		if err != nil {
			return err
		}
		used := usageText(totalUsage(run))
		return r.printOutcome(*r.asJSON, run, "%s has its new budget; so far it has used %s", run.GetId(), used)
	})
	return cmd
}
