package worker_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/app"
	"github.com/runnel-dev/runnel/internal/app/apptest"
	"github.com/runnel-dev/runnel/internal/model/modeltest"
	"github.com/runnel-dev/runnel/internal/testkit/redistest"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// writeThen writes, if the agent can, and then follows a script.
func writeThen(script modeltest.Script) modeltest.Script {
	return func(ctx context.Context, c modeltest.Conversation) modeltest.Reply {
		if len(c.Results()) > 0 {
			return script(ctx, c)
		}
		return writeAnywhere(ctx, c)
	}
}

// startLimited is start with more lines of configuration, which a reload could not all change.
func startLimited(t *testing.T, script modeltest.Script, limits string) *scene {
	s := start(t, script, settings{})
	s.yaml += "\n" + limits
	s.Service = apptest.Start(t, s.yaml, app.Options{Redis: redistest.Start(t).URL()})
	return s
}

func TestABatchThatWaitsOutAnOutageLeavesRoomForOthers(t *testing.T) {
	t.Parallel()
	const items, capped = 60, "tenants: {default: {agents: ['*'], max_running: 10}}"
	for name, limits := range map[string]string{
		"seats":   "worker: {max_runs: 10}",
		"a cap":   capped,
		"permits": capped + "\nstore: {partitions: 8}",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			provider := newFlaky(true)
			s := startLimited(t, writeThen(provider.around(overloaded, modeltest.Steps(modeltest.Say("done")))), limits)
			s.reload("bare: {model: p/m}", "bare: {model: p/other}")
			waiting := s.submit(items)
			s.watchBatch(waiting, func(batch *runnelv1.Batch) bool { return batch.GetDelayedCount() >= 8 })

			require.EqualValues(t, 20, s.watchBatch(s.submitTo("bare", 20), nil).GetSucceededCount())
			require.Less(t, len(s.desk.calls("write")), items/2, "items went on starting although none could go on")
			provider.down.Store(false)
			ended := s.watchBatch(waiting, nil)
			require.EqualValues(t, items, ended.GetSucceededCount())
			require.Zero(t, ended.GetDelayedCount())
			require.Len(t, s.desk.calls("write"), items)
		})
	}
}

func TestItemsThatHaveSteppedAsideAreCancelledWithTheirBatch(t *testing.T) {
	t.Parallel()
	s := startLimited(t, writeAnywhere, "worker: {max_runs: 10}")
	s.desk.behind(failAll(503))
	id := s.submit(60)
	s.watchBatch(id, func(batch *runnelv1.Batch) bool { return batch.GetDelayedCount() > 10 })
	_, err := s.CancelBatch(t.Context(), &runnelv1.CancelBatchRequest{BatchId: id})
	require.NoError(t, err)
	ended := s.watchBatch(id, nil)
	require.EqualValues(t, 60, ended.GetCancelledCount()+ended.GetSucceededCount())
	require.Zero(t, ended.GetDelayedCount())
}
