package openai

import (
	"context"
	"slices"
	"strings"

	"github.com/runnel-dev/runnel/api/httpcall"
	"github.com/runnel-dev/runnel/api/segment"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// This file finds the runs that a new run takes over from.

// maxTakenOver is how many runs in a row can be left without an answer. Each costs a read of its log.
const maxTakenOver = 32

// namedRun is a run that a transcript names, by a call's ID or in the explanation of a wait.
type namedRun struct {
	id       string
	isInText bool
}

type unfinishedRun struct {
	*runnelv1.Run
	isInText bool
}

// unfinishedRuns returns the runs that a transcript names after the assistant's last whole answer, and their
// successors, latest first. There are several if one has taken over from another. A client that stops reading may keep
// a part of an answer, and only the state of the turn's latest run tells that from the whole.
func (x *exchange) unfinishedRuns(ctx context.Context, r *request) (runs []unfinishedRun, _ error) {
	entries, _ := r.transcript.split()
	logs := map[string]*runLog{} // nil for a run that is not found
	read := func(id string) (*runLog, error) {
		if _, isRead := logs[id]; !isRead {
			log, err := x.readLog(ctx, id, r.user)
			if err != nil && !hasReason(err, "NOT_FOUND") {
				return nil, err
			}
			logs[id] = log
		}
		return logs[id], nil
	}
	isTaken := func(id string) bool {
		return slices.ContainsFunc(runs, func(run unfinishedRun) bool { return run.GetId() == id })
	}
	seen := map[namedRun]bool{}
	endsTurn := true   // nothing lies between the entry and the user's next message
	hasAnswer := false // the turn ends with a text that can be the whole answer
	for _, e := range slices.Backward(entries) {
		if e.isFromUser() && hasAnswer {
			break
		}
		named := runNamedBy(e)
		if endsTurn && e.kind == assistantMessage && named.id == "" && strings.TrimSpace(e.text) != "" {
			hasAnswer = true
		}
		endsTurn = e.isFromUser()
		if named.id == "" || seen[named] || isTaken(named.id) {
			continue
		}
		seen[named] = true
		log, err := read(named.id)
		if err != nil {
			return nil, err
		}
		counts := log != nil && (!named.isInText || r.hasBegun(log))
		if hasAnswer && (log == nil || counts && log.hasSucceeded()) {
			break
		}
		var successor *runLog
		// The repeat of a request for a successor must not take over from its own run.
		if counts && !named.isInText && named.id != r.note.Predecessor {
			id, err := x.successorOf(ctx, log.Run)
			if id != "" && !isTaken(id) {
				successor, err = read(id)
			}
			if err != nil {
				return nil, err
			}
		}
		if successor != nil {
			if hasAnswer && successor.hasSucceeded() {
				break
			}
			// A text that does not count by itself, as with another model, has still sent the user elsewhere.
			isInText := seen[namedRun{id: successor.Run.GetId(), isInText: true}]
			runs = append(runs, unfinishedRun{Run: successor.Run, isInText: isInText})
		}
		if len(logs) > maxTakenOver {
			return nil, httpcall.Invalid("input", "has more than %d runs in a row that were left without an answer, "+
				"so a new run could not be told of all their calls; begin a new conversation", maxTakenOver)
		}
		if counts {
			hasAnswer = false
			runs = append(runs, unfinishedRun{Run: log.Run, isInText: named.isInText})
		}
	}
	return runs, nil
}

func (l *runLog) hasSucceeded() bool {
	return l.Run.GetState() == runnelv1.RunState_RUN_STATE_SUCCEEDED
}

func runNamedBy(e entry) namedRun {
	if e.kind == assistantMessage {
		return namedRun{id: segment.ExplainedRun(e.text), isInText: true}
	}
	for _, kind := range []string{callKind, approvalKind} {
		if call, isOwn := parseID(kind, e.callID); isOwn {
			return namedRun{id: call.runID}
		}
	}
	return namedRun{}
}

// hasBegun reports whether the request's conversation has begun a run, and can have been told of its wait. A user can
// have the model write any ID, and people who share a key may have no user to tell them apart.
func (r *request) hasBegun(log *runLog) bool {
	run := log.Run
	isWait := func(event *runnelv1.Event) bool { return event.GetRunWaiting() != nil }
	if run.GetUser() != r.user || run.GetAgent() != r.agent || run.GetParentRunId() != "" ||
		!slices.ContainsFunc(log.Events, isWait) {
		return false
	}
	entries, _ := r.transcript.split()
	if run.GetInput() == goOn { // anyone can type that
		predecessor := namedRun{id: log.note.Predecessor}
		return predecessor.id != "" &&
			slices.ContainsFunc(entries, func(e entry) bool { return runNamedBy(e) == predecessor })
	}
	isInput := func(messages ...entry) bool {
		text, _ := joinMessages(messages)
		return r.traits.Redact(text) == run.GetInput()
	}
	start := 0 // of the user's messages in a row, which make one input
	for i, e := range entries {
		if e.isFromUser() {
			if isInput(e) {
				return true
			}
			continue
		}
		if i-start > 1 && isInput(entries[start:i]...) {
			return true
		}
		start = i + 1
	}
	return false
}
