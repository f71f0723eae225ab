package agent_test

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/agent"
	"github.com/runnel-dev/runnel/internal/model"
	storev1 "github.com/runnel-dev/runnel/proto/runnel/store/v1"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// generated makes the same run for the same seed: a plain agent or a chain, with parallel calls,
// approvals, unknown tools, bad arguments and tool errors.
func generated(t *testing.T, seed uint64) *world {
	random := rand.New(rand.NewPCG(seed, 1))
	definition := plain()
	if random.IntN(2) == 0 {
		next := func(id string) []agent.Branch { return []agent.Branch{{Operator: agent.Default, Goto: id}} }
		definition = chain(
			agent.Task{
				ID:       "look",
				Handler:  agent.DirectTool,
				Tool:     "desk__read",
				Print:    "looked at {{now}}",
				Branches: next("chat"),
			},
			agent.Task{
				ID: "chat", Handler: agent.Chat, InputVar: "input",
				System: "It is {{now:15:04:05}}. {{hookservice:list}}",
				Tools:  agent.Selector{"desk"}, Branches: next("sum"),
			},
			agent.Task{ID: "sum", Handler: agent.PromptToString, Prompt: "{{.look}} and {{.chat}}"},
		)
	}
	if random.IntN(2) == 0 {
		definition.Ask = agent.Selector{"desk__write"}
	}
	var replies []*model.Response
	for turn := range random.IntN(4) {
		var asked []string
		for i := range 1 + random.IntN(3) {
			name := []string{"desk__read", "desk__read", "desk__write", "desk__write", "desk__none"}[random.IntN(5)]
			asked = append(asked, name, []string{fmt.Sprintf(`{"n":%d}`, 10*turn+i), `{"cut`}[random.IntN(8)/7])
		}
		replies = append(replies, calls(asked...))
		replies[turn].Text = []string{"", "Let me see."}[random.IntN(2)]
	}
	replies = append(replies, say(fmt.Sprint("answer ", seed)))
	w := newWorld(t, definition, "question", &runnelv1.CreateRunRequest{SessionId: "s"}).says(replies...)
	w.answer = approve
	w.tool = func(call *agent.Call) agent.Result {
		return agent.Result{Text: "result of " + call.Arguments, IsError: call.Arguments == `{"n":1}`}
	}
	return w
}

func TestARunKilledAtAnyEventRecovers(t *testing.T) {
	t.Parallel()
	unknowns, resends := 0, 0
	for seed := range uint64(60) {
		calm := generated(t, seed)
		want := calm.run()
		require.Equal(t, runnelv1.RunState_RUN_STATE_SUCCEEDED, want.GetState(), want.GetError())

		for at := 1; at < len(calm.log); at++ {
			where := fmt.Sprintf("seed %d, killed after event %d", seed, at)
			w := generated(t, seed)
			w.dieAfter = at
			got := w.run()
			require.Equal(t, want.GetOutput(), got.GetOutput(), where)
			require.Len(t, got.GetToolCalls(), len(want.GetToolCalls()), where)
			require.Len(t, w.notices(runnelv1.NoticeKind_NOTICE_KIND_PRINT),
				len(calm.notices(runnelv1.NoticeKind_NOTICE_KIND_PRINT)), where)

			doubted := false
			for i, call := range got.GetToolCalls() {
				recorded := calm.m.Call(call.GetId()).Outcome().GetEvent().GetToolCallFinished()
				before := func(match func(*runnelv1.Event) bool) bool {
					return w.count(func(e *runnelv1.Event) bool { return e.GetSequence() <= int64(at) && match(e) }) > 0
				}
				starts := func(e *runnelv1.Event) bool { return e.GetToolCallStarted().GetCallId() == call.GetId() }
				ends := func(e *runnelv1.Event) bool { return e.GetToolCallFinished().GetCallId() == call.GetId() }
				inFlight := before(starts) && !before(ends)
				sends := calm.sent[call.GetId()]
				switch {
				case inFlight && w.repeat[call.GetName()] == agent.RepeatNever:
					unknowns++
					doubted = true
					require.Equal(t, runnelv1.ToolCallState_TOOL_CALL_STATE_UNKNOWN, call.GetState(), where)
				case inFlight:
					resends++
					sends++
					fallthrough
				default:
					require.Equal(t, recorded.GetState(), call.GetState(), where)
					require.Equal(t, recorded.GetResult().GetText(), call.GetResult().GetText(), where)
				}
				require.Equal(t, sends, w.sent[call.GetId()], where)
				require.Equal(t, want.GetToolCalls()[i].GetOperationId(), call.GetOperationId(), where)
			}
			if !doubted { // the model saw exactly what it would have seen
				require.Equal(t, calm.requests[len(calm.requests)-1].Messages, w.requests[len(w.requests)-1].Messages,
					where)
				require.Equal(t, calm.requests[0].System, w.requests[0].System, where)
			}
		}
	}
	require.Positive(t, unknowns)
	require.Positive(t, resends)
}

func TestASessionTakesItsNextRunWhereverARunWasCancelled(t *testing.T) {
	t.Parallel()
	for seed := range uint64(40) {
		whole := generated(t, seed)
		whole.run()
		for at := 1; at < len(whole.log); at++ {
			record, err := agent.NewRecord(whole.log[:at])
			require.NoError(t, err)
			agent.Stamp(whole.now, record.Apply, record.Close(agent.CancelFailure("request"))...)
			for _, call := range record.Run(0).GetToolCalls() {
				require.NotNil(t, call.GetResult(), "seed %d, event %d", seed, at)
			}

			next := newWorld(t, plain(), "again", &runnelv1.CreateRunRequest{SessionId: "s"}).says(say("ok"))
			if exchange := record.Exchange(); exchange != nil {
				next.history = []*storev1.Exchange{exchange}
			}
			require.Equal(t, "ok", next.run().GetOutput()) // the world checks the history's form
			for _, text := range texts(next.requests[0].Messages) {
				require.NotContains(t, []string{"Let me", "answ", "answe"}, text, "a partial turn was kept")
			}
		}
	}
}

func TestAnUnknownOutcomeMakesTheToolNeedApproval(t *testing.T) {
	t.Parallel()
	w := newWorld(t, plain(), "q", nil)
	w.says(calls("desk__write", "{}"), calls("desk__write", "{}", "disk__list", "{}"), say("done"))
	w.dieAfter = 4 // the first intent
	run := w.run()

	require.Equal(t, runnelv1.RunState_RUN_STATE_WAITING, run.GetState())
	require.Contains(t, w.requests[1].Messages[2].Text, "outcome is unknown")
	require.Equal(t, runnelv1.ToolCallState_TOOL_CALL_STATE_AWAITING_APPROVAL, run.GetToolCalls()[1].GetState())
	require.Equal(t, map[string]int{"call_1": 1, "call_3": 1}, w.sent)
}

func TestARetriedRunRepeatsNoFinishedCall(t *testing.T) {
	t.Parallel()
	w := newWorld(t, plain(), "q", nil)
	w.model = func(request *model.Request) (*model.Response, *agent.Failure) {
		if len(request.Messages) == 1 {
			return calls("desk__write", "{}"), nil
		}
		return nil, agent.Failf(runnelv1.EndReason_END_REASON_MODEL_ERROR, "down")
	}
	require.Equal(t, "down", w.run().GetError())

	w.log = agent.Retried(w.log, w.now)
	require.Equal(t, "done", w.says(say("done")).run().GetOutput())
	require.Equal(t, map[string]int{"call_1": 1}, w.sent)
	require.Equal(t, []string{"q", "", "result of {}"}, texts(w.requests[len(w.requests)-1].Messages))
}
