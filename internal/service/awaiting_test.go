package service_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/runnel-dev/runnel/internal/agent/runsignal"
	"github.com/runnel-dev/runnel/internal/service"
	storev1 "github.com/runnel-dev/runnel/proto/runnel/store/v1"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

func (f *fixture) steer(t *testing.T, id string) {
	message, err := proto.Marshal(
		&storev1.Signal{By: "ann", Kind: &storev1.Signal_Message{Message: &runnelv1.MessageAdded{Text: "Stop."}}})
	require.NoError(t, err)
	require.NoError(t, f.opts.Storage.SignalNext(t.Context(), "", id, runsignal.MessageKeyPrefix, string(message)))
}

func approvalOf(runID, callID string) *runnelv1.ResolveToolCallRequest {
	approve := &runnelv1.ResolveToolCallRequest_Approve_{Approve: new(runnelv1.ResolveToolCallRequest_Approve)}
	return &runnelv1.ResolveToolCallRequest{RunId: runID, CallId: callID, Answer: approve}
}

func TestAnApprovalStandsThoughAMessageFollowsIt(t *testing.T) {
	t.Parallel()
	f := start(t)
	id := f.storeRun(t, "s")[0].GetEvent().GetRunId()
	for range 2 {
		_, err := f.ResolveToolCall(t.Context(), service.Local, approvalOf(id, awaitsApproval))
		require.NoError(t, err)
		f.steer(t, id)
	}
}

func TestARunThatIsBeingCancelledAwaitsNoAnswer(t *testing.T) {
	t.Parallel()
	f := start(t)
	id := f.openRun(t)
	_, err := f.opts.Storage.Signal(t.Context(), "", id, runsignal.CancelKey, runsignal.ByRequest)
	require.NoError(t, err)
	run, err := f.GetRun(t.Context(), service.Local, &runnelv1.GetRunRequest{RunId: id})
	require.NoError(t, err)
	require.Len(t, run.GetToolCalls(), 2)
	for _, call := range run.GetToolCalls() {
		require.Equal(t, runnelv1.ToolCallState_TOOL_CALL_STATE_CANCELLED, call.GetState())
	}
	page, err := f.ListRuns(t.Context(), service.Local, &runnelv1.ListRunsRequest{AwaitingAnswer: true})
	require.NoError(t, err)
	require.Empty(t, page.GetRuns())
}

func TestSettingsComeOnlyFromARunThatThePrincipalSees(t *testing.T) {
	t.Parallel()
	f := start(t)
	id := f.openRun(t)
	stranger, rival := service.Local, service.Local
	stranger.User = "bob"
	rival.Tenant = "rival"
	for _, principal := range []service.Principal{stranger, rival} {
		_, err := f.CreateRun(t.Context(), principal, &runnelv1.CreateRunRequest{Input: "Hi", SettingsFromRunId: id})
		require.Equal(t, "settings_from_run_id", requireError(t, err, service.NotFound, "NOT_FOUND").Field)
	}
	upload := firstMessage("", 1)
	upload.Spec.Run.SettingsFromRunId = id
	_, err := f.CreateBatch(t.Context(), service.Local, sending(upload, endOfUpload))
	requireError(t, err, service.InvalidArgument, "INVALID_FIELD")
}

func TestRunsAreShownTrulyWhileNoWorkerRuns(t *testing.T) {
	t.Parallel()
	f := start(t)
	id := f.storeRun(t, "s")[0].GetEvent().GetRunId()
	get := func(id string) *runnelv1.Run {
		run, err := f.GetRun(t.Context(), service.Local, &runnelv1.GetRunRequest{RunId: id})
		require.NoError(t, err)
		return run
	}
	list := func(request *runnelv1.ListRunsRequest) []*runnelv1.Run {
		page, err := f.ListRuns(t.Context(), service.Local, request)
		require.NoError(t, err)
		return page.GetRuns()
	}
	awaited := func(user string) (calls []string) {
		for _, run := range list(&runnelv1.ListRunsRequest{AwaitingAnswer: true, User: user}) {
			for _, call := range run.GetToolCalls() {
				calls = append(calls, call.GetId())
			}
		}
		return calls
	}
	require.Equal(t, []string{awaitsApproval, awaitsResult}, awaited("ann"))
	require.Empty(t, awaited("bob"))

	next, err := f.CreateRun(t.Context(), service.Local,
		&runnelv1.CreateRunRequest{Agent: "desk", Input: "And then?", SessionId: "s", User: "ann"})
	require.NoError(t, err)
	require.Equal(t, id, get(next.GetId()).GetBlockedByRunId())
	require.Equal(t, id, list(&runnelv1.ListRunsRequest{})[0].GetBlockedByRunId())
	require.Empty(t, get(id).GetBlockedByRunId())

	waits, err := f.SessionWaits(t.Context(), service.Local, "s", "another request")
	require.NoError(t, err)
	require.True(t, waits)

	f.steer(t, id)
	require.Equal(t, []string{awaitsResult}, awaited(""))
	require.Equal(t, "ann", get(id).GetToolCalls()[0].GetResolvedBy())
	_, err = f.ResolveToolCall(t.Context(), service.Local, approvalOf(id, awaitsApproval))
	requireError(t, err, service.FailedPrecondition, "CALL_ALREADY_ANSWERED")

	_, err = f.ResolveToolCall(t.Context(), service.Local, &runnelv1.ResolveToolCallRequest{
		RunId: id, CallId: awaitsResult,
		Answer: &runnelv1.ResolveToolCallRequest_Result_{Result: new(runnelv1.ResolveToolCallRequest_Result)},
	})
	require.NoError(t, err)
	require.Empty(t, list(&runnelv1.ListRunsRequest{AwaitingAnswer: true}))
}
