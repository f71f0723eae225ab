package localredis

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
)

// requireNewConnection requires that the very next connection works, and finds the data.
func requireNewConnection(t *testing.T, server *Server) {
	client := redis.NewClient(&redis.Options{
		MaxRetries: -1, DialerRetries: 1, DialTimeout: time.Minute,
		Dialer: func(ctx context.Context, _, _ string) (net.Conn, error) { return server.Dial(ctx) },
	})
	defer client.Close()
	value, err := client.Get(t.Context(), "k").Result()
	require.NoError(t, err)
	require.Equal(t, "v", value)
}

func TestRedisOutlastsTheCleaningOfTemporaryFiles(t *testing.T) {
	dir := t.TempDir()
	temp, err := os.MkdirTemp("/tmp", "clean")
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(temp) })
	t.Setenv("TMPDIR", temp)
	server, client := start(t, dir, Options{})
	require.NoError(t, client.Set(t.Context(), "k", "v", 0).Err())
	private := privateDir(client)

	for _, removed := range []string{client.Options().Addr, private, temp} {
		require.NoError(t, os.RemoveAll(removed))
		requireNewConnection(t, server)
	}

	pid := redisPid(t, client)
	require.NoError(t, os.RemoveAll(private))
	require.NoError(t, syscall.Kill(pid, syscall.SIGKILL))
	requireNewConnection(t, server)

	// Without the FIFO, a successor would not wait for this Redis.
	require.NoError(t, os.Remove(filepath.Join(private, presenceName)))
	require.Eventually(t, func() bool { return checkRedisGone(private) != nil }, time.Minute, pollInterval)
}

func TestASocketThatOthersCouldHaveMadeIsNotUsed(t *testing.T) {
	t.Parallel()
	server, client := start(t, t.TempDir(), Options{})
	require.NoError(t, client.Set(t.Context(), "k", "v", 0).Err())
	require.NoError(t, os.Chmod(privateDir(client), 0o777))

	_, err := server.Dial(t.Context())
	require.ErrorContains(t, err, "no longer private")
	require.False(t, server.Problem().Disk)

	require.NoError(t, os.RemoveAll(privateDir(client)))
	require.Eventually(t, func() bool { return server.Problem() == nil }, time.Minute, pollInterval)
	requireNewConnection(t, server)
}

func TestARedisThatKeepsExitingIsAProblem(t *testing.T) {
	t.Parallel()
	server, client := start(t, t.TempDir(), Options{})
	require.Eventually(t, func() bool {
		pid, err := strconv.Atoi(client.InfoMap(t.Context(), "server").Item("Server", "process_id"))
		if err == nil && server.supervisor.up.Load() {
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
		problem := server.Problem()
		return problem != nil && strings.Contains(problem.Cause, "times in a row")
	}, time.Minute, pollInterval)
}

func TestAnUnfinishedRewriteDoesNotKeepItsSpace(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	unfinished := filepath.Join(dir, "redis", "temp-rewriteaof-123.aof")
	require.NoError(t, os.Mkdir(filepath.Dir(unfinished), 0o700))
	require.NoError(t, os.WriteFile(unfinished, []byte("REDIS"), 0o600))
	start(t, dir, Options{})
	require.NoFileExists(t, unfinished)
}

func TestDiskFaultsAreReadFromTheEndOfRedissOutput(t *testing.T) {
	t.Parallel()
	const exiting = "\n1:M # Can't recover from AOF write error when the AOF fsync policy is 'always'. Exiting..."
	const shortWrite = "1:M # Short write while writing to the AOF file: (nwritten=10, expected=90)"
	const failedWrite = "1:M # Error writing to the AOF file: "
	for output, want := range map[string]string{
		shortWrite:                            "the disk that holds /data is full",
		failedWrite + syscall.EDQUOT.Error():  "the disk quota for /data is used up",
		failedWrite + "Read-only file system": "/data is on a read-only file system",
	} {
		exit := &exitError{dir: "/data", output: output + exiting}
		require.ErrorContains(t, exit.diskFault(), want)
	}
	survived := &exitError{output: "2:C # Write error: No space left on device\n\n\n1:M # Out of memory"}
	require.NoError(t, survived.diskFault())
}
