package agent

import (
	"fmt"
	"time"
	"unicode/utf8"

	"google.golang.org/protobuf/types/known/timestamppb"

	storev1 "github.com/runnel-dev/runnel/proto/runnel/store/v1"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// Entry is one entry of a run's log. Whoever appends one stamps its time first.
type Entry = storev1.Entry

// Shorter names for the states of a call.
const (
	requested        = runnelv1.ToolCallState_TOOL_CALL_STATE_REQUESTED
	awaitingApproval = runnelv1.ToolCallState_TOOL_CALL_STATE_AWAITING_APPROVAL
	awaitingResult   = runnelv1.ToolCallState_TOOL_CALL_STATE_AWAITING_RESULT
	awaitingInput    = runnelv1.ToolCallState_TOOL_CALL_STATE_AWAITING_INPUT
	running          = runnelv1.ToolCallState_TOOL_CALL_STATE_RUNNING
	succeeded        = runnelv1.ToolCallState_TOOL_CALL_STATE_SUCCEEDED
	failed           = runnelv1.ToolCallState_TOOL_CALL_STATE_FAILED
	denied           = runnelv1.ToolCallState_TOOL_CALL_STATE_DENIED
	unknown          = runnelv1.ToolCallState_TOOL_CALL_STATE_UNKNOWN
	cancelled        = runnelv1.ToolCallState_TOOL_CALL_STATE_CANCELLED
)

// Failure is why a run or a task cannot go on.
type Failure struct { //nolint:errname // it is as much a value in a run's log as an error
	Reason  runnelv1.EndReason
	Message string
}

func (f *Failure) Error() string { return f.Message }

// Failf returns a failure with a formatted message.
func Failf(reason runnelv1.EndReason, format string, args ...any) *Failure {
	return &Failure{reason, fmt.Sprintf(format, args...)}
}

// Stamp gives entries their time, and applies them.
func Stamp(now time.Time, apply func(*Entry), entries ...*Entry) {
	stamp := timestamppb.New(now)
	for _, entry := range entries {
		entry.Event.Time = stamp
		apply(entry)
	}
}

// maxMessage bounds the messages of errors and notices, which can quote a server or a model.
const maxMessage = 8 << 10

// Cut returns at most n bytes from the start of s, ending between characters.
func Cut(s string, n int) string {
	if len(s) <= n {
		return s
	}
	for n > 0 && !utf8.RuneStart(s[n]) {
		n--
	}
	return s[:n]
}

// Started is the entry with which a worker begins its claim.
func Started(worker string, takeover bool) *Entry {
	return &Entry{Event: &runnelv1.Event{Kind: &runnelv1.Event_RunStarted{
		RunStarted: &runnelv1.RunStarted{Worker: worker, Takeover: takeover},
	}}}
}

// Delta is a piece of a model's text or reasoning.
func Delta(text string, reasoning bool) *Entry {
	delta := &runnelv1.TextDelta{Text: text}
	if reasoning {
		return &Entry{Event: &runnelv1.Event{Kind: &runnelv1.Event_ReasoningDelta{ReasoningDelta: delta}}}
	}
	return &Entry{Event: &runnelv1.Event{Kind: &runnelv1.Event_TextDelta{TextDelta: delta}}}
}

// Notice is something worth knowing.
func Notice(kind runnelv1.NoticeKind, subject, message string) *Entry {
	notice := &runnelv1.Notice{Kind: kind, Subject: subject, Message: Cut(message, maxMessage)}
	return &Entry{Event: &runnelv1.Event{Kind: &runnelv1.Event_Notice{Notice: notice}}}
}

// Delayed says what a run has begun to wait for.
func Delayed(delay *runnelv1.Delay) *Entry {
	delay.Message = Cut(delay.GetMessage(), MaxDelayMessage)
	return &Entry{Event: &runnelv1.Event{Kind: &runnelv1.Event_RunDelayed{RunDelayed: delay}}}
}

// MaxDelayMessage bounds the message of a delay. It is small because a batch's record keeps one, and is read with each
// of its commits.
const MaxDelayMessage = 2 << 10

// Resumed says that a run's delay is over.
func Resumed() *Entry {
	return &Entry{Event: &runnelv1.Event{Kind: &runnelv1.Event_RunResumed{RunResumed: new(runnelv1.RunResumed)}}}
}
