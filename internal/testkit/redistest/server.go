// Package redistest starts real Redis servers for a test, and stops them with it,
// even if the test binary is killed.
package redistest

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/base/proc"
	"github.com/runnel-dev/runnel/internal/store/localredis"
	"github.com/runnel-dev/runnel/internal/testkit"
)

// patience bounds every wait. It is long because tests must pass on a loaded machine.
const (
	patience = time.Minute
	tick     = 10 * time.Millisecond
)

// Readiness is read from the log, which works whatever passwords or TLS the test asks for.
var readyLine = regexp.MustCompile(`(?i)ready to accept connections|sentinel id is`)

// Server is one redis-server process. Its methods are for one goroutine at a time.
type Server struct {
	// Addr is the host:port, the same across restarts.
	Addr string

	t       testing.TB
	port    string
	spec    proc.Spec
	process *proc.Process
}

// Memory returns the URL of a fresh miniredis, which needs no program.
func Memory(t testing.TB) string {
	t.Helper()
	return "redis://" + miniredis.RunT(t).Addr()
}

// Start runs an empty redis-server with AOF on. Extra arguments override the defaults,
// as in Start(t, "--maxmemory", "8mb").
func Start(t testing.TB, extraArgs ...string) *Server {
	t.Helper()
	// Redis writes the AOF before it replies, so Kill loses nothing even without fsync.
	defaults := []string{"--appendonly", "yes", "--appendfsync", "no", "--save", "", "--repl-diskless-sync-delay", "0"}
	return start(t, "", append(defaults, extraArgs...))
}

func start(t testing.TB, config string, args []string) *Server {
	t.Helper()
	program := testkit.Need(t, "redis-server")
	s := &Server{t: t, port: strconv.Itoa(testkit.FreePort(t))}
	s.Addr = "127.0.0.1:" + s.port
	dir := t.TempDir()
	file := filepath.Join(dir, "redis.conf")
	require.NoError(t, os.WriteFile(file, []byte(config), 0o600))
	args = append([]string{file, "--bind", "127.0.0.1", "--port", s.port}, args...)
	s.spec = proc.Spec{Command: program, Args: args, Dir: dir, Env: proc.Environ(nil)}
	t.Cleanup(s.Kill)
	s.Restart()
	return s
}

// URL returns the server's redis:// URL.
func (s *Server) URL() string { return "redis://" + s.Addr }

// Client returns a new client that is closed when the test ends.
func (s *Server) Client() *redis.Client {
	client := redis.NewClient(&redis.Options{Addr: s.Addr})
	s.t.Cleanup(func() { _ = client.Close() })
	return client
}

// Kill ends the server with SIGKILL and waits until it is gone.
func (s *Server) Kill() {
	if s.process == nil {
		return
	}
	if !s.exited() {
		_ = syscall.Kill(s.process.Pid(), syscall.SIGKILL)
	}
	s.process.Stop()
}

// Restart kills the server if it is running, starts it on the same port and data,
// and waits until the data is loaded.
func (s *Server) Restart() {
	s.t.Helper()
	s.Kill()
	require.NoError(s.t, localredis.DropTornWrite(s.spec.Dir)) // SIGKILL can cut a write short
	s.RestartUnrepaired()
}

// RestartUnrepaired is Restart that leaves a torn write for Redis to deal with.
func (s *Server) RestartUnrepaired() {
	s.t.Helper()
	s.Kill()
	var err error
	s.process, err = proc.Start(s.spec)
	require.NoError(s.t, err)
	await(s.t, "redis-server to start", func() error {
		if s.exited() {
			s.t.Fatalf("redis-server ended (%s):\n%s", proc.ExitStatus(s.process.Wait()), s.process.Stderr())
		}
		if log := s.process.Stderr(); !readyLine.MatchString(log) {
			return fmt.Errorf("its log so far:\n%s", log)
		}
		return nil
	})
}

// Pause freezes the server: connections stay open and get no replies.
func (s *Server) Pause() { s.signal(syscall.SIGSTOP) }

// Resume undoes Pause.
func (s *Server) Resume() { s.signal(syscall.SIGCONT) }

func (s *Server) signal(sig syscall.Signal) {
	require.False(s.t, s.exited(), "redis-server is not running")
	require.NoError(s.t, syscall.Kill(s.process.Pid(), sig))
}

func (s *Server) exited() bool {
	select {
	case <-s.process.Exited():
		return true
	default:
		return false
	}
}

// await polls check on the test's goroutine until it returns nil.
func await(t testing.TB, what string, check func() error) {
	t.Helper()
	deadline := time.Now().Add(patience)
	for err := check(); err != nil; err = check() {
		require.True(t, time.Now().Before(deadline), "gave up waiting for %s: %v", what, err)
		time.Sleep(tick)
	}
}
