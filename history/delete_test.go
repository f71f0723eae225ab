package history_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/history"
	"github.com/runnel-dev/runnel/internal/testkit"
	"github.com/runnel-dev/runnel/internal/testkit/historytest"
)

// saveAll saves a run, a session and a batch that are all named x and belong to the user x, and bystanders.
func (f fixture) saveAll(version history.Version) {
	run := newRun(0)
	run.ID, run.Session, run.Batch, run.User, run.Version = "x", "x", "x", "x", version
	run.Labels = map[string]string{"k": "v"}
	run.Entries = logOf("in", "out", make([]byte, 200<<10), make([]byte, 200<<10))
	run.Chunks = chunksOf(history.Chunk{Name: "c"})
	stranger := newRun(1)
	stranger.Tenant, stranger.Session, stranger.Batch, stranger.User = "other", "x", "x", "x"
	f.save(run, stranger, newRun(2))
	require.NoError(f.t, f.SaveSessions(ctx, []history.Session{
		{Tenant: "acme", ID: "x", User: "x", Version: version}, {Tenant: "other", ID: "x", User: "x"},
	}))
	batch := history.Batch{Tenant: "acme", ID: "x", User: "x", Version: version}
	require.NoError(f.t, f.SaveBatch(ctx, batch, []string{"x"}))
}

// rowCounts are the rows in the tables of runs, labels, segments, chunks, sessions, batches and items.
func (f fixture) rowCounts() (counts []int) {
	for _, table := range []string{
		"run_records", "run_labels", "run_segments", "run_chunks", "sessions", "batches", "batch_items",
	} {
		counts = append(counts, f.count("runnel_"+table))
	}
	return counts
}

func TestDeletionCoversItsScopeUpToItsVersion(t *testing.T) {
	all := []int{3, 1, 1, 1, 2, 1, 1}
	for scope, left := range map[history.Scope][]int{
		history.ScopeRun:     {2, 0, 0, 0, 2, 1, 1},
		history.ScopeSession: {2, 0, 0, 0, 1, 1, 1},
		history.ScopeBatch:   {2, 0, 0, 0, 2, 0, 0},
		history.ScopeUser:    {2, 0, 0, 0, 1, 0, 0},
	} {
		t.Run(string(scope), func(t *testing.T) {
			onBoth(t, func(t *testing.T, db fixture) {
				db.delete(scope, "", 99)
				db.saveAll(20)
				db.delete(scope, "", 99)
				db.delete(scope, "x", 19)
				assert.Equal(t, all, db.rowCounts())

				db.delete(scope, "x", 20)
				assert.Equal(t, left, db.rowCounts())
				db.delete(scope, "x", 5)
				db.saveAll(20)
				assert.Equal(t, left, db.rowCounts(), "a late copy")

				db.saveAll(21)
				assert.Equal(t, all, db.rowCounts(), "a newer copy")
			})
		})
	}
}

func TestDeleteOfMoreRunsThanOneTransactionTakes(t *testing.T) {
	onBoth(t, func(t *testing.T, db fixture) {
		runs := make([]history.WholeRun, 2300)
		for i := range runs[1:] {
			runs[i+1] = newRun(i + 1)
			runs[i+1].Batch, runs[i+1].User = []string{"a", "b"}[i%2], []string{"", "", "ann"}[i%3]
		}
		runs[0] = newRun(0)
		db.save(runs...)
		require.NoError(t, db.Delete(ctx, []history.Deletion{
			{Scope: history.ScopeUser, Tenant: "acme", Name: "ann", Version: 10},
			{Scope: history.ScopeBatch, Tenant: "acme", Name: "a", Version: 10},
			{Scope: history.ScopeBatch, Tenant: "acme", Name: "b", Version: 10},
		}))
		assert.Equal(t, []string{runID(0)}, db.allRuns())
		assert.ErrorContains(t, db.Delete(ctx, []history.Deletion{{Scope: "planet"}}), `unknown scope "planet"`)
	})
}

func TestDeletionWinsOverASaveInFlight(t *testing.T) {
	onBoth(t, func(t *testing.T, db fixture) {
		other := openFixture(t, db.url)
		finish := db.stall(newRun(1))
		deleted := make(chan error, 1)
		go func() {
			deleted <- other.Delete(ctx, []history.Deletion{
				{Scope: history.ScopeRun, Tenant: "acme", Name: runID(1), Version: 10},
			})
		}()
		if !db.isSQLite() {
			testkit.Eventually(t, "the deletion waits or ends", func() bool {
				return len(deleted) > 0 ||
					db.count("pg_stat_activity WHERE wait_event = 'advisory' AND datname = current_database()") > 0
			})
		}
		require.NoError(t, finish())
		require.NoError(t, <-deleted)
		assert.Empty(t, db.allRuns())
	})
}

func TestFrozenClientLosesItsLock(t *testing.T) {
	t.Parallel()
	db := openFixture(t, historytest.PostgresURL(t))
	frozen := openWithLimits(t, db.url, history.Limits{Idle: time.Second})
	finish := frozen.stall(newRun(1))
	db.delete(history.ScopeRun, runID(1), 10)
	assert.ErrorIs(t, finish(), history.ErrUnavailable)
	frozen.save(newRun(1), newRun(2))
	assert.Equal(t, []string{runID(2)}, db.allRuns())
}

func TestRetention(t *testing.T) {
	onBoth(t, func(t *testing.T, db fixture) {
		later := noon.Add(time.Millisecond)
		runs := make([]history.WholeRun, 1200)
		for i := range runs {
			runs[i] = newRun(i)
		}
		runs[0].Session, runs[1].Batch, runs[2].Ended = "s", "b", later
		db.save(runs...)
		require.NoError(t, db.ExpireRuns(ctx, time.Time{}))
		assert.Len(t, db.allRuns(), len(runs))
		require.NoError(t, db.ExpireRuns(ctx, noon))
		assert.Equal(t, []string{runID(2), runID(1), runID(0)}, db.allRuns())

		now := noon.Add(time.Hour)
		require.NoError(t, db.SaveSessions(ctx, []history.Session{
			{Tenant: "acme", ID: "old", Version: 1, Updated: noon}, {Tenant: "acme", ID: "new", Updated: later},
		}))
		for _, batch := range []history.Batch{
			{Tenant: "acme", ID: "old", Version: 2, Ended: noon},
			{Tenant: "acme", ID: "new", Ended: later},
			{Tenant: "acme", ID: "brief", Version: 3, Ended: later, Expires: now},
			{Tenant: "acme", ID: "lasting", Ended: noon, Expires: now.Add(time.Millisecond)},
		} {
			require.NoError(t, db.SaveBatch(ctx, batch, nil))
		}
		want := []history.Deletion{
			{Scope: history.ScopeBatch, Tenant: "acme", Name: "brief", Version: 3},
			{Scope: history.ScopeBatch, Tenant: "acme", Name: "old", Version: 2},
			{Scope: history.ScopeSession, Tenant: "acme", Name: "old", Version: 1},
		}
		expired := func(cutoff time.Time, count int) []history.Deletion {
			deletions, err := db.Expired(ctx, cutoff, now, count)
			require.NoError(t, err)
			return deletions
		}
		assert.Equal(t, want, expired(noon, 10))
		assert.Equal(t, want[:2], expired(noon, 2))
		assert.Equal(t, want[:1], expired(time.Time{}, 10))
	})
}

func TestTidyForgetsDeletionsAfterADay(t *testing.T) {
	onBoth(t, func(t *testing.T, db fixture) {
		db.delete(history.ScopeRun, runID(1), 10)
		db.SetClockAhead(23 * time.Hour)
		require.NoError(t, db.Tidy(ctx))
		assert.Equal(t, 1, db.count("runnel_deletions"))
		db.SetClockAhead(25 * time.Hour)
		require.NoError(t, db.Tidy(ctx))
		assert.Zero(t, db.count("runnel_deletions"))
	})
}

func TestPlanStaysWhileItIsUsed(t *testing.T) {
	onBoth(t, func(t *testing.T, db fixture) {
		keptAfter := func(wait time.Duration) (kept []string) {
			db.SetClockAhead(wait)
			require.NoError(t, db.Tidy(ctx))
			for _, hash := range []string{"unused", "used"} {
				content, err := db.Plan(ctx, []byte(hash))
				if err != nil {
					require.ErrorIs(t, err, history.ErrNotFound)
					continue
				}
				kept = append(kept, string(content))
			}
			return kept
		}
		first, second := newRun(1), newRun(2)
		first.Plan, second.Plan = []byte("used"), []byte("used")
		db.save(first, second)
		assert.Empty(t, keptAfter(0))
		require.NoError(t, db.SavePlan(ctx, []byte("used"), []byte("A")))
		require.NoError(t, db.SavePlan(ctx, []byte("unused"), []byte("B")))
		second.Version++
		db.save(first, second)

		assert.Equal(t, []string{"B", "A"}, keptAfter(50*time.Minute))
		db.delete(history.ScopeRun, first.ID, 99)
		assert.Equal(t, []string{"A"}, keptAfter(3*time.Hour))
		db.delete(history.ScopeRun, second.ID, 99)
		assert.Equal(t, []string{"A"}, keptAfter(3*time.Hour))
		assert.Empty(t, keptAfter(5*time.Hour))
	})
}
