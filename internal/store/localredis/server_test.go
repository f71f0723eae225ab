package localredis

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/testkit"
)

const ownerDirVariable = "LOCALREDIS_TEST_OWNER_DIR"

// TestMain doubles as an owner that tests can kill. It prints its URL and lives until its input ends.
func TestMain(m *testing.M) {
	dir := os.Getenv(ownerDirVariable)
	if dir == "" {
		os.Exit(m.Run())
	}
	server, err := Start(context.Background(), dir, Options{})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(server.URL())
	_, _ = io.Copy(io.Discard, os.Stdin)
	_ = server.Close()
}

func startOwner(t *testing.T, dir string) (*os.Process, *redis.Client) {
	testkit.Need(t, "redis-server")
	cmd := exec.Command(os.Args[0])
	cmd.Env = append(os.Environ(), ownerDirVariable+"="+dir)
	cmd.Stderr = os.Stderr
	stdin, err := cmd.StdinPipe()
	require.NoError(t, err)
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		_ = stdin.Close()
		_ = cmd.Wait()
	})
	url, err := bufio.NewReader(stdout).ReadString('\n')
	require.NoError(t, err)
	return cmd.Process, connect(t, strings.TrimSpace(url))
}

func start(t *testing.T, dir string, opts Options) (*Server, *redis.Client) {
	testkit.Need(t, "redis-server")
	opts.Logger = slog.New(slog.DiscardHandler)
	server, err := Start(t.Context(), dir, opts)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, server.Close()) })
	return server, connect(t, server.URL())
}

func connect(t *testing.T, url string) *redis.Client {
	opts, err := redis.ParseURL(url)
	require.NoError(t, err)
	opts.ReadTimeout = time.Minute // every write waits for the disk
	client := redis.NewClient(opts)
	t.Cleanup(func() { _ = client.Close() })
	return client
}

func redisPid(t *testing.T, client *redis.Client) int {
	pid, err := strconv.Atoi(client.InfoMap(t.Context(), "server").Item("Server", "process_id"))
	require.NoError(t, err)
	return pid
}

func privateDir(client *redis.Client) string { return filepath.Dir(client.Options().Addr) }

func TestSettingsAreDurableAndPrivate(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	_, client := start(t, dir, Options{MaxMemory: 64 << 20})

	config := client.ConfigGet(t.Context(), "*").Val()
	for name, want := range map[string]string{
		"port": "0", "appendonly": "yes", "appendfsync": "always", "save": "", "aof-load-truncated": "no",
		"maxmemory": "67108864", "maxmemory-policy": "noeviction",
	} {
		require.Contains(t, config, name)
		require.Equal(t, want, config[name], name)
	}
	for _, path := range []string{
		privateDir(client), filepath.Join(dir, "redis"), filepath.Join(dir, "redis", "appendonlydir"),
	} {
		info, err := os.Stat(path)
		require.NoError(t, err)
		require.Equal(t, os.FileMode(0o700), info.Mode().Perm(), path)
	}

	// Ctrl-C goes to the terminal's foreground group; Redis must stay up while Runnel drains.
	group, err := syscall.Getpgid(redisPid(t, client))
	require.NoError(t, err)
	require.NotEqual(t, syscall.Getpgrp(), group)
}

func TestANewMemoryLimitHoldsAtOnceAndAfterARestart(t *testing.T) {
	t.Parallel()
	server, client := start(t, t.TempDir(), Options{MaxMemory: 64 << 20})
	hasNewLimit := func() bool { return client.ConfigGet(t.Context(), "maxmemory").Val()["maxmemory"] == "134217728" }
	pid := redisPid(t, client)
	server.SetMaxMemory(128 << 20)
	testkit.Eventually(t, "the new limit", hasNewLimit)
	require.Equal(t, pid, redisPid(t, client))

	require.NoError(t, syscall.Kill(pid, syscall.SIGKILL))
	testkit.Eventually(t, "the old Redis to go", func() bool { return syscall.Kill(pid, 0) != nil })
	testkit.Eventually(t, "the new limit in the next Redis", hasNewLimit)
}

func TestDataOutlivesClose(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(t.TempDir(), `it's a "long" $path`, strings.Repeat("deep ", 40))
	server, client := start(t, dir, Options{})
	// Enough commands that loading them takes a while, during which Redis refuses reads.
	const entries = 100_000
	const fill = `for i = 1, ARGV[1] do redis.call('RPUSH', KEYS[1], i) end return 1`
	require.NoError(t, client.Eval(t.Context(), fill, []string{"list"}, entries).Err())
	pid := redisPid(t, client)

	require.NoError(t, server.Close())
	require.ErrorIs(t, syscall.Kill(pid, 0), syscall.ESRCH)
	require.NoDirExists(t, privateDir(client))

	_, client = start(t, dir, Options{})
	require.Equal(t, "0", client.InfoMap(t.Context(), "persistence").Item("Persistence", "loading"))
	require.EqualValues(t, entries, client.LLen(t.Context(), "list").Val())
}

func TestCrashedRedisComesBackWithItsData(t *testing.T) {
	t.Parallel()
	_, client := start(t, t.TempDir(), Options{})
	for range 2 {
		count, err := client.Incr(t.Context(), "count").Result()
		require.NoError(t, err)
		pid := redisPid(t, client)
		require.NoError(t, syscall.Kill(pid, syscall.SIGKILL))
		require.Eventually(t, func() bool {
			return client.Get(t.Context(), "count").Val() == strconv.FormatInt(count, 10)
		}, time.Minute, pollInterval)
		require.NotEqual(t, pid, redisPid(t, client))
	}
}

func TestSecondOwnerIsRefused(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	_, client := startOwner(t, dir)
	_, err := Start(t.Context(), dir, Options{})
	require.ErrorContains(t, err, dir+": in use by another Runnel")
	require.NoError(t, client.Ping(t.Context()).Err())
	require.DirExists(t, privateDir(client))
}

func TestSuccessorWaitsForAKilledOwnersRedis(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	owner, old := startOwner(t, dir)
	require.NoError(t, old.Set(t.Context(), "k", "v", 0).Err())

	// Redis puts off a polite shutdown while a script runs, so this one lingers until it is killed.
	require.NoError(t, old.ConfigSet(t.Context(), "busy-reply-threshold", "1").Err())
	lingering := old.Conn()
	require.NoError(t, lingering.Ping(t.Context()).Err())
	ended := make(chan error, 1)
	go func() { ended <- lingering.Eval(t.Context(), "while true do end", nil).Err() }()
	require.Eventually(t, func() bool {
		return redis.HasErrorPrefix(old.Ping(t.Context()).Err(), "BUSY")
	}, time.Minute, pollInterval)
	// A second name for the FIFO, since the successor removes the first.
	witness := t.TempDir()
	require.NoError(t, os.Link(filepath.Join(privateDir(old), presenceName), filepath.Join(witness, presenceName)))
	require.ErrorIs(t, checkRedisGone(witness), ErrInUse)

	require.NoError(t, owner.Kill())
	_, client := start(t, dir, Options{})
	require.NoError(t, checkRedisGone(witness), "the old Redis still runs")
	require.Error(t, <-ended)
	require.Equal(t, "v", client.Get(t.Context(), "k").Val())
	require.NoDirExists(t, privateDir(old))
}

func TestDamagedDataIsReportedAndKept(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	server, _ := start(t, dir, Options{})
	require.NoError(t, server.Close())
	logs, err := filepath.Glob(filepath.Join(dir, "redis", "appendonlydir", "*.incr.aof"))
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(logs[0], []byte("not a log\r\n"), 0o600))

	for range 2 { // a failed start gives the directory up
		_, err = Start(t.Context(), dir, Options{})
		require.ErrorContains(t, err, dir)
		require.ErrorContains(t, err, "Bad file format")
	}
}

func TestAwkwardTempDirs(t *testing.T) {
	odd, err := os.MkdirTemp("/tmp", "a b?#%")
	require.NoError(t, err)
	defer os.RemoveAll(odd)
	dir := t.TempDir()
	for _, temp := range []string{odd, filepath.Join(odd, strings.Repeat("x", 100))} {
		t.Setenv("TMPDIR", temp)
		server, client := start(t, dir, Options{})
		require.NoError(t, client.Ping(t.Context()).Err())
		require.NoError(t, server.Close())
	}
}

func TestChoiceOfProgram(t *testing.T) {
	bin := t.TempDir()
	t.Setenv("PATH", bin)
	install := func(name, version string) {
		require.NoError(t, os.WriteFile(filepath.Join(bin, name), []byte("#!/bin/sh\necho "+version), 0o700))
	}

	_, err := Start(t.Context(), t.TempDir(), Options{})
	require.ErrorContains(t, err, "apt-get install redis-server")
	require.ErrorContains(t, err, "--redis memory")

	install("redis-server", "Redis server v=6.2.14 sha=0")
	_, err = Start(t.Context(), t.TempDir(), Options{})
	require.ErrorContains(t, err, "redis-server is version 6.2.14")

	install("valkey-server", "Valkey server v=10.0.1 sha=0")
	program, err := chooseProgram(t.Context(), t.TempDir(), slog.Default())
	require.NoError(t, err)
	require.Equal(t, filepath.Join(bin, "valkey-server"), program.path)
}

func TestMemoryNeedsItsPassword(t *testing.T) {
	t.Parallel()
	server, err := Memory()
	require.NoError(t, err)
	defer server.Close()

	client := connect(t, server.URL())
	require.NoError(t, client.Set(t.Context(), "k", "v", 0).Err())
	require.ErrorContains(t, connect(t, "redis://"+client.Options().Addr).Get(t.Context(), "k").Err(), "NOAUTH")
	require.NoError(t, server.Close())
}
