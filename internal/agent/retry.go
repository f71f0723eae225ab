package agent

import (
	"errors"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/runnel-dev/runnel/internal/agent/lifecycle"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// A retry is a new run that continues a failed one. Its log begins as a copy of the failed run's, without the entries
// that ended that run. It gets a new plan, so the old entries are folded with the agent as it is now.

// RetryMessage says what a retry does.
const RetryMessage = "continuing after a failure, with the agent's current instructions, model and tools"

// Retried returns the start of a retry's log. It changes and reuses failedLog, which must not be used afterwards.
func Retried(failedLog []*Entry, now time.Time) []*Entry {
	first := failedLog[0]
	failedID := first.GetEvent().GetRunId()
	first.Event.Time = timestamppb.New(now)
	first.Origin.RetryOf = failedID
	if request := first.GetOrigin().GetRequest(); request != nil {
		// These two applied only to the creation of the failed run.
		request.RequestId = ""
		request.OnBusy = runnelv1.BusyPolicy_BUSY_POLICY_UNSPECIFIED
	}

	end := failedLog[len(failedLog)-1].GetEvent().GetRunFinished()
	switch end.GetEndReason() {
	case runnelv1.EndReason_END_REASON_SERVER_UNAVAILABLE:
		reopenUnsentCalls(failedLog)
	case runnelv1.EndReason_END_REASON_TASK_FAILED:
		failedLog = reopenDirectCall(failedLog)
	}
	entries := slices.DeleteFunc(failedLog, func(entry *Entry) bool {
		event := entry.GetEvent()
		// A child that is continued reports its calls again, as those of the new child.
		isRelayed := isRelayedID(lifecycle.CallIDOf(event))
		return entry.GetClosing() || isRelayed || event.GetRunDelayed() != nil || event.GetRunResumed() != nil
	})
	for _, entry := range entries {
		entry.Plan = nil // so that the retry's first worker makes a new plan
	}
	notice := Notice(runnelv1.NoticeKind_NOTICE_KIND_RETRIED, failedID, RetryMessage)
	notice.Event.Time = timestamppb.New(now)
	notice.DescendantsUsage = descendantsUsage(end)
	return append(entries, notice)
}

// descendantsUsage returns what the descendants of a run that has ended have spent, or nil if it had none.
func descendantsUsage(end *runnelv1.RunFinished) *runnelv1.Usage {
	total, own := end.GetTotalUsage(), end.GetUsage()
	if total == nil {
		return nil
	}
	return &runnelv1.Usage{
		InputTokens:      total.GetInputTokens() - own.GetInputTokens(),
		OutputTokens:     total.GetOutputTokens() - own.GetOutputTokens(),
		CacheReadTokens:  total.GetCacheReadTokens() - own.GetCacheReadTokens(),
		CacheWriteTokens: total.GetCacheWriteTokens() - own.GetCacheWriteTokens(),
		ReasoningTokens:  total.GetReasoningTokens() - own.GetReasoningTokens(),
		CostUsd:          total.GetCostUsd() - own.GetCostUsd(),
	}
}

// isActedOn reports whether an entry shows that the run has acted on the results before it, which must then stay.
func isActedOn(entry *Entry) bool {
	event := entry.GetEvent()
	return event.GetTurnFinished() != nil || event.GetNotice().GetKind() == runnelv1.NoticeKind_NOTICE_KIND_TASK_FAILED
}

// reopenUnsentCalls repairs a log that release 0.1.0 wrote. When a server was unavailable, that release finished the
// call as not made before it failed the run. Such calls of the last turn become unsent, so that the retry makes them.
func reopenUnsentCalls(log []*Entry) {
	for i, entry := range slices.Backward(log) {
		event := entry.GetEvent()
		if isActedOn(entry) {
			return
		}
		if entry.GetNotSent() {
			finished := event.GetToolCallFinished()
			log[i] = unsentEntry(finished.GetCallId(), finished.GetResult().GetText())
			log[i].Event.Time = event.GetTime()
		}
	}
}

// reopenDirectCall removes an outcome from the last turn: an unknown one if the call is safe to send again, or that
// of a child which has failed and can be continued. Either fails a direct call's task, and would fail the retry too.
func reopenDirectCall(log []*Entry) []*Entry {
	for i, entry := range slices.Backward(log) {
		if isActedOn(entry) {
			break
		}
		finished := entry.GetEvent().GetToolCallFinished()
		isRepeatableIntent := func(other *Entry) bool {
			return other.GetRepeatable() && other.GetEvent().GetToolCallStarted().GetCallId() == finished.GetCallId()
		}
		childHasFailed := finished.GetState() == failed && finished.GetChildRunId() != "" && !entry.GetClosing()
		if finished.GetState() == unknown && slices.ContainsFunc(log, isRepeatableIntent) ||
			childHasFailed && lastTurnIsDirect(log) {
			return slices.Delete(log, i, i+1)
		}
	}
	return log
}

func lastTurnIsDirect(log []*Entry) bool {
	for _, entry := range slices.Backward(log) {
		if turn := entry.GetEvent().GetTurnFinished(); turn != nil {
			return turn.GetModel() == ""
		}
	}
	return false
}

// TakeOverCalls finds, in a retry's plan, the tools of the calls that the failed run left unfinished. presentName
// gives a tool's name after any renaming of its server.
//
// It returns a tool that the plan lacks, or "". The run must not go on if one is missing. The model would be told
// that there is no such tool, and the run could succeed without the call.
func (m *Machine) TakeOverCalls(presentName func(tool string) string) (missing string) {
	for _, call := range m.work.calls {
		if !call.fromFailedRun || call.Finished() || m.tools.find(call.task, call.Name) != nil {
			continue
		}
		call.renamed = presentName(call.Name)
		if m.tools.find(call.task, call.renamed) == nil {
			return call.Name
		}
	}
	return ""
}

var errChainChanged = errors.New(
	"the agent's chain has changed so much that the failed run's steps do not fit it; " +
		"restore the chain and retry again, or start a new run")

// couldLeadTo reports whether an entry of a failed run could have come from this assignment of its retry. If not, the
// agent has changed too much, and going on might repeat a call under another task's name.
func (a *assignment) couldLeadTo(entry *Entry) bool {
	if turn := entry.GetEvent().GetTurnFinished(); turn != nil {
		wantsTurn := !a.finished && a.failure == nil && len(a.calls) == 0
		wasDirect := turn.GetModel() == ""
		return wantsTurn && turn.GetTask() == a.task.name && wasDirect == a.task.direct
	}
	if notice := entry.GetEvent().GetNotice(); notice.GetKind() == runnelv1.NoticeKind_NOTICE_KIND_TASK_FAILED {
		return !a.finished && notice.GetSubject() == a.task.id && a.recoverable()
	}
	return true
}
