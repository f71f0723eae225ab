package storage

import (
	"context"
	"errors"
	"iter"

	"github.com/runnel-dev/runnel/queue"
)

// logsPerRead is how many of a session's runs are listed at a time, for their logs to be read one by one.
const logsPerRead = 64

// SessionLogs yields the log of each of a session's runs, with the inherited ones, from a run on or else from an end.
// Of the payloads, only the first entry's is loaded, unless that has nothing but attachments which the entry describes.
// It passes over a run whose log is damaged, and one that a retry has replaced. It fails with queue.ErrNotInSession if
// the session lacks the run to begin with.
func (s *Storage) SessionLogs(
	ctx context.Context, tenant, session, from string, direction queue.Direction,
) iter.Seq2[*queue.Log, error] {
	query := queue.StretchQuery{From: from, Direction: direction, Count: logsPerRead}
	return func(yield func(*queue.Log, error) bool) {
		for run, err := range s.walk(ctx, tenant, queue.Link{Session: session}, query) {
			if err != nil {
				yield(nil, err)
				return
			}
			log, err := s.sessionLog(ctx, tenant, run)
			if errors.Is(err, queue.ErrNotFound) || errors.Is(err, queue.ErrDamaged) {
				continue
			}
			if !yield(log, err) || err != nil {
				return
			}
		}
	}
}

// sessionLog fails with queue.ErrNotFound for a run that a retry has replaced.
func (s *Storage) sessionLog(ctx context.Context, tenant string, run walkedRun) (*queue.Log, error) {
	log, err := s.Read(ctx, tenant, run.ID, 0)
	if err != nil {
		return nil, err
	}
	isReplaced, err := s.isReplaced(ctx, tenant, run, log.RetriedBy)
	if err != nil {
		return nil, err
	}
	if isReplaced {
		return nil, queue.ErrNotFound
	}
	if origin := log.Entries[0].GetOrigin(); len(origin.GetAttachments()) > 0 && origin.GetOpening() == "" {
		return log, nil
	}
	return log, s.LoadPayloads(ctx, log.Entries[:1])
}
