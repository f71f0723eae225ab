package agent_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/agent"
	"github.com/runnel-dev/runnel/internal/model"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// retry makes the world's run a retry of itself, under a definition.
func (w *world) retry(definition *agent.Definition) *world {
	w.log = agent.Retried(w.log, w.now)
	w.plan = newWorld(w.t, definition, "", nil).plan
	return w
}

func TestARunThatFailedAtAnyEventIsContinued(t *testing.T) {
	t.Parallel()
	for seed := range uint64(30) {
		calm := generated(t, seed)
		want := calm.run()
		for at := 1; at < len(calm.log); at++ {
			w := generated(t, seed)
			w.dieAfter = at
			for w.dieAfter != 0 {
				w.claim()
			}
			record, err := agent.NewRecord(w.log)
			require.NoError(t, err)
			w.log = append(w.log, record.Close(agent.Failf(runnelv1.EndReason_END_REASON_TIMEOUT, "late"))...)

			got := w.retry(w.plan.Definition).run()
			require.Equal(t, want.GetOutput(), got.GetOutput(), "seed %d, event %d", seed, at)
			for _, call := range got.GetToolCalls() {
				if call.GetName() == "desk__write" {
					require.Equal(t, calm.sent[call.GetId()], w.sent[call.GetId()], "seed %d, event %d", seed, at)
				}
			}
		}
	}
}

func TestARetryUnderAChangedChain(t *testing.T) {
	t.Parallel()
	payThenTell := func(payID, system string) *agent.Definition {
		return chain(
			agent.Task{
				ID:       payID,
				Handler:  agent.DirectTool,
				Tool:     "desk__write",
				Branches: []agent.Branch{{Operator: agent.Default, Goto: "tell"}},
			},
			agent.Task{ID: "tell", Handler: agent.Chat, System: system},
		)
	}
	failed := func() *world {
		w := newWorld(t, payThenTell("pay", "Old."), "q", nil)
		w.model = func(*model.Request) (*model.Response, *agent.Failure) {
			return nil, agent.Failf(runnelv1.EndReason_END_REASON_MODEL_ERROR, "down")
		}
		w.run()
		return w.says(say("done"))
	}

	w := failed().retry(payThenTell("pay", "New."))
	require.Equal(t, "done", w.run().GetOutput())
	require.Equal(t, "New.", w.requests[len(w.requests)-1].System)
	require.Equal(t, map[string]int{"call_1": 1}, w.sent)

	for _, changed := range []*agent.Definition{
		payThenTell("charge", "New."), plain(), chain(agent.Task{ID: "pay", Handler: agent.Noop}),
	} {
		w = failed().retry(changed)
		_, err := agent.NewMachine(w.plan, nil, w.log, nil)
		require.ErrorContains(t, err, "do not fit")
	}
}

func TestARetryUnderALooserSchemaAsksAgain(t *testing.T) {
	t.Parallel()
	strict := plain()
	strict.OutputSchema = []byte(`{"type":"object","properties":{"due":{"type":"string","format":"date"}}}`)
	w := newWorld(t, strict, "q", nil).says(say(`{"due":"next Tuesday"}`))
	failed := w.run()
	require.Equal(t, runnelv1.EndReason_END_REASON_INVALID_OUTPUT, failed.GetEndReason())
	require.Contains(t, failed.GetError(), "date")
	require.Equal(t, `{"due":"next Tuesday"}`, w.retry(plain()).run().GetOutput())
}

func TestARetrySendsWhatTheFirstReleaseRecordedAsNotSent(t *testing.T) {
	t.Parallel()
	for _, intent := range []bool{false, true} {
		w := newWorld(t, plain(), "q", nil).says(calls("desk__write", "{}"), say("done"))
		w.dieAfter = 3 // the turn
		w.claim()
		call := w.m.Call("call_1")
		if intent {
			w.append(w.m.Intent(call, agent.RepeatNever))
		}
		w.append(call.NotMade("the server is unavailable"))
		w.append(w.m.Close(agent.Failf(runnelv1.EndReason_END_REASON_SERVER_UNAVAILABLE, "down"))...)

		require.Equal(t, runnelv1.ToolCallState_TOOL_CALL_STATE_SUCCEEDED,
			w.retry(plain()).run().GetToolCalls()[0].GetState())
		require.Equal(t, map[string]int{"call_1": 1}, w.sent)
	}
}

func TestWhatASchemaCannotCheckIsLeftToTheTool(t *testing.T) {
	t.Parallel()
	const lookahead = `"type":"string","pattern":"^(?!x)"`
	const oddName = `"$defs":{"List[int] x":{"type":"integer"}}`
	for rest, want := range map[string]string{
		`"properties":{"a":{` + lookahead + `},"b":{"type":"string"}}`: "FAILED",
		`"properties":{"b":{"$ref":"#/$defs/List[int] x"}},` + oddName: "AWAITING_RESULT",
		`"properties":{"a":{` + lookahead + `,"format":"made-up"}}`:    "AWAITING_RESULT",
		`"properties":{"b":{"type":"whole number"}}`:                   "AWAITING_RESULT",
		`"properties":{"b":{"$ref":"other.json"}}`:                     "AWAITING_RESULT",
	} {
		schema := `{"type":"object",` + rest + `}`
		request := &runnelv1.CreateRunRequest{CallerTools: []*runnelv1.CallerTool{{
			Name:            "own",
			InputSchemaJson: schema,
		}}}
		run := newWorld(t, plain(), "q", request).says(calls("own", `{"a":"y","b":1}`), say("done")).run()
		require.Equal(t, "TOOL_CALL_STATE_"+want, run.GetToolCalls()[0].GetState().String(), schema)
	}
}

func TestARetrySendsADirectCallAgainOnlyIfThatIsSafe(t *testing.T) {
	t.Parallel()
	for tool, sends := range map[string]int{"desk__read": 1, "desk__write": 0} {
		w := newWorld(t, chain(agent.Task{ID: "call", Handler: agent.DirectTool, Tool: tool}), "q", nil)
		w.dieAfter = 4 // the intent
		w.claim()
		w.append(w.m.Call("call_1").Unknown("no result came back"))
		require.Equal(t, runnelv1.EndReason_END_REASON_TASK_FAILED, w.run().GetEndReason())
		clear(w.sent)
		w.retry(w.plan.Definition).run()
		require.Equal(t, sends, w.sent["call_1"], tool)
	}
}
