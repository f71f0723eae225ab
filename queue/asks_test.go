package queue_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	storev1 "github.com/runnel-dev/runnel/proto/runnel/store/v1"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
	"github.com/runnel-dev/runnel/queue"
)

func asking(callID string) *storev1.Entry {
	pending := &runnelv1.ToolCallPending{Call: &runnelv1.ToolCall{Id: callID}}
	return &storev1.Entry{Event: &runnelv1.Event{Kind: &runnelv1.Event_ToolCallPending{ToolCallPending: pending}}}
}

func TestAsksAndStatesStayTrueWhenTheLastWorkerDies(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s *fixture) {
		q := s.process()
		dying := s.process()
		_, claims := consume(dying, 2)
		list := func(filter queue.Filter) []string {
			ids, _, err := q.List(t.Context(), "default", filter, "", 10)
			require.NoError(t, err)
			return ids
		}
		awaiting := queue.Filter{Awaiting: true}

		ended := claimFor(t, q, claims, "ann")
		commit(t, ended, asking("call_1"))
		require.Equal(t, []string{ended.RunID}, list(awaiting))
		ended.Finish(ending(failed), nil, false)
		require.NoError(t, ended.Sync())
		require.Empty(t, list(awaiting))

		claim := claimFor(t, q, claims, "ann")
		id := claim.RunID
		commit(t, claim, asking("call_1"), asking("call_2.call_1"))
		require.NoError(t, dying.Close())
		awaitState(t, q, id, runnelv1.RunState_RUN_STATE_QUEUED)
		require.Equal(t, []string{id}, list(queue.Filter{State: runnelv1.RunState_RUN_STATE_QUEUED}))
		require.Empty(t, list(queue.Filter{State: runnelv1.RunState_RUN_STATE_RUNNING}))

		for _, key := range []string{"call_1/0", "call_2.call_1/0/claim", "call_2.call_1/0"} {
			require.Equal(t, []string{id}, list(awaiting), "before %s", key)
			_, err := q.Signal(t.Context(), "default", id, key, "answer")
			require.NoError(t, err)
		}
		require.Empty(t, list(awaiting))
	})
}

func TestOnlyADeadWorkersRunCanBeEndedInItsPlace(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s *fixture) {
		q := s.process()
		dying := s.process()
		_, claims := consume(dying, 1)
		claim := claimFor(t, q, claims, "ann")
		commit(t, claim, asking("call_1"))
		end := func() error {
			log, err := q.Read(t.Context(), "", claim.RunID, 0)
			require.NoError(t, err)
			return q.End(t.Context(), claim.RunID, int64(len(log.Entries)), ending(failed), nil)
		}
		require.ErrorIs(t, end(), queue.ErrLost)
		require.NoError(t, dying.Close())
		awaitState(t, q, claim.RunID, runnelv1.RunState_RUN_STATE_QUEUED)
		require.NoError(t, end())
		awaitState(t, q, claim.RunID, runnelv1.RunState_RUN_STATE_FAILED)
	})
}

func TestABatchHasNothingRunningOnceItsLastWorkerHasDied(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s *fixture) {
		q := s.process()
		dying := s.process()
		id, _ := submit(t, q, &runnelv1.BatchSpec{}, 1)
		_, claims := consume(dying, 1)
		claim := receive(t, claims)
		require.EqualValues(t, 1, batchOf(t, q, id).GetRunningCount())
		require.NoError(t, dying.Close())
		awaitState(t, q, claim.RunID, runnelv1.RunState_RUN_STATE_QUEUED)
		require.Zero(t, batchOf(t, q, id).GetRunningCount())
	})
}
