//go:build linux

package wide

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/testkit/e2etest"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// BenchmarkWatchers counts the Redis connections of a frontend that only watches: with one watcher,
// and then with all. The runs wait for an approval at another server. Then they are approved, and
// every watcher must get the rest.
func BenchmarkWatchers(b *testing.B) {
	b.Run("idle", func(b *testing.B) { watch(b, size(10_000, 20), size(10_000, 20)) })
	b.Run("one-run", func(b *testing.B) { watch(b, 1, size(1000, 20)) })
}

func watch(b *testing.B, runs, watchers int) {
	config := fixture(b)
	url, store := newStore(b)
	r := serveOn(b, config, url, store)
	ids := make([]string, runs)
	load{clients: 64, jobs: runs}.drive(b, func(ctx context.Context, i int) error {
		run, err := r.createAndWait(ctx, "asking")
		ids[i] = run.GetId()
		return err
	})

	others := connections(b, r, nil)
	frontend := e2etest.New(b, config).Serve("--redis", url, "--role", "api")
	clients := dialFor(frontend, watchers)
	streams := make([]eventStream, watchers)
	transcripts := make([]transcript, watchers)
	ctx, cancel := context.WithTimeout(b.Context(), patience) // The streams outlive the load that opens them.
	defer cancel()
	attach := func(first, count int, unit string) {
		load{clients: 64, jobs: count}.drive(b, func(_ context.Context, i int) (err error) {
			i += first
			streams[i], err = clients(i).WatchRun(ctx, &runnelv1.WatchRunRequest{RunId: ids[i%runs]})
			if err != nil {
				return err
			}
			return transcripts[i].until(streams[i], isWaiting)
		})
		// This measures the cost of doing nothing, for long enough to include the frontend's periodic check on
		// quiet runs.
		quiet := time.Duration(size(10_000, 100)) * time.Millisecond
		c := newRig(r.stores, frontend).cost(b, load{clients: 1, jobs: 1}, func(context.Context, int) error {
			time.Sleep(quiet)
			return nil
		})
		b.ReportMetric(float64(len(connections(b, r, others))), "conns-"+unit)
		b.ReportMetric(100*c.cpu.Seconds()/c.wall.Seconds(), "idle-cpu-%-"+unit)
		b.ReportMetric(100*c.redis["cpu_us"]/1e6/c.wall.Seconds(), "idle-redis-%-"+unit)
	}
	attach(0, 1, "one")
	attach(1, watchers-1, "all")
	resident, _ := memory(b, frontend)
	b.ReportMetric(resident, "frontend-MiB")

	// The fan-out is from the first approval's sending to each watcher's next event, and to its last.
	next := make([]time.Duration, watchers)
	approvals := make(chan struct{}, 64)
	start := time.Now()
	load{clients: watchers, jobs: watchers}.drive(b, func(ctx context.Context, i int) error {
		if i < runs {
			approvals <- struct{}{}
			err := r.approve(ctx, transcripts[i].last)
			<-approvals
			if err != nil {
				return fmt.Errorf("approve: %w", err)
			}
		}
		if err := transcripts[i].until(streams[i], func(*runnelv1.Event) bool { return true }); err != nil {
			return err
		}
		next[i] = time.Since(start)
		return transcripts[i].finish(streams[i], supportAnswer)
	})
	b.ReportMetric(ms(time.Since(start)), "all-ended-ms")
	reportSpread(b, "next-event-", next)
}

// connections returns the IDs of Redis's clients that are not among others.
func connections(b *testing.B, r *rig, others map[string]bool) map[string]bool {
	list, err := r.stores[0].ClientList(b.Context()).Result()
	require.NoError(b, err)
	ids := map[string]bool{}
	for line := range strings.Lines(list) {
		if id := strings.Fields(line)[0]; !others[id] {
			ids[id] = true
		}
	}
	return ids
}
