package service

import (
	"cmp"
	"context"
	"slices"

	"github.com/runnel-dev/runnel/internal/agent"
	"github.com/runnel-dev/runnel/internal/agent/runsignal"
)

// foundCall is a call, with the record and the signals of the run that has made it.
type foundCall struct {
	call    *agent.Call
	record  *agent.Record
	signals []runsignal.Signal
}

// readCall returns a call and the run that has made it, which is a descendant if the call is relayed.
// Of the log's payloads it loads only the call's answers.
func (s *Service) readCall(
	ctx context.Context, principal Principal, runID, callID string,
) (foundCall, error) {
	if err := cmp.Or(checkRequired("run_id", runID), checkRequired("call_id", callID)); err != nil {
		return foundCall{}, err
	}
	log, err := s.readRun(ctx, principal, runID)
	if err != nil {
		return foundCall{}, err
	}
	answers := slices.DeleteFunc(slices.Clone(log.Entries), func(entry *agent.Entry) bool {
		return entry.GetEvent().GetToolCallResolved().GetCallId() != callID
	})
	if err := s.loadPayloads(ctx, answers); err != nil {
		return foundCall{}, err
	}
	record, err := agent.NewRecord(log.Entries)
	if err != nil {
		return foundCall{}, err
	}
	call := record.Call(callID)
	if call == nil {
		return foundCall{}, notFound("call_id", "call", callID)
	}
	if makerID, ownID := call.Maker(); makerID != "" {
		return s.readCall(ctx, principal, makerID, ownID)
	}
	return foundCall{call: call, record: record, signals: log.Signals}, nil
}
