package agent

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/runnel-dev/runnel/internal/runsignal"
	storev1 "github.com/runnel-dev/runnel/proto/runnel/store/v1"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// Only a run's owner appends to its log, so an answer is first stored beside the log as a signal,
// under a key that names the question. The first signal under a key stands.

// BudgetKeyPrefix starts the key of each new budget. The queue completes it, so that each has its own.
const BudgetKeyPrefix = "budget/"

// CancelFailure returns what a run ends with when it is cancelled for one of the queue's causes.
func CancelFailure(cause string) *Failure {
	switch cause {
	case runsignal.ByInterrupt:
		return &Failure{runnelv1.EndReason_END_REASON_INTERRUPTED, "a later run of the session interrupted this one"}
	case runsignal.ByBatch:
		return &Failure{runnelv1.EndReason_END_REASON_CANCELLED, "the run's batch was cancelled or passed its deadline"}
	default:
		return &Failure{runnelv1.EndReason_END_REASON_CANCELLED, "the run was cancelled"}
	}
}

func (c *Call) key(round int32) string { return fmt.Sprintf("%s/%d", c.ID, round) }

// Answers returns the entries that record the signals which the log lacks. The signals are in the order
// in which they were stored, and so are the answers. Of several budgets only the last is recorded.
func (r *Record) Answers(signals []runsignal.Signal) []*Entry {
	if len(signals) == 0 {
		return nil
	}
	awaited := map[string]*Call{}
	for _, call := range r.calls {
		if call.pending() {
			awaited[call.key(call.round())] = call
		}
	}
	var entries []*Entry
	var lastBudget runsignal.Signal
	for _, stored := range signals {
		if strings.HasPrefix(stored.Key, BudgetKeyPrefix) {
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
	return entries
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
	answer := signal.GetResolve()
	resolved := &runnelv1.ToolCallResolved{CallId: c.ID, Denied: answer.GetDeny() != nil, ResolvedBy: signal.GetBy()}
	return &Entry{
		Event:   &runnelv1.Event{Kind: &runnelv1.Event_ToolCallResolved{ToolCallResolved: resolved}},
		Payload: []byte(answer.GetDeny().GetReason() + answer.GetResult().GetText()),
		IsError: answer.GetResult().GetIsError(),
	}
}

// The ways in which an answer can miss its question.
var (
	ErrNotPending = errors.New("the call awaits no answer")
	ErrAnswered   = errors.New(
		"the question was already given another answer (a server's later questions need input_round)")
	ErrWrongKind = errors.New("the answer is of the wrong kind")
)

// AnswerTarget is the question that an answer is for.
type AnswerTarget struct {
	Key      string
	Approval bool // the question is whether the call may be sent
	Input    bool // the question is a server's
	Recorded bool // the log already has an answer
	round    int32
}

// AnswerTarget finds the question that an answer is for.
func (c *Call) AnswerTarget(answer *runnelv1.ResolveToolCallRequest) (AnswerTarget, error) {
	round := answer.GetInputRound()
	if round == 0 && answer.GetApprove() == nil {
		round = min(c.round(), 1) // never a later question, which a resent answer could meet
	}
	slot := AnswerTarget{Key: c.key(round), Input: round > 0, Recorded: c.answers[round] != nil, round: round}
	slot.Approval = round == 0 && c.question.GetEvent().GetToolCallPending().GetCall().GetState() != awaitingResult
	switch {
	case !slot.Recorded && (!c.pending() || round != c.round()):
		return slot, ErrNotPending
	case slot.Approval && answer.GetResult() != nil:
		return slot, fmt.Errorf("%w: the call needs approve or deny", ErrWrongKind)
	case !slot.Approval && answer.GetApprove() != nil:
		return slot, fmt.Errorf("%w: the call needs result or deny", ErrWrongKind)
	}
	return slot, nil
}

// CheckAnswer checks an answer against the one that stands in its slot: the log's, or else the signal
// given. Two refusals agree whatever their reasons.
func (c *Call) CheckAnswer(slot AnswerTarget, answer *runnelv1.ResolveToolCallRequest, signal string) error {
	standing := c.answers[slot.round]
	if standing == nil {
		stored := new(storev1.Signal)
		if err := proto.Unmarshal([]byte(signal), stored); err != nil {
			return err
		}
		standing = c.resolved(stored)
	}
	wasDenied := standing.GetEvent().GetToolCallResolved().GetDenied()
	if wasDenied != (answer.GetDeny() != nil) ||
		!wasDenied &&
			(string(standing.GetPayload()) != answer.GetResult().GetText() ||
				standing.GetIsError() != answer.GetResult().GetIsError()) {
		return ErrAnswered
	}
	return nil
}

func refusal(by, reason string) *storev1.Signal {
	deny := &runnelv1.ResolveToolCallRequest_Deny_{Deny: &runnelv1.ResolveToolCallRequest_Deny{Reason: reason}}
	return &storev1.Signal{
		By:   by,
		Kind: &storev1.Signal_Resolve{Resolve: &runnelv1.ResolveToolCallRequest{Answer: deny}},
	}
}

// Expiry returns the signal that denies a pending call for want of an answer. It is stored like
// anyone's, so that an answer which came just in time still stands.
func (c *Call) Expiry(waited time.Duration) (key, value string) {
	// Its text is valid.
	data, _ := proto.Marshal(refusal("ask_timeout", fmt.Sprintf("no answer came within %v", waited)))
	return c.key(c.round()), string(data)
}

// Overdue returns the calls that have been pending for as long as a limit, unless that is zero.
func (r *Record) Overdue(now time.Time, limit time.Duration) (calls []*Call) {
	for _, call := range r.calls {
		if limit > 0 && call.pending() && !now.Before(call.question.GetEvent().GetTime().AsTime().Add(limit)) {
			calls = append(calls, call)
		}
	}
	return calls
}
