package cli

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/gjson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/runnel-dev/runnel/internal/agent"
	"github.com/runnel-dev/runnel/internal/cli/terminal"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// This file puts the API's values into words.

// shownResultLength is how many characters of a tool's result a person is shown.
const shownResultLength = 2000

// enumText turns TOOL_CALL_STATE_AWAITING_INPUT, with the prefix "TOOL_CALL_STATE_", into "awaiting input".
func enumText(value fmt.Stringer, prefix string) string {
	name := strings.TrimPrefix(value.String(), prefix)
	return strings.ToLower(strings.ReplaceAll(name, "_", " "))
}

func runStateText(state runnelv1.RunState) string       { return enumText(state, "RUN_STATE_") }
func callStateText(state runnelv1.ToolCallState) string { return enumText(state, "TOOL_CALL_STATE_") }
func batchStateText(state runnelv1.BatchState) string   { return enumText(state, "BATCH_STATE_") }

// timeText returns a time in the local zone, or "" for nil.
func timeText(t *timestamppb.Timestamp) string {
	if t == nil {
		return ""
	}
	return t.AsTime().Local().Format(time.DateTime)
}

// durationText rounds a duration to a tenth of a second or of a millisecond, or else to whole microseconds.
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

// totalUsage returns what a run and its descendants have spent. An older server gives only the run's own usage.
func totalUsage(run *runnelv1.Run) *runnelv1.Usage {
	return cmp.Or(run.GetTotalUsage(), run.GetUsage())
}

// endText says how a run ended, and what it and its descendants spent.
func endText(end *runnelv1.RunFinished) string {
	total := agent.TotalUsage(end)
	text := runStateText(end.GetState()) + ": " + usageText(total)
	if !proto.Equal(total, end.GetUsage()) {
		text += " (without its delegates: " + usageText(end.GetUsage()) + ")"
	}
	return text
}

// remarkText returns what an event has to tell a person even without --trace, or "".
func remarkText(event *runnelv1.Event) string {
	switch kind := event.GetKind().(type) {
	case *runnelv1.Event_SummaryMade:
		return summaryText(kind.SummaryMade)
	case *runnelv1.Event_Notice:
		return noticeText(kind.Notice)
	case *runnelv1.Event_RunDelayed:
		return delayText(kind.RunDelayed)
	}
	return ""
}

// delayText says what a delayed run or batch waits for. It is empty for nil.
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
	text := fmt.Sprintf("waiting for %s: %s", what, terminal.OneLine(delay.GetMessage()))
	if giveUp := delay.GetGiveUpTime(); giveUp != nil {
		text += fmt.Sprintf(" (until %s at the latest)", giveUp.AsTime().Local().Format(time.TimeOnly))
	}
	return text
}

func noticeText(notice *runnelv1.Notice) string {
	if notice.GetKind() == runnelv1.NoticeKind_NOTICE_KIND_PRINT {
		return notice.GetMessage()
	}
	about := enumText(notice.GetKind(), "NOTICE_KIND_")
	if notice.GetSubject() != "" {
		about += " (" + notice.GetSubject() + ")"
	}
	return about + ": " + notice.GetMessage()
}

// summaryText says that a run's context was compacted, and what that cost.
func summaryText(summary *runnelv1.SummaryMade) string {
	return fmt.Sprintf("summary made: %s summarised the oldest messages to make room (%s)",
		summary.GetModel(), usageText(summary.GetUsage()))
}

func labelsText(labels map[string]string) string {
	var texts []string
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		texts = append(texts, key+"="+labels[key])
	}
	return strings.Join(texts, " ")
}

// callsText describes each tool call in a few lines: its state, its arguments, any edit of them, and its result.
func callsText(calls []*runnelv1.ToolCall) string {
	var b strings.Builder
	for _, call := range calls {
		fmt.Fprintf(&b, "%s %s: %s", call.GetId(), callTitle(call), callStateText(call.GetState()))
		if call.GetDuration() != nil {
			fmt.Fprintf(&b, " in %s", durationText(call.GetDuration()))
		}
		if deadline := call.GetAnswerDeadline(); deadline != nil {
			fmt.Fprintf(&b, " until %s", timeText(deadline))
		}
		if call.GetResolvedBy() != "" {
			fmt.Fprintf(&b, " (answered by %s)", call.GetResolvedBy())
		}
		if child := call.GetChildRunId(); child != "" {
			fmt.Fprintf(&b, ", as %s", child)
		}
		fmt.Fprintf(&b, "\n  → %s\n", terminal.OneLine(call.GetArgumentsJson()))
		if edited := call.GetEditedArgumentsJson(); edited != "" {
			fmt.Fprintf(&b, "  → edited to %s\n", terminal.OneLine(edited))
		}
		if call.GetResult() != nil {
			fmt.Fprintf(&b, "  ← %s\n", terminal.Shorten(call.GetResult().GetText(), shownResultLength))
		}
	}
	return b.String()
}

// attachmentsText has a line for each file.
func attachmentsText(attachments []*runnelv1.AttachmentInfo) string {
	var lines []string
	for _, file := range attachments {
		name := terminal.OneLine(cmp.Or(file.GetName(), "unnamed"))
		size := counted(file.GetSizeBytes(), "byte")
		lines = append(lines, fmt.Sprintf("%s (%s, %s)", name, file.GetMediaType(), size))
	}
	return strings.Join(lines, "\n")
}

// pathText names the agents down to the descendant that has made a call. It is empty for a run's own call.
func pathText(call *runnelv1.ToolCall) string {
	var agents []string
	for _, descendant := range call.GetPath() {
		agents = append(agents, descendant.GetAgent())
	}
	return terminal.OneLine(strings.Join(agents, " > "))
}

// callTitle names a call's tool, and also its path if it has one.
func callTitle(call *runnelv1.ToolCall) string {
	title := terminal.OneLine(call.GetName())
	if path := pathText(call); path != "" {
		title += " (from " + path + ")"
	}
	return title
}

// delegationLine says which agent a run has given a task to.
func delegationLine(call *runnelv1.ToolCallStarted) string {
	name := strings.TrimPrefix(call.GetName(), agent.DelegateServer+"__")
	task := gjson.Get(call.GetArgumentsJson(), "input").String()
	return "waiting for the agent " + terminal.OneLine(name) + ": " + terminal.Shorten(task, 50)
}

// callLine describes a call in what usually fits one row of a terminal.
func callLine(name, arguments string) string {
	return "→ " + terminal.Shorten(name+" "+arguments, 76)
}

// runErrorText says why the run of a message did not succeed.
func runErrorText(m *runnelv1.Message) string {
	return fmt.Sprintf("[%s: %s]", runStateText(m.GetRunState()), terminal.OneLine(m.GetRunError()))
}

// counted returns a number with its noun, as in "1 tool" and "2 tools".
func counted[N int | int32 | int64](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
