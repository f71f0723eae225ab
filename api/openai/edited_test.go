package openai

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/api/segment"
	"github.com/runnel-dev/runnel/internal/base/rawjson"
	"github.com/runnel-dev/runnel/internal/service"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// After a restore, a call can wait again although an approver has edited it.
func TestACallIsShownWithAnApproversEdit(t *testing.T) {
	for _, state := range []runnelv1.ToolCallState{segment.AwaitingApproval, segment.AwaitingResult} {
		wait := &runnelv1.RunWaiting{PendingCalls: []*runnelv1.ToolCall{{
			Id: "call_1", Name: "pay", State: state, ArgumentsJson: `{"to":"ann"}`, EditedArgumentsJson: `{"to":"bob"}`,
		}}}
		events := []*runnelv1.Event{{Sequence: 1, Kind: &runnelv1.Event_RunWaiting{RunWaiting: wait}}}
		log := &runLog{RunLog: &service.RunLog{Events: events}, note: note{Approves: true}}
		r := newResponse(log.soFar(nil))
		require.NoError(t, r.read())
		require.Contains(t, string(r.write(new(rawjson.Builder)).Bytes()), `"arguments":"{\"to\":\"bob\"}"`)
	}
}
