package store_test

import (
	"strconv"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/store"
	"github.com/runnel-dev/runnel/internal/testkit"
	"github.com/runnel-dev/runnel/internal/testkit/redistest"
)

const firstMeta = "runnel:{0}:meta"

// Every process of release 0.1.0 listens on this channel, which is a shard channel on Cluster.
const fleetChannel = "runnel:{0}:fleet"

func TestTheFormatIsRaisedOnlyOnceOlderProcessesHaveLeft(t *testing.T) {
	t.Parallel()
	t.Run("single", func(t *testing.T) {
		server := redistest.Start(t)
		client := server.Client()
		requireUpgradeWaitsFor(t, client.Subscribe(t.Context(), fleetChannel), client, server.URL())
	})
	t.Run("cluster", func(t *testing.T) {
		cluster := redistest.Cluster(t)
		client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: cluster.Addrs()})
		t.Cleanup(func() { _ = client.Close() })
		requireUpgradeWaitsFor(t, client.SSubscribe(t.Context(), fleetChannel), client, cluster.URL())
	})
}

func requireUpgradeWaitsFor(t *testing.T, older *redis.PubSub, client redis.Cmdable, url string) {
	ctx := t.Context()
	require.NoError(t, client.HSet(ctx, firstMeta, "format", 1, "partitions", 1).Err())
	_, err := older.Receive(ctx)
	require.NoError(t, err)

	requireNotReady(t, true, store.Options{URL: url}, "processes of an older release are still connected")
	require.Equal(t, "1", client.HGet(ctx, firstMeta, "format").Val())

	require.NoError(t, older.Close())
	testkit.Eventually(t, "Redis sees the older process leave", func() bool {
		return client.Publish(ctx, fleetChannel, "").Val()+client.SPublish(ctx, fleetChannel, "").Val() == 0
	})
	redistest.OpenURL(t, url)
	require.Equal(t, strconv.Itoa(store.Format), client.HGet(ctx, firstMeta, "format").Val())
	redistest.OpenURL(t, url) // a process of this release keeps no other waiting
}

func TestAStoreOfALaterFormatIsRefused(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	require.NoError(t, server.Client().HSet(t.Context(), firstMeta, "format", store.Format+1).Err())
	requireNotReady(t, false, store.Options{URL: server.URL()}, "upgrade Runnel")
}
