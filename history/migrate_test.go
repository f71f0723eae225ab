package history_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/history"
	"github.com/runnel-dev/runnel/internal/ledger"
)

func TestStoredSessionsGetTheLabelsOfTheirFirstRuns(t *testing.T) {
	onBoth(t, func(t *testing.T, db fixture) {
		inSession := func(n int, session string, labels map[string]string) history.WholeRun {
			run := newRun(n)
			run.Session = session
			run.Labels = labels
			return run
		}
		labels := map[string]string{"team": awkward}
		db.save(inSession(1, "labelled", labels), inSession(2, "labelled", map[string]string{"later": "run"}),
			inSession(3, "plain", nil), inSession(4, "plain", labels))
		require.NoError(t, db.SaveSessions(ctx, []history.Session{
			{Tenant: "acme", ID: "labelled", Updated: noon}, {Tenant: "acme", ID: "plain", Updated: noon},
			{Tenant: "other", ID: "labelled", Updated: noon},
		}))
		require.NoError(t, db.Close())
		pool := connect(t, db.url)
		for _, undo := range []string{
			"DROP TABLE runnel_session_labels",
			"DROP INDEX runnel_sessions_by_tenant_time",
			"DROP INDEX runnel_sessions_by_user_time",
			"DROP INDEX runnel_sessions_by_update",
			"CREATE INDEX runnel_sessions_by_update ON runnel_sessions (update_time)",
			"ALTER TABLE runnel_sessions DROP COLUMN labels",
			"ALTER TABLE runnel_sessions DROP COLUMN pins",
			"ALTER TABLE runnel_sessions DROP COLUMN is_deleted",
			"DROP VIEW runnel_runs",
			"DROP INDEX runnel_runs_by_parent",
			"DROP INDEX runnel_runs_by_root",
			"ALTER TABLE runnel_run_records DROP COLUMN parent_id",
			"ALTER TABLE runnel_run_records DROP COLUMN root_id",
			"CREATE VIEW runnel_runs AS SELECT id FROM runnel_run_records",
			"DROP TABLE runnel_usage_totals",
			"ALTER TABLE runnel_usage DROP COLUMN failed_runs",
			"DELETE FROM runnel_migrations WHERE version_id >= 3",
		} {
			execute(t, pool, undo)
		}
		require.NoError(t, pool.Close())

		db = openFixture(t, db.url)
		session, err := db.Session(ctx, "acme", "labelled")
		require.NoError(t, err)
		require.Equal(t, labels, session.Labels)
		list := history.SessionList{ByActivity: true}
		require.Equal(t, []string{"plain", "labelled"}, db.sessionIDs("acme", list, "", 10))
		list.Label.Key = "team"
		list.Label.Value = awkward
		require.Equal(t, []string{"labelled"}, db.sessionIDs("acme", list, "", 10))
		require.Equal(t, 1, db.count("runnel_session_labels"))

		db.delete(history.ScopeSession, "labelled", 1)
		require.Zero(t, db.count("runnel_session_labels"))
	})
}

func TestStoredUsageGetsItsTotals(t *testing.T) {
	onBoth(t, func(t *testing.T, db fixture) {
		const day = "2026-03-01"
		var each, both ledger.Counts
		for i := range each {
			each[i] = int64(i + 1)
			both[i] = 2 * each[i]
		}
		sheet := ledger.Sheet{SheetID: ledger.SheetID{Tenant: "acme", Day: day, Source: "0"}}
		for _, user := range []string{"ann", "bob"} {
			sheet.Rows = append(sheet.Rows, ledger.Row{Key: ledger.Key{User: user, Agent: "helper"}, Counts: each})
		}
		_, err := db.SaveSheet(ctx, sheet, 0)
		require.NoError(t, err)
		require.NoError(t, db.Close())
		pool := connect(t, db.url)
		execute(t, pool, "DROP TABLE runnel_usage_totals")
		execute(t, pool, "DELETE FROM runnel_migrations WHERE version_id >= 6")
		require.NoError(t, pool.Close())

		query := ledger.Query{FirstDay: day, LastDay: day, GroupBy: ledger.Grouping{Agent: true}, Count: 10}
		page := ledger.NewPage(query)
		require.NoError(t, openFixture(t, db.url).AddUsage(ctx, query, nil, page))
		require.Equal(t, []ledger.Row{{Key: ledger.Key{Agent: "helper"}, Counts: both}}, page.Rows())
	})
}
