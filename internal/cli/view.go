package cli

import (
	"cmp"
	"fmt"
	"strings"

	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// view shows a run's events: the answer on stdout, and all else on log.
//
// Only run_finished says what the answer is. A turn's text may be voided, or be a chain's
// classification, or an answer that is sent back for repair. So text goes out early only where it
// can be erased or marked, or where the user has asked for that.
type view struct {
	live   bool // text is shown as it comes
	events bool // events are printed as JSON, in place of text
	silent bool // the caller prints the outcome
	trace  bool
	log    *output

	draft    draft
	complete bool                          // the draft is a finished turn
	calls    map[string]*runnelv1.ToolCall // those that were asked for and have not been sent
}

func (v *view) show(event *runnelv1.Event) error {
	if v.trace {
		v.traceEvent(event)
	}
	if n := event.GetNotice(); n != nil {
		v.say(yellow, "%s", noticeText(n))
	}
	if delay := event.GetRunDelayed(); delay != nil {
		v.say(yellow, "%s", delayText(delay))
	}
	if v.events {
		return printJSON(event)
	}
	switch kind := event.GetKind().(type) {
	case *runnelv1.Event_TextDelta:
		if v.live {
			v.supersede()
			v.draft.add(kind.TextDelta.GetText())
		}
	case *runnelv1.Event_TurnVoided:
		v.void(kind.TurnVoided.GetReason())
	case *runnelv1.Event_TurnFinished:
		v.supersede()
		v.complete = len(kind.TurnFinished.GetToolCalls()) == 0
		if !v.complete {
			v.draft.keep() // a remark on the calls that follow
		}
	case *runnelv1.Event_RunFinished:
		v.finish(kind.RunFinished)
	}
	return stdout.Err()
}

// supersede takes back a finished turn, now that more has followed it.
func (v *view) supersede() {
	if v.complete && !v.draft.discard() && stdout.Terminal {
		stdout.Paint(dim, "[the text above was a step, not the answer]\n")
	}
	v.complete = false
}

func (v *view) void(reason string) {
	if v.complete || v.draft.String() == "" {
		return
	}
	reason = oneLine(reason, 200)
	switch {
	case v.draft.discard():
		stdout.Paint(dim, "[the model's turn broke off: %s]\n", reason)
	case stdout.Terminal:
		stdout.Paint(yellow, "[disregard the text above; the model's turn broke off: %s]\n", reason)
	default:
		v.say(yellow, "Disregard the last turn's text; it broke off: %s", reason)
	}
}

func (v *view) finish(end *runnelv1.RunFinished) {
	answered := end.GetState() == runnelv1.RunState_RUN_STATE_SUCCEEDED
	if answered && !v.silent && strings.TrimSpace(v.draft.String()) != strings.TrimSpace(end.GetOutput()) {
		v.complete = true
		v.supersede()
		v.draft.add(end.GetOutput())
	}
	v.draft.keep()
	if v.trace {
		v.say(dim, "%s: %s", stateWord(end.GetState()), usageText(end.GetUsage()))
	}
}

// say writes a line that is not part of the answer.
func (v *view) say(s style, format string, args ...any) {
	v.draft.above(func() { v.log.Paint(s, "%s\n", strings.TrimRight(fmt.Sprintf(format, args...), "\n")) })
}

func noticeText(n *runnelv1.Notice) string {
	if n.GetKind() == runnelv1.NoticeKind_NOTICE_KIND_PRINT {
		return n.GetMessage()
	}
	about := strings.ReplaceAll(enumWord(n.GetKind(), "NOTICE_KIND_"), "_", " ")
	if n.GetSubject() != "" {
		about += " (" + n.GetSubject() + ")"
	}
	return about + ": " + n.GetMessage()
}

func (v *view) traceEvent(event *runnelv1.Event) {
	switch kind := event.GetKind().(type) {
	case *runnelv1.Event_RunCreated:
		v.say(dim, "run %s of %s", event.GetRunId(), kind.RunCreated.GetAgent())
	case *runnelv1.Event_RunStarted:
		if kind.RunStarted.GetTakeover() {
			v.say(yellow, "taken over by worker %s", kind.RunStarted.GetWorker())
		}
	case *runnelv1.Event_TurnFinished:
		if v.calls == nil {
			v.calls = map[string]*runnelv1.ToolCall{}
		}
		for _, call := range kind.TurnFinished.GetToolCalls() {
			v.calls[call.GetId()] = call
		}
		if task := kind.TurnFinished.GetTask(); task != "" {
			v.say(dim, "task %s: %s", task, cmp.Or(kind.TurnFinished.GetModel(), "no model"))
		}
	case *runnelv1.Event_ToolCallResolved:
		v.say(dim, "  %s answered by %s", kind.ToolCallResolved.GetCallId(), kind.ToolCallResolved.GetResolvedBy())
	case *runnelv1.Event_ToolCallStarted:
		call := kind.ToolCallStarted
		v.traceCall(call.GetCallId(), call.GetName(), call.GetArgumentsJson())
	case *runnelv1.Event_ToolCallUnsent:
		v.say(dim, "  %s did not reach its tool: %s",
			kind.ToolCallUnsent.GetCallId(), oneLine(kind.ToolCallUnsent.GetReason(), 200))
	case *runnelv1.Event_RunResumed:
		v.say(dim, "going on")
	case *runnelv1.Event_ToolCallProgress:
		p := kind.ToolCallProgress
		done := fmt.Sprint(p.GetProgress())
		if p.GetTotal() > 0 {
			done += fmt.Sprint("/", p.GetTotal())
		}
		v.say(dim, "  %s %s %s", p.GetCallId(), done, oneLine(p.GetMessage(), 200))
	case *runnelv1.Event_ToolCallFinished:
		v.traceResult(kind.ToolCallFinished)
	}
}

func (v *view) traceCall(id, name, arguments string) {
	delete(v.calls, id)
	v.say(cyan, "→ %s %s %s", id, oneLine(name, 0), oneLine(arguments, 0))
}

func (v *view) traceResult(end *runnelv1.ToolCallFinished) {
	if call := v.calls[end.GetCallId()]; call != nil {
		v.traceCall(call.GetId(), call.GetName(), call.GetArgumentsJson())
	}
	colour, outcome, limit := green, callStateWord(end.GetState()), 0
	if end.GetState() != runnelv1.ToolCallState_TOOL_CALL_STATE_SUCCEEDED {
		colour = red
	}
	if end.GetDuration() != nil {
		outcome += " in " + durationText(end.GetDuration())
	}
	if v.log.Terminal {
		limit = shownResult
	}
	v.say(colour, "← %s %s: %s", end.GetCallId(), outcome, oneLine(end.GetResult().GetText(), limit))
}
