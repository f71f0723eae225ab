package storage

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/runnel-dev/runnel/history"
	"github.com/runnel-dev/runnel/internal/ledger"
	"github.com/runnel-dev/runnel/internal/testkit/historytest"
	storev1 "github.com/runnel-dev/runnel/proto/runnel/store/v1"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
	"github.com/runnel-dev/runnel/queue"
)

var longAgo = time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)

// spend ends a run of a user's that has made one model call. A user's runs are all in one partition.
func (f *fixture) spend(at time.Time, user, model string) {
	f.t.Helper()
	id := f.create(newRun("hi", &runnelv1.CreateRunRequest{User: user, SessionId: "of-" + user}))
	used := &runnelv1.Usage{InputTokens: 10, OutputTokens: 5, CacheReadTokens: 3, ReasoningTokens: 2, CostUsd: 0.25}
	turn := &runnelv1.TurnFinished{Model: model, Usage: used, Estimated: &runnelv1.Usage{OutputTokens: 4}}
	end := &runnelv1.RunFinished{State: succeeded}
	require.NoError(f.t, f.End(f.t.Context(), id, 1, []*storev1.Entry{
		{Event: &runnelv1.Event{Time: timestamppb.New(at), Kind: &runnelv1.Event_TurnFinished{TurnFinished: turn}}},
		{Event: &runnelv1.Event{Time: timestamppb.New(at), Kind: &runnelv1.Event_RunFinished{RunFinished: end}}},
	}, nil))
}

// usage reads all of a query's rows, two at a time.
func (f *fixture) usage(query ledger.Query) (all []ledger.Row) {
	f.t.Helper()
	query.LastDay = "9999-12-31"
	query.Count = 2
	for {
		rows, err := f.Usage(f.t.Context(), query)
		require.NoError(f.t, err)
		if len(rows) == 0 {
			return all
		}
		all = append(all, rows...)
		query.After = &rows[len(rows)-1].Key
	}
}

func (f *fixture) runsByUser() string {
	f.t.Helper()
	runs := map[string]int64{}
	for _, row := range f.usage(ledger.Query{GroupBy: ledger.Grouping{User: true}}) {
		runs[row.User] = row.Counts[ledger.Runs]
	}
	return fmt.Sprint(runs)
}

// sheetMove is a move whose steps a test takes one by one.
type sheetMove struct {
	f        *fixture
	revision int64
	sheet    *queue.StoredSheet
}

// readOnlySheet takes the first step of moving the one sheet that Redis has.
func (f *fixture) readOnlySheet() sheetMove {
	ctx := f.t.Context()
	refs, err := f.SheetsBefore(ctx, "9999")
	require.NoError(f.t, err)
	require.Len(f.t, refs, 1)
	m := sheetMove{f: f}
	m.revision, err = f.history.UsageRevision(ctx, tenant)
	require.NoError(f.t, err)
	m.sheet, err = f.ReadSheet(ctx, refs[0])
	require.NoError(f.t, err)
	return m
}

func (m sheetMove) save() bool {
	saved, err := m.f.history.SaveSheet(m.f.t.Context(), m.sheet.Sheet, m.revision)
	require.NoError(m.f.t, err)
	return saved
}

func (m sheetMove) drop() { require.NoError(m.f.t, m.f.DropSheet(m.f.t.Context(), m.sheet)) }

func TestUsageIsTheSameOnceItHasMoved(t *testing.T) {
	onEachHistory(t, func(t *testing.T, f *fixture) {
		for _, at := range []time.Time{longAgo, longAgo.AddDate(0, 0, 1), longAgo.AddDate(0, 1, 0), time.Now()} {
			for i, user := range []string{"", "ann", "Zoë", "ann", "é'"} {
				f.spend(at, user, fmt.Sprint("p/", i%2))
			}
		}
		queries := []ledger.Query{
			{},
			{GroupBy: ledger.Grouping{Day: true}},
			{GroupBy: ledger.Grouping{User: true}, Tenant: tenant, Agent: "a"},
			{GroupBy: ledger.Grouping{Day: true, Tenant: true, User: true, Agent: true, Model: true}},
			{GroupBy: ledger.Grouping{Model: true}, User: "ann", FirstDay: "2026-03-02"},
			{GroupBy: ledger.Grouping{Day: true, User: true}, Model: "p/0"},
			{Tenant: "other"},
		}
		var before [][]ledger.Row
		for _, query := range queries {
			before = append(before, f.usage(query))
		}
		require.EqualValues(t, 20*250_000_000, before[0][0].Counts[ledger.Cost])

		require.NoError(t, f.MoveUsage(t.Context()))
		require.Empty(t, f.redis.Keys(t.Context(), "*usage:*2026-0*").Val())
		for i, query := range queries {
			require.Equal(t, before[i], f.usage(query), "%+v", query)
		}
	})
}

func TestUsageCountsOnceAtEveryStepOfAMove(t *testing.T) {
	onEachHistory(t, func(t *testing.T, f *fixture) {
		f.spend(longAgo, "ann", "p/m")
		stale, move := f.readOnlySheet(), f.readOnlySheet()
		require.True(t, move.save())
		require.Equal(t, "map[ann:1]", f.runsByUser())

		f.spend(longAgo, "ann", "p/m") // it comes late
		require.Equal(t, "map[ann:2]", f.runsByUser())
		move.drop()
		require.Equal(t, "map[ann:2]", f.runsByUser())
		require.NoError(t, f.MoveUsage(t.Context()))
		require.False(t, stale.save())
		require.Equal(t, "map[ann:2]", f.runsByUser())

		f.spend(longAgo, "ann", "p/m") // it begins a new sheet
		require.Equal(t, "map[ann:3]", f.runsByUser())
		move.drop()
		require.NoError(t, f.MoveUsage(t.Context()))
		require.Equal(t, "map[ann:3]", f.runsByUser())
	})
}

func TestAnonymizingWinsOverAMoveInFlight(t *testing.T) {
	onEachHistory(t, func(t *testing.T, f *fixture) {
		anonymize := func() { require.NoError(t, f.AnonymizeUsage(t.Context(), tenant, "ann")) }
		for _, user := range []string{"ann", "", "bob"} {
			f.spend(longAgo, user, "p/m")
		}
		require.NoError(t, f.MoveUsage(t.Context()))

		f.spend(longAgo, "ann", "p/m")
		move := f.readOnlySheet()
		anonymize()
		require.False(t, move.save())
		require.Equal(t, "map[:3 bob:1]", f.runsByUser())

		f.spend(longAgo, "ann", "p/m")
		move = f.readOnlySheet()
		require.True(t, move.save())
		anonymize()
		move.drop()
		anonymize()
		require.Equal(t, "map[:4 bob:1]", f.runsByUser())
		require.NoError(t, f.MoveUsage(t.Context()))
		require.Equal(t, "map[:4 bob:1]", f.runsByUser())
	})
}

func TestWithoutItsHistoryTheLedgerKnowsTodayAndTheMonth(t *testing.T) {
	t.Parallel()
	postgres := historytest.StartPostgres(t)
	f := newFixture(t, postgres.URL(), 1)
	tomorrow := time.Now().AddDate(0, 0, 1) // unlike today, it cannot end during the test
	f.spend(tomorrow, "ann", "p/m")
	postgres.Kill()

	_, err := f.Usage(t.Context(), ledger.Query{LastDay: "9999", Count: 1})
	require.ErrorIs(t, err, history.ErrUnavailable)
	require.Len(t, f.usage(ledger.Query{FirstDay: ledger.Day(tomorrow)}), 1)
	spent, err := f.Spent(t.Context(), ledger.Account{Tenant: tenant, User: "ann"}, ledger.Month(tomorrow))
	require.NoError(t, err)
	require.EqualValues(t, 15, spent.Tokens)
}
