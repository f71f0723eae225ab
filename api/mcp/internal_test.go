package mcp

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/runnel-dev/runnel/api/segment"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

func questionFor(toolCall *runnelv1.ToolCall) question {
	return pendingQuestions(&runnelv1.Run{ToolCalls: []*runnelv1.ToolCall{toolCall}})[0]
}

func messageFor(toolCall *runnelv1.ToolCall) string {
	return gjson.GetBytes(questionFor(toolCall).forms[0].params, "message").Str
}

func TestAFormShowsWhatTheToolWouldGet(t *testing.T) {
	toolCall := &runnelv1.ToolCall{State: segment.AwaitingApproval, ArgumentsJson: `{"to": "ann"}`}
	first := questionFor(toolCall)
	toolCall.ApprovalReason = "The store was restored."
	require.NotEqual(t, first.subject, questionFor(toolCall).subject, "an earlier answer must not count")

	toolCall.EditedArgumentsJson = `{"to": "bob"}`
	require.Contains(t, messageFor(toolCall), `{"to":"bob"}`)
	require.NotContains(t, messageFor(toolCall), "ann")
}

func TestAFormHidesNoCharacter(t *testing.T) {
	const hiding = "é\ufe0f\U000e0100\u034f\u3164\u202e"
	for _, toolCall := range []*runnelv1.ToolCall{
		{State: segment.AwaitingApproval, ArgumentsJson: `{"note":"` + hiding + `"}`},
		{State: segment.AwaitingInput, InputRequestJson: `{"requestedSchema":{},"message":"` + hiding + `"}`},
	} {
		require.Contains(t, messageFor(toolCall), `é\ufe0f\udb40\udd00\u034f\u3164\u202e`)
	}
}

func TestTheCallOfACallerToolIsSentNoProbe(t *testing.T) {
	unconnected := remote{} // any request would panic
	asked := questionFor(&runnelv1.ToolCall{State: segment.AwaitingApproval, Name: "pay"})
	mayAnswer, err := unconnected.mayAnswer(t.Context(), asked)
	require.NoError(t, err)
	require.False(t, mayAnswer)
}

func TestALateCancellationIsTakenForATimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		causes := map[time.Duration]error{time.Second: errUnwanted, time.Minute: context.DeadlineExceeded}
		for open, want := range causes {
			var requests openRequests
			cancelled, err := requests.admit("1")
			require.NoError(t, err)
			time.Sleep(open)
			requests.cancel("1", "")
			require.ErrorIs(t, context.Cause(cancelled), want)
		}
	})
}
