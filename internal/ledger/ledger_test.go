package ledger_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/ledger"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

func TestSmallPagesGiveEachGroupOnceAndWhole(t *testing.T) {
	t.Parallel()
	var rows []ledger.Row
	want := map[string]int64{}
	for range 2000 {
		key := ledger.Key{Day: "2027-01-02", Tenant: "t", Agent: fmt.Sprint(rand.N(3))}
		key.User = fmt.Sprint(rand.N(100))[1:] // some are empty
		rows = append(rows, ledger.Row{Key: key, Counts: ledger.Counts{ledger.Runs: 1}})
		want[key.User]++
	}
	query := ledger.Query{FirstDay: "2027-01-02", LastDay: "2027-01-02", GroupBy: ledger.Grouping{User: true}, Count: 2}
	got := map[string]int64{}
	for {
		page := ledger.NewPage(query)
		for _, row := range rows {
			page.Add(row)
		}
		if len(page.Rows()) == 0 {
			break
		}
		for _, row := range page.Rows() {
			got[row.User] += row.Counts[ledger.Runs]
			query.After = new(row.Key)
		}
	}
	require.Equal(t, want, got)
}

func TestAbsurdFiguresCannotLowerOrOverflowASum(t *testing.T) {
	t.Parallel()
	counts := ledger.OfCall(&runnelv1.Usage{InputTokens: -5, OutputTokens: math.MaxInt64, CostUsd: math.NaN()}, nil)
	require.Equal(t, ledger.Counts{ledger.Calls: 1, ledger.OutputTokens: 1e12}, counts)
	counts.Add(ledger.Counts{ledger.OutputTokens: math.MaxInt64})
	require.EqualValues(t, math.MaxInt64, counts[ledger.OutputTokens])
}

func TestAHoldIsLiftedByANewMonthOrAHigherLimit(t *testing.T) {
	t.Parallel()
	limit := ledger.Limit{Tokens: 100, CostUSD: 1}
	hold := ledger.Hold{Account: ledger.Account{Tenant: "t", User: "ann"}, Month: "2026-12", Limit: limit}
	lifts := func(budget ledger.TenantBudget, month string) bool {
		return ledger.Budgets{"t": budget}.Lifts(hold, month)
	}
	require.False(t, lifts(ledger.TenantBudget{EachUser: limit}, "2026-12"))
	require.False(t, lifts(ledger.TenantBudget{EachUser: ledger.Limit{Tokens: 50, CostUSD: 1}}, "2026-12"))
	require.True(t, lifts(ledger.TenantBudget{EachUser: limit}, "2027-01"))
	require.True(t, lifts(ledger.TenantBudget{EachUser: ledger.Limit{Tokens: 100, CostUSD: 2}}, "2026-12"))
	require.True(t, lifts(ledger.TenantBudget{EachUser: limit, Users: map[string]ledger.Limit{"ann": {}}}, "2026-12"))
	require.True(t, lifts(ledger.TenantBudget{}, "2026-12"))
}
