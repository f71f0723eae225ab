package segment

import (
	"fmt"
	"regexp"
	"strings"

	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// ExplainWait tells a person what a run waits for and where to act, for a wait that the client cannot answer in band.
func ExplainWait(runID string, wait *runnelv1.RunWaiting) string {
	if monthly := wait.GetMonthlyBudget(); monthly != nil {
		return fmt.Sprintf("Run %s waits, because a monthly budget for %s is spent. "+
			"It goes on when an operator raises that budget, or next month.", runID, monthly.GetMonth())
	}
	if wait.GetReason() == forBudget {
		return fmt.Sprintf("Run %s waits, because its budget is spent. "+
			"It goes on when it is given more, in Runnel's console or with `runnel runs budget`.", runID)
	}
	var needs []string
	for _, call := range wait.GetPendingCalls() {
		needs = append(needs, needOf(call))
	}
	return fmt.Sprintf("Run %s waits for %s. It goes on when that is given, in Runnel's console or with `runnel runs`.",
		runID, strings.Join(needs, " and "))
}

var explanation = regexp.MustCompile(`Run (run_\S+) waits(?:, because| for) [^\n]* It goes on when [^\n]*\s*$`)

// ExplainedRun returns the ID of the run whose wait a text ends by explaining, or "". Anyone can write such a text.
func ExplainedRun(text string) string {
	if match := explanation.FindStringSubmatch(text); match != nil {
		return match[1]
	}
	return ""
}

func needOf(call *runnelv1.ToolCall) string {
	switch call.GetState() {
	case AwaitingApproval:
		return "approval of " + call.GetName()
	case AwaitingInput:
		return "an answer to a question from " + call.GetName()
	default:
		return "the result of " + call.GetName()
	}
}
