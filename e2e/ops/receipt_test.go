package ops

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/runnel-dev/runnel/internal/app"
	"github.com/runnel-dev/runnel/internal/testkit/apptest"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// openHTTP sends a request such as "GET /v1/runs" with a key. The body is labelled as a form, which the JSON
// routes accept too.
func openHTTP(t *testing.T, address, key, line string, body io.Reader) *http.Response {
	t.Helper()
	method, path, _ := strings.Cut(line, " ")
	request, err := http.NewRequestWithContext(t.Context(), method, "http://"+address+path, body)
	require.NoError(t, err)
	request.Header.Set("Authorization", "Bearer "+key)
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	response, err := http.DefaultClient.Do(request)
	require.NoError(t, err)
	t.Cleanup(func() { _ = response.Body.Close() })
	return response
}

func TestAnApproverLearnsOnlyTheStates(t *testing.T) {
	t.Parallel()
	service := apptest.Start(t, provider(t, obey)+keys("acme/run", "acme/approve", "acme/approve,read")+fmt.Sprintf(`
mcp_servers: {tools: {url: %q}}
agents: {a: {model: test/m, tools: [tools], ask: [tools__whoami]}}
`, serve(t, toolsHandler(nil))), app.Options{HTTP: "127.0.0.1:0"})
	runner := as(t, service.Addr, "acme/run")
	approver := as(t, service.Addr, "acme/approve")

	for answer, ending := range map[string]string{"approve": "SUCCEEDED", "deny": "DENIED"} {
		run := requireState(t, waiting, runner.Do(t, &request{
			Agent: "a", Input: "call tools__flood tools__whoami", User: "ann", SessionId: answer,
			Labels: map[string]string{"case": "7"},
		}))
		runID := run.GetId()
		callID := run.GetToolCalls()[1].GetId()
		body := fmt.Sprintf(`{"run_id": %q, "call_id": %q, %q: {}}`, runID, callID, answer)
		decision := new(runnelv1.ResolveToolCallRequest)
		require.NoError(t, protojson.Unmarshal([]byte(body), decision))
		requireOnly := func(reply *runnelv1.Run, runState, callState any) {
			want := fmt.Sprintf(`{"id": %q, "state": %q, "toolCalls": [{"id": %q, "state": %q}]}`,
				runID, runState, callID, callState)
			require.JSONEq(t, want, protojson.Format(reply))
		}

		first, err := approver.ResolveToolCall(t.Context(), decision)
		require.NoError(t, err)
		requireOnly(first, first.GetState(), first.GetToolCalls()[0].GetState())

		runner.Events(t, runID, nil)
		repeated, err := approver.ResolveToolCall(t.Context(), decision)
		require.NoError(t, err)
		requireOnly(repeated, succeeded, "TOOL_CALL_STATE_"+ending)

		route := "POST /v1/runs/" + runID + "/calls/" + callID + ":resolve"
		data, err := io.ReadAll(openHTTP(t, service.HTTPAddr, "acme/approve", route, strings.NewReader(body)).Body)
		require.NoError(t, err)
		require.NoError(t, protojson.Unmarshal(data, repeated))
		requireOnly(repeated, succeeded, "TOOL_CALL_STATE_"+ending)

		whole, err := as(t, service.Addr, "acme/approve,read").ResolveToolCall(t.Context(), decision)
		require.NoError(t, err)
		require.Equal(t, run.GetInput(), whole.GetInput())
		require.Len(t, whole.GetToolCalls(), 2)
	}
}
