package history_test

import (
	"testing"

	"github.com/stretchr/testify/require"
)

// leaveWork has a caller leave a failed run, a session and a batch, all under the same names whoever it is.
func (c *caller) leaveWork(secret string) subjects {
	c.t.Helper()
	batch := c.runBatch(batchOf("fail " + secret))
	return subjects{
		Runs: []string{
			c.run(failed, ask("fail "+secret)), c.run(succeeded, turn("chat", secret)), c.results(batch)[0].GetRunId(),
		},
		Sessions: []string{"chat"},
		Batches:  []string{batch},
	}
}

func TestTenantsAreKeptApart(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s *scene) {
		ours := s.leaveWork("ours")
		before := s.moveUnnoticed(ours)

		globex := s.as("globex", "")
		globex.requireUnknown(ours)
		require.Empty(t, globex.runIDs(&filter{Search: "ours"}))
		theirs := globex.leaveWork("theirs")
		require.Equal(t, []string{"theirs"}, s.lastTexts(), "their session of the same name starts empty")
		s.move(theirs.ids()...)
		require.Equal(t, []string{"theirs", "re: THEIRS"}, globex.messageTexts("chat"))
		require.NoError(t, globex.deleteSession("chat"))
		requireSameAnswers(t, before, s.askForLists(s.askAbout(ours)))
	})
}

func TestEndUsersAreKeptApart(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s *scene) {
		kim := s.as("acme", "kim")
		kims := kim.leaveWork("private")
		keyed := &request{Agent: "a", Input: "private", RequestId: "order-1"}
		kims.Runs = append(kims.Runs, kim.run(succeeded, keyed))
		before := kim.askForLists(kim.askAbout(kims))
		require.Len(t, before["ListRuns"].Messages, len(kims.Runs))
		s.moveUnnoticed(kims)

		lee := s.as("acme", "lee")
		lee.requireUnknown(kims)
		require.Empty(t, lee.runIDs(&filter{Search: "private"}))
		requireReason(t, "OTHER_USER", errorOf(lee.listRuns(&filter{User: "kim"})))
		requireReason(t, "SESSION_OF_OTHER_USER", errorOf(lee.CreateRun(t.Context(), turn("chat", "what was said?"))))
		requireReason(t, "REQUEST_ID_REUSED", errorOf(lee.CreateRun(t.Context(), keyed)))
		requireReason(t, "OTHER_USER", lee.erase("kim"))
		requireSameAnswers(t, before, kim.askForLists(kim.askAbout(kims)))
	})
}
