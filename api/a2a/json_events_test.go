package a2a

import (
	"testing"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/runnel-dev/runnel/internal/base/rawjson"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

func TestPlainEventsLoseNothing(t *testing.T) {
	t.Parallel()
	const odd = "a \"quote\",\n<ü>"
	sent := 0
	streamed := &task{contextID: odd, messageID: odd}
	streamed.stream = newStream(nil, func(event *a2apb.StreamResponse) error {
		sent++
		out := rawjson.NewBuilder(usualSize)
		require.True(t, encodePlainEvent(out, event), "%v", event)
		read := new(a2apb.StreamResponse)
		require.NoError(t, protojson.Unmarshal(out.Bytes(), read))
		require.True(t, proto.Equal(event, read), "%v became %v", event, read)
		return nil
	})
	failure := &runnelv1.RunFinished{State: runnelv1.RunState_RUN_STATE_FAILED, Error: odd}
	for _, event := range []*runnelv1.Event{
		{Kind: &runnelv1.Event_RunCreated{RunCreated: &runnelv1.RunCreated{Input: odd}}},
		{Kind: &runnelv1.Event_RunStarted{RunStarted: new(runnelv1.RunStarted)}},
		{Kind: &runnelv1.Event_ToolCallStarted{ToolCallStarted: &runnelv1.ToolCallStarted{Name: odd}}},
		{Kind: &runnelv1.Event_TextDelta{TextDelta: &runnelv1.TextDelta{Text: odd}}},
		{Kind: &runnelv1.Event_RunFinished{RunFinished: failure}},
	} {
		event.RunId = "run_1"
		event.Time = timestamppb.Now()
		streamed.apply(event)
		require.NoError(t, streamed.report())
	}
	require.Equal(t, 6, sent)
}
