package faults

import (
	"net"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/e2e/faults/rig"
	"github.com/runnel-dev/runnel/internal/testkit/redistest"
)

func TestLoadKeepsEveryPromiseThroughAClusterNodeRestart(t *testing.T) {
	t.Parallel()
	cluster := redistest.Cluster(t)
	load := newLoad(t, cluster.URL(), "")
	strike(load, cluster.Nodes[0].Restart)
	requireClean(t, load)
	for _, node := range cluster.Nodes {
		require.Greater(t, node.Client().DBSize(t.Context()).Val(), int64(64), "every node has its share of the runs")
	}
}

func TestLoadKeepsEveryPromiseThroughASlotMigration(t *testing.T) {
	t.Parallel()
	cluster := redistest.Cluster(t)
	load := newLoad(t, cluster.URL(), "store: {partitions: 1}") // so that every run is in the slot
	strike(load, func() { migrate(t, cluster, "runnel:{0}:meta") })
	requireClean(t, load)
}

// migrate moves a key's slot to another node as `redis-cli --cluster reshard` does, but slowly.
// That key goes halfway, so that each node in turn has it without all the others.
func migrate(t *testing.T, cluster *redistest.ClusterSet, key string) {
	ctx := t.Context()
	do := func(node *redistest.Server, args ...any) any {
		t.Helper()
		reply, err := node.Client().Do(ctx, args...).Result()
		require.NoError(t, err, "%v", args)
		return reply
	}
	slot := do(cluster.Nodes[0], "cluster", "keyslot", key)
	i := slices.IndexFunc(cluster.Nodes, func(node *redistest.Server) bool { return node.Client().Exists(ctx, key).Val() == 1 })
	source, target, third := cluster.Nodes[i], cluster.Nodes[(i+1)%3], cluster.Nodes[(i+2)%3]
	host, port, err := net.SplitHostPort(target.Addr)
	require.NoError(t, err)
	left := func() []any { return do(source, "cluster", "getkeysinslot", slot, 100_000).([]any) }
	move := func(keys []any) { do(source, append([]any{"migrate", host, port, "", 0, 60_000, "keys"}, keys...)...) }

	do(target, "cluster", "setslot", slot, "importing", do(source, "cluster", "myid"))
	do(source, "cluster", "setslot", slot, "migrating", do(target, "cluster", "myid"))
	others := slices.DeleteFunc(left(), func(other any) bool { return other == key })
	for _, keys := range [][]any{others[:len(others)/2], {key}} {
		move(keys)
		time.Sleep(400 * time.Millisecond)
	}
	move(left())
	for _, node := range []*redistest.Server{target, source, third} {
		do(node, "cluster", "setslot", slot, "node", do(target, "cluster", "myid"))
	}
}

func TestTakeoverOnACluster(t *testing.T) {
	t.Parallel()
	url := redistest.Cluster(t).URL()
	load := rig.NewLoad(t, 1, steadyLease)
	load.Frontends = append(load.Frontends, load.Frontend(url))
	worker := load.Worker("a", url)
	strike(load, worker.Restart)
	requireClean(t, load)
	require.Positive(t, rig.Count(load.Runs()...)[rig.Takeover])
}
