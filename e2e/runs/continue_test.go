package runs_test

import (
	"context"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/testkit/modeltest"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// This file tests what one run leaves to a later one: its log to a retry, and its guards to its session.

// failsUntilMended writes, and then fails unless the instructions say "mended". "row 0" fails at once.
func failsUntilMended(_ context.Context, c modeltest.Conversation) modeltest.Reply {
	mended := c.System == "mended"
	switch {
	case c.Input() == "chat":
		return modeltest.Say("chatted")
	case len(c.Results()) == 0 && (mended || c.Input() != "row 0"):
		return modeltest.Call("desk__write", `{}`)
	case !mended:
		return modeltest.Fail(400, "broken")
	}
	return modeltest.Say("done")
}

func TestARetryRepeatsNoCallAndHappensOnce(t *testing.T) {
	t.Parallel()
	s := start(t, failsUntilMended, settings{agent: "instructions: first"})
	request := question()
	request.RequestId = "once"
	failed := s.Do(t, request)
	again := s.retry(failed.GetId())
	require.Contains(t, again.GetError(), "broken")
	require.Equal(t, again.GetId(), s.retry(failed.GetId()).GetId())
	require.Equal(t, again.GetId(), s.Do(t, request).GetRetriedBy())

	s.reload("first", "mended")
	run := s.retry(again.GetId())
	require.Equal(t, "done", run.GetOutput())
	require.Equal(t, again.GetId(), run.GetRetryOf())
	require.Len(t, s.desk.calls("write"), 1)
	require.Contains(t, s.notices(run.GetId(), runnelv1.NoticeKind_NOTICE_KIND_RETRIED)[1].GetMessage(),
		"current instructions")

	_, err := s.RetryRun(t.Context(), &runnelv1.RetryRunRequest{RunId: run.GetId()})
	require.ErrorContains(t, err, "only a failed run")
	_, err = s.DeleteRun(t.Context(), &runnelv1.DeleteRunRequest{RunId: run.GetId()})
	require.NoError(t, err)
	_, err = s.RetryRun(t.Context(), &runnelv1.RetryRunRequest{RunId: again.GetId()})
	require.ErrorContains(t, err, "has been deleted")
}

func TestARetryBecomesItsSessionsLatestExchange(t *testing.T) {
	t.Parallel()
	s := start(t, failsUntilMended, settings{agent: "instructions: first"})
	inputs := func() (texts []string) {
		requests := s.model.Requests()
		for _, message := range requests[len(requests)-1].Messages {
			texts = append(texts, message.Text)
		}
		return texts
	}
	failed := s.Do(t, inSession("work"))
	s.Do(t, inSession("chat"))
	require.Equal(t, []string{"work", "", "{}", "I have the results.", "chat"}, inputs())

	s.reload("first", "mended")
	require.Equal(t, "done", s.retry(failed.GetId()).GetOutput())
	require.Equal(t, []string{"chat", "chatted", "work", "", "{}"}, inputs())
	s.Do(t, inSession("chat"))
	require.Equal(t, []string{"chat", "chatted", "work", "", "{}", "done", "chat"}, inputs())
	require.Len(t, s.desk.calls("write"), 1)
}

func TestEveryRetriedItemGetsTheCurrentInstructions(t *testing.T) {
	t.Parallel()
	s := start(t, failsUntilMended, settings{agent: "instructions: first"})
	id := s.submit(3)
	require.EqualValues(t, 3, s.watchBatch(id, nil).GetFailedCount())
	s.reload("first", "mended")

	page, err := s.ListRuns(t.Context(), &runnelv1.ListRunsRequest{})
	require.NoError(t, err)
	require.Equal(t, "done", s.retry(page.GetRuns()[0].GetId()).GetOutput())
	require.EqualValues(t, 1, s.watchBatch(id, nil).GetSucceededCount())
	_, err = s.RetryBatch(t.Context(), &runnelv1.RetryBatchRequest{BatchId: id})
	require.NoError(t, err)
	require.EqualValues(t, 3, s.watchBatch(id, nil).GetSucceededCount())
	require.Len(t, s.desk.calls("write"), 3)
}

// callsItsInput calls the desk's tool that its input names, if that is no "chat".
func callsItsInput(ctx context.Context, c modeltest.Conversation) modeltest.Reply {
	words := strings.Fields(c.Input())
	if tool := words[len(words)-1]; tool != "chat" {
		return reportResults(modeltest.Call("desk__"+tool, `{}`))(ctx, c)
	}
	return modeltest.Say("chatted")
}

func TestAnUnknownOutcomeGuardsItsToolForTheSession(t *testing.T) {
	t.Parallel()
	for name, server := range map[string]string{
		"plain":                "",
		"with an operation ID": "tools: {block: {operation_id_argument: op}}",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := start(t, callsItsInput, settings{server: server})
			s.Begin(t, inSession("block"))
			<-s.desk.arrived
			// The second run may be interrupted before it has started, and so before it has seen the guard.
			interrupting := inSession("chat")
			interrupting.OnBusy = runnelv1.BusyPolicy_BUSY_POLICY_INTERRUPT
			s.Begin(t, interrupting)
			s.Do(t, interrupting)
			close(s.desk.release)

			guarded := s.Do(t, inSession("block"))
			require.Equal(t, []string{"AWAITING_APPROVAL"}, callStates(guarded))
			require.Contains(t, guarded.GetToolCalls()[0].GetApprovalReason(), "unknown outcome")
			_, err := s.ResolveToolCall(t.Context(), &runnelv1.ResolveToolCallRequest{
				RunId: guarded.GetId(), CallId: "call_1",
				Answer: &runnelv1.ResolveToolCallRequest_Deny_{Deny: &runnelv1.ResolveToolCallRequest_Deny{}},
			})
			require.NoError(t, err)
			require.Equal(t, []string{"SUCCEEDED"}, callStates(s.Do(t, inSession("write"))), "other tools are free")
			require.Equal(t, []string{"SUCCEEDED"},
				callStates(s.Do(t, &runnelv1.CreateRunRequest{Agent: "a", Input: "block"})),
				"and so are other sessions")

			guarded = s.Do(t, inSession("block"))
			require.Equal(t, []string{"AWAITING_APPROVAL"}, callStates(guarded), "a denial lifts nothing")
			s.approve(guarded.GetId(), "call_1")
			require.Equal(t, []string{"SUCCEEDED"}, callStates(s.Do(t, inSession("block"))))
			require.Len(t, s.desk.calls("block"), 4)
		})
	}
}

func TestARepeatUnderTheSameOperationIDNeedsNoApproval(t *testing.T) {
	t.Parallel()
	s := start(t, callsItsInput, settings{server: "tools: {block: {operation_id_argument: op}}"})
	request := inSession("block")
	request.OperationIds, request.OnBusy = map[string]string{
		"desk__block": "voucher-1",
	}, runnelv1.BusyPolicy_BUSY_POLICY_INTERRUPT
	s.Begin(t, request)
	<-s.desk.arrived
	id := s.Begin(t, request)
	<-s.desk.arrived
	close(s.desk.release)
	require.Equal(t, []string{"SUCCEEDED"}, callStates(s.Wait(t, id)))
	require.Equal(t, []string{"SUCCEEDED"}, callStates(s.Do(t, inSession("block"))),
		"the operation has been seen to its end")
}

func TestABatchCountsTheItemsThatSucceededWithoutACall(t *testing.T) {
	t.Parallel()
	s := start(t, reportResults(modeltest.Call("desk__write", `{}`).Call("desk__read", `{}`)),
		settings{agent: "ask: [desk__read]"})
	s.desk.cutReplies(1)
	ended := s.watchBatch(s.submit(3), nil)
	require.EqualValues(t, 1, ended.GetUnknownOutcomeCount())
	require.EqualValues(t, 3, ended.GetDeniedCount())
}
