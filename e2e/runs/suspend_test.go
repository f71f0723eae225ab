package runs_test

import (
	"context"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/app"
	"github.com/runnel-dev/runnel/internal/testkit/apptest"
	"github.com/runnel-dev/runnel/internal/testkit/modeltest"
	"github.com/runnel-dev/runnel/internal/testkit/redistest"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// startLimited is start with more lines of configuration, which a reload could not all change.
func startLimited(t *testing.T, script modeltest.Script, with settings, limits string) *scene {
	s := start(t, script, with)
	s.yaml += "\n" + limits
	s.Service = apptest.Start(t, s.yaml, app.Options{Redis: redistest.Start(t).URL()})
	return s
}

func TestABatchThatWaitsOutAnOutageLeavesRoomForOthers(t *testing.T) {
	t.Parallel()
	const items, capped = 60, "tenants: {default: {agents: ['*'], max_running: 10}}"
	for name, limits := range map[string]string{
		"places":  "worker: {max_runs: 10}",
		"a cap":   capped,
		"permits": capped + "\nstore: {partitions: 8}",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := startLimited(t, writeAnywhere, settings{}, limits)
			s.desk.behind(failCalls(429, 1<<30))
			waiting := s.submit(items)
			s.watchBatch(waiting, func(batch *runnelv1.Batch) bool { return batch.GetDelayedCount() >= 8 })

			require.EqualValues(t, 20, s.watchBatch(s.submitTo("bare", 20), nil).GetSucceededCount())
			require.Less(t, len(s.model.Requests()), 20+items/2, "items went on starting although none could go on")
			s.desk.behind(nil)
			ended := s.watchBatch(waiting, nil)
			require.EqualValues(t, items, ended.GetSucceededCount())
			require.Zero(t, ended.GetDelayedCount())
			require.Len(t, s.desk.calls("write"), items)
		})
	}
}

func TestSuspendedItemsAreCancelledWithTheirBatch(t *testing.T) {
	t.Parallel()
	s := startLimited(t, writeAnywhere, settings{}, "worker: {max_runs: 10}")
	s.desk.behind(failAll(503))
	id := s.submit(60)
	s.watchBatch(id, func(batch *runnelv1.Batch) bool { return batch.GetDelayedCount() > 10 })
	queued, err := s.ListRuns(t.Context(), &runnelv1.ListRunsRequest{
		State:    runnelv1.RunState_RUN_STATE_QUEUED,
		PageSize: 100,
	})
	require.NoError(t, err)
	require.True(t,
		slices.ContainsFunc(queued.GetRuns(), func(run *runnelv1.Run) bool {
			return run.GetDelay().GetSubject() == "desk"
		}))

	_, err = s.CancelBatch(t.Context(), &runnelv1.CancelBatchRequest{BatchId: id})
	require.NoError(t, err)
	ended := s.watchBatch(id, nil)
	require.EqualValues(t, 60, ended.GetCancelledCount()+ended.GetSucceededCount())
	require.Zero(t, ended.GetDelayedCount())
}

func TestAnItemThatStaysHoldsUpNoneWhoseOutageIsOver(t *testing.T) {
	t.Parallel()
	const items = 40
	other, stayed := startDesk(t), make(chan struct{})
	other.behind(failCalls(429, 1<<30))
	s := startLimited(t, func(ctx context.Context, c modeltest.Conversation) modeltest.Reply {
		if c.Input() == "row 0" {
			return reportResults(modeltest.Call("desk__read", `{}`).Call("other__read", `{}`))(ctx, c)
		}
		select {
		case <-stayed:
		case <-ctx.Done():
		}
		return reportResults(modeltest.Call("desk__read", `{}`))(ctx, c)
	}, settings{servers: "desk: {url: DESK}, other: {url: " + other.URL + "}"}, "worker: {max_runs: 10}")
	s.desk.behind(failCalls(429, 1<<30))
	id := s.submit(items)
	s.watchBatch(id, func(batch *runnelv1.Batch) bool { return batch.GetDelayedCount() > 0 })
	close(stayed)
	s.watchBatch(id, func(batch *runnelv1.Batch) bool { return batch.GetDelayedCount() > 16 })

	s.desk.behind(nil)
	s.watchBatch(id, func(batch *runnelv1.Batch) bool { return batch.GetSucceededCount() == items-1 })
	other.behind(nil)
	require.EqualValues(t, items, s.watchBatch(id, nil).GetSucceededCount())
}
