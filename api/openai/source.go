package openai

import (
	"context"
	"slices"
	"strings"

	"github.com/runnel-dev/runnel/api/segment"
	"github.com/runnel-dev/runnel/internal/service"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// source is the segment that a reply shows, with what else is needed to show it.
type source struct {
	*segment.Segment
	events segment.Events

	agent        string
	instructions string // the run's, with the system messages
	functions    []*runnelv1.CallerTool
	note         note
	// created is the Unix time of the segment's start. It is 0 until a new run's first event has come.
	created int64
}

// runLog is what a run has done so far.
type runLog struct {
	*service.RunLog
	note note
}

// readLog takes the end user that the request acts for, if it names one. Any other user's run is not found.
func (x *exchange) readLog(ctx context.Context, runID, user string) (*runLog, error) {
	log, err := x.Service.ReadRunLog(ctx, x.principal, runID)
	if err != nil {
		return nil, err
	}
	if user != "" && user != log.Run.GetUser() {
		return nil, errNoSuchThing
	}
	return &runLog{RunLog: log, note: noteOf(log.Request)}, nil
}

// errNoSuchThing is replaced with an error that names the ID, before a client sees it.
var errNoSuchThing = service.Errorf(service.NotFound, "NOT_FOUND", "not found")

func (l *runLog) replay(after int64) (*segment.Segment, segment.Events) {
	s, events := segment.Replay(l.Events, after)
	s.ClientAnswers = l.note.handsOut
	return s, events
}

// find returns the first segment that is wanted, as far as the log has it, and the segment before that, if any.
func (l *runLog) find(isWanted func(*segment.Segment) bool) (found, before *segment.Segment) {
	for after := int64(0); ; after = before.Last {
		s, events := l.replay(after)
		_ = segment.Drain(events) // it fails only if the segment does not follow a wait
		if isWanted(s) {
			return s, before
		}
		if s.Waiting == nil {
			return nil, nil
		}
		before = s
	}
}

// source returns the segment that follows another, or the first if that is nil. It has no events yet.
func (l *runLog) source(before *segment.Segment) (src *source, after int64) {
	src = &source{
		agent:        l.Run.GetAgent(),
		instructions: l.Request.GetInstructions(),
		functions:    l.Request.GetCallerTools(),
		note:         l.note,
	}
	if before != nil {
		after = before.Last
		src.note.Previous = segmentID(responseKind, before.RunID, before.After)
	}
	src.created = l.Events[max(after-1, 0)].GetTime().GetSeconds()
	return src, after
}

// soFar returns the segment that follows another, with the events that the log has.
func (l *runLog) soFar(before *segment.Segment) *source {
	src, after := l.source(before)
	src.Segment, src.events = l.replay(after)
	return src
}

// follow returns the segment that follows another, with all of its events as they come.
func (x *exchange) follow(ctx context.Context, log *runLog, before *segment.Segment) *source {
	src, after := log.source(before)
	src.Segment, src.events = segment.Follow(ctx, x.Service, x.principal, log.Run.GetId(), after)
	src.ClientAnswers = log.note.handsOut
	return src
}

// pendingCall is a call that a client is asked to answer.
type pendingCall struct {
	*runnelv1.ToolCall
	place place
}

func (c pendingCall) isFunction() bool { return c.GetState() == segment.AwaitingResult }

func (c pendingCall) arguments() string { return segment.ArgumentsOf(c.ToolCall) }

// handsOut reports whether a pending call is given to the client to answer.
func (n note) handsOut(call *runnelv1.ToolCall) bool {
	return call.GetState() == segment.AwaitingResult || n.Approves && segment.NeedsApprover(call)
}

// pendingCalls returns the calls that a segment hands to its client, and whether its wait needs anything besides.
// A call that the segment before has handed out is left out, so that the client does not make it twice.
func pendingCalls(s *segment.Segment, n note) (calls []pendingCall, needsMore bool) {
	for _, index := range s.NewCalls() {
		call := pendingCall{s.Waiting.GetPendingCalls()[index], place{runID: s.RunID, wait: s.Last, index: index}}
		if n.handsOut(call.ToolCall) {
			calls = append(calls, call)
		} else {
			needsMore = true
		}
	}
	return calls, s.Waiting != nil && (needsMore || len(calls) == 0)
}

// explainWait tells of what a segment's wait needs besides the calls that are handed out.
func explainWait(s *segment.Segment, handedOut []pendingCall) string {
	rest := &runnelv1.RunWaiting{Reason: s.Waiting.GetReason(), MonthlyBudget: s.Waiting.GetMonthlyBudget()}
	for _, call := range s.Waiting.GetPendingCalls() {
		if !slices.ContainsFunc(handedOut, func(handed pendingCall) bool { return handed.ToolCall == call }) {
			rest.PendingCalls = append(rest.PendingCalls, call)
		}
	}
	return segment.ExplainWait(s.RunID, rest)
}

// lacksOutput reports whether a run has an answer that the last text shown does not have.
func lacksOutput(end *runnelv1.RunFinished, shown string) bool {
	return !strings.Contains(shown, strings.TrimSpace(end.GetOutput()))
}
