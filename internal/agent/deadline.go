package agent

import (
	"cmp"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/runnel-dev/runnel/internal/agent/lifecycle"
	storev1 "github.com/runnel-dev/runnel/proto/runnel/store/v1"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// This file says when an answer is too late. The limits are in the run's plan, so the worker notes them in each
// tool_call_pending, and readers of the log need nothing else.

// LiveInputTimeout limits the wait for an answer while a server keeps the call open.
const LiveInputTimeout = 5 * time.Minute

// LimitAnswers moves the deadlines of the calls that await an answer forward to a time. The zero time is no limit.
func LimitAnswers(calls []*runnelv1.ToolCall, limit time.Time) {
	if limit.IsZero() {
		return
	}
	for _, call := range calls {
		deadline := call.GetAnswerDeadline()
		if lifecycle.CallPending(call.GetState()) && (deadline == nil || limit.Before(deadline.AsTime())) {
			call.AnswerDeadline = timestamppb.New(limit)
		}
	}
}

// noteLimits adds the limits to a tool_call_pending. A relayed call already has those of the runs below.
func (m *Machine) noteLimits(pending *Entry) {
	call := []*runnelv1.ToolCall{pendingView(pending)}
	since := pending.GetEvent().GetTime().AsTime()
	if timeout := m.plan.Definition.AskTimeout; timeout > 0 {
		LimitAnswers(call, since.Add(timeout))
	}
	if pending.GetLive() {
		LimitAnswers(call, since.Add(LiveInputTimeout))
	}
	pending.TimeLimits = &storev1.TimeLimits{Run: durationpb.New(m.TimeLimit(m.plan.Definition))}
	if timeout := m.work.task.timeout; timeout > 0 {
		pending.TimeLimits.Task = durationpb.New(timeout)
		pending.TimeLimits.TaskStart = m.attemptStart
	}
}

// showCalls returns some of the calls of a run in a state, as clients see them now.
func (r *Record) showCalls(calls []*Call, state runnelv1.RunState) (views []*runnelv1.ToolCall) {
	for _, call := range calls {
		view := call.view()
		views = append(views, view)
		if !call.pending() {
			continue
		}
		// In a log from release 0.1.0, only the run_waiting has a deadline.
		view.AnswerDeadline = cmp.Or(view.GetAnswerDeadline(), r.waiting.GetDeadline())
		limits := call.wait.entry.GetTimeLimits()
		LimitAnswers(views[len(views)-1:], r.runTimeUp(limits, state))
		LimitAnswers(views[len(views)-1:], r.taskTimeUp(limits, state))
	}
	return views
}

// runTimeUp returns when the run times out, or the zero time while its clock stands still.
func (r *Record) runTimeUp(limits *storev1.TimeLimits, state runnelv1.RunState) time.Time {
	isTicking := state == runnelv1.RunState_RUN_STATE_RUNNING && r.timeCounts() && !r.clock.last.IsZero()
	if limits == nil || !isTicking {
		return time.Time{}
	}
	return r.clock.last.Add(limits.GetRun().AsDuration() - r.clock.used)
}

// taskTimeUp is runTimeUp for the task, whose clock also goes on while a server keeps the run on its worker.
func (r *Record) taskTimeUp(limits *storev1.TimeLimits, state runnelv1.RunState) time.Time {
	if limits.GetTask() == nil || !r.timeCounts() {
		return time.Time{}
	}
	isWaiting := state == runnelv1.RunState_RUN_STATE_WAITING
	waitsInPlace := isWaiting && slices.ContainsFunc(r.calls, (*Call).awaitsLiveInput)
	if state != runnelv1.RunState_RUN_STATE_RUNNING && !waitsInPlace {
		return time.Time{}
	}
	start := limits.GetTaskStart().AsTime()
	if r.claimed.After(start) {
		start = r.claimed
	}
	return start.Add(limits.GetTask().AsDuration())
}
