package service

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/runnel-dev/runnel/internal/base/names"
	"github.com/runnel-dev/runnel/internal/ledger"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// Rows of usage are small, and each page adds up the whole range again, so pages are larger than those of other lists.
const (
	defaultUsagePageSize = 1000
	maxUsagePageSize     = 10_000
)

// GetUsage adds up runs, model calls, tokens and cost over a range of days.
func (s *Service) GetUsage(
	ctx context.Context, principal Principal, request *runnelv1.GetUsageRequest,
) (_ *runnelv1.GetUsageResponse, err error) {
	defer s.translate(ctx, "GetUsage", &err)
	if err := principal.authorize(mayRead); err != nil {
		return nil, err
	}
	query, err := usageQuery(principal, request)
	if err != nil {
		return nil, err
	}
	// The token is tied to the days as they were asked for, so that it stays valid when today changes.
	filters := query
	filters.FirstDay = request.GetFirstDay()
	filters.LastDay = request.GetLastDay()
	page, err := newPage(request.GetPageSize(), request.GetPageToken(), "usage", filters)
	if err != nil {
		return nil, err
	}
	if page.cursor != "" {
		resumeUsage(&query, page.cursor)
	}
	size := min(cmp.Or(int(request.GetPageSize()), defaultUsagePageSize), maxUsagePageSize)
	query.Count = size + 1 // the extra row shows whether there are more
	rows, err := s.queue.Usage(ctx, query)
	if err != nil {
		return nil, err
	}
	reply := new(runnelv1.GetUsageResponse)
	for i, row := range rows {
		shown := showUsage(row)
		if i == size || !page.makeRoom(shown) {
			reply.NextPageToken = page.token(usageCursor(query, rows[i-1].Key))
			break
		}
		reply.Rows = append(reply.Rows, shown)
	}
	return reply, nil
}

// usageQuery checks a request, and narrows it to what the principal may see.
func usageQuery(principal Principal, request *runnelv1.GetUsageRequest) (query ledger.Query, err error) {
	query.Tenant = request.GetTenant()
	if !principal.isOperator() || principal.User != "" {
		if query.Tenant != "" && query.Tenant != principal.Tenant {
			return query, Errorf(PermissionDenied, "SCOPE_MISSING",
				"another tenant's usage needs the scope admin in the tenant %q, for all its users", DefaultTenant,
			).about("tenant")
		}
		query.Tenant = principal.Tenant
	}
	if query.Tenant != "" && !names.Valid(query.Tenant) {
		return query, invalid("tenant", "must be %s", names.Rule)
	}
	query.User, err = principal.actingUser(request.GetUser())
	if err != nil {
		return query, err
	}
	query.GroupBy, err = parseGrouping(request.GetGroupBy())
	if err != nil {
		return query, err
	}
	query.FirstDay, query.LastDay, err = usageDays(request)
	query.Agent = request.GetAgent()
	query.Model = request.GetModel()
	return query, cmp.Or(err, checkName("agent", query.Agent), checkName("model", query.Model))
}

func parseGrouping(fields []string) (grouping ledger.Grouping, _ error) {
	for _, field := range fields {
		switch field {
		case "day":
			grouping.Day = true
		case "tenant":
			grouping.Tenant = true
		case "user":
			grouping.User = true
		case "agent":
			grouping.Agent = true
		case "model":
			grouping.Model = true
		default:
			return grouping, invalid("group_by", "%q is not one of day, tenant, user, agent and model", excerpt(field))
		}
	}
	return grouping, nil
}

// usageDays returns a request's range, with the defaults filled in.
func usageDays(request *runnelv1.GetUsageRequest) (first, last string, _ error) {
	last = cmp.Or(request.GetLastDay(), ledger.Day(time.Now()))
	lastDay, err := time.Parse(time.DateOnly, last)
	if err != nil {
		return "", "", invalid("last_day", "%q is not a day written as YYYY-MM-DD", excerpt(last))
	}
	first = cmp.Or(request.GetFirstDay(), ledger.Month(lastDay)+"-01")
	if _, err := time.Parse(time.DateOnly, first); err != nil {
		return "", "", invalid("first_day", "%q is not a day written as YYYY-MM-DD", excerpt(first))
	}
	if first > last {
		return "", "", invalid("first_day", "is after the last day, %s", last)
	}
	return first, last, nil
}

// usageCursor returns where the page after a key begins. It holds the range of days, so that all pages cover the same.
func usageCursor(query ledger.Query, last ledger.Key) string {
	fields := []string{query.FirstDay, query.LastDay, last.Day, last.Tenant, last.User, last.Agent, last.Model}
	return strings.Join(fields, "\n")
}

func resumeUsage(query *ledger.Query, cursor string) {
	last := new(ledger.Key)
	fields := []*string{&query.FirstDay, &query.LastDay, &last.Day, &last.Tenant, &last.User, &last.Agent, &last.Model}
	for _, field := range fields {
		*field, cursor, _ = strings.Cut(cursor, "\n")
	}
	query.After = last
}

func showUsage(row ledger.Row) *runnelv1.UsageRow {
	return &runnelv1.UsageRow{
		Day:                   row.Day,
		Tenant:                row.Tenant,
		User:                  row.User,
		Agent:                 row.Agent,
		Model:                 row.Model,
		Runs:                  row.Counts[ledger.Runs],
		FailedRuns:            row.Counts[ledger.FailedRuns],
		ModelCalls:            row.Counts[ledger.Calls],
		InputTokens:           row.Counts[ledger.InputTokens],
		OutputTokens:          row.Counts[ledger.OutputTokens],
		CacheReadTokens:       row.Counts[ledger.CacheReadTokens],
		CacheWriteTokens:      row.Counts[ledger.CacheWriteTokens],
		ReasoningTokens:       row.Counts[ledger.ReasoningTokens],
		CostNanoUsd:           row.Counts[ledger.Cost],
		EstimatedCalls:        row.Counts[ledger.EstimatedCalls],
		EstimatedInputTokens:  row.Counts[ledger.EstimatedInputTokens],
		EstimatedOutputTokens: row.Counts[ledger.EstimatedOutputTokens],
		EstimatedCostNanoUsd:  row.Counts[ledger.EstimatedCost],
	}
}
