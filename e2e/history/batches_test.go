package history_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

const completed = runnelv1.BatchState_BATCH_STATE_COMPLETED

// withItems returns batches and all of their runs.
func (c *caller) withItems(batches ...string) subjects {
	c.t.Helper()
	about := subjects{Batches: batches}
	for _, id := range batches {
		about.Runs = append(about.Runs, c.runIDs(&filter{BatchId: id})...)
	}
	return about
}

func TestEndedBatchesAnswerAsBefore(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s *scene) {
		mixed := s.runBatch(batchOf("one", "fail", "call pay {}", numberedLines(100)))
		dropped := s.submit(batchOf("hold"))
		<-s.arrived
		cancel := func(id string) answer {
			return one(s.CancelBatch(t.Context(), &runnelv1.CancelBatchRequest{BatchId: id}))
		}
		require.Empty(t, cancel(dropped).Refusal)
		s.awaitBatch(dropped)
		third := s.runBatch(batchOf("three"))
		fourth := s.runBatch(batchOf("four"))

		got := s.moveUnnoticed(s.withItems(mixed, dropped, third, fourth))
		require.Equal(t, []string{fourth, third, dropped, mixed}, s.batchIDs())
		require.Equal(t, []string{"re: ONE", "", "called pay"}, s.outputs(mixed)[:3])
		require.Equal(t, got["GetBatch "+mixed], cancel(mixed))
		require.Equal(t, got["StreamBatchResults "+mixed+" from 0"], many(drain(s.StreamBatchResults(t.Context(),
			&runnelv1.StreamBatchResultsRequest{BatchId: mixed, Wait: true}))))
	})
}

func TestARunningBatchGivesTheResultsThatHaveMoved(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s *scene) {
		upload := batchOf("one", "two", "hold three", "four", "hold five")
		upload.Spec.RequestId = "day-1"
		id := s.submit(upload)
		var ended []string
		for i, result := range s.results(id) {
			if i != 2 && i != 4 {
				ended = append(ended, s.await(succeeded, result.GetRunId()).GetId())
			}
		}
		<-s.arrived
		<-s.arrived
		before := many(s.streamResults(id, 0))
		s.move(ended...)

		require.Equal(t, before, many(s.streamResults(id, 0)))
		require.Equal(t, []string{"re: ONE", "re: TWO", "", "re: FOUR", ""}, s.outputs(id))
		require.Len(t, s.runIDs(&filter{BatchId: id}), 5)
		require.Equal(t, id, s.submit(upload))
		upload.Items[3].Input = "another four"
		requireReason(t, "REQUEST_ID_REUSED", errorOf(s.upload(upload)))
		requireReason(t, "RUN_IN_BATCH", s.deleteRun(ended[0]))
		requireReason(t, "NOT_ENDED", s.deleteBatch(id))

		stream, err := s.StreamBatchResults(t.Context(), &runnelv1.StreamBatchResultsRequest{BatchId: id, Wait: true})
		require.NoError(t, err)
		first, err := stream.Recv()
		require.NoError(t, err)
		s.release()
		rest, err := drain(stream, nil)
		require.EqualValues(t, 5, s.awaitBatch(id).GetSucceededCount())
		s.move(id)
		require.Equal(t, many(slices.Insert(rest, 0, first), err), many(s.streamResults(id, 0)))
	})
}

func TestARepeatedUploadGivesTheSameBatch(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s *scene) {
		keyed := func(inputs ...string) *runnelv1.CreateBatchRequest {
			upload := batchOf(inputs...)
			upload.Spec.RequestId = "day-1"
			return upload
		}
		id := s.runBatch(keyed("call write {}", "two"))
		otherAgent := keyed("call write {}", "two")
		otherAgent.Spec.Run.Agent = "b"
		check := func() {
			require.Equal(t, one(s.getBatch(id)), one(s.upload(keyed("call write {}", "two"))))
			for _, other := range []*runnelv1.CreateBatchRequest{
				otherAgent,
				keyed("call write {}", "other"),
				keyed("call write {}"),
				keyed("call write {}", "two", "three"),
			} {
				requireReason(t, "REQUEST_ID_REUSED", errorOf(s.upload(other)))
			}
		}
		check()
		s.move(s.withItems(id).ids()...)
		check()
		require.Equal(t, []string{id}, s.batchIDs())
		require.EqualValues(t, 1, s.writes.Load())
	})
}

func TestAnEndedBatchGetsABudgetAndIsRetried(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s *scene) {
		id := s.runBatch(batchOf("fail one", "two", "fail three"))
		first := s.results(id)
		s.move(s.withItems(id).ids()...)

		updated, err := s.setBatchBudget(id, 5000)
		require.NoError(t, err)
		require.EqualValues(t, 5000, updated.GetSpec().GetBudget().GetTokens())
		s.move(id)
		require.Equal(t, one(updated, nil), one(s.getBatch(id)))

		retry := func() *runnelv1.Batch {
			require.NoError(t, errorOf(s.retryBatch(id)))
			ended := s.awaitBatch(id)
			require.Equal(t, completed, ended.GetState())
			s.move(s.withItems(id).ids()...)
			require.Equal(t, one(ended, nil), one(s.getBatch(id)))
			return ended
		}
		require.EqualValues(t, 2, retry().GetFailedCount())
		s.isMended.Store(true)
		require.EqualValues(t, 3, retry().GetSucceededCount())
		require.EqualValues(t, 3, retry().GetSucceededCount(), "nothing is left to retry")

		require.Equal(t, []string{"re: FAIL ONE", "re: TWO", "re: FAIL THREE"}, s.outputs(id))
		require.Equal(t, first[1].GetRunId(), s.results(id)[1].GetRunId())
		require.NotEmpty(t, s.await(failed, first[0].GetRunId()).GetRetriedBy())
		require.EqualValues(t, 2, s.writes.Load(), "no finished call is repeated")
		all := s.withItems(id)
		require.Len(t, all.Runs, 7)
		require.NoError(t, s.deleteBatch(id))
		s.requireUnknown(all)
	})
}

func TestOneItemOfAnEndedBatchIsRetried(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s *scene) {
		id := s.runBatch(batchOf("fail one", "fail two"))
		s.move(s.withItems(id).ids()...)
		s.isMended.Store(true)

		next, err := s.retry(s.results(id)[1].GetRunId())
		require.NoError(t, err)
		s.await(succeeded, next.GetId())
		s.move(s.withItems(id).ids()...)
		require.Equal(t, []string{"", "re: FAIL TWO"}, s.outputs(id))
		require.EqualValues(t, 1, s.awaitBatch(id).GetFailedCount())
	})
}
