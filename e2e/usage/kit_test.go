// Package usage_test follows what runs spend through the whole service: into the ledger, out through the API and
// the command, and against monthly budgets.
package usage_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/testkit"
	"github.com/runnel-dev/runnel/internal/testkit/apptest"
	"github.com/runnel-dev/runnel/internal/testkit/modeltest"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

const (
	succeeded = runnelv1.RunState_RUN_STATE_SUCCEEDED
	waiting   = runnelv1.RunState_RUN_STATE_WAITING

	// A call of the scripted model uses 10 tokens of input and 5 of output. Each costs a cent.
	nanoUSDPerToken = 10_000_000
)

// configFor returns a configuration with the agent "a", whose model speaks the given protocol.
func configFor(model *modeltest.Server, protocol string) string {
	return fmt.Sprintf(`
providers:
  p: {type: %s, base_url: %q, models: {m: {price: {input: 10000, output: 10000}}}}
agents:
  a: {model: p/m}
`, protocol, model.URL)
}

func runFor(user string) *runnelv1.CreateRunRequest {
	return &runnelv1.CreateRunRequest{Agent: "a", Input: "Hello there, model", User: user}
}

func total(t *testing.T, service *apptest.Service) *runnelv1.UsageRow {
	t.Helper()
	reply, err := service.GetUsage(t.Context(), &runnelv1.GetUsageRequest{FirstDay: "2000-01-01"})
	require.NoError(t, err)
	require.Len(t, reply.GetRows(), 1)
	return reply.GetRows()[0]
}

func awaitState(t *testing.T, service *apptest.Service, id string, state runnelv1.RunState) {
	t.Helper()
	testkit.Eventually(t, "the run is "+state.String(), func() bool {
		run, err := service.GetRun(t.Context(), &runnelv1.GetRunRequest{RunId: id})
		return err == nil && run.GetState() == state
	})
}
