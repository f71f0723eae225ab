package queue_test

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/runnel-dev/runnel/internal/agent/runsignal"
	storev1 "github.com/runnel-dev/runnel/proto/runnel/store/v1"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
	"github.com/runnel-dev/runnel/queue"
)

func receiveMany(t *testing.T, claims <-chan *queue.Claim, count int) (received []*queue.Claim) {
	t.Helper()
	for range count {
		received = append(received, receive(t, claims))
	}
	return received
}

// queuedItems returns how many items are in lanes. A batch is advanced within the call that changes it, so
// after a Sync this needs no waiting.
func queuedItems(t *testing.T, q *queue.Queue) int {
	t.Helper()
	stats, err := q.Stats(t.Context())
	require.NoError(t, err)
	return int(stats.Batch.Runs)
}

func commit(t *testing.T, claim *queue.Claim, entries ...*storev1.Entry) {
	t.Helper()
	claim.Append(entries...)
	require.NoError(t, claim.Sync())
}

func delayed() *storev1.Entry {
	delay := &runnelv1.Delay{Cause: runnelv1.DelayCause_DELAY_CAUSE_MODEL_UNAVAILABLE}
	return &storev1.Entry{Event: &runnelv1.Event{Kind: &runnelv1.Event_RunDelayed{RunDelayed: delay}}}
}

func TestAnUploadStopsAtItsFirstRefusalAndCanBeResumed(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s *fixture) {
		q := s.process()
		id, _ := upload(t, q, &runnelv1.BatchSpec{}, 2)
		requireRefusal := func(want error, index, stored, first int64, items []queue.NewRun, limit int) {
			t.Helper()
			err := q.AddItems(t.Context(), id, first, items, limit)
			refusal, ok := errors.AsType[*queue.ItemError](err)
			require.True(t, ok, err)
			require.Equal(t, &queue.ItemError{Index: index, Err: want}, refusal)
			require.Equal(t, stored, batchOf(t, q, id).GetStoredCount())
		}
		requireRefusal(queue.ErrGap, 3, 2, 3, itemsOf("default", id, 3, 1), 0)
		requireRefusal(queue.ErrNotFound, 2, 2, 2, itemsOf("other", id, 2, 1), 0)

		otherFile := itemsOf("default", id, 0, 4)
		otherFile[1].Fingerprint = "other"
		requireRefusal(queue.ErrConflict, 1, 2, 0, otherFile, 0)

		repeatsAnID := itemsOf("default", id, 2, 3)
		repeatsAnID[1].Created.Origin.CustomId = "0"
		requireRefusal(queue.ErrDuplicate, 3, 3, 2, repeatsAnID, 0)
		requireRefusal(queue.ErrQueueFull, 5, 5, 0, itemsOf("default", id, 0, 9), 5)

		require.ErrorIs(t, q.StartBatch(t.Context(), "default", id, 9), queue.ErrConflict)
		require.Zero(t, queuedItems(t, q))
		require.NoError(t, q.StartBatch(t.Context(), "default", id, 5))
		require.Equal(t, 5, queuedItems(t, q))
		requireRefusal(queue.ErrConflict, 5, 5, 5, itemsOf("default", id, 5, 1), 0)
	})
}

func TestALargeBatchQueuesAWindowOfItemsAndIsCancelledWhole(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s *fixture) {
		const items, window = 270, 256
		q := s.process()
		baseline := s.keys()
		id, _ := submit(t, q, &runnelv1.BatchSpec{}, items)
		require.Equal(t, window, queuedItems(t, q))
		worker, claims := consume(q, 4)
		running := receiveMany(t, claims, 4)
		require.Equal(t, window, queuedItems(t, q), "each item that is claimed makes room for another")
		require.ErrorIs(t, q.DeleteBatch(t.Context(), "default", id), queue.ErrActive)

		require.NoError(t, q.CancelBatch(t.Context(), "default", id))
		worker.SetCapacity(queue.Capacity{Runs: items, BatchRuns: items})
		end := func(claim *queue.Claim) {
			receive(t, claim.Context().Done())
			require.Equal(t, signals(runsignal.CancelKey, runsignal.ByBatch), awaitSignals(t, claim, 1))
			claim.Finish(ending(cancelled), nil, false)
		}
		for _, claim := range running {
			end(claim)
		}
		for range items - len(running) {
			end(receive(t, claims))
		}
		batch := endedBatch(t, q, id)
		require.Equal(t, runnelv1.BatchState_BATCH_STATE_CANCELLED, batch.GetState())
		require.EqualValues(t, items, batch.GetCancelledCount())

		require.NoError(t, worker.Leave(t.Context()))
		require.NoError(t, q.DeleteBatch(t.Context(), "default", id))
		require.ElementsMatch(t, baseline, s.keys())
	})
}

func TestASpentBudgetPausesABatchUntilItIsRaised(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s *fixture) {
		s.queueOpts.Webhooks = []string{"hook"}
		q := s.process()
		id, _ := submit(t, q, &runnelv1.BatchSpec{Budget: &runnelv1.Budget{Tokens: 100}}, 20)
		require.Equal(t, 16, queuedItems(t, q), "a budget starts with a few items")
		_, claims := consume(q, 2)
		running := receiveMany(t, claims, 2)

		commit(t, running[0], spending(&runnelv1.Usage{InputTokens: 99}))
		require.False(t, running[0].Paused())
		commit(t, running[1], spending(&runnelv1.Usage{OutputTokens: 1}))
		require.True(t, running[1].Paused())
		require.Equal(t, runnelv1.BatchState_BATCH_STATE_RUNNING, batchOf(t, q, id).GetState(), "two still run")
		for _, claim := range running {
			claim.Release(false)
			require.NoError(t, claim.Sync())
		}
		require.Equal(t, runnelv1.BatchState_BATCH_STATE_PAUSED, batchOf(t, q, id).GetState())
		eventually(t, func() bool { return queuedItems(t, q) == 0 })
		require.Empty(t, claims)

		require.NoError(t, q.SetBatchBudget(t.Context(), "default", id, nil))
		for range 20 {
			succeed(t, receive(t, claims), nil)
		}
		require.EqualValues(t, 20, endedBatch(t, q, id).GetSucceededCount())
		var events []string
		for _, webhook := range s.takeWebhooks("hook") {
			events = append(events, gjson.Get(webhook, "event").String())
		}
		require.ElementsMatch(t, []string{"batch.paused", "batch.finished"}, events)
	})
}

func TestADeadlineCancelsABatchAndItsRetentionDeletesIt(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s *fixture) {
		s.queueOpts.Webhooks = []string{"hook"}
		q := s.process()
		soon := durationpb.New(time.Millisecond)
		id, _ := submit(t, q, &runnelv1.BatchSpec{Deadline: soon, Retention: soon}, 1)
		_, claims := consume(q, 1)
		claim := receive(t, claims)
		receive(t, claim.Context().Done())
		claim.Finish(ending(cancelled), nil, false)
		eventually(t, func() bool {
			_, _, err := q.Batch(t.Context(), "default", id, 0, 0)
			return errors.Is(err, queue.ErrNotFound)
		})
		webhooks := s.takeWebhooks("hook")
		require.Len(t, webhooks, 1)
		require.True(t, gjson.Get(webhooks[0], "record.expired").Bool())
	})
}

func TestARetryReplacesAFailedItemOnce(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s *fixture) {
		q := s.process()
		_, claims := consume(q, 1)
		id, items := submit(t, q, &runnelv1.BatchSpec{}, 1)
		receive(t, claims).Finish(ending(failed), nil, false)
		require.EqualValues(t, 1, endedBatch(t, q, id).GetFailedCount())

		retry := func() string {
			created := itemsOf("default", id, 0, 1)[0].Created
			retryID, err := q.RetryItem(t.Context(), items[0], 0, []*storev1.Entry{created}, 0)
			require.NoError(t, err)
			return retryID
		}
		retryID := retry()
		require.Equal(t, retryID, retry())
		succeed(t, receive(t, claims), nil)
		require.Nil(t, batchOf(t, q, id).GetEndTime(), "more items may be about to be retried")

		require.NoError(t, q.EndRetry(t.Context(), "default", id))
		batch, latest, err := q.Batch(t.Context(), "default", id, 0, 1)
		require.NoError(t, err)
		require.Equal(t, []string{retryID}, latest)
		require.Equal(t, runnelv1.BatchState_BATCH_STATE_COMPLETED, batch.GetState())
		require.Equal(t, []int64{1, 0}, []int64{batch.GetSucceededCount(), batch.GetFailedCount()})
	})
}

func TestSuspendedItemsReturnWhenTheOneThatStayedGoesOn(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s *fixture) {
		q := s.process()
		_, claims := consume(q, 3)
		id, _ := submit(t, q, &runnelv1.BatchSpec{}, 3)
		running := receiveMany(t, claims, 3)
		for i, claim := range running {
			commit(t, claim, delayed())
			may, err := claim.MaySuspend(t.Context(), "outage")
			require.NoError(t, err)
			require.Equal(t, i > 0, may, "the first one stays")
			if may {
				claim.Suspend("outage", false)
				require.NoError(t, claim.Sync())
			}
		}
		require.EqualValues(t, 3, batchOf(t, q, id).GetDelayedCount())
		require.Zero(t, queuedItems(t, q))
		require.Empty(t, claims)

		succeed(t, running[0], nil)
		receiveMany(t, claims, 2)
		batch := batchOf(t, q, id)
		require.Zero(t, batch.GetDelayedCount())
		require.Nil(t, batch.GetDelay())
	})
}

func TestManyDelayedItemsKeepFurtherOnesFromStarting(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s *fixture) {
		const tooMany = 17
		q := s.process()
		worker, claims := consume(q, tooMany)
		submit(t, q, &runnelv1.BatchSpec{}, 30)
		running := receiveMany(t, claims, tooMany)
		for _, claim := range running {
			commit(t, claim, delayed())
		}
		worker.SetCapacity(queue.Capacity{Runs: 30, BatchRuns: 30})
		eventually(t, func() bool { return queuedItems(t, q) == 0 })
		require.Empty(t, claims)

		// Each item that ends makes room for itself and for one more.
		succeed(t, running[0], nil)
		receiveMany(t, claims, 2)
		require.Zero(t, queuedItems(t, q))
		require.Empty(t, claims)
	})
}
