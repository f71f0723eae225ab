// Package segment knows where a run waits and what for, since that is where each front door ends a response.
//
// A protocol whose responses can be read again gets them as a [Segment]. One begins at the run's start or after a wait.
// It ends at the next wait that asks for something new, or at the run's end. The cuts depend on the log alone, so any
// frontend finds the same ones, at any time.
//
// A protocol that shows a run as it is now also needs to know what has been answered since. [WaitOf] tells that from
// the run, and a [Tracker] from its events.
package segment

import (
	"context"
	"iter"
	"slices"

	"github.com/runnel-dev/runnel/internal/service"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// Events are a run's events, or the error that has cut them off. All readers share them, so none may change them.
type Events = iter.Seq2[*runnelv1.Event, error]

// Segment is a part of a run. Its fields say what the events that have been yielded so far amount to.
type Segment struct {
	RunID string
	// After is the sequence of the run_waiting that the segment follows, or 0 if it is the run's first.
	After int64
	// Last is the sequence of the latest event.
	Last int64
	// Waiting or Finished is set before the segment's last event is yielded.
	Waiting  *runnelv1.RunWaiting
	Finished *runnelv1.RunFinished

	// These two are optional, and are set before the events are read.

	// ClientAnswers reports whether a call is one that the segment's client is given to answer. Once only other calls
	// are left of a wait, the segment ends, so that the client learns of them.
	ClientAnswers func(*runnelv1.ToolCall) bool
	// OnResume is called when the wait that the segment follows has been read, and so the watch has been admitted.
	OnResume func()

	before *runnelv1.RunWaiting // the wait that the segment follows
	asked  Questions            // by that wait
}

// Begin stores a run, or finds the one with the request's ID, and returns its first segment. Nothing is stored until
// the events are read.
func Begin(
	ctx context.Context, svc *service.Service, principal service.Principal, request *runnelv1.CreateRunRequest,
) (*Segment, Events) {
	s := new(Segment)
	return s, s.cut(svc.StreamRun(ctx, principal, request))
}

// Follow returns the segment of a run that comes after a wait, or its first if after is 0. If the wait is for calls,
// the segment ends only when all of them have been answered, or the run has something else to ask.
func Follow(
	ctx context.Context, svc *service.Service, principal service.Principal, runID string, after int64,
) (*Segment, Events) {
	s := &Segment{RunID: runID, After: after, Last: after}
	request := &runnelv1.WatchRunRequest{RunId: runID, AfterSequence: max(after-1, 0)} // the wait itself is needed too
	return s, s.cut(svc.WatchRun(ctx, principal, request))
}

// Drain reads a segment to its end, for a caller that needs none of its events.
func Drain(events Events) error {
	for _, err := range events {
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *Segment) cut(events Events) Events {
	return func(yield func(*runnelv1.Event, error) bool) {
		for event, err := range events {
			if err != nil {
				yield(nil, err)
				return
			}
			if event.GetSequence() == s.After {
				s.before = event.GetRunWaiting()
				if s.before == nil {
					yield(nil, service.Errorf(service.NotFound, "NOT_FOUND", "event %d is not a wait", s.After))
					return
				}
				s.asked = QuestionsOf(s.before.GetPendingCalls())
				if s.OnResume != nil {
					s.OnResume()
				}
				continue
			}
			if s.repeatsWait(event.GetRunWaiting()) {
				continue
			}
			s.RunID = event.GetRunId()
			s.Last = event.GetSequence()
			s.Waiting = event.GetRunWaiting()
			s.Finished = event.GetRunFinished()
			if !yield(event, nil) || s.Ended() {
				return
			}
		}
	}
}

// repeatsWait reports whether a wait asks for nothing but what the wait before the segment did. Calls are answered one
// by one, so a run often wakes for the first answer and waits again for the rest.
func (s *Segment) repeatsWait(wait *runnelv1.RunWaiting) bool {
	calls := wait.GetPendingCalls()
	if len(calls) == 0 || slices.ContainsFunc(calls, s.isNew) {
		return false
	}
	return s.involvesClient(wait) == s.involvesClient(s.before)
}

func (s *Segment) involvesClient(wait *runnelv1.RunWaiting) bool {
	return s.ClientAnswers != nil && slices.ContainsFunc(wait.GetPendingCalls(), s.ClientAnswers)
}

func (s *Segment) isNew(call *runnelv1.ToolCall) bool { return !s.asked.Has(call) }

// Ended reports whether the segment has had its last event.
func (s *Segment) Ended() bool { return s.Waiting != nil || s.Finished != nil }

// Usage returns what the run and its descendants spent during a segment that has ended. The usages of a run's
// segments add up to its total.
func (s *Segment) Usage() *runnelv1.Usage {
	upToEnd := total(s.Waiting)
	if s.Finished != nil {
		upToEnd = total(s.Finished)
	}
	before := total(s.before)
	return &runnelv1.Usage{
		InputTokens:      upToEnd.GetInputTokens() - before.GetInputTokens(),
		OutputTokens:     upToEnd.GetOutputTokens() - before.GetOutputTokens(),
		CacheReadTokens:  upToEnd.GetCacheReadTokens() - before.GetCacheReadTokens(),
		CacheWriteTokens: upToEnd.GetCacheWriteTokens() - before.GetCacheWriteTokens(),
		ReasoningTokens:  upToEnd.GetReasoningTokens() - before.GetReasoningTokens(),
		CostUsd:          upToEnd.GetCostUsd() - before.GetCostUsd(),
	}
}

// spender is an event that says what a run has spent so far.
type spender interface {
	GetUsage() *runnelv1.Usage
	GetTotalUsage() *runnelv1.Usage
}

func total(event spender) *runnelv1.Usage {
	if withDescendants := event.GetTotalUsage(); withDescendants != nil {
		return withDescendants
	}
	return event.GetUsage()
}
