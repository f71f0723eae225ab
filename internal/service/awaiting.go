package service

import (
	"context"
	"slices"

	"github.com/runnel-dev/runnel/internal/agent"
	"github.com/runnel-dev/runnel/internal/agent/lifecycle"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
	"github.com/runnel-dev/runnel/queue"
)

// This file finds the calls that await an answer, and the deadlines that come from outside their run.

// applyOuterDeadlines limits some of a run's calls by its batch's deadline, and by when it is abandoned.
func applyOuterDeadlines(calls []*runnelv1.ToolCall, run queue.Summary) {
	agent.LimitAnswers(calls, run.BatchDeadline)
	agent.LimitAnswers(calls, abandonTime(run))
}

func summaryOf(log *queue.Log) queue.Summary {
	last := log.Entries[len(log.Entries)-1]
	return queue.Summary{State: log.State, First: log.Entries[0], Last: last, Situation: log.Situation}
}

// hidesPendingCalls reports whether a run's whole log must be read to find the calls that await an answer. Any answer
// ends a wait, so a waiting run's run_waiting is up to date, except for claims and for the clock of a task.
func hidesPendingCalls(run queue.Summary) bool {
	if run.State != runnelv1.RunState_RUN_STATE_WAITING {
		return run.HasAsks
	}
	waiting := run.Last.GetEvent().GetRunWaiting()
	mayBeStale := func(call *runnelv1.ToolCall) bool {
		mayBeClaimed := run.HasClaims || len(call.GetPath()) > 0 // only a call's maker has HasClaims
		return awaitsResult(call) && mayBeClaimed || awaitsInput(call) && run.WaitsInPlace
	}
	return waiting == nil || agent.MayBeCut(waiting) || slices.ContainsFunc(waiting.GetPendingCalls(), mayBeStale)
}

// addPendingCalls reads a listed run's whole log, for its state and its calls that await an answer.
func (s *Service) addPendingCalls(ctx context.Context, listed *runnelv1.Run) error {
	listed.ToolCalls = nil
	log, err := s.queue.Read(ctx, "", listed.GetId(), 0)
	if err != nil {
		return err
	}
	run, err := wholeRun(log)
	if err != nil {
		return err
	}
	if !lifecycle.RunEnded(log.State) { // the listed run lacks what goes with an end
		listed.State = log.State
	}
	isSettled := func(call *runnelv1.ToolCall) bool { return !awaitsAnswer(call) }
	listed.ToolCalls = slices.DeleteFunc(run.GetToolCalls(), isSettled)
	return nil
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
