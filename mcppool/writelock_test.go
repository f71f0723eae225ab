package mcppool_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/runnel-dev/runnel/mcppool"
)

func TestWritesOfTwoPoolsDoNotOverlap(t *testing.T) {
	t.Parallel()
	locks := mcppool.WithLockDir(t.TempDir())
	path := filepath.Join(t.TempDir(), "count")
	renamed := child("server")
	renamed.Name = "renamed"
	var group errgroup.Group
	for _, s := range []mcppool.Server{child("server"), renamed} {
		pool := newPool(t, s, locks)
		for range 50 {
			group.Go(func() error {
				_, err := pool.Call(t.Context(), s.Name+"__increment", fmt.Appendf(nil, `{"path":%q}`, path))
				return err
			})
		}
	}
	require.NoError(t, group.Wait())
	count, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Len(t, count, 100)
}

func TestHowManyWritesGoAtOnce(t *testing.T) {
	t.Parallel()
	const plenty = 5
	for name, test := range map[string]struct {
		server      mcppool.Server
		limit, want int
	}{
		"stdio":          {child("server"), 0, 1},
		"stdio, raised":  {child("server"), 3, 3},
		"stdio, lifted":  {child("server"), -1, plenty},
		"http":           {remote(t, "", newHTTPHandler()), 0, plenty},
		"http, with cap": {remote(t, "", newHTTPHandler()), 2, 2},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := test.server
			s.MaxConcurrentWrites = test.limit
			s.WaitTimeout = 500 * time.Millisecond
			lease := acquire(t, warmPool(t, s), mcppool.Caller{})
			granted := 0
			for ; granted < plenty; granted++ {
				done, err := lease.Turn(t.Context(), "set")
				if err != nil {
					require.ErrorIs(t, err, mcppool.ErrNotSent)
					require.ErrorContains(t, err, "other writes kept the write lock for 500ms")
					break
				}
				defer done()
			}
			require.Equal(t, test.want, granted)
			_, err := lease.Turn(t.Context(), "get")
			require.NoError(t, err, "a read needs no write lock")
		})
	}
}

func init() {
	programs["writer"] = func(args []string) {
		ctx := context.Background()
		pool, _ := mcppool.New([]mcppool.Server{child("server")}, mcppool.WithLockDir(args[0]))
		lease, _ := pool.Acquire(ctx, "s", mcppool.Caller{})
		done, err := lease.Turn(ctx, "set")
		fmt.Println(err)
		stayUntilKilled()
		done()
	}
}

func TestAnotherProcessHasTheWriteLockUntilItDies(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	writer := exec.CommandContext(t.Context(), os.Args[0], "be", "writer", dir)
	output, err := writer.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, writer.Start())
	var taken string
	_, _ = fmt.Fscanln(output, &taken)
	require.Equal(t, "<nil>", taken)

	lease := acquire(t, newPool(t, child("server"), mcppool.WithLockDir(dir)), mcppool.Caller{Tenant: "another"})
	impatient := giveUpOnWait(t)
	_, err = lease.Turn(impatient, "set")
	require.ErrorIs(t, err, context.Canceled)
	require.ErrorIs(t, context.Cause(impatient), mcppool.ErrBusy)

	require.NoError(t, writer.Process.Kill())
	require.Error(t, writer.Wait())
	done, err := lease.Turn(t.Context(), "set")
	require.NoError(t, err)
	done()
}
