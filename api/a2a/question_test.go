package a2a

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/api/segment"
	"github.com/runnel-dev/runnel/internal/service"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

func pendingEvent(call *runnelv1.ToolCall) *runnelv1.Event {
	pending := &runnelv1.Event_ToolCallPending{ToolCallPending: &runnelv1.ToolCallPending{Call: call}}
	return &runnelv1.Event{Sequence: 1, Kind: pending}
}

func TestACallThatAsksAgain(t *testing.T) {
	first := &runnelv1.ToolCall{Id: "call_1", State: segment.AwaitingApproval, ArgumentsJson: `{"to":"ann"}`}
	again := &runnelv1.ToolCall{
		Id: "call_1", State: segment.AwaitingApproval, ArgumentsJson: `{"to":"ann"}`,
		ApprovalReason: "The store was restored.",
	}

	t.Run("takes no earlier approval", func(t *testing.T) {
		log := &service.RunLog{Run: &runnelv1.Run{ToolCalls: []*runnelv1.ToolCall{again}}}
		for _, call := range []*runnelv1.ToolCall{first, again} {
			log.Events = append(log.Events, pendingEvent(call))
		}
		require.Contains(t, approvalsOf(log), approvalID(again))
		require.NotContains(t, approvalsOf(log), approvalID(first))
	})

	t.Run("shows its reason and what the tool would get", func(t *testing.T) {
		for _, edited := range []string{`{"to":"bob"}`, `{"to":"bob","account":9007199254740993}`} {
			again.EditedArgumentsJson = edited
			asking := new(task)
			asking.apply(pendingEvent(again))
			asking.apply(&runnelv1.Event{Sequence: 2, Kind: &runnelv1.Event_RunWaiting{}})
			message := asking.question()
			payload := message.GetMetadata().GetFields()[approvalsExtension].GetStructValue().GetFields()
			require.Contains(t, payload["hint"].GetStringValue(), again.GetApprovalReason())
			require.Contains(t, payload["tools"].String(), "bob")
			require.Contains(t, message.GetParts()[0].GetText(), edited)
			require.NotContains(t, message.GetParts()[0].GetText(), `"ann"`)
		}
	})
}
