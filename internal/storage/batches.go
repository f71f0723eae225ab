package storage

import (
	"context"
	"slices"

	storev1 "github.com/runnel-dev/runnel/proto/runnel/store/v1"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
	"github.com/runnel-dev/runnel/queue"
)

// batchFromHistory is orFromHistory for a batch. An ID that no batch can have is not looked for.
func (s *Storage) batchFromHistory(
	ctx context.Context, id string, queueErr error, fallback func(queue.Part) error,
) error {
	part, err := s.PartOfBatch(id)
	if err != nil {
		return queueErr
	}
	return s.orFromHistory(ctx, queueErr, func() error { return fallback(part) })
}

// Batch is [queue.Queue.Batch], wherever the batch is.
func (s *Storage) Batch(
	ctx context.Context, tenant, id string, first int64, count int,
) (batch *runnelv1.Batch, runIDs []string, err error) {
	batch, runIDs, err = s.Queue.Batch(ctx, tenant, id, first, count)
	err = s.batchFromHistory(ctx, id, err, func(queue.Part) error {
		moved, items, err := s.history.Batch(ctx, tenant, id, first, count)
		if err != nil {
			return err
		}
		runIDs = items
		batch, err = queue.DecodeBatch(id, moved.Record, moved.Spec)
		return err
	})
	return batch, runIDs, err
}

// Batches returns up to count of a tenant's batches, newest first, from below the cursor before,
// and the cursor to go on from, which is empty at the end. A spec can be large, so these lack
// their columns, and all of their run but its agent and user. Unless user is empty, they are that end user's.
func (s *Storage) Batches(
	ctx context.Context, tenant, user, before string, count int,
) (batches []*runnelv1.Batch, next string, _ error) {
	ids, err := s.BatchIDs(ctx, tenant, user, before, count+1)
	if err != nil {
		return nil, "", err
	}
	ids, err = s.withMovedIDs(ctx, ids, func() ([]string, error) {
		return s.history.BatchIDs(ctx, tenant, user, before, count+1)
	})
	if err != nil {
		return nil, "", err
	}
	slices.Reverse(ids)
	ids, next = cutPage(ids, count)
	batches, err = getAll(ctx, ids, func(ctx context.Context, id string) (*runnelv1.Batch, error) {
		batch, _, err := s.Batch(ctx, tenant, id, 0, 0)
		if err != nil {
			return nil, err
		}
		run := batch.GetSpec().GetRun()
		batch.Spec.Run = &runnelv1.CreateRunRequest{Agent: run.GetAgent(), User: run.GetUser()}
		batch.Spec.Columns = nil
		return batch, nil
	})
	return batches, next, err
}

// SetBatchBudget replaces a batch's budget, wherever the batch is. An ended batch needs one for a retry.
func (s *Storage) SetBatchBudget(ctx context.Context, tenant, id string, budget *runnelv1.Budget) error {
	return s.batchFromHistory(ctx, id, s.Queue.SetBatchBudget(ctx, tenant, id, budget), func(part queue.Part) error {
		return s.ask(ctx, part, func(asked queue.Asked) error {
			if err := s.recallBatch(ctx, part, tenant, id, asked); err != nil {
				return err
			}
			return movedIfMissing(s.Queue.SetBatchBudget(ctx, tenant, id, budget))
		})
	})
}

// CancelBatch cancels every item that has not ended. A batch that is in history has none.
func (s *Storage) CancelBatch(ctx context.Context, tenant, id string) error {
	return s.batchFromHistory(ctx, id, s.Queue.CancelBatch(ctx, tenant, id), func(queue.Part) error {
		_, _, err := s.history.Batch(ctx, tenant, id, 0, 0)
		return err
	})
}

// RetryItem is [queue.Queue.RetryItem], wherever the failed run and its batch are.
func (s *Storage) RetryItem(
	ctx context.Context, failedRunID string, index int64, entries []*storev1.Entry, limit int,
) (id string, err error) {
	retry := func() (err error) {
		id, err = s.Queue.RetryItem(ctx, failedRunID, index, entries, limit)
		return err
	}
	err = s.runFromHistory(ctx, failedRunID, retry(), func(part queue.Part) error {
		return s.ask(ctx, part, func(asked queue.Asked) (err error) {
			id, err = s.recallFailedRun(ctx, part, "", failedRunID, asked)
			if err != nil || id != "" {
				return err
			}
			return movedIfMissing(retry())
		})
	})
	return id, err
}
