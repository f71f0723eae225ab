package runs_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/runnel-dev/runnel/internal/app"
	"github.com/runnel-dev/runnel/internal/testkit"
	"github.com/runnel-dev/runnel/internal/testkit/apptest"
	"github.com/runnel-dev/runnel/internal/testkit/modeltest"
	"github.com/runnel-dev/runnel/internal/testkit/redistest"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

var writeBesideBlock = modeltest.Call("desk__write", `{}`).Call("desk__block", `{}`)

func (s *scene) inbox() []*runnelv1.Run {
	return s.list(&runnelv1.ListRunsRequest{AwaitingAnswer: true, IncludeDescendants: true})
}

// awaitPending returns the time of a run's first tool_call_pending.
func (s *scene) awaitPending(id string) time.Time {
	events := s.Events(s.t, id, func(e *runnelv1.Event) bool { return e.GetToolCallPending() != nil })
	return events[len(events)-1].GetTime().AsTime()
}

func TestACallBesideARunningOneIsListedWithItsDeadline(t *testing.T) {
	t.Parallel()
	s := start(t, reportResults(writeBesideBlock), settings{agent: "ask: [desk__write], timeout: 1h, ask_timeout: 2h"})
	begin := func() (id string, pendingSince time.Time) {
		id = s.Begin(t, question())
		<-s.desk.arrived
		return id, s.awaitPending(id)
	}
	answered, _ := begin()
	cancelled, _ := begin()
	left, since := begin()
	require.Len(t, s.inbox(), 3)
	require.Empty(t, s.list(&runnelv1.ListRunsRequest{AwaitingAnswer: true, Agent: "bare"}))
	require.Empty(t, s.list(&runnelv1.ListRunsRequest{AwaitingAnswer: true, State: runWaiting}))

	_, err := s.ResolveToolCall(t.Context(), approval(answered, "call_1"))
	require.NoError(t, err)
	_, err = s.CancelRun(t.Context(), &runnelv1.CancelRunRequest{RunId: cancelled})
	require.NoError(t, err)
	inbox := s.inbox()
	require.Len(t, inbox, 1)
	require.Equal(t, runnelv1.RunState_RUN_STATE_RUNNING, inbox[0].GetState())
	require.Equal(t, []string{"AWAITING_APPROVAL"}, callStates(inbox[0]))
	started := s.Events(t, left, func(e *runnelv1.Event) bool { return e.GetRunStarted() != nil })[1].GetTime()
	requireDeadline := func(want time.Time) {
		t.Helper()
		require.Equal(t, want, s.inbox()[0].GetToolCalls()[0].GetAnswerDeadline().AsTime())
		require.Equal(t, want, s.get(left).GetToolCalls()[0].GetAnswerDeadline().AsTime())
	}
	requireDeadline(started.AsTime().Add(time.Hour))

	close(s.desk.release)
	s.Wait(t, left)
	requireDeadline(since.Add(2 * time.Hour)) // the run's clock stands still now
	require.Nil(t, s.approve(left, "call_1").GetToolCalls()[0].GetAnswerDeadline())
	require.Empty(t, s.inbox())
}

func TestADescendantsCallIsListedOnceWithTheEarliestDeadline(t *testing.T) {
	t.Parallel()
	s := startTree(t, byAgent{
		"a":    reportResults(delegating("leaf", "work").Call("desk__block", `{}`)),
		"leaf": reportResults(modeltest.Call("desk__write", `{}`)),
	}, tree{a: "timeout: 5h, ask_timeout: 3h", leaf: "ask: [desk__write], ask_timeout: 2h"})
	root := s.Begin(t, question())
	s.awaitPending(root)
	inbox := s.inbox()
	require.Len(t, inbox, 1)
	require.Equal(t, root, inbox[0].GetId())
	require.Equal(t, runnelv1.RunState_RUN_STATE_RUNNING, inbox[0].GetState())
	require.Len(t, inbox[0].GetToolCalls(), 1)
	call := inbox[0].GetToolCalls()[0]
	require.Equal(t, s.awaitPending(call.GetPath()[0].GetRunId()).Add(2*time.Hour), call.GetAnswerDeadline().AsTime())

	_, err := s.ResolveToolCall(t.Context(), approval(root, call.GetId()))
	require.NoError(t, err)
	require.Empty(t, s.inbox())
	close(s.desk.release)
}

func TestABatchsDeadlineLimitsItsItemsAnswers(t *testing.T) {
	t.Parallel()
	s := start(t, reportResults(modeltest.Call("desk__write", `{}`)), settings{agent: "ask: [desk__write]"})
	upload, err := s.CreateBatch(t.Context())
	require.NoError(t, err)
	run := &runnelv1.CreateRunRequest{Agent: "a", OnAsk: runnelv1.AskPolicy_ASK_POLICY_WAIT}
	require.NoError(t, upload.Send(&runnelv1.CreateBatchRequest{
		Spec:  &runnelv1.BatchSpec{Run: run, Deadline: durationpb.New(24 * time.Hour)},
		Items: []*runnelv1.BatchItem{{Input: "row"}},
	}))
	batch, err := upload.CloseAndRecv()
	require.NoError(t, err)
	testkit.Eventually(t, "the item asks", func() bool { return len(s.inbox()) == 1 })
	item := s.Wait(t, s.inbox()[0].GetId())
	for _, shown := range []*runnelv1.Run{item, s.inbox()[0]} {
		deadline := shown.GetToolCalls()[0].GetAnswerDeadline().AsTime()
		require.WithinDuration(t, batch.GetCreateTime().AsTime().Add(24*time.Hour), deadline, time.Hour)
	}
}

func TestAListHasTheCallsThatAWaitLeavesOut(t *testing.T) {
	t.Parallel()
	large := `{"note":"` + strings.Repeat("x", 40<<10) + `"}`
	calls := modeltest.Call("desk__write", large).Call("desk__write", large).Call("desk__write", large)
	s := startTree(t, byAgent{"a": reportResults(delegating("leaf", "work")), "leaf": reportResults(calls)},
		tree{leaf: "ask: [desk__write]"})
	root := s.Begin(t, question())
	testkit.Eventually(t, "the root waits for every call", func() bool {
		run := s.get(root)
		return run.GetState() == runWaiting && len(pendingCalls(run)) == 3
	})
	require.Len(t, s.inbox()[0].GetToolCalls(), 3)
}

func TestAListShowsAClaimThatIsNewerThanTheWait(t *testing.T) {
	t.Parallel()
	s := start(t, reportResults(modeltest.Call("lookup", `{}`)), settings{})
	request := question()
	request.CallerTools = []*runnelv1.CallerTool{{Name: "lookup"}}
	id := s.Do(t, request).GetId()
	require.False(t, s.inbox()[0].GetToolCalls()[0].GetClaimed())
	require.NoError(t, s.claim(id, "call_1", "mine", time.Minute))
	require.True(t, s.inbox()[0].GetToolCalls()[0].GetClaimed())
}

func TestTreesAreShownTrulyWhileNoWorkerRuns(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t).URL()
	thinking := make(chan struct{})
	s := startTree(t, byAgent{
		"a": func(_ context.Context, c modeltest.Conversation) modeltest.Reply {
			return delegating("leaf", c.Input())
		},
		"leaf": func(ctx context.Context, c modeltest.Conversation) modeltest.Reply {
			if c.Input() == "think" {
				close(thinking)
				<-ctx.Done()
			}
			return modeltest.Call("desk__write", `{}`)
		},
	}, tree{leaf: "ask: [desk__write]", redis: redis})
	asking := s.Do(t, inSession("write"))
	call := s.onlyPending(asking)
	parent := s.Begin(t, &runnelv1.CreateRunRequest{Agent: "a", Input: "think"})
	<-thinking
	require.Equal(t, runnelv1.RunState_RUN_STATE_RUNNING, s.get(parent).GetState())
	now, cancel := context.WithCancel(t.Context())
	cancel()
	_ = s.Stop(now) // it reports the runs that it has not waited for
	s.Service = apptest.Start(t, s.yaml, app.Options{Redis: redis, Role: app.API})

	queued := &runnelv1.ListRunsRequest{State: runnelv1.RunState_RUN_STATE_QUEUED}
	testkit.Eventually(t, "the parent is queued", func() bool { return len(s.list(queued)) == 1 })
	require.Equal(t, queued.GetState(), s.get(parent).GetState())
	require.Empty(t, s.list(&runnelv1.ListRunsRequest{State: runnelv1.RunState_RUN_STATE_RUNNING}))

	require.Equal(t, asking.GetId(), s.Begin(t, steering("Stop.")))
	for runID, callID := range map[string]string{asking.GetId(): call.GetId(), call.GetPath()[0].GetRunId(): "call_1"} {
		_, err := s.ResolveToolCall(t.Context(), approval(runID, callID))
		require.ErrorContains(t, err, "a later message of the user has denied it", callID)
	}
}
