package history_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/history"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

func TestHasText(t *testing.T) {
	assert.True(t, history.HasText("Die ÄRZTIN kommt", "ärztin"))
	assert.True(t, history.HasText("οδός", "ΟΔΌΣ"))
	assert.True(t, history.HasText("100%_", "%_"))
	assert.True(t, history.HasText("", ""))
	assert.False(t, history.HasText("abc", "a_c"))
	assert.False(t, history.HasText("abc", "a%"))
}

func pick[T any](r *rand.Rand, values ...T) T { return values[r.IntN(len(values))] }

// Random filters must select what a plain loop over the runs selects.
func TestListRuns(t *testing.T) {
	onBoth(t, func(t *testing.T, db fixture) {
		r := rand.New(rand.NewPCG(1, 2))
		var runs []history.WholeRun
		texts := map[string][2]string{}
		for i := range 400 {
			run := newRun(i)
			run.Tenant, run.Agent = pick(r, "acme", "acme", "other"), pick(r, "a", "b")
			run.User, run.Session, run.Batch = pick(r, "", "a", "b"), pick(r, "", "a", "b"), pick(r, "", "a", "b")
			run.State = pick(r, succeeded, failed, cancelled)
			run.Labels = map[string]string{pick(r, "k", "ka"): pick(r, "", "a"), "team": pick(r, "a", "b")}
			texts[run.ID] = [2]string{pick(r, "Ärger", "50%", "x"), pick(r, "kein ärger", "y")}
			run.Entries = logOf(texts[run.ID][0], texts[run.ID][1])
			runs = append(runs, run)
		}
		db.save(runs...)
		slices.Reverse(runs)

		for range 300 {
			tenant := pick(r, "acme", "acme", "other", "")
			f := history.Filter{
				Agent: pick(r, "", "", "a"), User: pick(r, "", "", "", "a"), Session: pick(r, "", "", "", "b"),
				Batch: pick(r, "", "", "", "a"), State: pick(r, 0, 0, succeeded, failed),
				Text:   pick(r, "", "", "ÄRG", "%"),
				Labels: pick(r, nil, nil, map[string]string{"k": "a"}, map[string]string{"ka": "", "team": "b"}),
				Above:  pick(r, "", runID(50)), Below: pick(r, "", runID(350)),
			}
			var want []string
			for _, run := range runs {
				hasText := history.HasText(texts[run.ID][0], f.Text) || history.HasText(texts[run.ID][1], f.Text)
				if hasText && selects(tenant, f, run.Run) {
					want = append(want, run.ID)
				}
			}
			require.Equal(t, want, db.list(tenant, f, pick(r, 7, 50, 1000)), "%q %+v", tenant, f)
		}
	})
}

func selects(tenant string, f history.Filter, run history.Run) bool {
	for key, value := range f.Labels {
		got, ok := run.Labels[key]
		if !ok || got != value {
			return false
		}
	}
	is := func(want, got string) bool { return want == "" || want == got }
	return is(tenant, run.Tenant) && is(f.Agent, run.Agent) && is(f.User, run.User) && is(f.Session, run.Session) &&
		is(f.Batch, run.Batch) && (f.State == 0 || f.State == run.State) &&
		run.ID > f.Above && (f.Below == "" || run.ID < f.Below)
}

func TestFullLastPageEndsTheListing(t *testing.T) {
	onBoth(t, func(t *testing.T, db fixture) {
		db.save(newRun(1), newRun(2))
		ids, next, err := db.ListRuns(ctx, "acme", history.Filter{}, 2)
		require.NoError(t, err)
		assert.Len(t, ids, 2)
		assert.Empty(t, next)
	})
}

func TestSearchThatRunsOutOfTimeGoesOn(t *testing.T) {
	onBoth(t, func(t *testing.T, db fixture) {
		needle := newRun(0)
		needle.Entries = logOf("a Needle", "")
		db.save(needle, newRun(1), newRun(2), newRun(3))

		hurried := openWithLimits(t, db.url, history.Limits{Search: -time.Second})
		ids, next, err := hurried.ListRuns(ctx, "acme", history.Filter{Text: "needle"}, 10)
		require.NoError(t, err)
		assert.Empty(t, ids)
		assert.Equal(t, runID(3), next)
		assert.Equal(t, []string{needle.ID}, hurried.list("acme", history.Filter{Text: "needle"}, 10))
	})
}

// Every filter here selects the older half of the runs, which tempts a planner to walk the primary key.
func TestEachFilterUsesItsIndex(t *testing.T) {
	labels := map[string]string{"k": "v"}
	filters := map[string]history.Filter{
		"tenant": {Above: runID(5), Below: runID(1900)}, "agent": {Agent: "old"}, "session": {Session: "old"},
		"user": {User: "old"}, "batch": {Batch: "old"}, "label": {Labels: labels},
		"state": {State: runnelv1.RunState_RUN_STATE_FAILED},
	}
	onBoth(t, func(t *testing.T, db fixture) {
		runs := make([]history.WholeRun, 4000)
		for i := range runs {
			runs[i] = newRun(i)
			if i < len(runs)/2 {
				run := &runs[i]
				run.Agent, run.Session, run.User, run.Batch = "old", "old", "old", "old"
				run.State, run.Labels = failed, labels
			}
		}
		db.save(runs...)
		pool := connect(t, db.url)
		if !db.isSQLite() {
			execute(t, pool, "ANALYZE")
		}
		for name, filter := range filters {
			query, args := db.ListQuery("acme", filter)
			explain, columns := "EXPLAIN ", []any{new(string)}
			if db.isSQLite() {
				explain, columns = "EXPLAIN QUERY PLAN ", []any{new(int), new(int), new(int), new(string)}
			}
			rows, err := pool.Query(explain+query, args...)
			require.NoError(t, err)
			plan := ""
			for rows.Next() {
				require.NoError(t, rows.Scan(columns...))
				plan += fmt.Sprintln(*columns[len(columns)-1].(*string))
			}
			require.NoError(t, rows.Err())
			assert.Contains(t, plan, "runnel_runs_by_"+name)
			assert.NotRegexp(t, "Sort|TEMP B-TREE|Seq Scan|Filter:", plan)
		}
	})
}
