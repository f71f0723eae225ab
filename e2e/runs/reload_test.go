package runs_test

import (
	"context"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/app"
	"github.com/runnel-dev/runnel/internal/testkit/apptest"
	"github.com/runnel-dev/runnel/internal/testkit/modeltest"
	"github.com/runnel-dev/runnel/internal/testkit/redistest"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// writeAnywhere calls the write tool of whichever server is on offer.
func writeAnywhere(ctx context.Context, c modeltest.Conversation) modeltest.Reply {
	for _, name := range c.ToolNames() {
		if strings.HasSuffix(name, "__write") {
			return reportResults(modeltest.Call(name, `{}`))(ctx, c)
		}
	}
	return modeltest.Say("no tool")
}

func TestRenamingAServerFailsNoRun(t *testing.T) {
	t.Parallel()
	s := start(t, writeAnywhere, settings{})
	reloading, done := context.WithCancel(t.Context())
	var clients sync.WaitGroup
	for range 4 {
		clients.Go(func() {
			for reloading.Err() == nil {
				run := s.Do(t, question())
				assert.Equal(t, []string{"SUCCEEDED"}, callStates(run), run.GetError())
			}
		})
	}
	names := []string{"desk:", "table:", "bench:"}
	for i := range 30 {
		s.Do(t, question())
		s.reload(names[i%3], names[(i+1)%3])
	}
	done()
	clients.Wait()
}

func TestAnApprovedCallFollowsItsRenamedServer(t *testing.T) {
	t.Parallel()
	s := start(t, writeAnywhere, settings{agent: "ask: [desk__write]"})
	id := s.Do(t, question()).GetId()
	s.reload("desk", "table")
	require.Equal(t, []string{"SUCCEEDED"}, callStates(s.approve(id, "call_1")))
	require.Len(t, s.desk.calls("write"), 1)
}

func TestAReloadThatIsRefusedRestartsNoServer(t *testing.T) {
	t.Parallel()
	s := start(t, reportResults(modeltest.Call("desk__pid", `{}`)), settings{
		servers: stdioDesk("call_timeout: 1m"),
		agent:   "ask: [desk__write]",
	})
	pid := s.Do(t, question()).GetOutput()
	slip := strings.NewReplacer("1m", "2m", "desk__write", "desk__wrte").Replace(s.yaml)
	require.ErrorContains(t, s.Reload(apptest.Config(t, slip)), "desk__wrte")
	require.Equal(t, pid, s.Do(t, question()).GetOutput())
}

// startWaiting starts a run that will call desk__write once its first call is approved.
func startWaiting(t *testing.T) (s *scene, id string) {
	script := modeltest.Steps(modeltest.Call("desk__read", `{}`), modeltest.Call("desk__write", `{}`),
		modeltest.Say("done"))
	s = start(t, script, settings{agent: "ask: [desk__read]"})
	return s, s.Do(t, question()).GetId()
}

func TestAReloadBindsARunThatHasStarted(t *testing.T) {
	t.Parallel()
	t.Run("by asking", func(t *testing.T) {
		t.Parallel()
		s, id := startWaiting(t)
		s.reload("ask: [desk__read]", "ask: [desk]")
		require.Equal(t, []string{"SUCCEEDED", "AWAITING_APPROVAL"}, callStates(s.approve(id, "call_1")))
		require.Empty(t, s.desk.calls("write"))
	})
	t.Run("by denying", func(t *testing.T) {
		t.Parallel()
		s, id := startWaiting(t)
		s.reload("ask: [desk__read]", "ask: [desk], on_ask: deny")
		require.Equal(t, []string{"SUCCEEDED", "DENIED"}, callStates(s.approve(id, "call_1")))
	})
	t.Run("but cannot loosen it", func(t *testing.T) {
		t.Parallel()
		s := start(t, modeltest.Steps(modeltest.Call("desk__write", `{}`)), settings{agent: "ask: [desk]"})
		id := s.Do(t, question()).GetId()
		s.reload("ask: [desk]", "")
		require.Equal(t, []string{"SUCCEEDED", "AWAITING_APPROVAL"}, callStates(s.approve(id, "call_1")))
	})
	t.Run("while its call waits for the server", func(t *testing.T) {
		t.Parallel()
		s := start(t, reportResults(modeltest.Call("desk__write", `{}`)), settings{agent: "ask: [desk__read]"})
		s.desk.behind(failAll(404))
		id := s.Begin(t, question())
		s.awaitDelay(id, serverUnavailable, "")
		s.reload("desk__read", "desk")
		s.desk.behind(nil)
		require.Equal(t, []string{"AWAITING_APPROVAL"}, callStates(s.Wait(t, id)))
	})
}

func TestARunThatNoWorkerCanDoFailsWithTheCause(t *testing.T) {
	t.Parallel()
	// The cases run side by side, since each waits out the time that a reload may take.
	type waiting struct {
		*scene
		id string
	}
	cases := map[string]waiting{}
	for cause, change := range map[string][]string{
		"no longer gives the agent \"a\" that tool": {"['*']", "['*', '!desk__write']"},
		"has no agent \"a\"":                        {"{a:", "{b:"},
		"has no MCP server \"desk\"": {
			"desk: {", "other: {headers: {Other: place}, ", "desk__read", "other__read",
		},
		"no longer gives the tenant": {"\nagents:", "\ntenants: {default: {agents: [bare]}}\nagents:"},
	} {
		s, id := startWaiting(t)
		s.reload(change...)
		_, err := s.ResolveToolCall(t.Context(), approval(id, "call_1"))
		require.NoError(t, err)
		cases[cause] = waiting{s, id}
	}
	for cause, s := range cases {
		s.awaitDelay(s.id, runnelv1.DelayCause_DELAY_CAUSE_NO_WORKER, cause)
		run := s.Wait(t, s.id)
		require.Equal(t, runnelv1.EndReason_END_REASON_CONFIGURATION, run.GetEndReason())
		require.Contains(t, run.GetError(), cause)
		require.Empty(t, s.desk.calls("write"))
	}
}

func TestAWorkerLeavesARunToOneThatHasItsAgent(t *testing.T) {
	t.Parallel()
	store := redistest.Start(t).URL()
	s := start(t, writeAnywhere, settings{redis: store})
	for range 2 {
		apptest.Start(t, strings.Replace(s.yaml, "{a:", "{b:", 1), app.Options{Redis: store, Role: app.Worker})
	}
	s.Service = apptest.Start(t, s.yaml, app.Options{Redis: store, Role: app.API})
	for range 20 {
		require.Equal(t, []string{"SUCCEEDED"}, callStates(s.Do(t, question())))
	}
	require.EqualValues(t, 300, s.watchBatch(s.submit(300), nil).GetSucceededCount())
	require.Len(t, s.desk.calls("write"), 320)
}

func TestARunWaitsForTheReloadThatBringsItsAgent(t *testing.T) {
	t.Parallel()
	store := redistest.Start(t).URL()
	s := start(t, writeAnywhere, settings{redis: store})
	frontend := apptest.Start(t, strings.Replace(s.yaml, "{a:", "{b:", 1), app.Options{Redis: store, Role: app.API})
	id := frontend.Begin(t, &runnelv1.CreateRunRequest{Agent: "b", Input: "q"})
	s.awaitDelay(id, runnelv1.DelayCause_DELAY_CAUSE_NO_WORKER, `no agent "b"`)
	s.reload("{a:", "{b:")
	require.Equal(t, []string{"SUCCEEDED"}, callStates(s.Wait(t, id)))
}

func TestARunLetsAServerGoThatItsSuccessorWaitsFor(t *testing.T) {
	t.Parallel()
	asked, answer := make(chan struct{}, 2), make(chan struct{})
	s := start(t, func(ctx context.Context, c modeltest.Conversation) modeltest.Reply {
		asked <- struct{}{}
		<-answer
		return writeAnywhere(ctx, c)
	}, settings{servers: stdioDesk("env: {LOCK: " + filepath.Join(t.TempDir(), "lock") + ", MODE: first}")})
	id := s.Begin(t, question())
	<-asked
	s.reload("MODE: first", "MODE: second")
	close(answer)
	require.Equal(t, []string{"SUCCEEDED"}, callStates(s.Wait(t, id)))
}

func TestAReloadRescuesABatchThatWaits(t *testing.T) {
	t.Parallel()
	const items = 300
	held := func(batch *runnelv1.Batch) bool { return batch.GetDelayedCount() > 16 }
	t.Run("for a model", func(t *testing.T) {
		t.Parallel()
		s := start(t, func(_ context.Context, c modeltest.Conversation) modeltest.Reply {
			if c.Model == "m" {
				return overloaded
			}
			return modeltest.Say("done")
		}, settings{})
		id := s.submit(items)
		s.watchBatch(id, held)
		s.reload("p/m", "p/other")
		require.EqualValues(t, items, s.watchBatch(id, nil).GetSucceededCount())
	})
	t.Run("for a server", func(t *testing.T) {
		t.Parallel()
		s := start(t, modeltest.Steps(modeltest.Say("done")), settings{server: "lazy: true"})
		s.desk.behind(failAll(503))
		id := s.submit(items)
		s.watchBatch(id, held)
		s.reload("tools: ['*'], ", "")
		require.EqualValues(t, items, s.watchBatch(id, nil).GetSucceededCount())
	})
}

func TestARetryNeverDropsACallThatWasLeftOpen(t *testing.T) {
	t.Parallel()
	s := start(t, writeAnywhere, settings{server: "wait_timeout: 300ms"})
	s.desk.behind(failCalls(429, 1))
	id := s.Do(t, question()).GetId()

	s.reload("['*']", "['*', '!desk__write']")
	refused := s.retry(id)
	require.Contains(t, refused.GetError(), "no longer has that tool")
	s.reload(", '!desk__write'", "", "desk:", "table:")
	require.Equal(t, []string{"SUCCEEDED"}, callStates(s.retry(refused.GetId())))
	require.Len(t, s.desk.calls("write"), 1)
}
