package redistest_test

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/testkit/redistest"
)

func TestRestartKeepsPortAndData(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	client := server.Client()
	require.NoError(t, client.Set(t.Context(), "k", "v", 0).Err())
	server.Kill()
	server.Restart()
	require.Equal(t, "v", client.Get(t.Context(), "k").Val())
}

func TestPausedServerAnswersOnlyAfterResume(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	client := redis.NewClient(&redis.Options{Addr: server.Addr, ContextTimeoutEnabled: true})
	defer client.Close()

	server.Pause()
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	require.Error(t, client.Ping(ctx).Err())
	server.Resume()
	require.NoError(t, client.Ping(t.Context()).Err())
}

func TestClusterSpreadsKeysOverEveryNode(t *testing.T) {
	t.Parallel()
	cluster := redistest.Cluster(t)
	client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: cluster.Addrs()})
	defer client.Close()
	for i := range 30 {
		require.NoError(t, client.Set(t.Context(), strconv.Itoa(i), i, 0).Err())
	}
	for _, node := range cluster.Nodes {
		require.Positive(t, node.Client().DBSize(t.Context()).Val())
	}
}

func TestSentinelPromotesTheReplica(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]func(*redistest.SentinelSet){
		"killed master": (*redistest.SentinelSet).KillMaster,
		"live master":   (*redistest.SentinelSet).Failover,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			set := redistest.Sentinel(t)
			replica := set.Replica
			fault(set)
			require.Same(t, replica, set.Master)
			require.NoError(t, replica.Client().Set(t.Context(), "k", "v", 0).Err())
		})
	}
}
