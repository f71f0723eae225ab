package agent

import (
	"cmp"
	"slices"
	"strings"

	"github.com/runnel-dev/runnel/internal/agent/runsignal"
	storev1 "github.com/runnel-dev/runnel/proto/runnel/store/v1"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// To steer is to add a user's message to a run in progress. The message is stored as a signal, and the run's worker
// records it between two steps. A run of a session ends only once the queue has confirmed that no message is left,
// and the queue makes any later message the session's next run. So each message is in exactly one log.

// steering is what a run's log says of the messages that were added to it.
type steering struct {
	keys []string // of their signals
	// unanswered is the latest message_added, until the model has had a turn since.
	unanswered *Entry
}

// AddedMessages returns the entries for those of the signals that are messages which the log lacks, in order.
func (r *Record) AddedMessages(signals []runsignal.Signal) (entries []*Entry) {
	for _, stored := range signals {
		if !strings.HasPrefix(stored.Key, runsignal.MessageKeyPrefix) || slices.Contains(r.steering.keys, stored.Key) {
			continue
		}
		if signal := decodeSignal(stored); signal != nil {
			entries = append(entries, &Entry{
				Signal: stored.Key,
				Sender: signal.GetBy(),
				Event:  &runnelv1.Event{Kind: &runnelv1.Event_MessageAdded{MessageAdded: signal.GetMessage()}},
			})
		}
	}
	return entries
}

// LateSignals returns the entries for the signals that must not be lost although the run is ending whatever they say:
// messages, and claims on calls.
func (r *Record) LateSignals(signals []runsignal.Signal) []*Entry {
	entries := append(r.claims(signals), r.AddedMessages(signals)...)
	for _, entry := range entries {
		entry.Late = true
	}
	return entries
}

func (r *Record) applyMessage(entry *Entry, added *runnelv1.MessageAdded) {
	r.steering.keys = append(r.steering.keys, entry.GetSignal())
	r.steering.unanswered = entry
	for _, call := range r.pendingRelayedCalls() {
		call.wait.steering = cmp.Or(call.wait.steering, entry)
	}
	r.messages = append(r.messages, &message{text: added.GetText()})
	r.steps = 0 // as the session's next run, the message would have had steps of its own
}

// onMessage has the model continue from an added message, even if it had given its answer. Calls that are under way
// finish first, and the message follows their results.
func (m *Machine) onMessage() {
	m.repeats.reset()
	m.output.repairs = 0
	if m.work.conversation.isRecord && len(m.work.calls) == 0 {
		m.assign(m.flow.extend(m.messages[len(m.messages)-1]))
	}
}

func denialByMessage(added *Entry) *storev1.Signal {
	words := Cut(added.GetEvent().GetMessageAdded().GetText(), maxMessage)
	return denial(added.GetSender(), "instead of approving, the user wrote: "+words)
}

// denySuperseded applies the denials that the run's next worker will give to approvals, because of a message.
// unrecorded is the first message that the log lacks, or nil.
func (r *Record) denySuperseded(unrecorded *Entry) {
	for _, call := range r.allCalls() {
		if added := r.supersedingMessage(call, unrecorded); added != nil {
			r.Apply(call.resolved(denialByMessage(added)))
		}
	}
}

func (r *Record) supersedingMessage(call *Call, unrecorded *Entry) *Entry {
	if call.state != awaitingApproval || call.AsksForBudget() {
		return nil
	}
	return cmp.Or(r.messageInPlaceOf(call), unrecorded)
}

// Supersedes reports whether a message to a root, with those signals, stands in place of the approval of a call that
// has no answer yet. runID is the run that has made the call: the root or a descendant.
func (r *Record) Supersedes(signals []runsignal.Signal, runID, callID string) bool {
	unrecorded := cmp.Or(r.AddedMessages(signals)...)
	return slices.ContainsFunc(r.allCalls(), func(call *Call) bool {
		makerID, ownID := call.Maker()
		return cmp.Or(makerID, r.ID) == runID && ownID == callID &&
			r.supersedingMessage(call, unrecorded) != nil && !hasSignal(signals, call.key(call.round()))
	})
}

// messageInPlaceOf returns the message that the user has written in place of approving a call, or nil. A child can work
// for long without hearing of a message, so that does not stand for the calls which the child makes later.
func (r *Record) messageInPlaceOf(call *Call) *Entry {
	switch {
	case call.AsksForBudget():
		return nil
	case call.isAside:
		return call.wait.steering
	default:
		return r.steering.unanswered
	}
}
