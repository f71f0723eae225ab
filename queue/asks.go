package queue

import (
	"maps"

	"github.com/runnel-dev/runnel/internal/agent/lifecycle"
	storev1 "github.com/runnel-dev/runnel/proto/runnel/store/v1"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// An ask is a call that awaits an answer. A run's record has the set of its asks, and an index lists the runs that have
// any, whatever their state. A commit adds and removes asks as its events say. An answer removes its ask when it is
// stored, so that needs no worker. A run's end removes them all.
//
// The set can have too many, such as an approval that a steering message has superseded, so readers check the log.
// It lacks the asks of a log that began elsewhere (in release 0.1.0, or in a failed item or child) until the run's
// next commit.

// askingIndex names the index among a tenant's.
const askingIndex = "asking"

// askChanges says of some calls, by ID, whether they now await an answer.
type askChanges map[string]bool

// askOf returns the call whose wait an event begins or ends, or "".
func askOf(event *runnelv1.Event) (callID string, awaits bool) {
	if event.GetToolCallClaimed() != nil { // a claimed call still awaits its result
		return "", false
	}
	return lifecycle.CallIDOf(event), event.GetToolCallPending() != nil
}

// askTracker follows the asks of one log.
type askTracker struct {
	open    map[string]bool
	changes askChanges // those that no commit has taken yet
}

// trackAsks returns the tracker for what follows a log. Its first changes are the log's asks.
func trackAsks(log []*storev1.Entry) (t askTracker) {
	for _, entry := range log {
		t.note(entry.GetEvent())
	}
	t.changes = maps.Clone(t.open)
	return t
}

func (t *askTracker) note(event *runnelv1.Event) {
	id, awaits := askOf(event)
	if awaits == t.open[id] {
		return
	}
	if t.open == nil {
		t.open = map[string]bool{}
	}
	if t.changes == nil {
		t.changes = askChanges{}
	}
	t.changes[id] = awaits
	if awaits {
		t.open[id] = true
	} else {
		delete(t.open, id)
	}
}

// takeChanges returns what the next commit must tell the record, or nil.
func (t *askTracker) takeChanges() *askChanges {
	if len(t.changes) == 0 {
		return nil
	}
	taken := t.changes
	t.changes = nil
	return &taken
}
