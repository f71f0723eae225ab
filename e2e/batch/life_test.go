package batch_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/runnel-dev/runnel/internal/testkit/modeltest"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

func (w *world) setBudget(id string, budget *runnelv1.Budget) {
	w.t.Helper()
	_, err := w.UpdateBatch(w.ctx, &runnelv1.UpdateBatchRequest{BatchId: id, Budget: budget})
	require.NoError(w.t, err)
}

func TestASpentBudgetPausesUntilItIsRaised(t *testing.T) {
	t.Parallel()
	for name, budget := range map[string]func(calls int64) *runnelv1.Budget{
		"tokens": func(calls int64) *runnelv1.Budget { return &runnelv1.Budget{Tokens: calls * callTokens} },
		"money":  func(calls int64) *runnelv1.Budget { return &runnelv1.Budget{CostUsd: float64(calls)*0.15 - 0.01} },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := serve(t, echo, "")
			s := spec("priced")
			s.Budget = budget(40)
			id := w.submit(s, numbered("q", 150))
			for _, calls := range []int64{40, 90} {
				w.setBudget(id, budget(calls))
				done := w.awaitState(id, paused).GetSucceededCount()
				require.Len(t, w.model.Requests(), int(done))
				require.GreaterOrEqual(t, done, calls)
				require.LessOrEqual(t, done, calls+4, "few calls are in flight when the budget runs out")
			}
			require.Len(t, w.results(id, 0, true), 150, "a reader does not wait for a paused batch")
			w.setBudget(id, new(runnelv1.Budget))
			require.EqualValues(t, 150, w.awaitState(id, completed).GetSucceededCount())
			require.Len(t, w.model.Requests(), 150)
		})
	}
}

func TestAPausedItemGoesOnFromWhereItStopped(t *testing.T) {
	t.Parallel()
	w := serve(t, noting(echo), "")
	s := spec("noter")
	s.Budget = &runnelv1.Budget{Tokens: 1}
	id := w.submit(s, numbered("q", 20))
	require.Zero(t, w.awaitState(id, paused).GetSucceededCount())
	require.NotEmpty(t, w.desk.Notes())
	w.setBudget(id, new(runnelv1.Budget))
	require.EqualValues(t, 20, w.awaitState(id, completed).GetSucceededCount())
	require.Len(t, w.desk.Notes(), 20)
	require.Len(t, w.model.Requests(), 40)
}

func TestARunWaitsForItsOwnBudget(t *testing.T) {
	t.Parallel()
	w := serve(t, noting(echo), "")
	run := w.Do(t, &runnelv1.CreateRunRequest{Agent: "noter", Input: "q", Budget: &runnelv1.Budget{Tokens: 1}})
	require.Equal(t, runnelv1.WaitReason_WAIT_REASON_BUDGET, run.GetWaitReason())
	_, err := w.UpdateRunBudget(w.ctx, &runnelv1.UpdateRunBudgetRequest{
		RunId:  run.GetId(),
		Budget: &runnelv1.Budget{Tokens: 1000},
	})
	require.NoError(t, err)
	events := w.Events(t, run.GetId(), nil)
	require.Equal(t, "re: q", events[len(events)-1].GetRunFinished().GetOutput())
	require.Len(t, w.desk.Notes(), 1)
}

func TestMoneyNeedsAPrice(t *testing.T) {
	t.Parallel()
	w := serve(t, echo, "")
	money := &runnelv1.Budget{CostUsd: 1}
	whole := spec("plain")
	each := spec("plain")
	whole.Budget = money
	each.Run.Budget = money
	for _, s := range []*runnelv1.BatchSpec{whole, each} {
		_, err := w.upload(s, 0, numbered("q", 1))
		requireCode(t, err, codes.FailedPrecondition, `"local/free" has no price`)
	}
	_, err := w.UpdateBatch(w.ctx, &runnelv1.UpdateBatchRequest{
		BatchId: w.submit(spec("plain"), numbered("q", 1)),
		Budget:  money,
	})
	requireCode(t, err, codes.FailedPrecondition, "has no price")
}

// failing rejects the inputs that end in an odd digit, until mended is set.
func failing(mended *atomic.Bool) modeltest.Script {
	return func(ctx context.Context, c modeltest.Conversation) modeltest.Reply {
		input := c.Input()
		if !mended.Load() && input[len(input)-1]%2 == 1 {
			return modeltest.Fail(400, "not today")
		}
		return echo(ctx, c)
	}
}

func TestARetryRepeatsNoFinishedToolCall(t *testing.T) {
	t.Parallel()
	var mended atomic.Bool
	w := serve(t, noting(failing(&mended)), "")
	id := w.submit(spec("noter"), numbered("q", 20))
	require.EqualValues(t, 10, w.awaitState(id, completed).GetFailedCount())
	before := w.results(id, 0, false)
	require.Contains(t, before[1].GetError(), "not today")
	require.Equal(t, runnelv1.EndReason_END_REASON_MODEL_ERROR, before[1].GetEndReason())

	for _, failed := range []int64{10, 0, 0} {
		mended.Store(failed == 0)
		_, err := w.RetryBatch(w.ctx, &runnelv1.RetryBatchRequest{BatchId: id})
		require.NoError(t, err)
		batch := w.awaitState(id, completed)
		require.Equal(t, []int64{20 - failed, failed}, []int64{batch.GetSucceededCount(), batch.GetFailedCount()})
	}
	for i, result := range w.results(id, 0, false) {
		require.Equal(t, "re: "+before[i].GetInput(), result.GetOutput())
		require.Equal(t, i%2 == 0, result.GetRunId() == before[i].GetRunId())
	}
	require.Len(t, w.desk.Notes(), 20)
	require.Len(t, w.model.Requests(), 40+10+10)

	_, err := w.DeleteBatch(w.ctx, &runnelv1.DeleteBatchRequest{BatchId: id})
	require.NoError(t, err)
	require.Empty(t, w.leftovers())
}

func TestCancelEndsEveryItemAndDeleteLeavesNothing(t *testing.T) {
	t.Parallel()
	script, _ := gated(echo)
	w := serve(t, script, "worker: {max_runs: 5}")
	s := spec("plain")
	s.RequestId = "r"
	s.Deadline = durationpb.New(time.Hour)
	s.Run.Labels = map[string]string{"k": "v"}
	id := w.submit(s, numbered("q", 600))
	w.awaitCalls(4)
	_, err := w.DeleteBatch(w.ctx, &runnelv1.DeleteBatchRequest{BatchId: id})
	requireCode(t, err, codes.FailedPrecondition, "not ended")
	_, err = w.CancelRun(w.ctx, &runnelv1.CancelRunRequest{RunId: w.results(id, 599, false)[0].GetRunId()})
	require.NoError(t, err)

	_, err = w.CancelBatch(w.ctx, &runnelv1.CancelBatchRequest{BatchId: id})
	require.NoError(t, err)
	require.EqualValues(t, 600, w.awaitState(id, cancelled).GetCancelledCount())
	require.Len(t, w.model.Requests(), 4)

	_, err = w.DeleteBatch(w.ctx, &runnelv1.DeleteBatchRequest{BatchId: id})
	require.NoError(t, err)
	require.Empty(t, w.leftovers())
}

func TestADeadlineCancelsAndRetentionDeletes(t *testing.T) {
	t.Parallel()
	script, release := gated(echo)
	w := serve(t, script, "")
	s := spec("plain")
	s.Deadline = durationpb.New(50 * time.Millisecond)
	id := w.submit(s, numbered("q", 5))
	require.True(t, w.awaitState(id, cancelled).GetDeadlineExceeded())
	_, err := w.DeleteBatch(w.ctx, &runnelv1.DeleteBatchRequest{BatchId: id})
	require.NoError(t, err)

	s.Deadline = nil
	s.Retention = durationpb.New(50 * time.Millisecond)
	w.submit(s, numbered("q", 5))
	require.NotEmpty(t, w.leftovers())
	release()
	w.eventually(func() bool { return len(w.leftovers()) == 0 })
}

func TestItemsDenyApprovalsUnlessToldToWait(t *testing.T) {
	t.Parallel()
	w := serve(t, noting(echo), "")
	s := spec("careful")
	run := w.Wait(t, w.results(w.submit(s, numbered("q", 1)), 0, true)[0].GetRunId())
	require.Equal(t, runnelv1.ToolCallState_TOOL_CALL_STATE_DENIED, run.GetToolCalls()[0].GetState())
	require.Empty(t, w.desk.Notes())

	s.Run.OnAsk = runnelv1.AskPolicy_ASK_POLICY_WAIT
	id := w.submit(s, numbered("q", 1))
	run = w.Wait(t, w.results(id, 0, false)[0].GetRunId())
	require.EqualValues(t, 1, w.get(id).GetWaitingCount())
	_, err := w.ResolveToolCall(w.ctx, &runnelv1.ResolveToolCallRequest{
		RunId: run.GetId(), CallId: run.GetToolCalls()[0].GetId(),
		Answer: &runnelv1.ResolveToolCallRequest_Approve_{Approve: new(runnelv1.ResolveToolCallRequest_Approve)},
	})
	require.NoError(t, err)
	w.awaitState(id, completed)
	require.Len(t, w.desk.Notes(), 1)
}
