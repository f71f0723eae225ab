package store_test

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/store"
	"github.com/runnel-dev/runnel/internal/testkit"
	"github.com/runnel-dev/runnel/internal/testkit/redistest"
)

const firstMeta = "runnel:{0}:meta"

func TestTheFormatIsRaisedOnlyOnceOlderProcessesHaveLeft(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	client := server.Client()
	require.NoError(t, client.HSet(t.Context(), firstMeta, "format", 1, "partitions", 1).Err())
	// Every process of release 0.1.0 listens on this channel.
	const fleet = "runnel:{0}:fleet"
	older := client.SSubscribe(t.Context(), fleet)
	_, err := older.Receive(t.Context())
	require.NoError(t, err)

	requireNotReady(t, true, store.Options{URL: server.URL()}, "processes of an older release are still connected")
	require.Equal(t, "1", client.HGet(t.Context(), firstMeta, "format").Val())

	require.NoError(t, older.Close())
	testkit.Eventually(t, "Redis sees the older process leave", func() bool {
		return client.PubSubShardNumSub(t.Context(), fleet).Val()[fleet] == 0
	})
	redistest.OpenURL(t, server.URL())
	require.Equal(t, strconv.Itoa(store.Format), client.HGet(t.Context(), firstMeta, "format").Val())
	redistest.OpenURL(t, server.URL()) // a process of this release keeps no other waiting
}

func TestAStoreOfALaterFormatIsRefused(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	require.NoError(t, server.Client().HSet(t.Context(), firstMeta, "format", store.Format+1).Err())
	requireNotReady(t, false, store.Options{URL: server.URL()}, "upgrade Runnel")
}
