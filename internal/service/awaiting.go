package service

import (
	"context"
	"slices"

	"github.com/runnel-dev/runnel/internal/agent"
	"github.com/runnel-dev/runnel/internal/agent/runsignal"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
	"github.com/runnel-dev/runnel/queue"
)

// This file finds the calls that await an answer, and the deadlines that come from outside their run.

// limitAnswers applies the deadline of a run's batch to some of its calls, and the time at which it is abandoned.
func limitAnswers(calls []*runnelv1.ToolCall, run queue.Summary) {
	agent.LimitAnswers(calls, run.BatchDeadline)
	agent.LimitAnswers(calls, abandonTime(run))
}

func summaryOf(log *queue.Log) queue.Summary {
	last := log.Entries[len(log.Entries)-1]
	return queue.Summary{State: log.State, First: log.Entries[0], Last: last, Situation: log.Situation}
}

// hidesPendingCalls reports whether a run's whole log must be read to find the calls that await an answer. Any answer
// ends a wait, so a waiting run's run_waiting is up to date, except for the claims on its calls.
func hidesPendingCalls(run queue.Summary) bool {
	if run.State != runnelv1.RunState_RUN_STATE_WAITING {
		return run.HasAsks
	}
	waiting := run.Last.GetEvent().GetRunWaiting()
	return waiting == nil || slices.ContainsFunc(waiting.GetPendingCalls(), awaitsResult) ||
		slices.ContainsFunc(waiting.GetPendingCalls(), awaitsInput) // its task's clock may be running
}

// readPendingCalls returns a run's state, and its calls that await an answer. A run that is being cancelled has none.
func (s *Service) readPendingCalls(ctx context.Context, id string) (runnelv1.RunState, []*runnelv1.ToolCall, error) {
	log, err := s.queue.Read(ctx, "", id, 0)
	if err != nil {
		return 0, nil, err
	}
	isCancellation := func(signal runsignal.Signal) bool { return signal.Key == runsignal.CancelKey }
	if slices.ContainsFunc(log.Signals, isCancellation) {
		return log.State, nil, nil
	}
	run, err := wholeRun(log)
	isSettled := func(call *runnelv1.ToolCall) bool { return !awaitsAnswer(call) }
	return log.State, slices.DeleteFunc(run.GetToolCalls(), isSettled), err
}

// needsSomeone reports whether a run waits, or has a call that awaits an answer.
func needsSomeone(run *runnelv1.Run) bool {
	isWaiting := run.GetState() == runnelv1.RunState_RUN_STATE_WAITING
	return isWaiting || slices.ContainsFunc(run.GetToolCalls(), awaitsAnswer)
}

func awaitsResult(call *runnelv1.ToolCall) bool {
	return call.GetState() == runnelv1.ToolCallState_TOOL_CALL_STATE_AWAITING_RESULT
}

func awaitsInput(call *runnelv1.ToolCall) bool {
	return call.GetState() == runnelv1.ToolCallState_TOOL_CALL_STATE_AWAITING_INPUT
}
