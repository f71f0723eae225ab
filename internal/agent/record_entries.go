package agent

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	storev1 "github.com/runnel-dev/runnel/proto/runnel/store/v1"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// This file makes the entries that void a turn, make a run wait, or end it. Nothing here changes the record.

// Charge is what one model call cost.
type Charge struct {
	Model     string // as "provider/model"
	Usage     *runnelv1.Usage
	Estimated *runnelv1.Usage // the part of Usage that the provider did not report, or nil
}

// EstimateTokens returns about how many tokens some bytes of text are.
func EstimateTokens(bytes int) int64 { return int64(bytes+bytesPerToken-1) / bytesPerToken }

// VoidTurn returns the entry that discards a turn which broke off. Without a charge, the turn is charged an estimate
// from what the log has of it. It returns nil if there is nothing to discard or to charge.
func (r *Record) VoidTurn(reason string, charge *Charge) *Entry {
	if charge == nil && !r.streaming {
		return nil
	}
	if charge == nil {
		charge = r.estimateCharge()
	}
	voided := &runnelv1.TurnVoided{
		Reason:    Cut(reason, maxMessage),
		Model:     charge.Model,
		Usage:     charge.Usage,
		Estimated: charge.Estimated,
	}
	return &Entry{Event: &runnelv1.Event{Kind: &runnelv1.Event_TurnVoided{TurnVoided: voided}}}
}

// estimateCharge returns the cost of the turn that has begun to arrive. It is empty if the log does not name the
// turn's model call, as in a log from release 0.1.0.
func (r *Record) estimateCharge() *Charge {
	call := r.modelCall
	if call == nil {
		return new(Charge)
	}
	output := EstimateTokens(r.streamedBytes)
	usage := &runnelv1.Usage{
		InputTokens:  call.GetInputTokens(),
		OutputTokens: output,
		CostUsd:      call.GetInputUsd() + float64(output)*call.GetOutputTokenUsd(),
	}
	return &Charge{Model: call.GetModel(), Usage: usage, Estimated: usage}
}

// WaitForBudget returns the run_waiting entry for a budget that is spent. monthly is nil unless it is a monthly one.
func (r *Record) WaitForBudget(monthly *runnelv1.MonthlyBudget) *Entry {
	entry := r.waitEntry(&runnelv1.RunWaiting{Reason: runnelv1.WaitReason_WAIT_REASON_BUDGET, MonthlyBudget: monthly})
	if r.HasChildren() {
		limit := monthly.GetLimit()
		entry.Awaited = fmt.Sprintf("%s/%s/%d/%g",
			r.budgetKey, monthly.GetMonth(), limit.GetTokens(), limit.GetCostUsd())
	}
	return entry
}

// MayBeCut reports whether waitForAnswers may have left calls or input requests out of a run_waiting.
func MayBeCut(wait *runnelv1.RunWaiting) bool {
	relayedBytes := 0
	for _, call := range wait.GetPendingCalls() {
		if call.GetState() == awaitingInput && call.GetInputRequestJson() == "" {
			return true
		}
		if len(call.GetPath()) > 0 {
			relayedBytes += proto.Size(call)
		}
	}
	return relayedBytes > listedRelayedBytes
}

// waitForAnswers returns the run_waiting entry for pending calls. With a timeout, the entry's deadline is when the
// first of them expires.
func (r *Record) waitForAnswers(pending []*Call, timeout time.Duration) *Entry {
	wait := &runnelv1.RunWaiting{Reason: runnelv1.WaitReason_WAIT_REASON_TOOL_CALLS}
	inputRequestBytes, relayedBytes := 0, 0
	for _, call := range pending {
		if relayedBytes > listedRelayedBytes {
			break // the relayed calls come last, and the rest of them are listed once these have been answered
		}
		view := call.view()
		if len(call.path) > 0 {
			relayedBytes += proto.Size(view)
		}
		inputRequestBytes += len(view.GetInputRequestJson())
		if inputRequestBytes > MaxText {
			// The event must fit a client's limit. The call's own tool_call_pending has the input request.
			view.InputRequestJson = ""
		}
		wait.PendingCalls = append(wait.PendingCalls, view)

		deadline := call.pendingSince().Add(timeout)
		if timeout > 0 && (wait.Deadline == nil || deadline.Before(wait.GetDeadline().AsTime())) {
			wait.Deadline = timestamppb.New(deadline)
		}
	}
	entry := r.waitEntry(wait)
	if r.HasChildren() {
		entry.Awaited = describeCalls(pending)
	}
	return entry
}

func (r *Record) waitEntry(wait *runnelv1.RunWaiting) *Entry {
	wait.Usage = r.usage()
	entry := &Entry{Event: &runnelv1.Event{Kind: &runnelv1.Event_RunWaiting{RunWaiting: wait}}}
	if r.HasChildren() {
		wait.TotalUsage = r.totalUsage()
		entry.Children = r.children()
	}
	return entry
}

// describeCalls returns [storev1.Entry.Awaited]. A parent is woken by its children, and then often waits for the same.
func describeCalls(pending []*Call) string {
	keys := make([]string, len(pending))
	for i, call := range pending {
		keys[i] = call.key(call.round())
	}
	return strings.Join(keys, " ")
}

// Close returns the entries that end the run with a failure or a cancellation.
func (r *Record) Close(failure *Failure) []*Entry {
	end := &runnelv1.RunFinished{
		State:     runnelv1.RunState_RUN_STATE_FAILED,
		Error:     Cut(failure.Message, maxMessage),
		EndReason: failure.Reason,
	}
	switch failure.Reason {
	case runnelv1.EndReason_END_REASON_CANCELLED, runnelv1.EndReason_END_REASON_INTERRUPTED:
		end.State = runnelv1.RunState_RUN_STATE_CANCELLED
	}
	return r.close(end)
}

// close returns the entries that end the run. They void a partial turn and give every call a result, because a
// provider would reject the session's next run otherwise.
func (r *Record) close(end *runnelv1.RunFinished) []*Entry {
	var entries []*Entry
	end.Usage = r.usage()
	unfinishedModel := r.modelCall.GetModel()
	if voided := r.VoidTurn("the run ended", nil); voided != nil {
		entries = append(entries, voided)
		addUsage(end.GetUsage(), voided.GetEvent().GetTurnVoided().GetUsage())
	}
	var inFlight []*Call
	for _, call := range r.allCalls() {
		if call.mayHaveActed() && !call.isAside {
			inFlight = append(inFlight, call)
		}
		outcome := call.outcome.entry
		switch {
		case call.Finished():
		case len(call.path) > 0: // it ends with the call of the child that has relayed it
		case call.child != nil:
			entries = append(entries, r.finishDelegation(call)...)
			outcome = entries[len(entries)-1]
		default:
			outcome = call.cutShort()
			entries = append(entries, outcome)
		}
		// A child counts its own calls.
		if !call.isAside && outcome.GetChildEnding() == nil {
			countOutcome(end, outcome)
		}
	}

	last := &Entry{Event: &runnelv1.Event{Kind: &runnelv1.Event_RunFinished{RunFinished: end}}}
	// A run that never started has not inherited its session's guards, so it must not replace them.
	if r.PlanHash != nil && r.Origin.GetRequest().GetSessionId() != "" {
		last.Guards = r.guards.forNextRun(inFlight)
	}
	if r.HasChildren() {
		r.addFamily(last, entries)
	}
	if r.Parent() != nil {
		last.ChildEnding = r.ownEnding(end, inFlight)
	} else if r.PlanHash != nil && r.Origin.GetBatchId() != "" {
		last.ItemEnding = &storev1.ItemEnding{
			Model:     cmp.Or(unfinishedModel, r.lastModel),
			StartTime: timestamppb.New(r.started),
		}
	}
	entries = append(entries, last)
	for _, entry := range entries {
		entry.Closing = true
	}
	return entries
}

func countOutcome(end *runnelv1.RunFinished, outcome *Entry) {
	switch outcome.GetEvent().GetToolCallFinished().GetState() {
	case unknown:
		end.UnknownCallCount++
	case denied:
		end.DeniedCallCount++
	}
}
