package usage_test

import (
	"context"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/runnel-dev/runnel/internal/app"
	"github.com/runnel-dev/runnel/internal/testkit"
	"github.com/runnel-dev/runnel/internal/testkit/apptest"
	"github.com/runnel-dev/runnel/internal/testkit/modeltest"
	"github.com/runnel-dev/runnel/internal/testkit/redistest"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// hundredTokens is what the scripted model writes before it stalls.
var hundredTokens = strings.Repeat("word", 100)

func stalling(ctx context.Context, _ modeltest.Conversation) modeltest.Reply {
	reply := modeltest.Say(hundredTokens, "never sent")
	reply.After = func(int) { <-ctx.Done() }
	return reply
}

func awaitText(t *testing.T, service *apptest.Service, id string) {
	service.Events(t, id, func(event *runnelv1.Event) bool { return event.GetTextDelta() != nil })
}

func TestARetryAndADeletionChangeNothingThatWasSpent(t *testing.T) {
	t.Parallel()
	model := modeltest.Start(t, modeltest.Sequence(
		modeltest.Call("nothing", "{}"), modeltest.Fail(http.StatusBadRequest, "refused"), modeltest.Say("done")))
	service := apptest.Start(t, configFor(model, "openai-chat"), app.Options{})
	failed := service.Do(t, runFor("ann"))
	retry, err := service.RetryRun(t.Context(), &runnelv1.RetryRunRequest{RunId: failed.GetId()})
	require.NoError(t, err)
	require.EqualValues(t, 20, service.Wait(t, retry.GetId()).GetUsage().GetInputTokens())
	for _, id := range []string{failed.GetId(), retry.GetId()} {
		_, err := service.DeleteRun(t.Context(), &runnelv1.DeleteRunRequest{RunId: id})
		require.NoError(t, err)
	}
	want := &runnelv1.UsageRow{
		Runs: 2, FailedRuns: 1, ModelCalls: 2, InputTokens: 20, OutputTokens: 10, CostNanoUsd: 30 * nanoUSDPerToken,
	}
	require.EqualExportedValues(t, want, total(t, service))
}

func TestACancelledTurnIsChargedWhatWasReportedAndAnEstimateOfTheRest(t *testing.T) {
	t.Parallel()
	for protocol, reportedInput := range map[string]int64{"openai-chat": 0, "anthropic": 10} {
		t.Run(protocol, func(t *testing.T) {
			t.Parallel()
			service := apptest.Start(t, configFor(modeltest.Start(t, stalling), protocol), app.Options{})
			id := service.Begin(t, runFor("ann"))
			awaitText(t, service, id)
			_, err := service.CancelRun(t.Context(), &runnelv1.CancelRunRequest{RunId: id})
			require.NoError(t, err)
			run := service.Wait(t, id)

			row := total(t, service)
			require.EqualValues(t, 1, row.GetEstimatedCalls())
			require.Positive(t, row.GetInputTokens())
			require.Equal(t, reportedInput, row.GetInputTokens()-row.GetEstimatedInputTokens())
			require.EqualValues(t, 100, row.GetOutputTokens())
			estimated := row.GetEstimatedInputTokens() + row.GetEstimatedOutputTokens()
			require.Equal(t, estimated*nanoUSDPerToken, row.GetEstimatedCostNanoUsd())
			require.Equal(t, row.GetInputTokens(), run.GetUsage().GetInputTokens())
		})
	}
}

func TestABrokenStreamIsChargedAndAnOverloadIsNot(t *testing.T) {
	t.Parallel()
	model := modeltest.Start(t, modeltest.Sequence(
		modeltest.Call("nothing", "{}").Ending(modeltest.Cut),
		modeltest.Reply{End: modeltest.Faulted},
		modeltest.Fail(http.StatusServiceUnavailable, "busy"),
		modeltest.Say("done")))
	service := apptest.Start(t, configFor(model, "openai-chat"), app.Options{})
	require.Equal(t, succeeded, service.Do(t, runFor("")).GetState())
	row := total(t, service)
	require.EqualValues(t, 2, row.GetModelCalls())
	require.EqualValues(t, 1, row.GetEstimatedCalls())
	require.EqualValues(t, 10, row.GetInputTokens()-row.GetEstimatedInputTokens())
}

func TestATurnWhoseWorkerIsLostIsChargedOnce(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	proxy := testkit.Proxy(t, server.Addr)
	const lease = "store: {lease: 1s}"
	lost := apptest.Start(t, configFor(modeltest.Start(t, stalling), "openai-chat")+lease,
		app.Options{Redis: "redis://" + proxy.Addr})
	id := lost.Begin(t, runFor("ann"))
	awaitText(t, lost, id)
	proxy.Stop()

	model := modeltest.Start(t, modeltest.Steps(modeltest.Say("done")))
	service := apptest.Start(t, configFor(model, "openai-chat")+lease, app.Options{Redis: server.URL()})
	require.Equal(t, succeeded, service.Wait(t, id).GetState())
	proxy.Start()
	require.NoError(t, lost.Stop(t.Context()))

	row := total(t, service)
	require.EqualValues(t, 2, row.GetModelCalls())
	require.EqualValues(t, 100, row.GetEstimatedOutputTokens())
	require.Positive(t, row.GetEstimatedInputTokens())
	require.EqualValues(t, 15*nanoUSDPerToken, row.GetCostNanoUsd()-row.GetEstimatedCostNanoUsd())
	require.Equal(t, (100+row.GetEstimatedInputTokens())*nanoUSDPerToken, row.GetEstimatedCostNanoUsd())
}

func TestUsageComesInPagesAndBadRequestsAreRefused(t *testing.T) {
	t.Parallel()
	model := modeltest.Start(t, modeltest.Steps(modeltest.Say("done")))
	service := apptest.Start(t, configFor(model, "openai-chat"), app.Options{})
	for _, user := range []string{"cy", "ann", "", "ann"} {
		service.Do(t, runFor(user))
	}
	request := &runnelv1.GetUsageRequest{FirstDay: "2000-01-01", GroupBy: []string{"user"}, PageSize: 1}
	var users []string
	for more := true; more; more = request.GetPageToken() != "" {
		page, err := service.GetUsage(t.Context(), request)
		require.NoError(t, err)
		require.Len(t, page.GetRows(), 1)
		users = append(users, page.GetRows()[0].GetUser())
		request.PageToken = page.GetNextPageToken()
	}
	require.Equal(t, []string{"", "ann", "cy"}, users)

	for field, request := range map[string]*runnelv1.GetUsageRequest{
		"last_day":   {LastDay: "2027-02-30"},
		"first_day":  {FirstDay: "2027-01-02", LastDay: "2027-01-01"},
		"group_by":   {GroupBy: []string{"week"}},
		"tenant":     {Tenant: "a:b"},
		"page_token": {PageToken: "x"},
	} {
		_, err := service.GetUsage(t.Context(), request)
		require.Equal(t, codes.InvalidArgument, status.Code(err))
		require.ErrorContains(t, err, field)
	}
}
