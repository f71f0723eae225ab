//go:build linux

package wide

import (
	"context"
	"crypto/rand"
	"flag"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/runnel-dev/runnel/internal/config"
	"github.com/runnel-dev/runnel/internal/testkit/historytest"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

var (
	historyRuns     = flag.Int("history-runs", 2_000_000, "how many runs BenchmarkHistory stores")
	historyPostgres = flag.Bool("history-postgres", false, "keep BenchmarkHistory's runs in Postgres, not in SQLite")
	historyDir      = flag.String("history-dir", "",
		"an absolute path at which BenchmarkHistory keeps its SQLite store, so that only its first run fills it")
)

// The settings under which everything moves to the history at once, and under which nothing does.
const (
	moveAtOnce = "store: {move_after: 0s}\n"
	moveNever  = "store: {move_after: 24h}\n"
)

// BenchmarkHistory reads from a history that has many small runs, and continues sessions that have moved there.
// Each repeat asks for another run, user, session, batch or time, so few find their rows in the database's own cache.
func BenchmarkHistory(b *testing.B) {
	runs := size(*historyRuns, 5000)
	agents := fixture(b)
	r, url := serveWithHistory(b, agents+moveAtOnce)
	fillHistory(b, r, url, runs)
	// pick scatters a load's jobs over the stored runs. It never repeats itself, so a warm-up warms no rows.
	picks := 0
	pick := func() int {
		picks++
		return picks * 1_000_003 % runs
	}

	b.Run("get", func(b *testing.B) {
		r.time(b, repeats(1000), 1, "call", func(ctx context.Context, _ int) error {
			want := oldRun(pick())
			run, err := r.GetRun(ctx, &runnelv1.GetRunRequest{RunId: want.ID})
			if err == nil && (run.GetUser() != want.User || run.GetOutput() != supportAnswer) {
				return fmt.Errorf("%v is not %+v", run, want)
			}
			return err
		})
	})
	for _, listing := range historyListings {
		b.Run(listing.name, func(b *testing.B) {
			r.timeListing(b, listing.repeats, runs, func() *runnelv1.ListRunsRequest { return listing.filter(pick()) })
		})
	}
	// The worst case is a search that finds nothing. One call looks for about a second, and returns a page token.
	b.Run("search-none", func(b *testing.B) {
		r.time(b, repeats(3), 1, "call", func(ctx context.Context, _ int) error {
			page, err := r.ListRuns(ctx, &runnelv1.ListRunsRequest{Search: "no run says this"})
			if len(page.GetRuns()) > 0 {
				return fmt.Errorf("%v was found", page.GetRuns()[0])
			}
			return err
		})
	})
	r.timeNextTurns(b, agents)
}

type listRequest = runnelv1.ListRunsRequest

// historyListings each make a filter from the number of a stored run.
var historyListings = []struct {
	name    string
	repeats int
	filter  func(i int) *listRequest
}{
	{"all", 200, func(int) *listRequest { return &listRequest{} }},
	{"agent", 200, func(i int) *listRequest { return &listRequest{Agent: oldRun(i).Agent} }},
	{"state", 200, func(int) *listRequest { return &listRequest{State: runnelv1.RunState_RUN_STATE_FAILED} }},
	{"user", 200, func(i int) *listRequest { return &listRequest{User: oldRun(i).User} }},
	{"session", 200, func(i int) *listRequest { return &listRequest{SessionId: oldRun(i - i%4).Session} }},
	{"batch", 200, func(i int) *listRequest { return &listRequest{BatchId: oldRun(i - i%4 + 1).Batch} }},
	{"label", 200, func(i int) *listRequest {
		return &listRequest{Labels: map[string]string{"team": oldRun(i).Labels["team"]}}
	}},
	{"time", 200, func(i int) *listRequest {
		return &listRequest{Since: timestamppb.New(oldTime(i - 1000)), Until: timestamppb.New(oldTime(i + 1))}
	}},
	// One run in 97.
	{"search", 100, func(i int) *listRequest { return &listRequest{Search: oldTopic(i)} }},
}

// timeListing times pages of 50 runs. It follows short pages, and checks the runs once the timing is over.
func (r *rig) timeListing(b *testing.B, times, stored int, nextFilter func() *listRequest) {
	const pageSize = 50
	found := map[*listRequest][]*runnelv1.Run{}
	calls := 0
	r.time(b, repeats(times), 1, "page", func(ctx context.Context, _ int) error {
		filter := nextFilter()
		for more := true; more; more = len(found[filter]) < pageSize && filter.GetPageToken() != "" {
			filter.PageSize = int32(pageSize - len(found[filter]))
			page, err := r.ListRuns(ctx, filter)
			if err != nil {
				return err
			}
			calls++
			found[filter] = append(found[filter], page.GetRuns()...)
			filter.PageToken = page.GetNextPageToken()
		}
		return nil
	})
	b.ReportMetric(float64(calls)/float64(len(found)), "calls/page")

	listed := 0
	for filter, runs := range found {
		require.NotEmpty(b, runs, "%v", filter)
		for _, run := range runs {
			require.True(b, matches(filter, run), "%v was listed for %v", run, filter)
		}
		listed += len(runs)
	}
	perPage := float64(listed) / float64(len(found))
	b.ReportMetric(perPage, "runs/page")
	if stored >= pageSize*oldUsers {
		require.Greater(b, perPage, pageSize-1.0, "a history of this size has a full page for nearly every filter")
	}
}

// timeNextTurns times the fourth run of sessions that are in the history, and of sessions that are still in Redis.
func (r *rig) timeNextTurns(b *testing.B, agents string) {
	sessions := size(200, 2)
	// newSessions makes sessions of three runs, and returns the job that adds a run to one of them.
	newSessions := func(b *testing.B) job {
		prefix := rand.Text()
		turn := func(ctx context.Context, i int) error {
			request := task("instant")
			request.SessionId = fmt.Sprint(prefix, "-", i)
			_, err := r.stream(ctx, request, supportAnswer)
			return err
		}
		for range 3 {
			load{clients: 8, jobs: sessions}.drive(b, turn)
		}
		return turn
	}
	b.Run("cold-turn", func(b *testing.B) {
		r.reload(b, agents+moveAtOnce)
		turn := newSessions(b)
		r.awaitMoves(b)
		r.reload(b, agents+moveNever)
		r.cost(b, load{clients: 1, jobs: sessions}, turn).report(b, 1, "run")
	})
	b.Run("warm-turn", func(b *testing.B) {
		r.reload(b, agents+moveNever)
		r.cost(b, load{clients: 1, jobs: sessions}, newSessions(b)).report(b, 1, "run")
	})
}

// serveWithHistory is serve with the history that the flags ask for.
func serveWithHistory(b *testing.B, yaml string) (_ *rig, url string) {
	dir := *historyDir
	if dir == "" || *historyPostgres {
		dir = b.TempDir()
	}
	url = "sqlite:" + config.HistoryFile(dir)
	if *historyPostgres {
		// These are Postgres's own defaults, which tests lower.
		url = historytest.StartPostgres(b, "-c", "fsync=on", "-c", "shared_buffers=128MB").URL()
	}
	return serveIn(b, yaml, dir, "--history", url), url
}

// oldTime is when the i-th run of a filled history was made.
func oldTime(i int) time.Time {
	return time.Date(2026, time.January, 1, 0, 0, 0, 0, time.UTC).Add(time.Duration(i) * time.Second)
}
