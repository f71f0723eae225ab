package cli

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// This file puts the API's values into words.

func stateWord(state runnelv1.RunState) string { return enumWord(state, "RUN_STATE_") }

func callStateWord(state runnelv1.ToolCallState) string {
	return strings.ReplaceAll(enumWord(state, "TOOL_CALL_STATE_"), "_", " ")
}

func timeText(t *timestamppb.Timestamp) string {
	if t == nil {
		return ""
	}
	return t.AsTime().Local().Format(time.DateTime)
}

func durationText(d *durationpb.Duration) string {
	for _, unit := range []time.Duration{time.Second, time.Millisecond} {
		if d.AsDuration() >= unit {
			return d.AsDuration().Round(unit / 10).String()
		}
	}
	return d.AsDuration().Round(time.Microsecond).String()
}

func usageText(usage *runnelv1.Usage) string {
	text := fmt.Sprintf("%d tokens in, %d out", usage.GetInputTokens(), usage.GetOutputTokens())
	if usage.GetCostUsd() > 0 {
		text += fmt.Sprintf(", $%.4f", usage.GetCostUsd())
	}
	return text
}

// delayText says what a run or a batch waits for. It is empty for nil.
func delayText(delay *runnelv1.Delay) string {
	if delay == nil {
		return ""
	}
	what := delay.GetSubject()
	switch delay.GetCause() {
	case runnelv1.DelayCause_DELAY_CAUSE_SERVER_UNAVAILABLE, runnelv1.DelayCause_DELAY_CAUSE_SERVER_BUSY:
		what = "the MCP server " + what
	case runnelv1.DelayCause_DELAY_CAUSE_NO_WORKER:
		what = "a worker that can run " + what
	}
	text := fmt.Sprintf("waiting for %s: %s", what, oneLine(delay.GetMessage(), 0))
	if giveUp := delay.GetGiveUpTime(); giveUp != nil {
		text += fmt.Sprintf(" (until %s at the latest)", giveUp.AsTime().Local().Format(time.TimeOnly))
	}
	return text
}

func labelsText(labels map[string]string) string {
	var texts []string
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		texts = append(texts, key+"="+labels[key])
	}
	return strings.Join(texts, " ")
}

func counted(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// indented sets text off from the program's own lines, so that it cannot pass for one of them.
func indented(text, indent string) string {
	return indent + strings.ReplaceAll(strings.TrimRight(text, "\r\n"), "\n", "\n"+indent)
}

// fields prints names and values in two columns, and leaves out the empty values.
func fields(namesAndValues ...string) error {
	t := newTable()
	for pair := range slices.Chunk(namesAndValues, 2) {
		if pair[1] != "" {
			t.Row(pair[0]+":", pair[1])
		}
	}
	return t.Flush()
}

func awaitsAnswer(call *runnelv1.ToolCall) bool {
	switch call.GetState() {
	case runnelv1.ToolCallState_TOOL_CALL_STATE_AWAITING_APPROVAL,
		runnelv1.ToolCallState_TOOL_CALL_STATE_AWAITING_RESULT,
		runnelv1.ToolCallState_TOOL_CALL_STATE_AWAITING_INPUT:
		return true
	}
	return false
}

func awaitsApproval(call *runnelv1.ToolCall) bool {
	return call.GetState() == runnelv1.ToolCallState_TOOL_CALL_STATE_AWAITING_APPROVAL
}

// nextSteps gives the commands that let a waiting run go on.
func nextSteps(runID string, reason runnelv1.WaitReason, calls []*runnelv1.ToolCall) string {
	var b strings.Builder
	if reason == runnelv1.WaitReason_WAIT_REASON_BUDGET {
		fmt.Fprintf(&b, "The run has spent its budget. Raise it with:\n  %s\n",
			commandLine("runs budget", runID, "--tokens N"))
	}
	for _, call := range calls {
		switch {
		case awaitsApproval(call):
			if reason := call.GetApprovalReason(); reason != "" {
				fmt.Fprintf(&b, "%s\n", oneLine(reason, 0))
			}
			fmt.Fprintf(&b, "%s needs approval: %s\n  %s\n", oneLine(call.GetName(), 0),
				oneLine(call.GetArgumentsJson(), 0), commandLine("runs approve", runID, call.GetId()))
		case awaitsAnswer(call):
			question := cmp.Or(call.GetInputRequestJson(), call.GetArgumentsJson())
			fmt.Fprintf(&b, "%s needs an answer: %s\n  %s\n", oneLine(call.GetName(), 0), oneLine(question, 0),
				commandLine("runs answer", runID, call.GetId(), "ANSWER"))
		default:
			continue
		}
		fmt.Fprintf(&b, "  %s\n", commandLine("runs deny", runID, call.GetId()))
	}
	return b.String()
}

// printRun prints a run for a person to read.
func printRun(run *runnelv1.Run) error {
	err := fields(
		"Run", run.GetId(), "State", stateWord(run.GetState()), "Agent", run.GetAgent(),
		"Retry of", run.GetRetryOf(), "Retried by", run.GetRetriedBy(),
		"Session", run.GetSessionId(), "Batch", run.GetBatchId(), "User", run.GetUser(), "Labels",
		labelsText(run.GetLabels()),
		"Created", timeText(run.GetCreateTime()), "Ended", timeText(run.GetEndTime()), "Usage",
		usageText(run.GetUsage()),
	)
	section := func(title, text string) {
		if text != "" {
			stdout.Paint(bold, "\n%s\n", title)
			stdout.Printf("%s\n", indented(text, "  "))
		}
	}
	section("Input", run.GetInput())
	section("Tool calls", callsText(run.GetToolCalls()))
	section("Output", run.GetOutput())
	section("Error", run.GetError())
	section("Delayed", delayText(run.GetDelay()))
	section("Waiting", nextSteps(run.GetId(), run.GetWaitReason(), run.GetToolCalls()))
	if run.GetAbridged() {
		notice("Some text was cut; `%s` has everything.", commandLine("runs watch --json", run.GetId()))
	}
	return err
}

func callsText(calls []*runnelv1.ToolCall) string {
	var b strings.Builder
	for _, call := range calls {
		fmt.Fprintf(&b, "%s %s: %s", call.GetId(), oneLine(call.GetName(), 0), callStateWord(call.GetState()))
		if call.GetDuration() != nil {
			fmt.Fprintf(&b, " in %s", durationText(call.GetDuration()))
		}
		if call.GetResolvedBy() != "" {
			fmt.Fprintf(&b, " (answered by %s)", call.GetResolvedBy())
		}
		fmt.Fprintf(&b, "\n  → %s\n", oneLine(call.GetArgumentsJson(), 0))
		if call.GetResult() != nil {
			fmt.Fprintf(&b, "  ← %s\n", oneLine(call.GetResult().GetText(), shownResult))
		}
	}
	return b.String()
}

// shownResult is how many characters of a tool's result a person is shown.
const shownResult = 2000
