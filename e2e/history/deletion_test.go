package history_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/runnel-dev/runnel/internal/testkit"
)

func TestADeletedRunIsGone(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s *scene) {
		keyed := &request{Agent: "a", Input: `call big {"lines":200}`, RequestId: "order-1"}
		alone := s.run(succeeded, keyed)
		first := s.run(succeeded, turn("chat", "first"))
		secret := s.run(succeeded, turn("chat", "secret"))
		s.move(alone, first, secret, "chat")

		require.NoError(t, s.deleteRun(alone))
		require.NoError(t, s.deleteRun(secret))
		gone := subjects{Runs: []string{alone, secret}}
		s.requireUnknown(gone)
		s.move("chat")
		session, err := s.getSession("chat")
		require.NoError(t, err)
		require.EqualValues(t, 1, session.GetRunCount())
		require.Equal(t, []string{"first", "re: FIRST"}, s.messageTexts("chat"))
		s.run(succeeded, turn("chat", "third"))
		require.Equal(t, []string{"first", "re: FIRST", "third"}, s.lastTexts())

		keyed.Input = "the request ID is free again"
		again := s.run(succeeded, keyed)
		s.move(again, "chat")
		require.Equal(t, again, s.Begin(t, keyed))
		s.requireUnknown(gone)
	})
}

func TestADeletedSessionIsGoneWithItsRuns(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s *scene) {
		gone := subjects{Sessions: []string{"idle", "busy"}}
		for _, id := range gone.Sessions {
			keyed := &request{Agent: "a", Input: "secret", SessionId: id, RequestId: "r"}
			gone.Runs = append(gone.Runs, s.run(succeeded, keyed))
		}
		kept := s.run(succeeded, turn("idle-2", "kept"))
		active := s.run(waiting, turn("busy", "call pay {}"))
		s.move(gone.Runs[0], gone.Runs[1], "idle", kept, "idle-2")

		requireReason(t, "NOT_ENDED", s.deleteSession("busy"))
		require.NoError(t, errorOf(s.cancel(active)))
		gone.Runs = append(gone.Runs, s.await(cancelled, active).GetId())
		require.NoError(t, s.deleteSession("busy"))
		require.NoError(t, s.deleteSession("idle"))
		s.requireUnknown(gone)
		require.Equal(t, []string{kept}, s.runIDs(&filter{}))

		// The name is free, also for another user, and the deletion does not reach the new session.
		again := s.run(succeeded, &request{Agent: "a", Input: "anew", SessionId: "idle", RequestId: "r", User: "lee"})
		require.Equal(t, []string{"anew"}, s.lastTexts())
		s.move(again, "idle")
		require.Equal(t, []string{"anew", "re: ANEW"}, s.messageTexts("idle"))
	})
}

func TestADeletedBatchIsGoneWithItsRuns(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s *scene) {
		upload := batchOf("one", "fail")
		upload.Spec.RequestId = "day-1"
		gone := s.withItems(s.runBatch(upload))
		kept := s.withItems(s.runBatch(batchOf("kept")))
		before := s.askAbout(kept)
		s.move(append(gone.ids(), kept.ids()...)...)

		requireReason(t, "RUN_IN_BATCH", s.deleteRun(gone.Runs[0]))
		require.NoError(t, s.deleteBatch(gone.Batches[0]))
		s.requireUnknown(gone)
		requireSameAnswers(t, before, s.askAbout(kept))
		require.NotEqual(t, gone.Batches[0], s.runBatch(upload), "the request ID is free again")
	})
}

func TestRetentionDeletesWhatHasEndedAlsoAfterAReload(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s *scene) {
		old := s.leaveWork("old")
		earlierTurn := s.run(succeeded, turn("busy", "hello"))
		active := s.run(waiting, turn("busy", "call pay {}"))
		lasting := batchOf("kept")
		lasting.Spec.Retention = durationpb.New(time.Hour)
		kept := s.withItems(s.runBatch(lasting))
		kept.Runs = append(kept.Runs, earlierTurn)
		s.move(append(old.ids(), kept.ids()...)...)
		kept.Sessions = []string{"busy"}
		before := s.askAbout(kept)

		s.retention = "1s"
		s.reload()
		later := s.Begin(t, ask("this ends after the reload"))
		testkit.Eventually(t, "only what is in use or has its own retention is left", func() bool {
			return len(s.runIDs(&filter{})) <= 3 && len(s.sessionIDs()) <= 1 && len(s.batchIDs()) <= 1
		})
		old.Runs = append(old.Runs, later)
		s.requireUnknown(old)
		requireSameAnswers(t, before, s.askAbout(kept))
		s.await(waiting, active)
	})
}

func TestABatchsOwnRetentionNeedsNoOther(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s *scene) {
		kept := s.run(succeeded, ask("kept"))
		s.move(kept)
		upload := batchOf("one", "hold")
		upload.Spec.Retention = durationpb.New(time.Second)
		brief := s.withItems(s.submit(upload))
		s.move(s.results(brief.Batches[0])[0].GetRunId())
		s.release()

		testkit.Eventually(t, "the batch expires", func() bool {
			return len(s.batchIDs()) == 0 && len(s.runIDs(&filter{})) <= 1
		})
		s.requireUnknown(brief)
		s.await(succeeded, kept)
	})
}
