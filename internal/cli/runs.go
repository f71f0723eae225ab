package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/runnel-dev/runnel/internal/agent"
	"github.com/runnel-dev/runnel/internal/cli/client"
	"github.com/runnel-dev/runnel/mcppool"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

func init() {
	cmd := &cobra.Command{
		Use:   "runs",
		Short: "List, follow, answer, cancel and retry a server's runs",
		Example: `  runnel runs list --state waiting
  runnel runs watch RUN --trace
  runnel runs approve RUN`,
		GroupID: groupRun,
	}
	serverFlags(cmd)
	asJSON := jsonFlag(cmd)
	for _, add := range []func(*bool) *cobra.Command{
		runsList, runsGet, runsWatch, runsCancel, runsRetry, runsApprove, runsDeny, runsAnswer, runsBudget, runsResult,
		runsDelete,
	} {
		sub := add(asJSON)
		sub.Args = arguments
		if sub.ValidArgsFunction == nil {
			sub.ValidArgsFunction = completeRuns(0)
		}
		cmd.AddCommand(sub)
	}
	root.AddCommand(cmd)
}

func runsList(asJSON *bool) *cobra.Command {
	cmd := &cobra.Command{
		Use: "list", Aliases: []string{"ls"}, Short: "List runs, newest first",
		ValidArgsFunction: cobra.NoFileCompletions,
		Example: `  runnel runs list --agent support --state failed
  runnel runs list --label team=billing --limit 0 --json | jq -r .id`,
	}
	filter := new(runnelv1.ListRunsRequest)
	agentFlag(cmd, &filter.Agent, "only the runs of the agent with this `name`")
	cmd.Flags().StringVarP(&filter.SessionId, "session", "s", "", "only the runs of the session with this `ID`")
	cmd.Flags().StringVar(&filter.User, "user", "", "only the runs of the end user with this `ID`")
	filter.Labels = pairsFlag(cmd, "label", "only runs with this label")
	state := choiceFlag(cmd, "state", "", "only runs in this state", "queued", "running", "waiting", "succeeded",
		"failed", "cancelled")
	limit := limitFlag(cmd, defaultLimit)
	cmd.RunE = withClient(func(cmd *cobra.Command, c *client.Client, _ []string) error {
		filter.State = runnelv1.RunState(enumNumber(runnelv1.RunState_value, "RUN_STATE_", *state))
		return listing[*runnelv1.Run]{
			JSON: *asJSON, Limit: *limit, Empty: "No runs.",
			Headings: []any{"ID", "STATE", "AGENT", "CREATED", "INPUT"},
			Row: func(run *runnelv1.Run) []any {
				state := stateWord(run.GetState())
				if run.GetDelay() != nil {
					state += " (delayed)"
				}
				return []any{
					run.GetId(), state, run.GetAgent(), timeText(run.GetCreateTime()), oneLine(run.GetInput(), 40),
				}
			},
		}.printPages(func(size int32, token string) ([]*runnelv1.Run, string, error) {
			filter.PageSize, filter.PageToken = size, token
			page, err := c.ListRuns(cmd.Context(), filter)
			return page.GetRuns(), page.GetNextPageToken(), err
		})
	})
	return cmd
}

func runsGet(asJSON *bool) *cobra.Command {
	return &cobra.Command{
		Use: "get RUN", Short: "Show a run, with its tool calls and answer",
		Example: "  runnel runs get RUN --json | jq -r .output",
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			run, err := c.GetRun(cmd.Context(), &runnelv1.GetRunRequest{RunId: args[0]})
			if err != nil {
				return err
			} else if *asJSON {
				return printJSON(run)
			}
			return printRun(run)
		}),
	}
}

func runsWatch(asJSON *bool) *cobra.Command {
	cmd := &cobra.Command{
		Use: "watch RUN", Short: "Follow a run from its start to its end, as `runnel run` does",
		Example: `  runnel runs watch RUN --trace
  runnel runs watch RUN > answer.txt
  runnel runs watch RUN --json --after 12    # the events that follow sequence 12`,
	}
	f := followFlags(cmd, asJSON)
	cmd.Flags().Int64Var(&f.After, "after", 0, "skip the events up to this `sequence`")
	cmd.RunE = withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
		f.RunID, f.stream = args[0], f.stream || *asJSON
		if f.RunID == "" {
			return usagef("RUN is empty")
		}
		f.prepare(c)
		return f.follow(cmd.Context())
	})
	return cmd
}

func runsRetry(asJSON *bool) *cobra.Command {
	cmd := &cobra.Command{
		Use: "retry RUN", Short: "Continue a failed run from where it stopped, and follow it",
		Long: `Continue a failed run from where it stopped, as a new run, and follow that.

No tool call that has finished is repeated, and one that was never sent is sent. The new run has the
agent's current instructions, model and tools. In a session it takes the failed run's place, as the
latest turn. A run is continued only once: the same command again comes back to the same new run.`,
		Example: `  runnel runs retry RUN
  runnel runs retry RUN --detach`,
	}
	f := followFlags(cmd, asJSON)
	detach := cmd.Flags().Bool("detach", false, "print the new run's ID and return at once")
	cmd.RunE = withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
		f.prepare(c)
		var run *runnelv1.Run
		err := f.Persist(cmd.Context(), func() (err error) {
			run, err = c.RetryRun(cmd.Context(), &runnelv1.RetryRunRequest{RunId: args[0]})
			return err
		})
		if err != nil {
			return err
		} else if *detach {
			notice("%s: %s", run.GetId(), agent.RetryMessage)
			return printOutcome(*asJSON, run, "%s", run.GetId())
		}
		f.Heard()
		f.RunID = run.GetId()
		notice("%s continues as %s.", args[0], f.RunID)
		return f.follow(cmd.Context())
	})
	return cmd
}

func runsCancel(asJSON *bool) *cobra.Command {
	return &cobra.Command{
		Use: "cancel RUN...", Short: "End runs early", Example: "  runnel runs cancel RUN",
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			return forEach(args, func(id string) error {
				run, err := c.CancelRun(cmd.Context(), &runnelv1.CancelRunRequest{RunId: id})
				if err != nil {
					return err
				}
				outcome := "had already " + stateWord(run.GetState())
				if run.GetEndTime() == nil {
					outcome = "is being cancelled"
				} else if run.GetState() == runnelv1.RunState_RUN_STATE_CANCELLED {
					outcome = "is cancelled"
				}
				return printOutcome(*asJSON, run, "%s %s", id, outcome)
			})
		}),
	}
}

func runsDelete(asJSON *bool) *cobra.Command {
	return &cobra.Command{
		Use: "delete RUN...", Aliases: []string{"rm"}, Short: "Delete ended runs and their events",
		Example: "  runnel runs delete RUN",
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			return forEach(args, func(id string) error {
				if _, err := c.DeleteRun(cmd.Context(), &runnelv1.DeleteRunRequest{RunId: id}); err != nil {
					return err
				}
				return printOutcome(*asJSON, map[string]string{"deleted": id}, "Deleted %s", id)
			})
		}),
	}
}

func runsResult(asJSON *bool) *cobra.Command {
	return &cobra.Command{
		Use: "result RUN CALL", Short: "Print the whole result of a tool call",
		Example: `  runnel runs result RUN call_1 > page.txt
  runnel runs result RUN call_1 --json       # as the MCP server sent it, images included`,
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			var whole json.RawMessage
			for request := (&runnelv1.ReadToolResultRequest{RunId: args[0], CallId: args[1]}); whole == nil ||
				request.Offset > 0; {
				piece, err := c.ReadToolResult(cmd.Context(), request)
				if err != nil {
					return err
				}
				whole, request.Offset = append(whole, piece.GetResultJson()...), piece.GetNextOffset()
			}
			if *asJSON {
				return printJSON(whole)
			}
			result, err := mcppool.ParseResult(whole)
			if err != nil {
				return err
			}
			stdout.Printf("%s", result.Text)
			if stdout.Terminal && !strings.HasSuffix(result.Text, "\n") {
				stdout.Printf("\n")
			}
			if len(result.Media) > 0 {
				notice("The result also holds %s; --json prints everything.",
					counted(len(result.Media), "binary block"))
			}
			return nil
		}),
	}
}

// concernsAll are the failures that the next argument would meet too. Each has its own exit code.
var concernsAll = []codes.Code{codes.Unavailable, codes.Unauthenticated, codes.PermissionDenied, codes.Canceled}

// forEach goes on after a failure that concerns only one of the arguments.
func forEach(args []string, do func(string) error) error {
	var errs []error
	for _, arg := range args {
		err := do(arg)
		if len(args) == 1 || slices.Contains(concernsAll, status.Code(err)) {
			return errors.Join(append(errs, err)...)
		} else if err != nil {
			errs = append(errs, fmt.Errorf("%s: %s", arg, status.Convert(err).Message()))
		}
	}
	return errors.Join(errs...)
}

// printOutcome reports a change: as a value for a program, or as a line for a person.
func printOutcome(asJSON bool, value any, format string, args ...any) error {
	if asJSON {
		return printJSON(value)
	}
	stdout.Printf(format+"\n", args...)
	return nil
}
