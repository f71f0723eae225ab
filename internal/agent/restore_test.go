package agent_test

import (
	"fmt"
	"maps"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/agent"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

const restoreWarning = "restored from a backup"

// restore tells the world's next workers of one more restore.
func (w *world) restore() *world {
	w.now = w.now.Add(time.Hour)
	w.restored = w.now
	return w
}

// requireHeld runs the world without answering, and requires that it ends with its last call held for the restore.
func (w *world) requireHeld() *runnelv1.ToolCall {
	w.t.Helper()
	w.answer = nil
	calls := w.run().GetToolCalls()
	last := calls[len(calls)-1]
	require.Equal(w.t, runnelv1.ToolCallState_TOOL_CALL_STATE_AWAITING_APPROVAL, last.GetState())
	require.Contains(w.t, last.GetApprovalReason(), restoreWarning)
	return last
}

// give stores an answer to a call, which no worker has seen yet.
func (w *world) give(call *runnelv1.ToolCall, answer func(*runnelv1.ToolCall) *runnelv1.ResolveToolCallRequest) {
	w.answer = answer
	w.resolve([]*runnelv1.ToolCall{call})
	w.answer = nil
}

func result(*runnelv1.ToolCall) *runnelv1.ResolveToolCallRequest {
	return &runnelv1.ResolveToolCallRequest{Answer: &runnelv1.ResolveToolCallRequest_Result_{
		Result: &runnelv1.ResolveToolCallRequest_Result{Text: "{}"},
	}}
}

func TestARunRestoredAtAnyEventSendsNoWriteUnasked(t *testing.T) {
	t.Parallel()
	writes := 0
	for seed := range uint64(40) {
		calm := generated(t, seed)
		want := calm.run()
		for at := 1; at < len(calm.log); at++ {
			where := fmt.Sprintf("seed %d, backup after event %d", seed, at)
			w := generated(t, seed)
			w.dieAfter = at
			for w.dieAfter != 0 {
				w.claim()
			}
			sentBefore := maps.Clone(w.sent)
			warned := map[string]int{}
			w.answer = func(call *runnelv1.ToolCall) *runnelv1.ResolveToolCallRequest {
				require.Equal(t, "desk__write", call.GetName(), where)
				require.Contains(t, call.GetApprovalReason(), restoreWarning, where)
				warned[call.GetId()]++
				return approve(call)
			}

			got := w.restore().run()
			require.Equal(t, want.GetOutput(), got.GetOutput(), where)
			require.Len(t, w.notices(runnelv1.NoticeKind_NOTICE_KIND_STORE_RESTORED), 1, where)
			for _, call := range got.GetToolCalls() {
				if id := call.GetId(); call.GetName() == "desk__write" {
					require.Equal(t, warned[id], w.sent[id]-sentBefore[id], where)
					writes += warned[id]
				}
			}
		}
	}
	require.Greater(t, writes, 100)
}

func TestEachRestoreVoidsTheApprovalsBeforeIt(t *testing.T) {
	t.Parallel()
	w := newWorld(t, plain(), "go", nil).says(calls("desk__write", "{}"), say("done"))
	for range 3 {
		w.give(w.restore().requireHeld(), approve)
	}
	require.Empty(t, w.sent)
	require.Equal(t, "done", w.run().GetOutput())
	require.Equal(t, map[string]int{"call_1": 1}, w.sent)
}

func TestAfterARestoreOnlyAFixedOperationIDMakesACallSafe(t *testing.T) {
	t.Parallel()
	keyed := func(request *runnelv1.CreateRunRequest) *world {
		w := newWorld(t, plain(), "go", request).says(calls("desk__write", "{}"), say("done"))
		w.repeat["desk__write"] = agent.RepeatWithOperationID
		return w
	}
	keyed(nil).restore().requireHeld()

	named := keyed(&runnelv1.CreateRunRequest{OperationIds: map[string]string{"desk__write": "order-7"}})
	require.Equal(t, "done", named.restore().run().GetOutput())

	inFlight := keyed(nil)
	inFlight.dieAfter = 4
	inFlight.claim()
	require.Equal(t, 1, inFlight.sent["call_1"])
	require.Equal(t, "done", inFlight.restore().run().GetOutput())
}

func TestAfterARestoreACallerToolNeedsApprovalUnlessItHasItsResult(t *testing.T) {
	t.Parallel()
	waitingForCaller := func() (*world, *runnelv1.ToolCall) {
		request := &runnelv1.CreateRunRequest{CallerTools: []*runnelv1.CallerTool{{Name: "pay"}}}
		w := newWorld(t, plain(), "go", request).says(calls("pay", "{}"), calls("pay", `{"n":2}`), say("done"))
		return w, w.run().GetToolCalls()[0]
	}

	w, first := waitingForCaller()
	w.give(first, result)
	require.Equal(t, "call_2", w.restore().requireHeld().GetId())

	w, _ = waitingForCaller()
	require.Equal(t, "call_1", w.restore().requireHeld().GetId())
	w.answer = func(call *runnelv1.ToolCall) *runnelv1.ResolveToolCallRequest {
		if call.GetState() == runnelv1.ToolCallState_TOOL_CALL_STATE_AWAITING_APPROVAL {
			return approve(call)
		}
		return result(call)
	}
	require.Equal(t, "done", w.run().GetOutput())
}

func TestAfterARestoreAnAnsweredQuestionDoesNotContinueAWrite(t *testing.T) {
	t.Parallel()
	w := newWorld(t, plain(), "go", nil).says(calls("desk__write", "{}"), say("done"))
	w.dieAfter = 4
	w.claim()
	w.append(w.m.Call("call_1").InputRequested(agent.InputRequest{JSON: "{}"}))
	w.give(w.run().GetToolCalls()[0], result)

	w.give(w.restore().requireHeld(), approve)
	require.Equal(t, 1, w.sent["call_1"])
	require.Equal(t, "done", w.run().GetOutput())
}

func TestUnderOnAskDenyOnlyARestoreMakesACallWait(t *testing.T) {
	t.Parallel()
	unattended := func(definition *agent.Definition) *world {
		request := &runnelv1.CreateRunRequest{OnAsk: runnelv1.AskPolicy_ASK_POLICY_DENY}
		return newWorld(t, definition, "go", request).says(calls("desk__write", "{}"), say("done")).restore()
	}
	w := unattended(plain())
	w.give(w.requireHeld(), approve)
	require.Equal(t, "done", w.run().GetOutput())
	require.Equal(t, map[string]int{"call_1": 1}, w.sent)

	careful := plain()
	careful.Ask = agent.Selector{"desk__write"}
	call := unattended(careful).run().GetToolCalls()[0]
	require.Equal(t, runnelv1.ToolCallState_TOOL_CALL_STATE_DENIED, call.GetState())
}

func TestARetryOfARetryStemsFromTheFirstRun(t *testing.T) {
	t.Parallel()
	w := newWorld(t, plain(), "go", nil)
	for _, id := range []string{"run_second", "run_third"} {
		w.retry(plain()).log[0].Event.RunId = id
	}
	record, err := agent.NewRecord(w.log)
	require.NoError(t, err)
	require.Subset(t, record.Lineage(), []string{"run_x", "run_second", "run_third"})
}

func TestAfterARestoreAHarnessMustNotWriteWithItsOwnTools(t *testing.T) {
	t.Parallel()
	for harness, refused := range map[*agent.Harness]bool{
		{Kind: "claude"}: false,
		{Kind: "claude", BuiltinTools: []string{"Read(docs/*)"}}:                     false,
		{Kind: "claude", BuiltinTools: []string{"Read", "Bash(git *)"}}:              true,
		{Kind: "codex", BuiltinTools: []string{"shell"}}:                             false,
		{Kind: "codex", BuiltinTools: []string{"shell"}, Sandbox: "workspace-write"}: true,
	} {
		definition := plain()
		definition.Harness = harness
		w := newWorld(t, definition, "go", nil)
		machine, err := agent.NewMachine(w.plan, nil, w.log, nil)
		require.NoError(t, err)
		_, err = machine.Restored(w.now)
		require.Equal(t, refused, err != nil, "%v", harness)
	}
}
