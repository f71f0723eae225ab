package agent

import (
	"fmt"
	"time"
	"unicode/utf8"

	"google.golang.org/protobuf/types/known/timestamppb"

	storev1 "github.com/runnel-dev/runnel/proto/runnel/store/v1"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// Entry is one entry of a run's log. This package makes entries without a time, and [Stamp] adds it.
type Entry = storev1.Entry

// Stamp sets the time of each entry, and then passes it to apply.
func Stamp(now time.Time, apply func(*Entry), entries ...*Entry) {
	stamp := timestamppb.New(now)
	for _, entry := range entries {
		entry.Event.Time = stamp
		apply(entry)
	}
}

// Failure is why a run or a task cannot go on.
type Failure struct { //nolint:errname // it is as much a value in a run's log as an error
	Reason  runnelv1.EndReason
	Message string
}

func (f *Failure) Error() string { return f.Message }

// Failf returns a failure with a formatted message.
func Failf(reason runnelv1.EndReason, format string, args ...any) *Failure {
	return &Failure{Reason: reason, Message: fmt.Sprintf(format, args...)}
}

// maxMessage bounds the messages of errors and notices, which can quote a server or a model.
const maxMessage = 8 << 10

// MaxDelayMessage bounds the message of a delay. It is small because a batch's record in Redis stores one such
// message, and that record is read whenever one of the batch's items commits.
const MaxDelayMessage = 2 << 10

// Cut returns at most n bytes from the start of s, without splitting a character.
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
	started := &runnelv1.RunStarted{Worker: worker, Takeover: takeover}
	return &Entry{Event: &runnelv1.Event{Kind: &runnelv1.Event_RunStarted{RunStarted: started}}}
}

// Delta is the entry for a piece of a model's text or reasoning.
func Delta(text string, reasoning bool) *Entry {
	delta := &runnelv1.TextDelta{Text: text}
	if reasoning {
		return &Entry{Event: &runnelv1.Event{Kind: &runnelv1.Event_ReasoningDelta{ReasoningDelta: delta}}}
	}
	return &Entry{Event: &runnelv1.Event{Kind: &runnelv1.Event_TextDelta{TextDelta: delta}}}
}

// Notice is the entry that tells clients of something unusual. subject names the server, tool, model or task that it
// is about.
func Notice(kind runnelv1.NoticeKind, subject, message string) *Entry {
	notice := &runnelv1.Notice{Kind: kind, Subject: subject, Message: Cut(message, maxMessage)}
	return &Entry{Event: &runnelv1.Event{Kind: &runnelv1.Event_Notice{Notice: notice}}}
}

// Delayed is the entry that says what trouble a run has begun to wait out. It shortens the delay's message in place.
func Delayed(delay *runnelv1.Delay) *Entry {
	delay.Message = Cut(delay.GetMessage(), MaxDelayMessage)
	return &Entry{Event: &runnelv1.Event{Kind: &runnelv1.Event_RunDelayed{RunDelayed: delay}}}
}

// Resumed is the entry that ends a run's delay.
func Resumed() *Entry {
	return &Entry{Event: &runnelv1.Event{Kind: &runnelv1.Event_RunResumed{RunResumed: new(runnelv1.RunResumed)}}}
}
