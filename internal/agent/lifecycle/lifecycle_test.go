package lifecycle_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/agent/lifecycle"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// requireClassified checks a predicate against every value of an enum. yes and no list the values' names without
// their prefix. A new value is in neither list, so the test fails until someone has decided what it means.
func requireClassified[State ~int32](
	t *testing.T, predicate func(State) bool, values map[string]int32, yes, no string,
) {
	t.Helper()
	var gotYes, gotNo []string
	for name, number := range values {
		_, short, _ := strings.Cut(name, "_STATE_")
		if predicate(State(number)) {
			gotYes = append(gotYes, short)
		} else {
			gotNo = append(gotNo, short)
		}
	}
	const advice = "classify each state in lifecycle.go, and then list it here"
	require.ElementsMatch(t, strings.Fields(yes), gotYes, advice)
	require.ElementsMatch(t, strings.Fields(no), gotNo, advice)
}

func TestEveryRunStateIsClassified(t *testing.T) {
	t.Parallel()
	requireClassified(t, lifecycle.RunEnded, runnelv1.RunState_value,
		"SUCCEEDED FAILED CANCELLED",
		"UNSPECIFIED QUEUED RUNNING WAITING")
}

func TestEveryCallStateIsClassified(t *testing.T) {
	t.Parallel()
	requireClassified(t, lifecycle.CallPending, runnelv1.ToolCallState_value,
		"AWAITING_APPROVAL AWAITING_RESULT AWAITING_INPUT",
		"UNSPECIFIED REQUESTED RUNNING SUCCEEDED FAILED DENIED UNKNOWN CANCELLED")
	requireClassified(t, lifecycle.CallFinished, runnelv1.ToolCallState_value,
		"SUCCEEDED FAILED DENIED UNKNOWN CANCELLED",
		"UNSPECIFIED REQUESTED AWAITING_APPROVAL AWAITING_RESULT AWAITING_INPUT RUNNING")
}

func TestEveryBatchStateIsClassified(t *testing.T) {
	t.Parallel()
	requireClassified(t, lifecycle.BatchEnded, runnelv1.BatchState_value,
		"COMPLETED CANCELLED",
		"UNSPECIFIED UPLOADING RUNNING PAUSED CANCELLING")
}
