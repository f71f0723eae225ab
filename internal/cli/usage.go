package cli

import (
	"context"
	"encoding/csv"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/runnel-dev/runnel/internal/batchfile"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
	sdk "github.com/runnel-dev/runnel/sdk/go"
)

// usagePageSize is the most rows that the API gives at once.
const usagePageSize = 10_000

func (inv *invocation) usageCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "usage",
		Short: "Add up runs, tokens and cost",
		Long:  "Add up runs, tokens and cost. Days are in UTC. Without --month, --from or --to, it covers this month.",
		Example: `  runnel usage                                        # this month, by day
  runnel usage --month 2027-01 --by tenant,user --csv > january.csv
  runnel usage --from 2027-01-04 --to 2027-01-10 --user ann --by agent,model`,
		GroupID:           groupOperate,
		Args:              argsAsInUse,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	inv.serverFlags(cmd)
	request := &runnelv1.GetUsageRequest{PageSize: usagePageSize}
	flags := cmd.Flags()
	flags.StringSliceVar(&request.GroupBy, "by", []string{"day"}, "group by any of day, tenant, user, agent and model")
	flags.StringVar(&request.FirstDay, "from", "", "the first `day`, as YYYY-MM-DD (default the first of the month)")
	flags.StringVar(&request.LastDay, "to", "", "the last `day` (default today)")
	month := flags.String("month", "", "a whole `month`, as YYYY-MM")
	flags.StringVar(&request.Tenant, "tenant", "", "only this tenant")
	flags.StringVar(&request.User, "user", "", "only this end user")
	flags.StringVar(&request.Agent, "agent", "", "only this agent")
	flags.StringVar(&request.Model, "model", "", "only this provider/model")
	asCSV := flags.Bool("csv", false, "print CSV, with every figure")
	asJSON := jsonFlag(cmd)
	cmd.MarkFlagsMutuallyExclusive("csv", "json")
	cmd.MarkFlagsMutuallyExclusive("month", "from")
	cmd.MarkFlagsMutuallyExclusive("month", "to")

	cmd.RunE = inv.withClient(func(ctx context.Context, c *sdk.Client, _ []string) error {
		if *month != "" {
			first, err := time.Parse("2006-01", *month)
			if err != nil {
				return usagef("--month: %q is not a month written as YYYY-MM", *month)
			}
			request.LastDay = first.AddDate(0, 1, -1).Format(time.DateOnly)
		}
		report := usageReport{invocation: inv, groupBy: request.GetGroupBy()}
		report.fetch = func(_ int32, token string) ([]*runnelv1.UsageRow, string, error) {
			request.PageToken = token
			page, err := c.GetUsage(ctx, request)
			return page.GetRows(), page.GetNextPageToken(), err
		}
		switch {
		case *asJSON:
			return report.eachRow(report.printRowAsJSON)
		case *asCSV:
			return report.printCSV()
		default:
			return report.printTable()
		}
	})
	return cmd
}

// usageReport prints the rows of one request.
type usageReport struct {
	*invocation
	groupBy []string
	fetch   pageFunc[*runnelv1.UsageRow]
}

func (r usageReport) eachRow(visit func(*runnelv1.UsageRow) error) error {
	_, err := visitPages(0, r.fetch, visit)
	return err
}

// groupFields are in the order in which rows are sorted.
var groupFields = []string{"day", "tenant", "user", "agent", "model"}

// grouped returns those of some values, one for each of groupFields, that the report is grouped by.
func (r usageReport) grouped(values ...string) (kept []string) {
	for i, field := range groupFields {
		if slices.Contains(r.groupBy, field) {
			kept = append(kept, values[i])
		}
	}
	return kept
}

func (r usageReport) groupOf(row *runnelv1.UsageRow) []string {
	return r.grouped(row.GetDay(), row.GetTenant(), row.GetUser(), row.GetAgent(), row.GetModel())
}

func (r usageReport) printTable() error {
	table := r.stdout.NewTable()
	addLine := func(group []string, figures ...any) {
		var cells []any
		for _, name := range group {
			cells = append(cells, name)
		}
		table.Row(append(cells, figures...)...)
	}
	addRow := func(group []string, row *runnelv1.UsageRow) {
		cost := fmt.Sprintf("$%.4f", float64(row.GetCostNanoUsd())/1e9)
		addLine(group, row.GetRuns(), row.GetFailedRuns(), row.GetModelCalls(),
			row.GetInputTokens(), row.GetOutputTokens(), cost)
	}
	headings := strings.Fields(strings.ToUpper(strings.Join(r.grouped(groupFields...), " ")))
	addLine(headings, "RUNS", "FAILED", "CALLS", "INPUT", "OUTPUT", "COST")

	total := new(runnelv1.UsageRow)
	err := r.eachRow(func(row *runnelv1.UsageRow) error {
		addRow(r.groupOf(row), row)
		total.Runs += row.GetRuns()
		total.FailedRuns += row.GetFailedRuns()
		total.ModelCalls += row.GetModelCalls()
		total.InputTokens += row.GetInputTokens()
		total.OutputTokens += row.GetOutputTokens()
		total.CostNanoUsd += row.GetCostNanoUsd()
		total.EstimatedCalls += row.GetEstimatedCalls()
		return nil
	})
	if err != nil {
		return err
	}
	if total.GetRuns()+total.GetModelCalls() == 0 {
		r.notice("No usage on these days.")
		return nil
	}
	label := make([]string, len(headings))
	label[0] = "Total"
	addRow(label, total)
	if err := table.Flush(); err != nil {
		return err
	}
	if n := total.GetEstimatedCalls(); n > 0 {
		r.notice("The figures of %d of these calls are estimated; --csv shows by how much.", n)
	}
	return nil
}

// printRowAsJSON keeps the figures that are 0, so that a script which adds them up finds each in every row.
func (r usageReport) printRowAsJSON(row *runnelv1.UsageRow) error {
	data, err := protojson.MarshalOptions{UseProtoNames: true, EmitDefaultValues: true}.Marshal(row)
	if err != nil {
		return err
	}
	return r.printJSON(json.RawMessage(data))
}

func (r usageReport) printCSV() error {
	out := csv.NewWriter(r.stdout)
	// The writer keeps its first error, and the last line of this function returns it.
	_ = out.Write(append(r.grouped(groupFields...),
		"runs", "model_calls", "input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens",
		"reasoning_tokens", "cost_usd",
		"estimated_calls", "estimated_input_tokens", "estimated_output_tokens", "estimated_cost_usd", "failed_runs"))
	err := r.eachRow(func(row *runnelv1.UsageRow) error {
		var cells []string
		for _, name := range r.groupOf(row) {
			cells = append(cells, batchfile.TextCell(name))
		}
		count := func(n int64) string { return strconv.FormatInt(n, 10) }
		return out.Write(append(cells,
			count(row.GetRuns()), count(row.GetModelCalls()), count(row.GetInputTokens()), count(row.GetOutputTokens()),
			count(row.GetCacheReadTokens()), count(row.GetCacheWriteTokens()), count(row.GetReasoningTokens()),
			exactDollars(row.GetCostNanoUsd()),
			count(row.GetEstimatedCalls()), count(row.GetEstimatedInputTokens()), count(row.GetEstimatedOutputTokens()),
			exactDollars(row.GetEstimatedCostNanoUsd()), count(row.GetFailedRuns())))
	})
	if err != nil {
		return err
	}
	out.Flush()
	return out.Error()
}

func exactDollars(nanoUSD int64) string { return fmt.Sprintf("%d.%09d", nanoUSD/1e9, nanoUSD%1e9) }

// monthlyBudgetText says which monthly budget is spent, and what ends the wait.
func monthlyBudgetText(budget *runnelv1.MonthlyBudget) string {
	owner := fmt.Sprintf("the tenant %q", budget.GetTenant())
	if budget.GetUser() != "" {
		owner = fmt.Sprintf("the user %q", budget.GetUser())
	}
	return fmt.Sprintf("%s has spent the budget for %s; work goes on next month, or when monthly_budgets is raised",
		owner, budget.GetMonth())
}
