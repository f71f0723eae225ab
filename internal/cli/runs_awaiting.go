package cli

import (
	"fmt"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/runnel-dev/runnel/internal/cli/terminal"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// awaitingRow is a line of `runs list --awaiting`. It has the run's first call and the earliest deadline.
func awaitingRow(run *runnelv1.Run) []any {
	awaited := "a budget"
	calls := run.GetToolCalls()
	if len(calls) > 0 {
		awaited = terminal.Shorten(callTitle(calls[0]), 40)
	}
	if len(calls) > 1 {
		awaited += fmt.Sprintf(" and %d more", len(calls)-1)
	}
	var earliest *timestamppb.Timestamp
	for _, call := range calls {
		deadline := call.GetAnswerDeadline()
		if earliest == nil || deadline != nil && deadline.AsTime().Before(earliest.AsTime()) {
			earliest = deadline
		}
	}
	input := terminal.Shorten(run.GetInput(), 40)
	return []any{run.GetId(), runStateText(run.GetState()), run.GetAgent(), awaited, timeText(earliest), input}
}
