package usage_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/app"
	"github.com/runnel-dev/runnel/internal/testkit"
	"github.com/runnel-dev/runnel/internal/testkit/apptest"
	"github.com/runnel-dev/runnel/internal/testkit/modeltest"
	"github.com/runnel-dev/runnel/internal/testkit/redistest"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

func TestAUsersBudgetPausesTheirRunsUntilItIsRaised(t *testing.T) {
	t.Parallel()
	model := modeltest.Start(t, modeltest.Steps(modeltest.Call("nothing", "{}"), modeltest.Say("done")))
	config := configFor(model, "openai-chat") + "store: {partitions: 4}\nmonthly_budgets: "
	service := apptest.Start(t, config+"{default: {each_user: {cost_usd: 0.4}, users: {vip: {}}}}", app.Options{})
	require.Equal(t, succeeded, service.Do(t, runFor("ann")).GetState())
	// The worker may not know yet of its last call, if it was reading the total just then.
	run := service.Do(t, runFor("ann"))
	for run.GetState() == succeeded {
		run = service.Do(t, runFor("ann"))
	}
	require.LessOrEqual(t, len(model.Requests()), 4)
	require.Equal(t, runnelv1.WaitReason_WAIT_REASON_BUDGET, run.GetWaitReason())
	require.Equal(t, "ann", run.GetMonthlyBudget().GetUser())
	require.InDelta(t, 0.4, run.GetMonthlyBudget().GetLimit().GetCostUsd(), 0)

	calls := len(model.Requests())
	raise := &runnelv1.UpdateRunBudgetRequest{RunId: run.GetId(), Budget: &runnelv1.Budget{CostUsd: 100}}
	_, err := service.UpdateRunBudget(t.Context(), raise)
	require.NoError(t, err)
	awaitState(t, service, run.GetId(), waiting)
	require.Len(t, model.Requests(), calls)

	for _, user := range []string{"bob", "vip", "vip", "vip", "", "", ""} {
		require.Equal(t, succeeded, service.Do(t, runFor(user)).GetState(), user)
	}
	require.NoError(t, service.Reload(apptest.Config(t, config+"{default: {each_user: {cost_usd: 5}}}")))
	awaitState(t, service, run.GetId(), succeeded)
}

func TestABudgetCountsWhatOtherWorkersSpentBeforeItWasSet(t *testing.T) {
	t.Parallel()
	model := modeltest.Start(t, modeltest.Steps(modeltest.Say("done")))
	config := configFor(model, "openai-chat") + "store: {partitions: 4}\n"
	opts := app.Options{Redis: redistest.Start(t).URL()}
	service := apptest.Start(t, config, opts)
	for _, id := range []string{"1", "2", "3", "4"} {
		request := runFor("ann")
		request.RequestId = id // this spreads the runs over the partitions
		service.Do(t, request)
	}
	require.NoError(t, service.Stop(t.Context()))

	service = apptest.Start(t, config+"monthly_budgets: {default: {tokens: 60}}", opts)
	run := service.Do(t, runFor("bob"))
	require.Equal(t, "default", run.GetMonthlyBudget().GetTenant())
	require.Empty(t, run.GetMonthlyBudget().GetUser())
	require.NoError(t, service.Stop(t.Context()))

	awaitState(t, apptest.Start(t, config, opts), run.GetId(), succeeded)
}

func TestABatchWaitsForAMonthlyBudgetWithoutStartingItsItems(t *testing.T) {
	t.Parallel()
	const items = 1000
	model := modeltest.Start(t, modeltest.Steps(modeltest.Say("done")))
	config := configFor(model, "openai-chat")
	service := apptest.Start(t, config+"monthly_budgets: {default: {tokens: 15}}", app.Options{})
	service.Do(t, runFor(""))

	upload, err := service.CreateBatch(t.Context())
	require.NoError(t, err)
	require.NoError(t, upload.Send(&runnelv1.CreateBatchRequest{
		Spec:  &runnelv1.BatchSpec{Run: &runnelv1.CreateRunRequest{Agent: "a"}},
		Items: slices.Repeat([]*runnelv1.BatchItem{{Input: "Hello"}}, items),
	}))
	batch, err := upload.CloseAndRecv()
	require.NoError(t, err)
	await := func(state runnelv1.BatchState) {
		testkit.Eventually(t, "the batch is "+state.String(), func() bool {
			batch, err = service.GetBatch(t.Context(), &runnelv1.GetBatchRequest{BatchId: batch.GetId()})
			require.NoError(t, err)
			return batch.GetState() == state
		})
	}
	await(runnelv1.BatchState_BATCH_STATE_PAUSED)
	require.EqualValues(t, 15, batch.GetMonthlyBudget().GetLimit().GetTokens())
	require.Zero(t, batch.GetWaitingCount())
	require.Len(t, model.Requests(), 1)

	// This is spent while items are in progress.
	require.NoError(t, service.Reload(apptest.Config(t, config+"monthly_budgets: {default: {tokens: 150}}")))
	testkit.Eventually(t, "the hold is lifted", func() bool { return len(model.Requests()) > 1 })
	testkit.Eventually(t, "the batch has stopped", func() bool {
		batch, err = service.GetBatch(t.Context(), &runnelv1.GetBatchRequest{BatchId: batch.GetId()})
		require.NoError(t, err)
		return batch.GetState() != runnelv1.BatchState_BATCH_STATE_RUNNING
	})
	t.Logf("%d items succeeded, and %d wait", batch.GetSucceededCount(), batch.GetWaitingCount())

	require.NoError(t, service.Reload(apptest.Config(t, config)))
	await(runnelv1.BatchState_BATCH_STATE_COMPLETED)
	require.EqualValues(t, items, batch.GetSucceededCount())
	require.Nil(t, batch.GetMonthlyBudget())
	require.EqualValues(t, items+1, total(t, service).GetModelCalls())
}

func TestErasureEndsHeldWorkAndStartsTheBudgetAfresh(t *testing.T) {
	t.Parallel()
	const user = "ann@example.com"
	model := modeltest.Start(t, modeltest.Steps(modeltest.Say("done")))
	server := redistest.Start(t, "--rdbcompression", "no")
	config := configFor(model, "openai-chat") + "monthly_budgets: {default: {each_user: {tokens: 15}}}"
	service := apptest.Start(t, config, app.Options{Redis: server.URL()})
	erase := func() {
		_, err := service.EraseUser(t.Context(), &runnelv1.EraseUserRequest{User: user})
		require.NoError(t, err)
	}
	require.Equal(t, succeeded, service.Do(t, runFor(user)).GetState())
	erase() // the worker still remembers what the user had spent
	require.Equal(t, succeeded, service.Do(t, runFor(user)).GetState())

	require.Equal(t, waiting, service.Do(t, runFor(user)).GetState())
	id := submitBatchFor(t, service, user, new(runnelv1.CreateRunRequest))
	testkit.Eventually(t, "the batch pauses", func() bool {
		batch, err := service.GetBatch(t.Context(), &runnelv1.GetBatchRequest{BatchId: id})
		return err == nil && batch.GetState() == runnelv1.BatchState_BATCH_STATE_PAUSED
	})
	erase()
	require.Empty(t, keysThatMention(t.Context(), server.Client(), user))
	require.EqualValues(t, 2, total(t, service).GetModelCalls())
}
