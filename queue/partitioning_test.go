package queue_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/store"
	"github.com/runnel-dev/runnel/internal/testkit/redistest"
)

func TestRunsInARowShareAPartitionUnlessALimitIsTight(t *testing.T) {
	t.Parallel()
	q := (&fixture{t: t, opts: store.Options{URL: redistest.Start(t).URL(), Partitions: 4}}).process()
	// An ID ends in its partition.
	spread := func(tenant string, count, maxQueued int, capped bool) map[byte]int {
		runs := map[byte]int{}
		for range count {
			run := runOf(tenant, "a", nil)
			run.MaxQueued, run.Capped = maxQueued, capped
			id, _, err := q.Create(t.Context(), run)
			require.NoError(t, err)
			runs[id[len(id)-1]]++
		}
		return runs
	}
	require.LessOrEqual(t, len(spread("free", 8, 100_000, false)), 2)
	require.Equal(t, map[byte]int{'0': 128, '1': 128, '2': 128, '3': 128}, spread("free", 512, 100_000, false))
	require.Len(t, spread("capped", 4, 100_000, true), 4)
	require.Len(t, spread("short", 8, 8, false), 4)
}

func TestRunsInARowDoNotStayWithAMasterThatIsDown(t *testing.T) {
	t.Parallel()
	const partitions = 4
	cluster := redistest.Cluster(t)
	q := (&fixture{t: t, opts: store.Options{URL: cluster.URL(), Partitions: partitions}}).process()
	stored := func(int) bool {
		_, _, err := q.Create(t.Context(), runOf("default", "a", nil))
		return err == nil
	}
	require.True(t, stored(0))
	for _, node := range cluster.Nodes {
		if len(node.Client().Keys(t.Context(), "*:run:*").Val()) > 0 {
			node.Kill()
			break
		}
	}
	require.True(t, slices.ContainsFunc(make([]int, 2*partitions), stored), "no retry went to another master")
}
