package storage

import (
	"cmp"
	"context"
	"errors"

	"github.com/runnel-dev/runnel/history"
	"github.com/runnel-dev/runnel/queue"
)

// Every deletion is made in Redis, which lists it for history. The methods here return only once history has
// carried it out too. If they fail after Redis has acted, the mover finishes it.

// Delete deletes an ended run, wherever it is.
func (s *Storage) Delete(ctx context.Context, tenant, id string) error {
	part, err := s.PartOfRun(id)
	if err != nil {
		return err
	}
	return s.delete(ctx, part, s.Queue.Delete(ctx, tenant, id), func(asked queue.Asked) error {
		run, err := s.movedRun(ctx, tenant, id)
		if err != nil {
			return err
		}
		if run.Batch != "" {
			_, _, err := s.Batch(ctx, tenant, run.Batch, 0, 0)
			if err == nil {
				return queue.ErrInBatch
			}
			if !errors.Is(err, queue.ErrNotFound) {
				return err
			}
		}
		if err := s.recallSession(ctx, part, run.Tenant, run.Session, asked); err != nil {
			return err
		}
		return part.DeleteMovedRun(ctx, run.Tenant, id, run.Session, asked)
	})
}

// DeleteSession deletes a session whose runs have all ended, and those runs, wherever they are.
func (s *Storage) DeleteSession(ctx context.Context, tenant, id string) error {
	part := s.PartOfKey(tenant, id)
	return s.delete(ctx, part, s.Queue.DeleteSession(ctx, tenant, id), func(asked queue.Asked) error {
		// It is recalled so that the worker which has its MCP connections is told.
		session, err := s.history.Session(ctx, tenant, id)
		if err != nil {
			return err
		}
		if err := part.RecallSession(ctx, queueSession(session), asked); err != nil {
			return err
		}
		return movedIfMissing(s.Queue.DeleteSession(ctx, tenant, id))
	})
}

// DeleteBatch deletes a batch that has ended or never started, and its runs, wherever they are.
func (s *Storage) DeleteBatch(ctx context.Context, tenant, id string) error {
	part, err := s.PartOfBatch(id)
	if err != nil {
		return err
	}
	return s.delete(ctx, part, s.Queue.DeleteBatch(ctx, tenant, id), func(asked queue.Asked) error {
		batch, _, err := s.history.Batch(ctx, tenant, id, 0, 0)
		if err != nil {
			return err
		}
		err = part.DeleteMoved(ctx, string(history.ScopeBatch), batch.Tenant, id, asked)
		if errors.Is(err, queue.ErrMoved) { // perhaps it has been recalled
			return movedIfMissing(s.Queue.DeleteBatch(ctx, tenant, id))
		}
		return err
	})
}

// delete finishes a deletion that the queue has answered with queueErr. deleteMoved is for what Redis lacked.
func (s *Storage) delete(
	ctx context.Context, part queue.Part, queueErr error, deleteMoved func(queue.Asked) error,
) error {
	err := s.orFromHistory(ctx, queueErr, func() error { return s.ask(ctx, part, deleteMoved) })
	// ErrNotFound may be the answer to a deletion that was sent twice, or was cut short before.
	if s.history == nil || err != nil && !errors.Is(err, queue.ErrNotFound) {
		return err
	}
	_, applyErr := s.applyDeletions(ctx, part)
	return cmp.Or(applyErr, err)
}
