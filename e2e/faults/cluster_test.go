package faults

import (
	"context"
	"fmt"
	"net"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/runnel-dev/runnel/internal/testkit/e2etest"
	"github.com/runnel-dev/runnel/internal/testkit/modeltest"
	"github.com/runnel-dev/runnel/internal/testkit/redistest"
	"github.com/runnel-dev/runnel/internal/testkit/rig"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

func TestLoadKeepsEveryPromiseThroughAClusterNodeRestart(t *testing.T) {
	t.Parallel()
	cluster := redistest.Cluster(t)
	load := newLoad(t, cluster.URL(), "")
	inject(load, cluster.Nodes[0].Restart)
	requireClean(t, load)
	for _, node := range cluster.Nodes {
		require.Greater(t, node.Client().DBSize(t.Context()).Val(), int64(64), "every node has its share of the runs")
	}
}

func TestLoadKeepsEveryPromiseThroughASlotMigration(t *testing.T) {
	t.Parallel()
	cluster := redistest.Cluster(t)
	load := newLoad(t, cluster.URL(), "store: {partitions: 1}") // With one partition, every run is in the slot.
	inject(load, func() { migrate(t, cluster, "runnel:{0}:meta") })
	requireClean(t, load)
}

// migrate moves a key's slot to another node as `redis-cli --cluster reshard` does, but slowly. It moves half of
// the other keys, then that key, and then the rest. So first the source and then the target has that key and only
// some of the others.
func migrate(t *testing.T, cluster *redistest.ClusterSet, key string) {
	ctx := t.Context()
	do := func(node *redistest.Server, args ...any) any {
		t.Helper()
		reply, err := node.Client().Do(ctx, args...).Result()
		require.NoError(t, err, "%v", args)
		return reply
	}
	slot := do(cluster.Nodes[0], "cluster", "keyslot", key)
	i := slices.IndexFunc(cluster.Nodes, func(node *redistest.Server) bool {
		return node.Client().Exists(ctx, key).Val() == 1
	})
	source := cluster.Nodes[i]
	target := cluster.Nodes[(i+1)%3]
	third := cluster.Nodes[(i+2)%3]
	host, port, err := net.SplitHostPort(target.Addr)
	require.NoError(t, err)
	left := func() []any { return do(source, "cluster", "getkeysinslot", slot, 100_000).([]any) }
	move := func(keys []any) { do(source, append([]any{"migrate", host, port, "", 0, 60_000, "keys"}, keys...)...) }

	do(target, "cluster", "setslot", slot, "importing", do(source, "cluster", "myid"))
	do(source, "cluster", "setslot", slot, "migrating", do(target, "cluster", "myid"))
	others := slices.DeleteFunc(left(), func(other any) bool { return other == key })
	for _, keys := range [][]any{others[:len(others)/2], {key}} {
		move(keys)
		time.Sleep(400 * time.Millisecond) // The time for which the slot stays split is the fault.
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
	inject(load, worker.Restart)
	requireClean(t, load)
	require.Positive(t, rig.Count(load.Runs()...)[rig.Takeover])
}

func TestATenantsLimitsMeanTheirNumbersOnACluster(t *testing.T) {
	t.Parallel()
	const maxRunning, maxQueued = 10, 20
	var inModel atomic.Int64
	requests := make(chan struct{}, 1000)
	release := make(chan struct{})
	model := modeltest.Start(t, func(ctx context.Context, _ modeltest.Conversation) modeltest.Reply {
		assert.LessOrEqual(t, inModel.Add(1), int64(maxRunning))
		defer inModel.Add(-1)
		requests <- struct{}{}
		select {
		case <-release:
		case <-ctx.Done():
		}
		return modeltest.Say("done")
	})
	awaitRequests := func(count int) {
		for range count {
			receive(t, "another run to reach the model", requests)
		}
	}
	project := e2etest.New(t, fmt.Sprintf(`providers: {p: {type: openai-chat, base_url: %q}}
agents: {a: {model: p/m}}
tenants: {default: {agents: [a], max_running: %d, max_queued: %d}}
store: {lease: 3s}`, model.URL, maxRunning, maxQueued))
	url := redistest.Cluster(t).URL()
	client := project.Serve("--role", "api", "--http", "off", "--redis", url).Dial()

	var ids []string
	for i := range maxQueued {
		request := &runnelv1.CreateRunRequest{Agent: "a", Input: "hi"}
		if i < 4 {
			request.SessionId = "s"
		}
		ids = append(ids, client.Begin(t, request))
	}
	_, err := client.CreateRun(t.Context(), &runnelv1.CreateRunRequest{Agent: "a", Input: "hi"})
	require.Equal(t, codes.ResourceExhausted, status.Code(err))

	// The first worker takes all the places under the cap, and still has most of them when it is killed.
	first := project.Serve("--role", "worker", "--redis", url)
	awaitRequests(maxRunning)
	project.Serve("--role", "worker", "--redis", url)
	for range maxRunning {
		ids = append(ids, client.Begin(t, &runnelv1.CreateRunRequest{Agent: "a", Input: "hi"}))
	}
	for range 3 {
		release <- struct{}{}
		awaitRequests(1)
	}
	first.Kill()
	require.Eventually(t, func() bool { return inModel.Load() < maxRunning }, e2etest.Patience, time.Millisecond)
	require.Eventually(t, func() bool { return inModel.Load() == maxRunning }, e2etest.Patience, time.Millisecond)

	close(release)
	for _, id := range ids {
		require.Equal(t, "done", client.Wait(t, id).GetOutput())
	}
}
