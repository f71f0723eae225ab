package runs_test

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/app"
	"github.com/runnel-dev/runnel/internal/testkit"
	"github.com/runnel-dev/runnel/internal/testkit/apptest"
	"github.com/runnel-dev/runnel/internal/testkit/modeltest"
	"github.com/runnel-dev/runnel/internal/testkit/redistest"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// startBehindProxy starts a scene whose desk can be cut off.
func startBehindProxy(t *testing.T, script modeltest.Script, with settings) (*scene, *testkit.FaultProxy) {
	desk := startDesk(t)
	proxy := testkit.Proxy(t, strings.TrimPrefix(desk.URL, "http://"))
	with.servers = fmt.Sprintf("desk: {url: 'http://%s', %s}", proxy.Addr, with.server)
	s := start(t, script, with)
	s.desk = desk
	return s, proxy
}

// failCalls has a gateway answer so many calls with a status, and pass everything else on.
func failCalls(status, times int) func(*http.Request) int {
	var seen atomic.Int64
	return func(r *http.Request) int {
		if isCall(r) && seen.Add(1) <= int64(times) {
			return status
		}
		return 0
	}
}

// failures makes every call fail, and returns a channel that closes once so many more have.
func failures(d *desk, status int, count int64) <-chan struct{} {
	var seen atomic.Int64
	enough := make(chan struct{})
	d.behind(func(r *http.Request) int {
		if !isCall(r) {
			return 0
		}
		if seen.Add(1) == count {
			close(enough)
		}
		return status
	})
	return enough
}

func failAll(status int) func(*http.Request) int { return func(*http.Request) int { return status } }

func TestARunWaitsForItsServerBeforeItStarts(t *testing.T) {
	t.Parallel()
	s := start(t, reportResults(modeltest.Call("desk__write", `{}`)), settings{server: "lazy: true"})
	s.desk.behind(failAll(503))
	id := s.Begin(t, question())
	require.Equal(t, "desk", s.awaitDelay(id, serverUnavailable, "no healthy upstream").GetSubject())
	s.desk.behind(nil)
	require.Equal(t, []string{"SUCCEEDED"}, callStates(s.Wait(t, id)))
}

func TestACallThatDidNotRunIsSentLater(t *testing.T) {
	t.Parallel()
	for _, status := range []int{401, 403, 404, 408, 429} {
		t.Run(fmt.Sprint(status), func(t *testing.T) {
			t.Parallel()
			s := start(t, reportResults(modeltest.Call("desk__write", `{}`)), settings{})
			s.desk.behind(failCalls(status, 3))
			run := s.Do(t, question())
			require.Equal(t, []string{"SUCCEEDED"}, callStates(run))
			require.Len(t, s.desk.calls("write"), 1)
		})
	}
}

func TestAServersRefusalOfOneCallGoesToTheModel(t *testing.T) {
	t.Parallel()
	s := start(t, reportResults(modeltest.Call("desk__write", `{}`)), settings{})
	s.desk.behind(failCalls(413, 1000))
	require.Contains(t, s.Do(t, question()).GetOutput(), "The call was not made")
}

func TestAReadOutlastsAGatewaysErrors(t *testing.T) {
	t.Parallel()
	s := start(t, reportResults(modeltest.Call("desk__read", `{"a":1}`)), settings{})
	s.desk.behind(failCalls(503, 4))
	require.Equal(t, `{"a":1}`, s.Do(t, question()).GetOutput())
}

func TestAWriteThatTheServerAnswersWithALimitIsNotRepeated(t *testing.T) {
	t.Parallel()
	s := start(t, callsItsInput, settings{})
	s.desk.limitResults(1)
	require.Contains(t, s.Do(t, &runnelv1.CreateRunRequest{Agent: "a", Input: "write"}).GetOutput(), "upstream limit")
	require.Len(t, s.desk.calls("write"), 1)
	s.desk.limitResults(1)
	require.Equal(t, "{}", s.Do(t, &runnelv1.CreateRunRequest{Agent: "a", Input: "read"}).GetOutput())
}

func TestAnOutageOfCallsAloneDoesNotUseUpABatch(t *testing.T) {
	t.Parallel()
	for tool, status := range map[string]int{"write": 503, "read": 500} {
		t.Run(tool, func(t *testing.T) {
			t.Parallel()
			const items = 1000
			s := start(t, reportResults(modeltest.Call("desk__"+tool, `{}`)), settings{})
			s.desk.behind(failCalls(status, 1<<30))
			id := s.submit(items)
			s.watchBatch(id, func(batch *runnelv1.Batch) bool { return batch.GetDelayedCount() > 16 })
			<-failures(s.desk, status, 4) // the probes
			s.desk.behind(nil)
			ended := s.watchBatch(id, nil)
			require.EqualValues(t, items, ended.GetSucceededCount())
			require.EqualValues(t, items, int(ended.GetUnknownOutcomeCount())+len(s.desk.calls(tool)))
			require.Less(t, int(ended.GetUnknownOutcomeCount()), map[string]int{"write": items / 3, "read": 1}[tool])
		})
	}
}

func TestARunDoesNotBounceBetweenWorkersThatEachLackAServer(t *testing.T) {
	t.Parallel()
	store, dead := redistest.Start(t).URL(), startDesk(t)
	dead.behind(failAll(503))
	s := start(t, writeAnywhere, settings{
		servers: "one: {url: DESK}, two: {url: " + dead.URL + "}",
		agent:   "patience: 5s",
		redis:   store,
	})
	apptest.Start(t, strings.NewReplacer("one:", "two:", "two:", "one:").Replace(s.yaml),
		app.Options{Redis: store, Role: app.Worker})
	require.Equal(t, runnelv1.EndReason_END_REASON_SERVER_UNAVAILABLE, s.Do(t, question()).GetEndReason())
}

func TestNoFurtherWriteIsSentIntoAnOutage(t *testing.T) {
	t.Parallel()
	s := start(t, reportResults(modeltest.Call("desk__write", `{}`)), settings{})
	s.desk.behind(failAll(503))
	require.Equal(t, []string{"UNKNOWN"}, callStates(s.Do(t, question())),
		"a gateway can say 503 after the tool has run")
	id := s.Begin(t, question())
	s.awaitDelay(id, serverUnavailable, "503")
	s.desk.behind(nil)
	require.Equal(t, []string{"SUCCEEDED"}, callStates(s.Wait(t, id)))
}

func TestAnApprovedCallOutlastsItsServerAndItsWorker(t *testing.T) {
	t.Parallel()
	store := redistest.Start(t).URL()
	s := start(t, reportResults(modeltest.Call("desk__write", `{}`)), settings{agent: "ask: [desk]", redis: store})
	id := s.Do(t, question()).GetId()
	s.desk.behind(failAll(404))
	_, err := s.ResolveToolCall(t.Context(), approval(id, "call_1"))
	require.NoError(t, err)
	s.awaitDelay(id, serverUnavailable, "404")
	require.Equal(t, []string{"REQUESTED"}, callStates(s.get(id)))
	require.NoError(t, s.Stop(t.Context()))

	s.desk.behind(nil)
	other := apptest.Start(t, s.yaml, app.Options{Redis: store})
	require.Equal(t, []string{"SUCCEEDED"}, callStates(other.Wait(t, id)))
	require.Len(t, s.desk.calls("write"), 1)
}

func TestARunFailsWhenItsWaitIsOverAndItsRetrySendsTheCall(t *testing.T) {
	t.Parallel()
	for name, with := range map[string]settings{
		"wait_timeout": {server: "wait_timeout: 300ms"},
		"patience":     {agent: "patience: 300ms"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := start(t, reportResults(modeltest.Call("desk__write", `{}`)), with)
			s.desk.behind(failCalls(429, 1))
			failed := s.Do(t, question())
			require.Equal(t, runnelv1.EndReason_END_REASON_SERVER_UNAVAILABLE, failed.GetEndReason())
			require.Contains(t, failed.GetError(), "429")
			require.Equal(t, []string{"CANCELLED"}, callStates(failed))
			require.Len(t, s.model.Requests(), 1, "the model hears nothing of it")

			require.Equal(t, []string{"SUCCEEDED"}, callStates(s.retry(failed.GetId())))
			require.Len(t, s.desk.calls("write"), 1)
		})
	}
}

func TestARunDoesWithoutAnOptionalServerThatStaysDown(t *testing.T) {
	t.Parallel()
	s := start(t, reportResults(modeltest.Call("desk__write", `{}`)), settings{
		server: "optional: true, wait_timeout: 300ms",
	})
	s.desk.behind(failAll(404))
	run := s.Do(t, question())
	require.Contains(t, run.GetOutput(), "The call was not made")
	require.Len(t, s.notices(run.GetId(), runnelv1.NoticeKind_NOTICE_KIND_SERVER_OMITTED), 1)
}

func TestACallThatLacksItsUserFailsTheRun(t *testing.T) {
	t.Parallel()
	s := start(t, reportResults(modeltest.Call("desk__write", `{}`)), settings{server: "inject: {op: '${user}'}"})
	run := s.Do(t, question())
	require.Equal(t, runnelv1.EndReason_END_REASON_CONFIGURATION, run.GetEndReason())
	require.Contains(t, run.GetError(), "the caller names none")
}

func TestARunMovesToAWorkerThatReachesItsServer(t *testing.T) {
	t.Parallel()
	store := redistest.Start(t).URL()
	s, proxy := startBehindProxy(t, reportResults(modeltest.Call("desk__write", `{}`)),
		settings{server: "lazy: true", redis: store})
	proxy.Refuse(true)
	id := s.Begin(t, question())
	s.awaitDelay(id, serverUnavailable, "")
	direct := strings.NewReplacer("http://"+proxy.Addr, s.desk.URL, "lazy: true", "").Replace(s.yaml)
	apptest.Start(t, direct, app.Options{Redis: store, Role: app.Worker})
	require.Equal(t, []string{"SUCCEEDED"}, callStates(s.Wait(t, id)))
}

// holdTurn starts a run that keeps a stdio desk's write turn until the returned function is called.
func holdTurn(s *scene) (release func()) {
	pipe := filepath.Join(s.t.TempDir(), "pipe")
	require.NoError(s.t, syscall.Mkfifo(pipe, 0o600))
	s.Begin(s.t, &runnelv1.CreateRunRequest{Agent: "a", Input: pipe})
	writer, err := os.OpenFile(pipe, os.O_WRONLY, 0) // it returns once the tool reads
	require.NoError(s.t, err)
	s.t.Cleanup(func() { _ = writer.Close() })
	return func() { _ = writer.Close() }
}

// drainOrWrite drains the pipe that its input names, or else writes its input.
func drainOrWrite(ctx context.Context, c modeltest.Conversation) modeltest.Reply {
	if filepath.IsAbs(c.Input()) {
		return reportResults(modeltest.Call("desk__drain", fmt.Sprintf(`{"pipe":%q}`, c.Input())))(ctx, c)
	}
	return reportResults(modeltest.Call("desk__write", fmt.Sprintf(`{"op":%q}`, c.Input())))(ctx, c)
}

func TestEveryItemGetsTheWriteLockAndInteractiveRunsGoFirst(t *testing.T) {
	t.Parallel()
	const items = 1000
	s := start(t, drainOrWrite, settings{servers: stdioDesk("env: {TEST: turns}")})
	release := holdTurn(s)
	batch := s.submit(items)
	held := s.watchBatch(batch, func(batch *runnelv1.Batch) bool { return batch.GetDelayedCount() > 100 })
	require.Equal(t, serverBusy, held.GetDelay().GetCause())
	id := s.Begin(t, question())
	s.awaitDelay(id, serverBusy, "")
	require.Less(t, len(s.model.Requests()), items/2, "items went on starting although none could go on")

	release()
	require.Equal(t, []string{"SUCCEEDED"}, callStates(s.Wait(t, id)))
	require.EqualValues(t, items, s.watchBatch(batch, nil).GetSucceededCount())
	var results []string
	for _, request := range s.model.Requests() {
		if len(request.Results()) > 0 && request.Last().Text != "drained" {
			require.JSONEq(t, fmt.Sprintf(`{"op":%q}`, request.Input()), request.Last().Text)
			results = append(results, request.Input())
		}
	}
	require.Len(t, results, items+1)
	require.Contains(t, results[:50], "question")
}

func TestAnExplicitWaitTimeoutBoundsTheWaitForTheWriteLock(t *testing.T) {
	t.Parallel()
	s := start(t, drainOrWrite, settings{servers: stdioDesk("env: {TEST: timeout}, wait_timeout: 2s")})
	holdTurn(s)
	run := s.Do(t, question())
	require.Equal(t, runnelv1.EndReason_END_REASON_SERVER_UNAVAILABLE, run.GetEndReason())
	require.Contains(t, run.GetError(), "other writes have the write lock")
}

func TestArgumentsThatBreakTheSchemaGoBackToTheModel(t *testing.T) {
	t.Parallel()
	calls := modeltest.Call("desk__schedule", `{"due":"next Tuesday"}`).Call("book", `{"seat":12}`)
	s := start(t, reportResults(calls), settings{
		agent:  "ask: [desk]",
		server: "tools: {schedule: {operation_id_argument: key}}",
	})
	request := question()
	request.CallerTools = []*runnelv1.CallerTool{{
		Name:            "book",
		InputSchemaJson: `{"type":"object","properties":{"seat":{"type":"string"}}}`,
	}}
	run := s.Do(t, request)
	require.Equal(t, []string{"FAILED", "FAILED"}, callStates(run))
	require.Regexp(t, `(?s)'/due'.*date.*\|.*'/seat'.*want string`, run.GetOutput())

	s = start(t, reportResults(modeltest.Call("desk__schedule", `{"due":"2030-01-02","KEY":"replaced"}`)), settings{
		server: "tools: {schedule: {operation_id_argument: key}}",
	})
	require.Equal(t, []string{"SUCCEEDED"}, callStates(s.Do(t, question())),
		"a hidden argument is neither demanded nor refused")
}
