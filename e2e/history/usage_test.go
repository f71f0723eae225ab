package history_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/testkit"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// spent is a number of ended runs, and of model calls that were answered.
type spent struct{ runs, calls int64 }

// spentBy returns the usage by "user" or by "agent". It requires the tokens and the cost that go with the calls.
func (c *caller) spentBy(group string) map[string]spent {
	c.t.Helper()
	rows, err := allPages(func(token string) ([]*runnelv1.UsageRow, string, error) {
		page, err := c.GetUsage(c.t.Context(), &runnelv1.GetUsageRequest{
			FirstDay: "2000-01-01", GroupBy: []string{group}, PageSize: 1, PageToken: token,
		})
		return page.GetRows(), page.GetNextPageToken(), err
	})
	require.NoError(c.t, err)
	byName := map[string]spent{}
	for _, row := range rows {
		calls := row.GetModelCalls()
		require.Equal(c.t, inputTokensPerCall*calls, row.GetInputTokens())
		require.Equal(c.t, outputTokensPerCall*calls, row.GetOutputTokens())
		require.Equal(c.t, nanoUSDPerCall*calls, row.GetCostNanoUsd())
		byName[row.GetUser()+row.GetAgent()] = spent{row.GetRuns(), calls}
	}
	return byName
}

func TestEachCallStaysCountedOnce(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s *scene) {
		kim := s.as("acme", "kim")
		kims := kim.leaveWork("private") // three runs, each with one answered call
		keyed := &request{Agent: "b", Input: "hello", User: "lee", RequestId: "order-1"}
		lees := s.run(succeeded, keyed)
		want := map[string]spent{"kim": {3, 3}, "lee": {1, 1}}
		require.Equal(t, want, s.spentBy("user"))

		s.move(append(kims.ids(), lees)...)
		require.Equal(t, lees, s.Begin(t, keyed))
		require.Equal(t, want, s.spentBy("user"), "after a move and a repeated request")

		// A retry's log begins with the failed run's call, which must not count again.
		s.isMended.Store(true)
		retry, err := kim.retry(kims.Runs[0])
		require.NoError(t, err)
		s.await(succeeded, retry.GetId())
		require.NoError(t, errorOf(kim.retryBatch(kims.Batches[0])))
		s.awaitBatch(kims.Batches[0])
		s.move(append(kims.ids(), retry.GetId())...)
		want["kim"] = spent{5, 5}
		require.Equal(t, want, s.spentBy("user"), "after retries")
		const refused = 2
		require.Len(t, s.model.Requests(), 5+1+refused)

		require.NoError(t, s.deleteRun(lees))
		require.NoError(t, s.deleteSession("chat"))
		require.NoError(t, s.deleteBatch(kims.Batches[0]))
		s.retention = "1s"
		s.reload()
		testkit.Eventually(t, "the other runs expire", func() bool { return len(s.runIDs(&filter{})) == 0 })
		require.Equal(t, want, s.spentBy("user"), "after deletions")
		require.Equal(t, map[string]spent{"a": {5, 5}, "b": {1, 1}}, s.spentBy("agent"))
		require.Equal(t, map[string]spent{"kim": {5, 5}}, kim.spentBy("user"))
		require.Empty(t, s.as("globex", "").spentBy("user"))
	})
}
