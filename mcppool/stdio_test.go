package mcppool_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/testkit"
	"github.com/runnel-dev/runnel/mcppool"
)

func TestOddStartsStillConnect(t *testing.T) {
	t.Parallel()
	for name, s := range map[string]mcppool.Server{
		"prints a banner":    child("faulty", "banner"),
		"ignores the probe":  child("faulty", "deaf"),
		"exits on the probe": child("faulty", "strict"),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			require.NotEmpty(t, text(t, acquire(t, warmPool(t, s), mcppool.Caller{}), "pid", ""))
		})
	}
}

func TestMisbehaviourCostsOnlyThatCall(t *testing.T) {
	t.Parallel()
	for tool, want := range map[string]error{
		"flood": nil, "noise": nil, "hang": mcppool.ErrTimeout, "huge": mcppool.ErrTooLarge,
		"huge_id_first": mcppool.ErrTooLarge,
	} {
		t.Run(tool, func(t *testing.T) {
			t.Parallel()
			s := child("faulty")
			s.Tools = map[string]mcppool.ToolSettings{"hang": {Timeout: 50 * time.Millisecond}}
			lease := connect(t, s)
			pid := text(t, lease, "pid", "")
			_, err := try(t, lease, tool, "")
			require.ErrorIs(t, err, want)
			require.Equal(t, pid, text(t, lease, "pid", ""))
		})
	}
}

func TestDeathMidCallIsExplainedAndNotRepeated(t *testing.T) {
	t.Parallel()
	for _, tool := range []string{"die", "orphan"} {
		t.Run(tool, func(t *testing.T) {
			t.Parallel()
			pool := newPool(t, child("faulty"))
			lease := acquire(t, pool, mcppool.Caller{})
			instance := lease.Instance()
			catalog := lease.Catalog()

			_, err := try(t, lease, tool, "")
			requireUnknownOutcome(t, err)
			require.ErrorContains(t, err, "the server exited (exit status 3); last stderr:\npanic: lost my mind")

			require.Equal(t, "ok", text(t, lease, "ok", ""))
			require.NotEqual(t, instance, lease.Instance())
			require.Same(t, catalog, lease.Catalog())
			status := pool.Status()[0]
			require.Equal(t, 1, status.Restarts)
			require.Equal(t, mcppool.HealthUp, status.Health)
			require.Contains(t, status.LastError, "lost my mind")
		})
	}
}

func TestAReplyJustBeforeExitIsKept(t *testing.T) {
	t.Parallel()
	require.Equal(t, "farewell", text(t, connect(t, child("faulty")), "last_words", ""))
}

func TestErrorDataKeepsItsBytes(t *testing.T) {
	t.Parallel()
	_, err := try(t, connect(t, child("faulty")), "error", "")
	failure, _ := errors.AsType[*mcppool.RPCError](err)
	require.Equal(t, &mcppool.RPCError{Code: -31000, Message: "quota", Data: []byte(`{"id":9007199254740993}`)},
		failure)
}

func TestAServerThatStopsReadingIsReplaced(t *testing.T) {
	t.Parallel()
	s := child("faulty")
	s.ConnectTimeout = 3 * time.Second
	s.Tools = map[string]mcppool.ToolSettings{"ok": {Timeout: 300 * time.Millisecond}}
	lease := connect(t, s)
	instance := lease.Instance()
	text(t, lease, "wedge", "")

	testkit.Eventually(t, "a call is stuck halfway", func() bool {
		_, err := try(t, lease, "ok", `{"more than a pipe holds":"`+strings.Repeat("x", 128<<10)+`"}`)
		require.ErrorIs(t, err, mcppool.ErrTimeout)
		return !errors.Is(err, mcppool.ErrNotSent)
	})
	_, err := try(t, lease, "ok", "")
	require.ErrorIs(t, err, mcppool.ErrNotSent, "it was still behind the first")

	testkit.Eventually(t, "the server is replaced", func() bool { return lease.Instance() != instance })
	require.NotEmpty(t, text(t, lease, "pid", ""))
}

func TestHealthChecksSpareABusyServer(t *testing.T) {
	t.Parallel()
	s := child("faulty")
	s.ConnectTimeout = 3 * time.Second
	s.HealthInterval = 10 * time.Millisecond
	lease := connect(t, s)
	pid := text(t, lease, "pid", "")
	require.Equal(t, "ok", text(t, lease, "slow", `{"ms":3500}`))
	require.Equal(t, pid, text(t, lease, "pid", ""))
}

func TestFailedStartsSayWhy(t *testing.T) {
	t.Parallel()
	mute := child("faulty", "mute")
	mute.ConnectTimeout = 2 * time.Second
	for want, s := range map[string]mcppool.Server{
		"the server exited (exit status 2); last stderr:\nfatal: no API key \uFFFDM": child("faulty", "crash"),
		"no answer within 2s of starting; last stderr:\nwaiting for a licence":       mute,
		`start no-such-server: exec: "no-such-server": executable file not found in $PATH`: {
			Name:    "s",
			Command: "no-such-server",
		},
	} {
		t.Run(want[:16], func(t *testing.T) {
			t.Parallel()
			require.EqualError(t, newPool(t, s).Warm(t.Context()), `MCP server "s" is unavailable: `+want)
		})
	}
}

func TestAHungStartIsWaitedForABoundedTime(t *testing.T) {
	t.Parallel()
	s := child("faulty", "mute")
	s.WaitTimeout = 20 * time.Millisecond
	pool := newPool(t, s)
	testkit.Eventually(t, "the error shows what the server said", func() bool {
		_, err := pool.Acquire(t.Context(), "s", mcppool.Caller{})
		require.ErrorContains(t, err, `MCP server "s" is unavailable: waited 20ms: it has not finished starting`)
		return strings.HasSuffix(err.Error(), "waiting for a licence")
	})
}

func TestChildGetsOnlyItsOwnEnvironment(t *testing.T) {
	t.Setenv("OPENAI_API_KEY", "canary")
	s := child("server", "--root=/srv/${tenant}")
	s.Env["OWN"] = "of ${tenant}"
	pool := newPool(t, s, mcppool.WithTenants("acme"))
	process := text(t, acquire(t, pool, mcppool.Caller{Tenant: "acme"}), "process", "")
	require.NotContains(t, process, "canary")
	require.Subset(t, strings.Split(process, "\n"), []string{
		"OWN=of acme", "--root=/srv/acme", "PATH=" + os.Getenv("PATH"),
	})

	for _, tenant := range []string{"../etc", "a/b", "-rf", "a b", "a..b", "x@host"} {
		_, err := pool.Acquire(t.Context(), "s", mcppool.Caller{Tenant: tenant})
		require.ErrorContains(t, err, "cannot stand for ${tenant}")
	}
}

// wrapped is a server below a shell. It ignores SIGTERM and the end of its
// input, and holds the FIFO open for as long as it lives.
func wrapped(fifo string) mcppool.Server {
	s := child("faulty", "stubborn")
	s.Args = append([]string{"-c", `"$@" 3>"$0"; exit`, fifo, s.Command}, s.Args...)
	s.Command = "sh"
	return s
}

func init() {
	programs["worker"] = func(args []string) {
		pool, err := mcppool.New([]mcppool.Server{wrapped(args[0])})
		if err == nil {
			fmt.Println(pool.Warm(context.Background()))
			stayUntilKilled()
		}
	}
}

func TestNoGrandchildOutlivesThePool(t *testing.T) {
	t.Parallel()
	// Each case starts a pool and returns how to end it.
	for name, start := range map[string]func(t *testing.T, fifo string) func(){
		"Close": func(t *testing.T, fifo string) func() {
			pool := newPool(t, wrapped(fifo))
			return func() {
				require.NoError(t, pool.Warm(t.Context()))
				require.NoError(t, pool.Close())
			}
		},
		"kill -9": func(t *testing.T, fifo string) func() {
			worker := exec.CommandContext(t.Context(), os.Args[0], "be", "worker", fifo)
			output, err := worker.StdoutPipe()
			require.NoError(t, err)
			require.NoError(t, worker.Start())
			return func() {
				var warmed string
				_, _ = fmt.Fscanln(output, &warmed)
				require.Equal(t, "<nil>", warmed)
				require.NoError(t, worker.Process.Kill())
				require.Error(t, worker.Wait())
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			path := filepath.Join(t.TempDir(), "fifo")
			require.NoError(t, syscall.Mkfifo(path, 0o600))
			end := start(t, path)
			fifo, err := os.Open(path)
			require.NoError(t, err)
			defer fifo.Close()
			end()
			_ = fifo.SetReadDeadline(time.Now().Add(patience))
			_, err = io.ReadAll(fifo)
			require.NoError(t, err, "the server is still alive")
		})
	}
}
