//go:build linux

package wide

import (
	"context"
	"crypto/rand"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/runnel-dev/runnel/internal/testkit"
	"github.com/runnel-dev/runnel/internal/testkit/redistest"
)

// underBothLoads times the support task on a new service for each load, and passes on what it cost.
func underBothLoads(b *testing.B, start starter, more func(*testing.B, cost)) {
	for _, l := range []load{single(), burst()} {
		b.Run(l.name, func(b *testing.B) {
			r := start(b, fixture(b))
			more(b, r.time(b, l, 1, "run", r.support("instant")))
		})
	}
}

// BenchmarkRedisCost is what one run of the support task costs Redis. Commands include those that
// scripts make. The memory of a finished run should stay under 3 KiB; the burst gives the better figure,
// as it spreads the growth of Redis's own tables over more runs.
func BenchmarkRedisCost(b *testing.B) {
	inBothLayouts(b, func(b *testing.B, start starter) {
		underBothLoads(b, func(b *testing.B, config string) *rig {
			r := start(b, config+moveNever) // Runs that moved would not count in "stored-B".
			// A rewrite would shrink the file being measured.
			configure(b, r.stores[0], "auto-aof-rewrite-percentage", "0")
			return r
		}, func(b *testing.B, c cost) {
			reportScripts(b, c)
			for unit, name := range map[string]string{
				"stored-B": "data_bytes", "keys": "db0", "commands": "total_commands_processed",
				"in-B": "total_net_input_bytes", "out-B": "total_net_output_bytes", "aof-B": "aof_current_size",
			} {
				b.ReportMetric(c.redis[name]/float64(len(c.took)), unit+"/run")
			}
		})
	})
}

func reportScripts(b *testing.B, c cost) {
	b.ReportMetric((c.redis["cmdstat_evalsha"]+c.redis["cmdstat_eval"])/float64(len(c.took)), "scripts/run")
}

// BenchmarkDelay adds to each round trip to Redis. No delay shows what the proxy itself costs.
func BenchmarkDelay(b *testing.B) {
	for _, delay := range []time.Duration{0, 2 * time.Millisecond} {
		b.Run(delay.String(), func(b *testing.B) {
			underBothLoads(b, func(b *testing.B, config string) *rig {
				store := redistest.Start(b, "--appendfsync", "always")
				proxy := testkit.Proxy(b, store.Addr)
				proxy.Delay(delay)
				return serveOn(b, config, "redis://"+proxy.Addr, store.Client())
			}, reportScripts)
		})
	}
}

// BenchmarkCluster runs on three masters. A request ID decides its run's partition, so runs that
// have one are scattered and hardly ever share a commit.
func BenchmarkCluster(b *testing.B) {
	underBothLoads(b, serveOnCluster, reportScripts)
	b.Run("scattered", func(b *testing.B) {
		r := serveOnCluster(b, fixture(b))
		reportScripts(b, r.time(b, burst(), 1, "run", func(ctx context.Context, _ int) error {
			request := task("instant")
			request.RequestId = rand.Text()
			_, err := r.stream(ctx, request, supportAnswer)
			return err
		}))
	})
}

func serveOnCluster(b *testing.B, config string) *rig {
	cluster := redistest.Cluster(b)
	var stores []*redis.Client
	for i, node := range cluster.Nodes {
		stores = append(stores, node.Client())
		configure(b, stores[i], "appendfsync", "always")
	}
	return serveOn(b, config, cluster.URL(), stores...)
}
