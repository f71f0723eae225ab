package agent

import (
	"errors"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// RetryMessage says what a retry does.
const RetryMessage = "continuing after a failure, with the agent's current instructions, model and tools"

// Retried returns the start of the log of a run that goes on where a failed one stopped. It takes the
// entries over. The new log names no plan, so a worker makes one from the agent as it is then.
func Retried(failedLog []*Entry, now time.Time) []*Entry {
	first, failedID := failedLog[0], failedLog[0].GetEvent().GetRunId()
	first.Event.Time, first.Origin.RetryOf = timestamppb.New(now), failedID
	if request := first.GetOrigin().GetRequest(); request != nil {
		// Both were for the moment at which the failed run was created.
		request.RequestId, request.OnBusy = "", runnelv1.BusyPolicy_BUSY_POLICY_UNSPECIFIED
	}
	reopenUnsentCalls(failedLog)
	failedLog = reopenLastCall(failedLog)
	entries := slices.DeleteFunc(failedLog, func(entry *Entry) bool {
		return entry.GetClosing() || entry.GetEvent().GetRunDelayed() != nil || entry.GetEvent().GetRunResumed() != nil
	})
	for _, entry := range entries {
		entry.Plan = nil
	}
	notice := Notice(runnelv1.NoticeKind_NOTICE_KIND_RETRIED, failedID, RetryMessage)
	notice.Event.Time = timestamppb.New(now)
	return append(entries, notice)
}

// reopenUnsentCalls is for a log from 0.1.0, which gave a call a result before it failed the run for
// want of that call's server.
func reopenUnsentCalls(log []*Entry) {
	if log[len(log)-1].GetEvent().GetRunFinished().GetEndReason() != runnelv1.EndReason_END_REASON_SERVER_UNAVAILABLE {
		return
	}
	for i, entry := range slices.Backward(log) {
		event := entry.GetEvent()
		if event.GetTurnFinished() != nil ||
			event.GetNotice().GetKind() == runnelv1.NoticeKind_NOTICE_KIND_TASK_FAILED {
			return // the run has acted on everything before this
		}
		if finished := event.GetToolCallFinished(); entry.GetNotSent() {
			log[i] = unsent(finished.GetCallId(), finished.GetResult().GetText())
			log[i].Event.Time = event.GetTime()
		}
	}
}

// reopenLastCall drops the unknown outcome that failed a chain's task, if that call is safe to send again.
func reopenLastCall(log []*Entry) []*Entry {
	if log[len(log)-1].GetEvent().GetRunFinished().GetEndReason() != runnelv1.EndReason_END_REASON_TASK_FAILED {
		return log
	}
	for i, entry := range slices.Backward(log) {
		finished := entry.GetEvent().GetToolCallFinished()
		repeatable := func(intent *Entry) bool {
			return intent.GetRepeatable() && intent.GetEvent().GetToolCallStarted().GetCallId() == finished.GetCallId()
		}
		switch {
		case entry.GetEvent().GetTurnFinished() != nil:
			return log
		case finished.GetState() == unknown && slices.ContainsFunc(log, repeatable):
			return slices.Delete(log, i, i+1)
		}
	}
	return log
}

// TakeOverCalls finds, in a retry's plan, the tools of the calls that the failed run left open. presentName
// gives a tool's name after any renaming of its server. It returns a tool that is missing, or "". The run must
// not go on without one, since the model would be told that its call was wrong, and the run could succeed.
func (m *Machine) TakeOverCalls(presentName func(tool string) string) (missing string) {
	for _, call := range m.open {
		if !call.carried || call.Finished() || m.offer(call.task).tools[call.Name] != nil {
			continue
		}
		call.renamed = presentName(call.Name)
		if m.offer(call.task).tools[call.renamed] == nil {
			return call.Name
		}
	}
	return ""
}

var errChanged = errors.New("the agent's chain has changed so much that the failed run's steps do not fit it; " +
	"restore the chain and retry again, or start a new run")

// fits reports whether an entry of a failed run could have come from this plan. If it could not, going
// on might repeat a call under another task's name.
func (m *Machine) fits(entry *Entry) bool {
	turn, notice := entry.GetEvent().GetTurnFinished(), entry.GetEvent().GetNotice()
	switch {
	case turn != nil:
		wantsTurn := m.output == nil && m.failure == nil && len(m.open) == 0
		return wantsTurn && turn.GetTask() == m.taskName() &&
			(turn.GetModel() == "") == (m.task.handler() == DirectTool)
	case notice.GetKind() == runnelv1.NoticeKind_NOTICE_KIND_TASK_FAILED:
		return m.output == nil && notice.GetSubject() == m.task.ID &&
			(m.attempt < m.task.Retries || m.task.OnFailure != "")
	default:
		return true
	}
}
