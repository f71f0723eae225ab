// Package redistest starts real Redis servers for a test, and stops them with it.
package redistest

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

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
	dir     string
	args    []string
	process *os.Process
	exited  chan struct{}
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
	s := &Server{t: t, port: strconv.Itoa(testkit.FreePort(t)), dir: t.TempDir()}
	s.Addr = "127.0.0.1:" + s.port
	file := filepath.Join(s.dir, "redis.conf")
	require.NoError(t, os.WriteFile(file, []byte(config), 0o600))
	s.args = append([]string{program, file, "--bind", "127.0.0.1", "--port", s.port, "--dir", s.dir}, args...)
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
	if s.process != nil {
		_ = s.process.Kill() // it may have ended already
		<-s.exited
	}
}

// Restart kills the server if it is running, starts it on the same port and data,
// and waits until the data is loaded.
func (s *Server) Restart() {
	s.t.Helper()
	s.Kill()
	log, err := os.Create(filepath.Join(s.dir, "redis.log"))
	require.NoError(s.t, err)
	defer log.Close()

	cmd := exec.Command(s.args[0], s.args[1:]...)
	cmd.Stdout, cmd.Stderr = log, log
	cmd.SysProcAttr = dieWithParent()
	require.NoError(s.t, cmd.Start())
	exited := make(chan struct{})
	s.process, s.exited = cmd.Process, exited
	go func() {
		_ = cmd.Wait() // being killed is its usual end
		close(exited)
	}()

	await(s.t, "redis-server to start", func() error {
		gone := false
		select {
		case <-exited:
			gone = true
		default:
		}
		text, err := os.ReadFile(log.Name())
		require.NoError(s.t, err)
		require.False(s.t, gone, "redis-server exited:\n%s", text)
		if !readyLine.Match(text) {
			return fmt.Errorf("its log so far:\n%s", bytes.TrimSpace(text))
		}
		return nil
	})
}

// Pause freezes the server: connections stay open and get no replies.
func (s *Server) Pause() {
	s.t.Helper()
	require.NoError(s.t, s.process.Signal(syscall.SIGSTOP))
}

// Resume undoes Pause.
func (s *Server) Resume() {
	s.t.Helper()
	require.NoError(s.t, s.process.Signal(syscall.SIGCONT))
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
