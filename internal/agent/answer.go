package agent

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/runnel-dev/runnel/internal/agent/runsignal"
	storev1 "github.com/runnel-dev/runnel/proto/runnel/store/v1"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// Only the worker that has claimed a run appends to its log. So a client's answer is first stored beside the log as a
// signal, under a key that names the call and the round. Only the first signal under a key counts.

// CancelFailure returns what a run ends with when it is cancelled for one of the queue's causes.
func CancelFailure(cause string) *Failure {
	switch cause {
	case runsignal.ByInterrupt:
		return &Failure{runnelv1.EndReason_END_REASON_INTERRUPTED, "a later run of the session interrupted this one"}
	case runsignal.ByBatch:
		return &Failure{runnelv1.EndReason_END_REASON_CANCELLED, "the run's batch was cancelled or passed its deadline"}
	case runsignal.ByParent:
		return new(stoppedByParent)
	default:
		return &Failure{runnelv1.EndReason_END_REASON_CANCELLED, "the run was cancelled"}
	}
}

func (c *Call) key(round int32) string {
	if c.wait.restarts > 0 {
		return fmt.Sprintf("%s/%d/%d", c.ID, round, c.wait.restarts)
	}
	return fmt.Sprintf("%s/%d", c.ID, round)
}

// Answers returns the entries that record the signals which the log lacks. The signals are in the order in which
// they were stored, and so are the answers and then the messages. Of several budgets only the last is recorded.
func (r *Record) Answers(signals []runsignal.Signal) []*Entry {
	if len(signals) == 0 {
		return nil
	}
	awaited := map[string]*Call{}
	for _, call := range r.allCalls() {
		if call.pending() {
			awaited[call.key(call.round())] = call
		}
	}
	entries := r.claims(signals) // a claim is stored only before its call's answer
	var lastBudget runsignal.Signal
	for _, stored := range signals {
		if strings.HasPrefix(stored.Key, runsignal.BudgetKeyPrefix) {
			lastBudget = stored
		} else if call := awaited[stored.Key]; call != nil {
			if signal := decodeSignal(stored); signal != nil {
				entries = append(entries, call.resolved(signal))
			}
		}
	}
	if budget := decodeSignal(lastBudget).GetBudget(); budget != nil && lastBudget.Key != r.budgetKey {
		entries = append(entries, &Entry{
			Signal: lastBudget.Key,
			Event:  &runnelv1.Event{Kind: &runnelv1.Event_BudgetChanged{BudgetChanged: budget}},
		})
	}
	return append(entries, r.AddedMessages(signals)...)
}

// Anticipate applies what the signals will make of the run's calls and budget once a worker has recorded them, so that
// clients see that at once. The record can then be used only to show the run. Messages are not applied, because one
// comes after the turn that is arriving.
func (r *Record) Anticipate(signals []runsignal.Signal) {
	clock := r.clock // entries that are not stored have no time
	var firstMessage *Entry
	for _, entry := range r.Answers(signals) {
		if entry.GetEvent().GetMessageAdded() != nil {
			firstMessage = cmp.Or(firstMessage, entry)
		} else {
			r.Apply(entry)
		}
	}
	r.denySuperseded(firstMessage)
	if hasSignal(signals, runsignal.CancelKey) {
		for _, call := range r.allCalls() {
			if call.pending() {
				r.Apply(call.cutShort())
			}
		}
	}
	r.clock = clock
}

func hasSignal(signals []runsignal.Signal, key string) bool {
	return slices.ContainsFunc(signals, func(signal runsignal.Signal) bool { return signal.Key == key })
}

// decodeSignal returns nil for a signal that is damaged.
func decodeSignal(stored runsignal.Signal) *storev1.Signal {
	signal := new(storev1.Signal)
	if proto.Unmarshal([]byte(stored.Value), signal) != nil {
		return nil
	}
	return signal
}

func (c *Call) resolved(signal *storev1.Signal) *Entry {
	if signal.GetClaim() != "" {
		signal = denial("lease", lapsedReason)
	}
	answer := signal.GetResolve()
	resolved := &runnelv1.ToolCallResolved{
		CallId:        c.ID,
		Denied:        answer.GetDeny() != nil,
		ResolvedBy:    signal.GetBy(),
		ArgumentsJson: answer.GetApprove().GetArgumentsJson(),
		ForSession:    answer.GetApprove().GetForSession(),
	}
	entry := &Entry{Event: &runnelv1.Event{Kind: &runnelv1.Event_ToolCallResolved{ToolCallResolved: resolved}}}
	if len(c.path) == 0 { // otherwise only the descendant needs the answer itself
		entry.Payload = []byte(answer.GetDeny().GetReason() + answer.GetResult().GetText())
		entry.IsError = answer.GetResult().GetIsError()
	}
	return entry
}
