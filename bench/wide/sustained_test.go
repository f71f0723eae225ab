//go:build linux

package wide

import (
	"context"
	"flag"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/runnel-dev/runnel/internal/base/sleep"
	"github.com/runnel-dev/runnel/internal/config"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

var sustainedRuns = flag.Int("sustained-runs", 200_000, "how many runs BenchmarkSustained makes")

// maxDiskPerRun is the most bytes of history that a run of real size may take.
const maxDiskPerRun = 16_000

// realAnswer is the answer to the support task at its real size.
var realAnswer = strings.Join(words(400), "")

// BenchmarkSustained puts far more runs of real size through a small private Redis than that could hold. Redis's
// memory should level off, no run should be refused, and every run must be listed afterwards.
func BenchmarkSustained(b *testing.B) {
	l := load{clients: size(64, 4), jobs: size(*sustainedRuns, 200)}
	agents := fixture(b, "-real")
	r := serve(b, agents+"store: {max_memory: 256MiB}\n")

	ids := make([]string, l.jobs)
	var ended, refusals atomic.Int64
	stopSampling := r.sampleRedis(b, func() int { return min(10*int(ended.Load())/l.jobs, 9) })
	c := r.cost(b, l, func(ctx context.Context, i int) (err error) {
		defer ended.Add(1)
		for {
			ids[i], err = r.stream(ctx, task("instant"), realAnswer)
			if status.Code(err) != codes.ResourceExhausted {
				return err
			}
			refusals.Add(1)
			_ = sleep.For(ctx, 100*time.Millisecond) // Like a real client, it pauses before it tries again.
		}
	})
	tenths := stopSampling()

	c.report(b, 1, "run")
	b.ReportMetric(float64(l.jobs)/c.wall.Seconds(), "runs/s")
	b.ReportMetric(float64(refusals.Load()), "refusals")
	b.ReportMetric(info(b, r.stores...)["used_memory_peak"]/mib, "redis-peak-MiB")
	_, peak := memory(b, r.front)
	b.ReportMetric(peak, "peak-MiB")
	b.Logf("the most MiB that Redis used in each tenth of the runs: %.0f", tenths)

	// The last runs must be in the history too before its size means anything.
	r.reload(b, agents+"store: {max_memory: 256MiB, move_after: 0s}\n")
	r.awaitMoves(b)
	r.requireListed(b, ids)
	r.front.Stop().OK()
	perRun := r.historyBytes(b) / float64(l.jobs)
	b.ReportMetric(perRun, "history-B/run")
	require.LessOrEqual(b, perRun, float64(maxDiskPerRun), "bytes of history for each run")
}

// sampleRedis follows Redis's used memory until stop is called, which returns the most MiB in each tenth of a load.
func (r *rig) sampleRedis(b *testing.B, currentTenth func() int) (stop func() [10]float64) {
	ctx, cancel := context.WithCancel(b.Context())
	var tenths [10]float64
	failure := make(chan error, 1)
	go func() {
		defer close(failure)
		for sleep.For(ctx, 100*time.Millisecond) == nil {
			reply := r.stores[0].InfoMap(b.Context(), "memory")
			var used float64
			_, err := fmt.Sscan(reply.Item("Memory", "used_memory"), &used)
			if err != nil {
				failure <- fmt.Errorf("%v: %w", reply, err)
				return
			}
			tenth := currentTenth()
			tenths[tenth] = max(tenths[tenth], used/mib)
		}
	}()
	return func() [10]float64 {
		cancel()
		require.NoError(b, <-failure)
		return tenths
	}
}

// requireListed requires that ListRuns gives exactly these runs, each once, and all as succeeded.
func (r *rig) requireListed(b *testing.B, ids []string) {
	var listed []string
	request := &runnelv1.ListRunsRequest{PageSize: 500}
	for more := true; more; more = request.GetPageToken() != "" {
		page, err := r.ListRuns(b.Context(), request)
		require.NoError(b, err)
		for _, run := range page.GetRuns() {
			require.Equal(b, runnelv1.RunState_RUN_STATE_SUCCEEDED, run.GetState(), run.GetId())
			listed = append(listed, run.GetId())
		}
		request.PageToken = page.GetNextPageToken()
	}
	slices.Sort(listed)
	require.True(b, slices.Equal(listed, slices.Sorted(slices.Values(ids))),
		"the %d runs that were listed are not the %d that were made", len(listed), len(ids))
}

// historyBytes is the size of the private store's history, with SQLite's other files.
func (r *rig) historyBytes(b *testing.B) (sum float64) {
	names, err := filepath.Glob(config.HistoryFile(r.dataDir) + "*")
	require.NoError(b, err)
	require.NotEmpty(b, names)
	for _, name := range names {
		sum += fileSize(b, name)
	}
	return sum
}
