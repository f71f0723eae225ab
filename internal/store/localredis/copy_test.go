package localredis

import (
	"bufio"
	"bytes"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
)

func TestASnapshotOfARunningOrStoppedRedisOpensElsewhere(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	server, client := start(t, dir, Options{})
	kept := put(t, client)
	deleted := put(t, client)
	require.NoError(t, client.Del(t.Context(), deleted).Err())
	check := func() {
		var snapshot bytes.Buffer
		copyData := func(client *redis.Client) error { return Snapshot(t.Context(), client, &snapshot) }
		require.NoError(t, Visit(t.Context(), dir, Options{}, copyData))
		require.NotContains(t, snapshot.String(), deleted)
		elsewhere := t.TempDir()
		require.NoError(t, os.Mkdir(filepath.Join(elsewhere, DirName), 0o700))
		require.NoError(t, os.WriteFile(filepath.Join(elsewhere, SnapshotPath), snapshot.Bytes(), 0o600))
		_, restored := start(t, elsewhere, Options{})
		require.Equal(t, []string{kept}, restored.Keys(t.Context(), "*").Val())
	}

	check()
	// Without this setting, Redis sends the snapshot's size in place of a mark at its end.
	require.NoError(t, client.ConfigSet(t.Context(), "repl-diskless-sync", "no").Err())
	check()
	require.ErrorIs(t, CheckStopped(t.Context(), dir), ErrInUse)
	require.NoError(t, server.Close())
	check()
	require.NoError(t, CheckStopped(t.Context(), dir))
}

func TestASnapshotEndsAtItsMarkHoweverItArrives(t *testing.T) {
	t.Parallel()
	const data, mark = "some data, and half of the MA", "MARK"
	for _, split := range []func(io.Reader) io.Reader{iotest.OneByteReader, iotest.HalfReader, iotest.DataErrReader} {
		read := func(text string) *bufio.Reader { return bufio.NewReaderSize(split(strings.NewReader(text)), 16) }
		var got strings.Builder
		require.NoError(t, copyUntil(&got, read(data+mark+"\n"), []byte(mark)))
		require.Equal(t, data, got.String())
		require.ErrorContains(t, copyUntil(io.Discard, read(data), []byte(mark)), "cut short")
	}
}
