package agent_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/agent"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

func TestAnApprovalIsNotTakenForTheResultThatItsCallThenWaitsFor(t *testing.T) {
	definition := plain()
	definition.Ask = agent.Selector{"desk__write"}
	w := newWorld(t, definition, "go", nil).says(calls("desk__write", "{}"), say("done"))
	pending := w.run().GetToolCalls()
	w.answer = approve
	w.resolve(pending)
	w.append(w.m.Answers(w.signals)...)

	call := w.m.Call("call_1")
	w.append(call.AwaitResult())
	require.Empty(t, w.m.Answers(w.signals))
	require.Nil(t, call.InputAnswer())

	w.answer = func(*runnelv1.ToolCall) *runnelv1.ResolveToolCallRequest {
		result := &runnelv1.ResolveToolCallRequest_Result{Text: "written"}
		return &runnelv1.ResolveToolCallRequest{Answer: &runnelv1.ResolveToolCallRequest_Result_{Result: result}}
	}
	w.resolve(pending)
	w.append(w.m.Answers(w.signals)...)
	require.Equal(t, "written", call.InputAnswer().Text)
}
