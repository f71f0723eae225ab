package storage

import (
	"context"
	"errors"

	"github.com/runnel-dev/runnel/history"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
	"github.com/runnel-dev/runnel/queue"
)

// CreateBatch is [queue.Queue.CreateBatch], wherever its request ID is.
func (s *Storage) CreateBatch(
	ctx context.Context, tenant string, spec *runnelv1.BatchSpec, fingerprint string, limit int,
) (string, error) {
	id, err := s.Queue.CreateBatch(ctx, tenant, spec, fingerprint, limit, queue.Asked{})
	err = s.orFromHistory(ctx, err, func() error {
		return s.ask(ctx, s.PartOfKey(tenant, spec.GetRequestId()), func(asked queue.Asked) (err error) {
			id, err = s.findRequest(ctx, queue.BatchRequest(tenant, spec), fingerprint)
			if err != nil || id != "" {
				return err
			}
			id, err = s.Queue.CreateBatch(ctx, tenant, spec, fingerprint, limit, asked)
			return err
		})
	})
	return id, err
}

// AddItems is [queue.Queue.AddItems]. An upload that is repeated is compared with the stored items wherever they are.
// If there is a history, it takes the items' payloads out of their entries.
func (s *Storage) AddItems(ctx context.Context, id string, first int64, items []queue.NewRun, limit int) error {
	if err := s.savePayloads(ctx, id, items); err != nil {
		return err
	}
	err := s.Queue.AddItems(ctx, id, first, items, limit)
	refused, ok := errors.AsType[*queue.ItemError](err)
	if !ok {
		return err
	}
	return s.batchFromHistory(ctx, id, err, func(queue.Part) error {
		return s.compareItems(ctx, id, refused.Index, items[refused.Index-first:], limit)
	})
}

// compareItems is AddItems for a batch of which something has moved.
func (s *Storage) compareItems(ctx context.Context, id string, first int64, items []queue.NewRun, limit int) error {
	_, runIDs, err := s.Batch(ctx, items[0].Created.GetOrigin().GetTenant(), id, first, len(items))
	if err != nil {
		return err
	}
	fingerprints := map[string]string{}
	err = s.history.Summaries(ctx, runIDs, func(run history.Summary) error {
		fingerprints[run.ID] = run.Fingerprint
		return nil
	})
	if err != nil {
		return err
	}
	for i, runID := range runIDs {
		index := first + int64(i)
		stored, hasMoved := fingerprints[runID]
		if hasMoved && stored != items[i].Fingerprint {
			return &queue.ItemError{Index: index, Err: queue.ErrConflict}
		}
		if !hasMoved {
			if err := s.compareItem(ctx, id, index, runID, items[i], limit); err != nil {
				return err
			}
		}
	}
	next := first + int64(len(runIDs))
	err = s.Queue.AddItems(ctx, id, next, items[len(runIDs):], limit)
	if errors.Is(err, queue.ErrNotFound) { // the whole batch has moved, so it has ended and takes no more
		return &queue.ItemError{Index: next, Err: queue.ErrConflict}
	}
	return err
}

// compareItem is for an item that history did not have a moment ago.
func (s *Storage) compareItem(
	ctx context.Context, batchID string, index int64, runID string, item queue.NewRun, limit int,
) error {
	err := s.Queue.AddItems(ctx, batchID, index, []queue.NewRun{item}, limit)
	return s.orFromHistory(ctx, err, func() error {
		run, err := s.movedRun(ctx, "", runID)
		if errors.Is(err, history.ErrNotFound) {
			return nil // the run is lost, so there is nothing to compare with
		}
		if err == nil && run.Fingerprint != item.Fingerprint {
			return &queue.ItemError{Index: index, Err: queue.ErrConflict}
		}
		return err
	})
}

// StartBatch is [queue.Queue.StartBatch]. A batch that is in history has been started.
func (s *Storage) StartBatch(ctx context.Context, tenant, id string, count int64) error {
	return s.batchFromHistory(ctx, id, s.Queue.StartBatch(ctx, tenant, id, count), func(queue.Part) error {
		batch, _, err := s.Batch(ctx, tenant, id, 0, 0)
		if err == nil && batch.GetStoredCount() != count {
			return queue.ErrConflict
		}
		return err
	})
}
