package runs_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/runnel-dev/runnel/internal/testkit/modeltest"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

func TestARunKeepsTheSettingsOfAnother(t *testing.T) {
	t.Parallel()
	script := modeltest.Steps(modeltest.Call("desk__read", `{}`).Call("desk__write", `{}`), modeltest.Say("done"))
	s := start(t, script, settings{agent: "ask: [desk__write], max_steps: 9, instructions: 'On {{var:page}}.'"})
	first := s.Do(t, &runnelv1.CreateRunRequest{
		Agent: "a", Input: "question", SessionId: "s", User: "ann", MaxSteps: 5,
		Tools: []string{"!desk__block"}, OnAsk: runnelv1.AskPolicy_ASK_POLICY_DENY,
		Variables: map[string]string{"page": "the cart"}, OperationIds: map[string]string{"desk__read": "note-17"},
	})
	original, _ := s.rebuilt(first.GetId(), 1)
	require.Contains(t, original, "On the cart.")
	require.NotContains(t, original, "desk__block")
	like := func(more *runnelv1.CreateRunRequest) *runnelv1.CreateRunRequest {
		request := &runnelv1.CreateRunRequest{Input: "question", SettingsFromRunId: first.GetId()}
		proto.Merge(request, more)
		return request
	}

	_, err := s.ForkSession(t.Context(),
		&runnelv1.ForkSessionRequest{SessionId: "s", BeforeRunId: first.GetId(), NewSessionId: "fork"})
	require.NoError(t, err)
	regenerate := like(&runnelv1.CreateRunRequest{SessionId: "fork", RequestId: "once"})
	again := s.Do(t, regenerate)
	regenerated, _ := s.rebuilt(again.GetId(), 1)
	require.Equal(t, original, regenerated)
	require.Equal(t, "ann", again.GetUser())
	require.Equal(t, []string{"SUCCEEDED", "DENIED"}, callStates(again))
	require.Equal(t, "note-17", again.GetToolCalls()[0].GetOperationId())
	require.Equal(t, again.GetId(), s.Begin(t, regenerate))

	next := s.Do(t, like(&runnelv1.CreateRunRequest{SessionId: "fork", SettingsFromRunId: again.GetId()}))
	require.Equal(t, []string{"SUCCEEDED", "DENIED"}, callStates(next))
	require.NotEqual(t, "note-17", next.GetToolCalls()[0].GetOperationId(), "a next turn's calls are no repeats")
	later := s.Do(t, like(&runnelv1.CreateRunRequest{SessionId: "fork"}))
	require.NotEqual(t, "note-17", later.GetToolCalls()[0].GetOperationId(), "even if it names the first run")

	served := s.Do(t, like(&runnelv1.CreateRunRequest{CallerTools: []*runnelv1.CallerTool{{Name: "find_parcel"}}}))
	body, _ := s.rebuilt(served.GetId(), 1)
	require.Contains(t, body, "find_parcel")
	body, _ = s.rebuilt(s.Do(t, like(&runnelv1.CreateRunRequest{SettingsFromRunId: served.GetId()})).GetId(), 1)
	require.Equal(t, original, body, "nobody serves that caller tool now")

	s.reload("max_steps: 9", "max_steps: 3")
	for words, more := range map[string]*runnelv1.CreateRunRequest{
		"tools: cannot be set":           {Tools: []string{"*"}},
		"on_ask: cannot be set":          {OnAsk: runnelv1.AskPolicy_ASK_POLICY_WAIT},
		`agent: must be "a"`:             {Agent: "bare"},
		"user: must be":                  {User: "bob"},
		"settings_from_run_id.max_steps": {},
	} {
		_, err := s.CreateRun(t.Context(), like(more))
		require.Equal(t, codes.InvalidArgument, status.Code(err), words)
		require.ErrorContains(t, err, words)
	}
}
