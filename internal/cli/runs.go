package cli

import (
	"context"
	"encoding/json"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/runnel-dev/runnel/internal/agent"
	"github.com/runnel-dev/runnel/internal/cli/terminal"
	"github.com/runnel-dev/runnel/mcppool"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
	sdk "github.com/runnel-dev/runnel/sdk/go"
)

// runsCommands builds the subcommands of `runnel runs`, and holds the flag that they share.
type runsCommands struct {
	*invocation
	asJSON *bool
}

func (inv *invocation) runsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "runs",
		Short: "List, follow, answer, cancel and retry a server's runs",
		Example: `  runnel runs list --awaiting
  runnel runs watch RUN --trace
  runnel runs approve RUN`,
		GroupID: groupRun,
	}
	inv.serverFlags(cmd)
	r := runsCommands{inv, jsonFlag(cmd)}
	cmd.AddCommand(r.list(), r.get(), r.watch(), r.cancel(), r.retry(), r.result(), r.prompt(), r.delete())
	cmd.AddCommand(r.approve(), r.deny(), r.answer(), r.budget())
	for _, sub := range cmd.Commands() {
		sub.Args = argsAsInUse
		if sub.ValidArgsFunction == nil {
			sub.ValidArgsFunction = inv.completeRuns(new(runnelv1.ListRunsRequest))
		}
	}
	return cmd
}

func (r runsCommands) list() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "list",
		Aliases: []string{"ls"},
		Short:   "List runs, newest first",
		Example: `  runnel runs list --agent support --state failed
  runnel runs list --since 24h --search refund
  runnel runs list --parent RUN
  runnel runs list --label team=billing --limit 0 --json | jq -r .id`,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	filter := new(runnelv1.ListRunsRequest)
	r.agentFlag(cmd, &filter.Agent, "only the runs of the agent with this `name`")
	cmd.Flags().StringVarP(&filter.SessionId, "session", "s", "", "only the runs of the session with this `ID`")
	cmd.Flags().StringVar(&filter.User, "user", "", "only the runs of the end user with this `ID`")
	cmd.Flags().StringVar(&filter.BatchId, "batch", "", "only the items of the batch with this `ID`")
	cmd.Flags().StringVar(&filter.ParentRunId, "parent", "", "only the children of the run with this `ID`")
	cmd.Flags().BoolVar(&filter.IncludeDescendants, "include-descendants", false,
		"also the runs that other runs have delegated to")
	cmd.Flags().BoolVar(&filter.AwaitingAnswer, "awaiting", false,
		"only runs that need an answer or a budget, even while their other calls go on")
	cmd.Flags().StringVar(&filter.Search, "search", "", "only runs whose input or output has this `text`, in any case")
	cmd.Flags().Var(timeFlag{target: &filter.Since}, "since",
		"only runs created at or after this `time`: "+timeForms)
	cmd.Flags().Var(timeFlag{target: &filter.Until}, "until", "only runs created before this `time`")
	filter.Labels = pairsFlag(cmd, "label", "only runs with this label")
	state := choiceFlag(cmd, "state", "", "only runs in this state",
		"queued", "running", "waiting", "succeeded", "failed", "cancelled")
	limit := limitFlag(cmd)

	cmd.RunE = r.withClient(func(ctx context.Context, c *sdk.Client, _ []string) error {
		filter.State = runnelv1.RunState(enumNumber(runnelv1.RunState_value, "RUN_STATE_", *state))
		list := listing[*runnelv1.Run]{
			asJSON:   *r.asJSON,
			limit:    *limit,
			ifEmpty:  "No runs.",
			headings: []any{"ID", "STATE", "AGENT", "CREATED", "INPUT"},
			row:      runRow,
		}
		if filter.GetAwaitingAnswer() {
			list.ifEmpty = "No run awaits an answer."
			list.headings = []any{"ID", "STATE", "AGENT", "AWAITS", "DEADLINE", "INPUT"}
			list.row = awaitingRow
		} else if filter.GetIncludeDescendants() {
			list.headings = slices.Insert(list.headings, 1, "PARENT")
			list.row = func(run *runnelv1.Run) []any { return slices.Insert(runRow(run), 1, any(run.GetParentRunId())) }
		}
		return list.printPages(r.invocation, func(size int32, token string) ([]*runnelv1.Run, string, error) {
			filter.PageSize = size
			filter.PageToken = token
			page, err := c.ListRuns(ctx, filter)
			return page.GetRuns(), page.GetNextPageToken(), err
		})
	})
	return cmd
}

func runRow(run *runnelv1.Run) []any {
	state := runStateText(run.GetState())
	if run.GetDelay() != nil {
		state += " (delayed)"
	}
	input := terminal.Shorten(run.GetInput(), 40)
	return []any{run.GetId(), state, run.GetAgent(), timeText(run.GetCreateTime()), input}
}

func (r runsCommands) get() *cobra.Command {
	return &cobra.Command{
		Use:     "get RUN",
		Short:   "Show a run, with its tool calls and answer",
		Example: "  runnel runs get RUN --json | jq -r .output",
		RunE: r.withClient(func(ctx context.Context, c *sdk.Client, args []string) error {
			run, err := c.GetRun(ctx, &runnelv1.GetRunRequest{RunId: args[0]})
			if err != nil {
				return err
			}
			if *r.asJSON {
				return r.printJSON(run)
			}
			return r.printRun(run)
		}),
	}
}

// printRun prints a run for a person to read.
func (inv *invocation) printRun(run *runnelv1.Run) error {
	table := inv.stdout.NewTable()
	table.Field("Run", run.GetId())
	table.Field("State", runStateText(run.GetState()))
	table.Field("Blocked by", run.GetBlockedByRunId())
	table.Field("Agent", run.GetAgent())
	table.Field("Model", run.GetModel())
	table.Field("Parent", run.GetParentRunId())
	table.Field("Root", run.GetRootRunId())
	table.Field("Retry of", run.GetRetryOf())
	table.Field("Retried by", run.GetRetriedBy())
	table.Field("Session", run.GetSessionId())
	table.Field("Batch", run.GetBatchId())
	table.Field("User", run.GetUser())
	table.Field("Labels", labelsText(run.GetLabels()))
	table.Field("Created", timeText(run.GetCreateTime()))
	table.Field("Start time", timeText(run.GetStartTime()))
	table.Field("Ended", timeText(run.GetEndTime()))
	table.Field("Usage", usageText(run.GetUsage()))
	if len(run.GetChildRunIds()) > 0 {
		table.Field("Total usage", usageText(totalUsage(run)))
	}
	err := table.Flush()

	section := func(title, text string) {
		if text != "" {
			inv.stdout.Paint(terminal.Bold, "\n%s\n", title)
			inv.stdout.Printf("%s\n", terminal.Indent(text, "  "))
		}
	}
	section("Input", run.GetInput())
	section("Attachments", attachmentsText(run.GetAttachments()))
	section("Children", strings.Join(run.GetChildRunIds(), "\n"))
	section("Tool calls", callsText(run.GetToolCalls()))
	section("Output", run.GetOutput())
	section("Error", run.GetError())
	section("Delayed", delayText(run.GetDelay()))
	section("Waiting", inv.nextSteps(run))
	if run.GetAbridged() {
		inv.notice("Some text was cut; `%s` has everything.", inv.commandLine("runs watch --json", run.GetId()))
	}
	return err
}

func (r runsCommands) watch() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "watch RUN",
		Short: "Follow a run from its start to its end, as `runnel run` does",
		Example: `  runnel runs watch RUN --trace
  runnel runs watch RUN > answer.txt
  runnel runs watch RUN --json --after 12    # the events that follow sequence 12`,
	}
	opts := addFollowFlags(cmd)
	after := cmd.Flags().Int64("after", 0, "skip the events up to this `sequence`")
	cmd.RunE = r.withClient(func(ctx context.Context, c *sdk.Client, args []string) error {
		if args[0] == "" {
			return usagef("RUN is empty")
		}
		if *r.asJSON {
			opts.stream = true // print the events, since `runs get --json` is there to print the run
		}
		f := r.newRunFollower(c, *opts, *r.asJSON)
		f.RunID = args[0]
		f.After = *after
		return f.follow(ctx)
	})
	return cmd
}

func (r runsCommands) retry() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "retry RUN",
		Short: "Continue a failed run from where it stopped, and follow it",
		Long: `Continue a failed run from where it stopped, as a new run, and follow that.

No tool call that has finished is repeated, and one that was never sent is sent. The new run has the
agent's current instructions, model and tools. In a session it replaces the failed run, and becomes
the session's latest. A run is continued only once: the same command again comes back to the same new run.`,
		Example: `  runnel runs retry RUN
  runnel runs retry RUN --detach`,
	}
	opts := addFollowFlags(cmd)
	detach := cmd.Flags().Bool("detach", false, "print the new run's ID and return at once")
	cmd.RunE = r.withClient(func(ctx context.Context, c *sdk.Client, args []string) error {
		run, err := c.RetryRun(ctx, &runnelv1.RetryRunRequest{RunId: args[0]})
		if err != nil {
			return err
		}
		if *detach {
			r.notice("%s: %s", run.GetId(), agent.RetryMessage)
			return r.printOutcome(*r.asJSON, run, "%s", run.GetId())
		}
		r.notice("%s continues as %s.", args[0], run.GetId())
		f := r.newRunFollower(c, *opts, *r.asJSON)
		f.RunID = run.GetId()
		f.Answered()
		return f.follow(ctx)
	})
	return cmd
}

func (r runsCommands) cancel() *cobra.Command {
	return &cobra.Command{
		Use:     "cancel RUN...",
		Short:   "End runs early",
		Example: "  runnel runs cancel RUN",
		RunE: r.withClient(func(ctx context.Context, c *sdk.Client, args []string) error {
			return forEachArgument(args, func(id string) error {
				run, err := c.CancelRun(ctx, &runnelv1.CancelRunRequest{RunId: id})
				if err != nil {
					return err
				}
				return r.printOutcome(*r.asJSON, run, "%s %s", id, cancelOutcome(run))
			})
		}),
	}
}

func cancelOutcome(run *runnelv1.Run) string {
	switch {
	case run.GetEndTime() == nil:
		return "is being cancelled"
	case run.GetState() == runnelv1.RunState_RUN_STATE_CANCELLED:
		return "is cancelled"
	}
	return "had already " + runStateText(run.GetState())
}

func (r runsCommands) delete() *cobra.Command {
	return &cobra.Command{
		Use:     "delete RUN...",
		Aliases: []string{"rm"},
		Short:   "Delete ended runs and their events",
		Example: "  runnel runs delete RUN",
		RunE: r.withClient(func(ctx context.Context, c *sdk.Client, args []string) error {
			return forEachArgument(args, func(id string) error {
				if _, err := c.DeleteRun(ctx, &runnelv1.DeleteRunRequest{RunId: id}); err != nil {
					return err
				}
				return r.printOutcome(*r.asJSON, map[string]string{"deleted": id}, "Deleted %s", id)
			})
		}),
	}
}

func (r runsCommands) result() *cobra.Command {
	return &cobra.Command{
		Use:   "result RUN CALL",
		Short: "Print the whole result of a tool call",
		Example: `  runnel runs result RUN call_1 > page.txt
  runnel runs result RUN call_1 --json       # as the MCP server sent it, images included`,
		RunE: r.withClient(func(ctx context.Context, c *sdk.Client, args []string) error {
			result, err := readToolResult(ctx, c, args[0], args[1])
			if err != nil {
				return err
			}
			if *r.asJSON {
				return r.printJSON(result)
			}
			return r.printToolResult(result)
		}),
	}
}

// readToolResult joins the pieces in which the server sends a large result.
func readToolResult(ctx context.Context, c *sdk.Client, runID, callID string) (json.RawMessage, error) {
	var whole json.RawMessage
	request := &runnelv1.ReadToolResultRequest{RunId: runID, CallId: callID}
	for {
		piece, err := c.ReadToolResult(ctx, request)
		if err != nil {
			return nil, err
		}
		whole = append(whole, piece.GetResultJson()...)
		request.Offset = piece.GetNextOffset()
		if request.Offset == 0 {
			return whole, nil
		}
	}
}

func (inv *invocation) printToolResult(raw json.RawMessage) error {
	result, err := mcppool.ParseResult(raw)
	if err != nil {
		return err
	}
	inv.stdout.Printf("%s", result.Text)
	if inv.stdout.IsTerminal() && !strings.HasSuffix(result.Text, "\n") {
		inv.stdout.Printf("\n")
	}
	if len(result.Media) > 0 {
		inv.notice("The result also holds %s; --json prints everything.", counted(len(result.Media), "binary block"))
	}
	return nil
}
