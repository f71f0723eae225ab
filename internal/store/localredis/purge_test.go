package localredis

import (
	"bytes"
	"context"
	"crypto/rand"
	"io/fs"
	"os"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/store"
	"github.com/runnel-dev/runnel/internal/testkit"
)

// purging returns the options of a server that purges, and counts how often it looks for deletions.
func purging(interval time.Duration) (Options, *atomic.Int64) {
	looks := new(atomic.Int64)
	count := func(ctx context.Context, client *redis.Client) (int64, error) {
		defer looks.Add(1)
		return store.CountDeletions(ctx, client, "")
	}
	return Options{CountDeletions: count, PurgeInterval: interval}, looks
}

// awaitLooks returns once the purger has looked so many more times, and has acted on all but the last.
func awaitLooks(t *testing.T, looks *atomic.Int64, more int64) {
	wanted := looks.Load() + more
	testkit.Eventually(t, "the purger looks for deletions", func() bool { return looks.Load() >= wanted })
}

// put stores a text that is too short for a snapshot to compress, under a key that is the same text.
func put(t *testing.T, client *redis.Client) string {
	text := rand.Text()[:20]
	require.NoError(t, client.Set(t.Context(), text, text, 0).Err())
	return text
}

// deleteAndCount deletes as the queue does, in the second of two partitions.
func deleteAndCount(t *testing.T, client *redis.Client, key string) {
	require.NoError(t, client.Eval(t.Context(), `
		redis.call('DEL', ARGV[1])
		redis.call('HSET', 'runnel:{0}:meta', 'partitions', 2)
		return redis.call('HINCRBY', 'runnel:{1}:meta', 'deleted', 1)`, nil, key).Err())
}

func filesWith(dir, text string) (paths []string) {
	_ = filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error {
		if content, _ := os.ReadFile(path); bytes.Contains(content, []byte(text)) {
			paths = append(paths, path)
		}
		return nil
	})
	return paths
}

func awaitGone(t *testing.T, dir, text string) {
	testkit.Eventually(t, "the text leaves the files", func() bool { return filesWith(dir, text) == nil })
}

func rewrites(t *testing.T, client *redis.Client) string {
	return client.InfoMap(t.Context(), "persistence").Item("Persistence", "aof_rewrites")
}

func TestDeletedDataLeavesEveryFile(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	opts, looks := purging(10 * time.Millisecond)
	server, client := start(t, dir, opts)
	kept := put(t, client)
	deleted := put(t, client)
	require.NoError(t, client.Save(t.Context()).Err())
	require.NoError(t, os.WriteFile(filepath.Join(dir, DirName, aofDir, tornWriteName), []byte(deleted), 0o600))
	awaitLooks(t, looks, 3)
	require.Len(t, filesWith(dir, deleted), 3)
	require.Equal(t, "0", rewrites(t, client))

	deleteAndCount(t, client, deleted)
	awaitLooks(t, looks, 4)
	require.Empty(t, filesWith(dir, deleted))
	require.Len(t, filesWith(dir, kept), 1)
	require.Equal(t, "1", rewrites(t, client))

	require.NoError(t, server.Close())
	_, client = start(t, dir, opts)
	awaitLooks(t, looks, 3)
	require.Equal(t, "0", rewrites(t, client))
	require.Equal(t, kept, client.Get(t.Context(), kept).Val())
}

func TestManyDeletionsShareAPurgeWhichAStopDoesNotSkip(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	opts, looks := purging(time.Hour)
	server, client := start(t, dir, opts)
	testkit.Eventually(t, "the first look", func() bool { return looks.Load() == 1 })
	var last string
	for range 20 {
		last = put(t, client)
		deleteAndCount(t, client, last)
	}
	require.Equal(t, "0", rewrites(t, client))
	require.NotEmpty(t, filesWith(dir, last))
	require.NoError(t, server.Close())
	require.Empty(t, filesWith(dir, last))
}

func TestAStartPurgesWhatAKilledProcessHasLeft(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	owner, client := startOwner(t, dir)
	deleted := put(t, client)
	deleteAndCount(t, client, deleted)
	require.NoError(t, owner.Kill())

	opts, _ := purging(time.Hour)
	start(t, dir, opts)
	awaitGone(t, dir, deleted)
}

func TestDataFromBeforeDeletionsWereCountedIsPurgedOnce(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	server, client := start(t, dir, Options{})
	deleted := put(t, client)
	require.NoError(t, client.Del(t.Context(), deleted).Err())
	require.NoError(t, server.Close())
	require.NoError(t, os.Remove(filepath.Join(dir, DirName, purgedName)))

	opts, _ := purging(time.Hour)
	start(t, dir, opts)
	awaitGone(t, dir, deleted)
}

// slowRewrites makes each rewrite take a while, and returns a function that waits until one is under way.
func slowRewrites(t *testing.T, client *redis.Client) (awaitRewrite func()) {
	require.NoError(t, client.ConfigSet(t.Context(), "rdb-key-save-delay", "200000").Err())
	return func() {
		testkit.Eventually(t, "a rewrite", func() bool {
			return client.InfoMap(t.Context(), "persistence").Item("Persistence", "aof_rewrite_in_progress") == "1"
		})
	}
}

func TestARewriteFromBeforeTheDeletionDoesNotCount(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	opts, looks := purging(10 * time.Millisecond)
	_, client := start(t, dir, opts)
	deleted := put(t, client)
	put(t, client)
	slowRewrites(t, client)
	require.NoError(t, client.BgRewriteAOF(t.Context()).Err())
	deleteAndCount(t, client, deleted)
	awaitLooks(t, looks, 3)
	require.Empty(t, filesWith(dir, deleted))
}

func TestAPurgeIsMadeAgainIfRedisDiesDuringIt(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	opts, _ := purging(10 * time.Millisecond)
	_, client := start(t, dir, opts)
	deleted := put(t, client)
	awaitRewrite := slowRewrites(t, client)
	deleteAndCount(t, client, deleted)
	awaitRewrite()
	require.NoError(t, syscall.Kill(redisPid(t, client), syscall.SIGKILL))
	awaitGone(t, dir, deleted)
}
