//go:build linux

package wide

import (
	"flag"
	"fmt"
	"net/url"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/bench/loop"
	"github.com/runnel-dev/runnel/internal/ledger"
	"github.com/runnel-dev/runnel/internal/testkit"
	"github.com/runnel-dev/runnel/internal/testkit/historytest"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

var consoleRuns = flag.Int("console-runs", 1_000_000, "how many runs BenchmarkHistoryConsole stores")

const digestSchedule = `schedules:
  digest: {cron: 0 0 29 2 *, agent: instant, input: Write the digest.}
`

// BenchmarkHistoryConsole opens every view of the console on a history that has many runs. A view counts as painted
// once it has a text that only its data can give it, and no part of it is loading.
func BenchmarkHistoryConsole(b *testing.B) {
	runs := size(*consoleRuns, 5000)
	r, historyURL := serveWithHistory(b, fixture(b)+digestSchedule+moveAtOnce)
	fillHistory(b, r, historyURL, runs)
	fillUsage(b, historyURL, runs)
	batchID := r.endedBatch(b, size(1000, 5))
	r.awaitMoves(b)
	for range size(20, 1) {
		run, err := r.createAndWait(b.Context(), "asking")
		require.NoError(b, err)
		// In a store that is kept, a run that still waited would hold up the next use of awaitMoves.
		defer func() {
			_, err := r.CancelRun(b.Context(), &runnelv1.CancelRunRequest{RunId: run.GetId()})
			require.NoError(b, err)
		}()
	}

	middle := runs / 2 / stretch * stretch // the first run of a session
	period := url.Values{
		"since": {oldTime(middle - 1000).Format(time.RFC3339)}, "until": {oldTime(middle).Format(time.RFC3339)},
	}
	const fullPage = "tbody tr:nth-child(50)"
	views := []struct{ name, route, shows, until string }{
		{name: "overview", route: "overview", shows: "Total"},
		{name: "overview-year", route: "overview?days=365&by=model", shows: "Total"},
		{name: "conversations", route: "conversations", shows: "turns"},
		{name: "chat", route: "conversations/" + oldRun(middle).Session, shows: supportAnswer},
		{name: "runs", route: "runs", until: fullPage},
		{name: "search-text", route: "runs?search=" + url.QueryEscape(oldTopic(0)), until: fullPage},
		{name: "search-time", route: "runs?" + period.Encode(), until: fullPage},
		// This one goes on for seconds. What is timed is how soon it says so.
		{name: "search-none", route: "runs?search=no+run+says+this", until: ".searching, .empty.card"},
		{name: "run", route: "runs/" + oldRun(middle).ID, shows: supportAnswer, until: runEnd},
		{name: "inbox", route: "inbox", shows: "support__get_order"},
		{name: "batches", route: "batches", shows: "instant"},
		{name: "batch", route: "batches/" + batchID, shows: "instant", until: "tbody tr"},
		{name: "agents", route: "agents", shows: "fixture/instant"},
		{name: "agent", route: "agents/asking", shows: "needs approval"},
		{name: "schedules", route: "schedules", shows: "digest"},
		{name: "workers", route: "workers", shows: "Reconnect"},
		{name: "new", route: "new", shows: "instant"},
	}
	t := newTab(b, r)
	for _, v := range views {
		b.Run(v.name, func(b *testing.B) {
			timeViews(b, 10, func() view {
				t.do(b, step{URL: t.console + "nowhere", Shows: "There is no page"})
				return t.do(b, step{URL: t.console + v.route, Shows: v.shows, Until: v.until})
			})
		})
	}
}

// fillUsage spreads the usage of a filled history's runs over the 30 days before today. Hardly any two share a row.
func fillUsage(b *testing.B, url string, runs int) {
	const days = 30
	db := historytest.Open(b, url)
	for day := range days {
		sums := map[ledger.Key]ledger.Counts{}
		for i := day * runs / days; i < (day+1)*runs/days; i++ {
			run := oldRun(i)
			counts := ledger.Counts{ledger.Runs: 1, ledger.InputTokens: 900, ledger.OutputTokens: 100, ledger.Cost: 4e6}
			if run.State == runnelv1.RunState_RUN_STATE_FAILED {
				counts[ledger.FailedRuns] = 1
			}
			key := ledger.Key{User: run.User, Agent: run.Agent, Model: fmt.Sprint("fixture/m", i%3)}
			counts.Add(sums[key])
			sums[key] = counts
		}
		date := ledger.Day(time.Now().UTC().AddDate(0, 0, day-days))
		sheet := ledger.Sheet{SheetID: ledger.SheetID{Tenant: "default", Day: date, Source: "filled"}}
		for key, counts := range sums {
			sheet.Rows = append(sheet.Rows, ledger.Row{Key: key, Counts: counts})
		}
		revision, err := db.UsageRevision(b.Context(), sheet.Tenant)
		require.NoError(b, err)
		saved, err := db.SaveSheet(b.Context(), sheet, revision)
		require.NoError(b, err)
		require.True(b, saved)
	}
	require.NoError(b, db.Close())
}

// endedBatch returns the ID of a new batch of the support task, once it has ended.
func (r *rig) endedBatch(b *testing.B, items int) string {
	request := &runnelv1.CreateBatchRequest{Spec: &runnelv1.BatchSpec{
		Run: &runnelv1.CreateRunRequest{Agent: "instant"},
	}}
	for range items {
		request.Items = append(request.Items, &runnelv1.BatchItem{Input: loop.Prompt})
	}
	upload, err := r.CreateBatch(b.Context())
	require.NoError(b, err)
	_ = upload.Send(request) // CloseAndRecv gives the reason for a failure.
	batch, err := upload.CloseAndRecv()
	require.NoError(b, err)
	testkit.Eventually(b, "the batch has ended", func() bool {
		batch, err = r.GetBatch(b.Context(), &runnelv1.GetBatchRequest{BatchId: batch.GetId()})
		require.NoError(b, err)
		return batch.GetSucceededCount() == int64(items)
	})
	return batch.GetId()
}
