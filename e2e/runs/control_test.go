package runs_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/runnel-dev/runnel/internal/app"
	"github.com/runnel-dev/runnel/internal/testkit/apptest"
	"github.com/runnel-dev/runnel/internal/testkit/modeltest"
	"github.com/runnel-dev/runnel/internal/testkit/redistest"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// obeys does what the input says: "stall" writes a word and waits, "block" and "write" call those
// tools, and anything else is answered with all the inputs that the model was given.
func obeys(stalled, abandoned chan struct{}) modeltest.Script {
	return func(ctx context.Context, c modeltest.Conversation) modeltest.Reply {
		words := strings.Fields(c.Input()) // an unanswered message is merged with the next
		switch order := words[len(words)-1]; {
		case order == "stall":
			reply := modeltest.Say("partial", " never")
			reply.After = func(i int) {
				if i == 0 {
					stalled <- struct{}{}
					<-ctx.Done()
					abandoned <- struct{}{}
				}
			}
			return reply
		case len(c.Results()) == 0 && (order == "block" || order == "write"):
			return modeltest.Call("desk__"+order, `{}`)
		}
		var seen []string
		for _, message := range c.Messages {
			seen = append(seen, strings.Split(message.Text, ":")[0])
		}
		return modeltest.Say(strings.Join(seen, "|"))
	}
}

func TestCancellingInAnyStateLeavesTheSessionUsable(t *testing.T) {
	onEveryProvider(t, func(t *testing.T, kind string) {
		stalled, abandoned := make(chan struct{}, 1), make(chan struct{}, 1)
		s := start(t, obeys(stalled, abandoned), settings{kind: kind, agent: "ask: [desk__write]"})
		cancel := func(id string) *runnelv1.Run {
			_, err := s.CancelRun(t.Context(), &runnelv1.CancelRunRequest{RunId: id})
			require.NoError(t, err)
			s.Events(t, id, nil)
			run := s.Wait(t, id)
			require.Equal(t, runnelv1.RunState_RUN_STATE_CANCELLED, run.GetState())
			return run
		}

		streaming := s.Begin(t, inSession("stall"))
		<-stalled
		cancel(s.Begin(t, inSession("queued")))
		cancel(streaming)
		<-abandoned

		calling := s.Begin(t, inSession("block"))
		<-s.desk.arrived
		require.Equal(t, []string{"UNKNOWN"}, callStates(cancel(calling)))
		<-s.desk.gaveUp

		require.Equal(t, []string{"CANCELLED"}, callStates(cancel(s.Do(t, inSession("write")).GetId())))

		run := s.Do(t, inSession("hi"))
		require.Equal(t, runnelv1.RunState_RUN_STATE_SUCCEEDED, run.GetState(), run.GetError())
		body := string(s.model.Requests()[3].Body)
		require.Regexp(t, `stall.*block.*outcome is unknown.*write.*was not made.*hi`, body)
		require.NotRegexp(t, `partial|queued`, body)

		unchanged, err := s.CancelRun(t.Context(), &runnelv1.CancelRunRequest{RunId: run.GetId()})
		require.NoError(t, err)
		require.Equal(t, runnelv1.RunState_RUN_STATE_SUCCEEDED, unchanged.GetState())
	})
}

func TestAnInterruptKeepsWhatTheUserSaid(t *testing.T) {
	t.Parallel()
	stalled := make(chan struct{}, 1)
	s := start(t, obeys(stalled, make(chan struct{}, 1)), settings{})
	first := s.Begin(t, inSession("stall"))
	<-stalled
	s.Begin(t, inSession("and this"))
	request := inSession("no, wait")
	request.OnBusy = runnelv1.BusyPolicy_BUSY_POLICY_REJECT
	_, err := s.CreateRun(t.Context(), request)
	require.Equal(t, codes.Aborted, status.Code(err))

	request.OnBusy = runnelv1.BusyPolicy_BUSY_POLICY_INTERRUPT
	require.Regexp(t, `(?s)stall.*and this.*no, wait`, s.Do(t, request).GetOutput())
	require.Equal(t, runnelv1.EndReason_END_REASON_INTERRUPTED, s.Wait(t, first).GetEndReason())
}

func TestARunsTimeout(t *testing.T) {
	t.Parallel()
	s := start(t, obeys(make(chan struct{}, 1), make(chan struct{}, 1)), settings{})
	request := inSession("stall")
	request.Timeout = durationpb.New(100 * time.Millisecond)
	require.Equal(t, "the run took longer than its timeout of 100ms", s.Do(t, request).GetError())
}

func TestApproval(t *testing.T) {
	t.Parallel()
	s := start(t,
		reportResults(modeltest.Call("desk__write", `{"n":1}`).Call("desk__block", `{}`).Call("desk__write",
			`{"n":2}`).Call("mine", `{}`)),
		settings{agent: "ask: [desk__write]"})
	request := question()
	request.CallerTools = []*runnelv1.CallerTool{{Name: "mine"}}
	id := s.Begin(t, request)
	resolve := func(answer *runnelv1.ResolveToolCallRequest) codes.Code {
		_, err := s.ResolveToolCall(t.Context(), answer)
		return status.Code(err)
	}

	// An answer takes effect while a sibling is still running.
	<-s.desk.arrived
	require.Equal(t, codes.OK, resolve(approval(id, "call_1")))
	s.Events(t, id, func(e *runnelv1.Event) bool { return e.GetToolCallFinished() != nil })
	close(s.desk.release)
	require.Equal(t, []string{"SUCCEEDED", "SUCCEEDED", "AWAITING_APPROVAL", "AWAITING_RESULT"},
		callStates(s.Wait(t, id)))
	require.Eventually(t, func() bool {
		workers, err := s.ListWorkers(t.Context(), &runnelv1.ListWorkersRequest{})
		return err == nil && workers.GetWorkers()[0].GetRunningCount() == 0
	}, time.Minute, 5*time.Millisecond, "a waiting run holds no worker")

	deny := &runnelv1.ResolveToolCallRequest{
		RunId:  id,
		CallId: "call_3",
		Answer: &runnelv1.ResolveToolCallRequest_Deny_{
			Deny: &runnelv1.ResolveToolCallRequest_Deny{Reason: "once is enough"},
		},
	}
	require.Equal(t, codes.OK, resolve(deny))
	require.Equal(t, codes.FailedPrecondition, resolve(approval(id, "call_3")))
	require.Equal(t, codes.FailedPrecondition, resolve(approval(id, "call_2")))
	require.Equal(t, codes.NotFound, resolve(approval(id, "call_9")))
	require.Equal(t, runnelv1.RunState_RUN_STATE_WAITING, s.Wait(t, id).GetState())
	long := strings.Repeat("mine ", 5000)
	require.Equal(t, codes.OK, resolve(result(id, "call_4", long)))

	run := s.Wait(t, id)
	require.Equal(t, `{"n":1}|released |The call was denied: once is enough.|`+long,
		strings.Replace(run.GetOutput(), "Error: ", "", 1))
	require.Equal(t, "local", run.GetToolCalls()[0].GetResolvedBy())
	require.Equal(t, codes.OK, resolve(approval(id, "call_1")))
	require.Equal(t, codes.OK, resolve(result(id, "call_4", long)))
	require.Equal(t, codes.FailedPrecondition, resolve(result(id, "call_4", "other")))
	require.Len(t, s.desk.calls("write"), 1)
	require.Len(t, s.desk.calls("block"), 1)
	require.Len(t, s.model.Requests(), 2)
}

func TestUnattendedRunsAreDenied(t *testing.T) {
	t.Parallel()
	for setting, want := range map[string]string{
		"on_ask: deny":      "no one is there",
		"ask_timeout: 50ms": "no answer came within 50ms",
	} {
		s := start(t, reportResults(modeltest.Call("desk__write", `{}`)), settings{agent: "ask: [desk], " + setting})
		events := s.Events(t, s.Begin(t, question()), nil)
		require.Contains(t, events[len(events)-1].GetRunFinished().GetOutput(), want)
		require.Empty(t, s.desk.calls("write"))
	}
}

func TestAnAskTimeoutDoesNotWaitForASibling(t *testing.T) {
	t.Parallel()
	s := start(t, reportResults(modeltest.Call("desk__block", `{}`).Call("desk__write", `{}`)), settings{
		agent: "ask: [desk__write], ask_timeout: 50ms",
	})
	events := s.Events(t, s.Begin(t, question()), func(e *runnelv1.Event) bool {
		return e.GetToolCallFinished() != nil
	})
	require.Equal(t, runnelv1.ToolCallState_TOOL_CALL_STATE_DENIED,
		events[len(events)-1].GetToolCallFinished().GetState())
}

func TestAResumedRunNeedsOnlyTheServersThatItCalls(t *testing.T) {
	t.Parallel()
	store := redistest.Start(t).URL()
	s := start(t, reportResults(modeltest.Call("mine", `{}`)), settings{redis: store, server: "wait_timeout: 100ms"})
	request := question()
	request.CallerTools = []*runnelv1.CallerTool{{Name: "mine"}}
	id := s.Do(t, request).GetId()
	require.NoError(t, s.Stop(t.Context()))

	other := apptest.Start(t, strings.Replace(s.yaml, fmt.Sprintf("url: %q", s.desk.URL), "command: 'false'", 1),
		app.Options{Redis: store})
	_, err := other.ResolveToolCall(t.Context(), result(id, "call_1", "42"))
	require.NoError(t, err)
	require.Equal(t, "42", other.Wait(t, id).GetOutput())
}

func TestAFinishedRunTakesAtMostThreeKiB(t *testing.T) {
	t.Parallel()
	words := make([]string, 64)
	for i := range words {
		words[i] = fmt.Sprintf("w%d ", i)
	}
	store := redistest.Start(t)
	s := start(t, modeltest.Steps( // the benchmark's task, in size
		modeltest.Call("desk__read", `{"ticket_id":"T-100","order_id":"O-100"}`),
		modeltest.Call("desk__read", `{"order_id":"O-100","status":"shipped","delivery":"tomorrow"}`),
		modeltest.Say(words...),
	), settings{redis: store.URL(), server: "protocol: '2025-11-25'"})
	const runs = 100
	for range runs {
		s.Do(t, &runnelv1.CreateRunRequest{Agent: "a", Input: "When will the order on ticket T-100 arrive?"})
	}
	const keyOverhead = 64 // the database's own entry, which MEMORY USAGE leaves out
	client, size := store.Client(), int64(0)
	for _, key := range client.Keys(t.Context(), "*").Val() {
		size += client.MemoryUsage(t.Context(), key, 0).Val() + keyOverhead
	}
	require.Less(t, size/runs, int64(3<<10))
	require.Greater(t, size/runs, int64(1<<10))
}

func TestDrainingLetsCallsFinishAndHandsRunsOver(t *testing.T) {
	t.Parallel()
	store, stalled, abandoned := redistest.Start(t).URL(), make(chan struct{}, 2), make(chan struct{}, 2)
	s := start(t, obeys(stalled, abandoned), settings{redis: store})
	calling := s.Begin(t, &runnelv1.CreateRunRequest{Agent: "a", Input: "block"})
	streaming := s.Begin(t, &runnelv1.CreateRunRequest{Agent: "a", Input: "stall"})
	<-s.desk.arrived
	s.Events(t, streaming, func(e *runnelv1.Event) bool { return e.GetTextDelta() != nil })
	other := apptest.Start(t, s.yaml, app.Options{Redis: store})

	stopped := make(chan error)
	go func() { stopped <- s.Stop(t.Context()) }()
	other.Events(t, streaming, func(e *runnelv1.Event) bool { return e.GetTurnVoided() != nil })
	<-stalled
	<-stalled // the other worker has it, while the first still waits for its tool
	close(s.desk.release)
	require.NoError(t, <-stopped)
	require.Equal(t, []string{"SUCCEEDED"}, callStates(other.Wait(t, calling)))
	require.Len(t, s.desk.calls("block"), 1)
}

func TestATasksTimeoutLeadsToItsRetryAndThenToOnFailure(t *testing.T) {
	t.Parallel()
	file := filepath.Join(t.TempDir(), "chain.json")
	require.NoError(t, os.WriteFile(file, []byte(`{"id": "c", "tasks": [
		{"id": "slow", "handler": "tools", "tools": {"name": "desk", "tool_name": "block"}, "timeout": "1s",
		 "retry_on_failure": 1,
		 "transition": {"on_failure": "sorry", "branches": [{"operator": "default", "goto": "end"}]}},
		{"id": "sorry", "handler": "noop", "prompt_template": "{{.last_error}}", "transition": {"branches": []}}]}`),
		0o600))
	s := start(t, modeltest.Steps(modeltest.Say("unused")), settings{agent: fmt.Sprintf("chain: %q", file)})
	run := s.Do(t, question())
	require.Contains(t, run.GetOutput(), "outcome is unknown", run.GetError())
	require.Contains(t, s.notices(run.GetId(), runnelv1.NoticeKind_NOTICE_KIND_TASK_FAILED)[0].GetMessage(),
		"timeout of 1s")
	require.Len(t, s.desk.calls("block"), 1)
}

func TestARunIsRunningAgainOnceATaskTimesOutWhileItsServerAsks(t *testing.T) {
	t.Parallel()
	const chain = `{"id": "c", "tasks": [
		{"id": "ask", "handler": "tools", "tools": {"name": "desk", "tool_name": "ask"}, "timeout": "2s",
		 "transition": {"on_failure": "chat", "branches": [{"operator": "default", "goto": "end"}]}},
		{"id": "chat", "handler": "chat_completion",
		 "transition": {"branches": [{"operator": "default", "goto": "end"}]}}]}`
	file := filepath.Join(t.TempDir(), "chain.json")
	require.NoError(t, os.WriteFile(file, []byte(chain), 0o600))
	s := start(t, func(ctx context.Context, _ modeltest.Conversation) modeltest.Reply {
		<-ctx.Done()
		return modeltest.Say("too late")
	}, settings{servers: stdioDesk("protocol: '2025-11-25'"), agent: fmt.Sprintf("chain: %q", file)})

	id := s.Begin(t, question())
	s.Events(t, id, func(e *runnelv1.Event) bool {
		return e.GetNotice().GetKind() == runnelv1.NoticeKind_NOTICE_KIND_TASK_FAILED
	})
	run, err := s.GetRun(t.Context(), &runnelv1.GetRunRequest{RunId: id})
	require.NoError(t, err)
	require.Equal(t, runnelv1.RunState_RUN_STATE_RUNNING, run.GetState())
}
