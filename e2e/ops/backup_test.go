package ops

import (
	"context"
	"crypto/rand"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/mark3labs/mcp-go/mcp"
	"github.com/mark3labs/mcp-go/server"
	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/testkit"
	"github.com/runnel-dev/runnel/internal/testkit/apptest"
	"github.com/runnel-dev/runnel/internal/testkit/e2etest"
	"github.com/runnel-dev/runnel/internal/testkit/historytest"
	"github.com/runnel-dev/runnel/internal/testkit/modeltest"
	"github.com/runnel-dev/runnel/internal/testkit/redistest"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// shop is a project whose tool shop__pay must not be repeated, and whose tool shop__set may be.
type shop struct {
	*e2etest.Project
	payments atomic.Int64
	// refusing makes the model reject every request.
	refusing atomic.Bool
}

func newShop(t *testing.T) *shop {
	testkit.Need(t, "redis-server")
	s := new(shop)
	tools := server.NewMCPServer("shop", "1")
	tools.AddTool(mcp.NewTool("pay"), func(context.Context, mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		s.payments.Add(1)
		return mcp.NewToolResultText("paid"), nil
	})
	tools.AddTool(mcp.NewTool("set", mcp.WithIdempotentHintAnnotation(true)),
		func(context.Context, mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			return mcp.NewToolResultText("set"), nil
		})
	model := func(ctx context.Context, c modeltest.Conversation) modeltest.Reply {
		if s.refusing.Load() {
			return modeltest.Reply{Status: 400}
		}
		return obey(ctx, c)
	}
	s.Project = e2etest.New(t, provider(t, model)+fmt.Sprintf(`
store: {move_after: 1ms}
mcp_servers: {shop: {url: %q}}
agents:
  a: {model: test/m, tools: [shop]}
  careful: {model: test/m, tools: [shop], ask: [shop__pay]}
`, serve(t, server.NewStreamableHTTPServer(tools, server.WithStateLess(true), server.WithDisableStreaming(true)))))
	return s
}

const payment = "call shop__set shop__pay"

// backedUp is what a store held at a backup.
type backedUp struct {
	turn           *request
	ended          *runnelv1.Run
	failed, parked *runnelv1.Run
}

// fill leaves a session's turn, a failed run that has not paid, and a run that waits to be allowed to.
func (s *shop) fill(t *testing.T, c *apptest.Clients) backedUp {
	b := backedUp{turn: &request{Agent: "a", Input: "one", SessionId: "s", RequestId: "r"}}
	b.ended = requireState(t, succeeded, c.Do(t, b.turn))
	s.refusing.Store(true)
	b.failed = requireState(t, failed, c.Do(t, &request{Agent: "a", Input: payment}))
	s.refusing.Store(false)
	b.parked = requireState(t, waiting, c.Do(t, &request{Agent: "careful", Input: payment}))
	return b
}

func retry(t *testing.T, c *apptest.Clients, failed *runnelv1.Run) string {
	run, err := c.RetryRun(t.Context(), &runnelv1.RetryRunRequest{RunId: failed.GetId()})
	require.NoError(t, err)
	return run.GetId()
}

// goOn makes the payments that a restore then forgets.
func (s *shop) goOn(t *testing.T, c *apptest.Clients, b backedUp) {
	require.NoError(t, resolve(t, c, b.parked, "approve"))
	c.Events(t, b.parked.GetId(), nil)
	c.Events(t, retry(t, c, b.failed), nil)
	require.EqualValues(t, 2, s.payments.Load())
}

// awaitHeld returns a run once it has made its safe call, and waits with a warning to make its payment.
func awaitHeld(t *testing.T, c *apptest.Clients, id string) *runnelv1.Run {
	t.Helper()
	c.Events(t, id, func(event *runnelv1.Event) bool {
		calls := event.GetRunWaiting().GetPendingCalls()
		return len(calls) > 0 && strings.Contains(calls[0].GetApprovalReason(), "restored from a backup")
	})
	run := requireState(t, waiting, c.Wait(t, id))
	require.Len(t, run.GetToolCalls(), 2)
	require.Equal(t, "set", run.GetToolCalls()[0].GetResult().GetText())
	return run
}

func requireRemembered(t *testing.T, c *apptest.Clients, b backedUp) {
	require.Equal(t, b.ended.GetId(), c.Begin(t, b.turn))
	require.Equal(t, "one|one|two", c.Do(t, &request{Agent: "a", Input: "two", SessionId: "s"}).GetOutput())
}

// requireRestored checks a store that is back at what fill left, after goOn.
func (s *shop) requireRestored(t *testing.T, c *apptest.Clients, b backedUp) {
	requireRemembered(t, c, b)
	parked := awaitHeld(t, c, b.parked.GetId())
	awaitHeld(t, c, retry(t, c, b.failed))
	require.EqualValues(t, 2, s.payments.Load())

	require.NoError(t, resolve(t, c, parked, "approve"))
	c.Events(t, parked.GetId(), nil)
	require.EqualValues(t, 3, s.payments.Load())
	require.Equal(t, "paid", c.Do(t, &request{Agent: "a", Input: payment}).GetOutput())
}

// awaitMoved returns once a history holds some runs.
func awaitMoved(t *testing.T, url string, runs ...*runnelv1.Run) {
	db := historytest.Open(t, url)
	for _, run := range runs {
		eventually(t, func() bool {
			_, err := db.ReadLog(t.Context(), "", run.GetId(), 0)
			return err == nil
		})
	}
	eventually(t, func() bool {
		_, err := db.Session(t.Context(), "default", "s")
		return err == nil
	})
	require.NoError(t, db.Close())
}

func (s *shop) privateHistory() string { return "sqlite:" + filepath.Join(s.Dir, ".runnel/history.db") }

func TestBackupAndRestoreOfAPrivateStore(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	service := s.Serve()
	b := s.fill(t, service.Dial())
	awaitMoved(t, s.privateHistory(), b.ended, b.failed)
	require.Contains(t, s.Run("backup", "live.zip").OK(), "the history")
	s.Run("backup", "other.zip", "--history", "sqlite:other.db").Fails(1, "the store's history is not at")
	s.goOn(t, service.Dial(), b)
	s.Run("restore", "live.zip", "--replace").Fails(1, "stop it before you restore")
	service.Kill()

	s.Run("backup", "stopped.zip").OK()
	require.Contains(t, s.Run("restore", "stopped.zip", "--data-dir", "elsewhere").OK(), "no run that had not ended")
	s.Write("other.yaml", "store: {prefix: other}")
	s.Run("restore", "live.zip", "--replace", "-c", "other.yaml").Fails(1, "nothing was restored", "prefix")
	s.Run("restore", "live.zip").Fails(1, "already holds a store")
	require.Contains(t, s.Run("restore", "live.zip", "--replace").OK(), "1 run had not ended")
	service.Restart()
	s.requireRestored(t, service.Dial(), b)
}

func TestAPrivateStoreGoesOnWithoutItsRedis(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	service := s.Serve()
	b := s.fill(t, service.Dial())
	awaitMoved(t, s.privateHistory(), b.ended, b.failed)
	service.Stop().OK()
	require.NoError(t, os.RemoveAll(filepath.Join(s.Dir, ".runnel/redis")))

	s.Run("serve", "--listen", s.FreeAddr(), "--http", "off").
		Fails(1, ".runnel/redis was missing", "`runnel restore --data-dir .runnel`")
	s.Run("backup", "empty.zip").Fails(1, ".runnel/redis was missing")
	s.Run("restore").Fails(2, "FILE is missing")
	s.Run("restore", "--data-dir", "misspelt").Fails(1, "holds no store")
	s.requireWarning(t, "without the work that was in Redis", "restore", "--data-dir", ".runnel")
	service.Restart()
	c := service.Dial()
	requireRemembered(t, c, b)
	awaitHeld(t, c, retry(t, c, b.failed))
}

func TestAPrivateStoreGoesOnWithoutItsHistory(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	service := s.Serve()
	b := s.fill(t, service.Dial())
	awaitMoved(t, s.privateHistory(), b.ended, b.failed)
	service.Stop().OK()
	require.NoError(t, os.Remove(filepath.Join(s.Dir, ".runnel/history.db")))

	s.Run("serve", "--listen", s.FreeAddr(), "--http", "off").
		Fails(1, "history.db was missing", "`runnel restore --data-dir .runnel`")
	s.requireWarning(t, "without the work that had moved", "restore", "--data-dir", ".runnel")
	service.Restart()
	c := service.Dial()
	awaitHeld(t, c, b.parked.GetId())
	require.Equal(t, "two", c.Do(t, &request{Agent: "a", Input: "two", SessionId: "s"}).GetOutput())
}

func (s *shop) requireWarning(t *testing.T, warning string, args ...string) {
	result := s.Run(args...)
	result.OK()
	require.Contains(t, result.Stderr, warning)
}

// postgresProgram finds one of Postgres's programs, which Debian keeps off the PATH.
func postgresProgram(t *testing.T, name string) string {
	installed, _ := filepath.Glob("/usr/lib/postgresql/*/bin/" + name)
	if len(installed) > 0 {
		return installed[len(installed)-1]
	}
	return testkit.Need(t, name)
}

func runProgram(t *testing.T, program string, args ...string) {
	out, err := exec.Command(program, args...).CombinedOutput()
	require.NoError(t, err, "%s", out)
}

func TestBackupAndRestoreOfAFleet(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	redis := redistest.Start(t).URL()
	postgres := historytest.PostgresURL(t)
	front := s.Serve("--role", "api", "--redis", redis, "--history", postgres)
	startWorker := func() *e2etest.Server {
		return s.Serve("--role", "worker", "--redis", redis, "--history", postgres)
	}
	worker := startWorker()
	c := front.Dial()
	b := s.fill(t, c)
	awaitMoved(t, postgres, b.ended, b.failed)
	s.Run("restore", "--redis", redis, "--history", postgres).Fails(1, "workers are running")

	// At the snapshot, one more run is queued and a batch's row has yet to start. Both end before the dump.
	worker.Stop().OK()
	queued := c.Begin(t, &request{Agent: "a", Input: payment})
	batch := submit(t, c, &runnelv1.BatchSpec{Run: &request{Agent: "a"}}, payment)
	dir := t.TempDir()
	runProgram(t, testkit.Need(t, "redis-cli"), "-u", redis, "--rdb", filepath.Join(dir, "appendonly.aof"))
	worker = startWorker()
	awaitMoved(t, postgres, c.Wait(t, queued))
	eventually(t, func() bool { return s.payments.Load() == 2 })
	dump := filepath.Join(t.TempDir(), "history.dump")
	runProgram(t, postgresProgram(t, "pg_dump"), "--format", "custom", "--file", dump, postgres)
	s.payments.Store(0)
	s.goOn(t, c, b)
	worker.Kill()
	front.Kill()

	redis = redistest.Start(t, "--dir", dir).URL()
	postgres = historytest.PostgresURL(t)
	runProgram(t, postgresProgram(t, "pg_restore"), "--no-owner", "--single-transaction", "--dbname", postgres, dump)
	s.Run("restore", "--redis", redis).Fails(1, "--history")
	s.Write("other.yaml", "store: {prefix: other}")
	s.Run("restore", "--redis", redis, "-c", "other.yaml").Fails(1, "has no runs", "store.prefix")
	require.Contains(t, s.With("RUNNEL_REDIS="+redis, "RUNNEL_HISTORY="+postgres).Run("restore").OK(), "3 runs had not")
	c = s.Serve("--redis", redis, "--history", postgres).Dial()

	awaitHeld(t, c, queued)
	listed, err := c.ListRuns(t.Context(), &runnelv1.ListRunsRequest{State: succeeded})
	require.NoError(t, err)
	require.Len(t, listed.GetRuns(), 1, "a run that is open again is listed by the ending that history has")
	eventually(t, func() bool {
		now, _ := c.GetBatch(t.Context(), &runnelv1.GetBatchRequest{BatchId: batch.GetId()})
		return now.GetWaitingCount() == 1
	})
	s.requireRestored(t, c, b)

	// History has the ending that the queued run had after the snapshot. The new one must replace it.
	require.NoError(t, resolve(t, c, c.Wait(t, queued), "deny"))
	events := c.Events(t, queued, nil)
	db := historytest.Open(t, postgres)
	eventually(t, func() bool {
		page, err := db.ReadLog(t.Context(), "", queued, 0)
		return err == nil && page.Length == int64(len(events))
	})
}

// hasText reports whether a file under dir has any half of a random text. Compression may put a byte inside one half.
func hasText(t *testing.T, dir, text string) (found bool) {
	require.NoError(t, filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error {
		content, _ := os.ReadFile(path) // it may be a folder, or have just been removed
		half := len(text) / 2
		found = found || strings.Contains(string(content), text[:half]) ||
			strings.Contains(string(content), text[half:])
		return nil
	}))
	return found
}

func TestARunThatIsDeletedInHistoryLeavesRedisFilesDespiteAKill(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	service := s.Serve()
	c := service.Dial()
	b := s.fill(t, c)
	secret := rand.Text()
	run := c.Do(t, &request{Agent: "a", Input: secret})
	awaitMoved(t, s.privateHistory(), b.ended, run)
	kept := rand.Text()
	requireState(t, waiting, c.Do(t, &request{Agent: "careful", Input: "call shop__pay " + kept}))
	_, err := c.DeleteRun(t.Context(), &runnelv1.DeleteRunRequest{RunId: run.GetId()})
	require.NoError(t, err)
	service.Kill()

	files := filepath.Join(s.Dir, ".runnel/redis")
	require.True(t, hasText(t, files, secret))
	service.Restart()
	eventually(t, func() bool { return !hasText(t, files, secret) })
	require.True(t, hasText(t, files, kept))
}
