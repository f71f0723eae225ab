package runs_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/runnel-dev/runnel/internal/testkit"
	"github.com/runnel-dev/runnel/internal/testkit/modeltest"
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
	call := s.onlyPending(inbox[0])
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
