package history_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

func (c *caller) erase(user string) error {
	return errorOf(c.EraseUser(c.t.Context(), &runnelv1.EraseUserRequest{User: user}))
}

func TestAnErasedUserLeavesOnlyAnonymousTotals(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s *scene) {
		kim := s.as("acme", "kim")
		gone := kim.leaveWork("private")
		keyed := &request{Agent: "a", Input: "private", RequestId: "order-1"}
		gone.Runs = append(gone.Runs, kim.run(succeeded, keyed), kim.run(succeeded, turn("busy", "private")))
		// This session and this batch stay in Redis while their first runs move.
		open := kim.run(waiting, turn("busy", "call pay {}"))
		upload := batchOf("private", "hold private")
		upload.Spec.RequestId = "day-1"
		running := kim.submit(upload)
		items := kim.results(running)
		gone.Runs = append(gone.Runs, s.await(succeeded, items[0].GetRunId()).GetId())
		<-s.arrived

		kimberly := s.as("acme", "kimberly")
		similar := kimberly.withItems(kimberly.runBatch(batchOf("kept")))
		similar.Runs = append(similar.Runs, kimberly.run(succeeded, turn("chat-2", "kept")))
		similar.Sessions = []string{"chat-2"}
		namesake := s.as("globex", "kim")
		theirs := namesake.leaveWork("kept")
		s.move(slices.Concat(gone.ids(), similar.ids(), theirs.ids())...)
		gone.Runs = append(gone.Runs, open, items[1].GetRunId())
		gone.Sessions = append(gone.Sessions, "busy")
		gone.Batches = append(gone.Batches, running)
		similarBefore := kimberly.askForLists(kimberly.askAbout(similar))
		theirsBefore := namesake.askForLists(namesake.askAbout(theirs))

		for range 2 {
			require.NoError(t, s.erase("kim"))
			s.requireUnknown(gone)
			require.Empty(t, s.runIDs(&filter{Search: "private"}))
			requireSameAnswers(t, similarBefore, s.askForLists(s.askAbout(similar)))
			requireSameAnswers(t, theirsBefore, namesake.askForLists(namesake.askAbout(theirs)))
			require.Equal(t, map[string]spent{"": {8, 7}, "kimberly": {2, 2}}, s.spentBy("user"))
			require.Equal(t, map[string]spent{"kim": {3, 3}}, namesake.spentBy("user"))
		}

		// The user's IDs are free again, and the erasure does not reach what they do afterwards.
		keyed.Input = "anew"
		upload.Items = upload.GetItems()[:1]
		later := kim.withItems(kim.runBatch(upload))
		later.Runs = append(later.Runs, kim.run(succeeded, keyed), kim.run(succeeded, turn("busy", "anew")))
		require.Equal(t, []string{"anew"}, s.lastTexts())
		s.move(append(later.ids(), "busy")...)
		require.ElementsMatch(t, later.Runs, kim.runIDs(&filter{}))
		require.Equal(t, later.Batches, kim.batchIDs())
		require.Equal(t, []string{"anew", "re: ANEW"}, kim.messageTexts("busy"))
		require.Equal(t, map[string]spent{"kim": {3, 3}}, kim.spentBy("user"))
	})
}
