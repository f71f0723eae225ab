package service

import (
	"context"
	"iter"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/runnel-dev/runnel/internal/base/sleep"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
	"github.com/runnel-dev/runnel/queue"
)

const (
	// batchPoll is how often a watcher reads its batch. A batch's counts change with every item, which
	// is far too often to push each change.
	batchPoll = 200 * time.Millisecond
	// firstBatchPoll is a watcher's first pause, which doubles up to batchPoll. It is short because a
	// small batch is over in less than batchPoll.
	firstBatchPoll = 5 * time.Millisecond
	// itemPage is the most items that are read or stored in one call to the queue.
	itemPage = 500
)

// GetBatch returns a batch as it is now.
func (s *Service) GetBatch(
	ctx context.Context, principal Principal, request *runnelv1.GetBatchRequest,
) (_ *runnelv1.Batch, err error) {
	defer s.translate(ctx, "GetBatch", &err)
	if err := principal.authorize(mayFollow); err != nil {
		return nil, err
	}
	return s.readBatch(ctx, principal, request.GetBatchId())
}

// ListBatches returns a page of the principal's batches, newest first.
func (s *Service) ListBatches(
	ctx context.Context, principal Principal, request *runnelv1.ListBatchesRequest,
) (_ *runnelv1.ListBatchesResponse, err error) {
	defer s.translate(ctx, "ListBatches", &err)
	if err := principal.authorize(mayRead); err != nil {
		return nil, err
	}
	page, err := newPage(request.GetPageSize(), request.GetPageToken(), "batches")
	if err != nil {
		return nil, err
	}
	batches, next, err := s.queue.Batches(ctx, principal.Tenant, principal.User, page.cursor, page.size)
	if err != nil {
		return nil, err
	}
	return &runnelv1.ListBatchesResponse{Batches: batches, NextPageToken: page.token(next)}, nil
}

// WatchBatch yields a batch whenever it has changed, until it has ended or paused.
func (s *Service) WatchBatch(
	ctx context.Context, principal Principal, request *runnelv1.WatchBatchRequest,
) iter.Seq2[*runnelv1.Batch, error] {
	produce := func(ctx context.Context, send func(*runnelv1.Batch) error) error {
		var sent *runnelv1.Batch
		for pause := firstBatchPoll; ; pause = min(2*pause, batchPoll) {
			batch, err := s.readBatch(ctx, principal, request.GetBatchId())
			if err != nil {
				return err
			}
			if !proto.Equal(batch, sent) {
				if err := send(batch); err != nil {
					return err
				}
				sent = batch
			}
			if BatchAtRest(batch) {
				return nil
			}
			if err := sleep.For(ctx, pause); err != nil {
				return err
			}
		}
	}
	return stream(ctx, s, "WatchBatch", principal, mayFollow, produce)
}

// BatchAtRest reports whether a batch has ended or paused, and so will not change until someone acts.
func BatchAtRest(batch *runnelv1.Batch) bool {
	return batch.GetState() == runnelv1.BatchState_BATCH_STATE_PAUSED || batch.GetEndTime() != nil
}

// CancelBatch cancels every item of a batch that has not ended, and returns the batch.
func (s *Service) CancelBatch(
	ctx context.Context, principal Principal, request *runnelv1.CancelBatchRequest,
) (_ *runnelv1.Batch, err error) {
	defer s.translate(ctx, "CancelBatch", &err)
	if err := principal.authorize(mayRun); err != nil {
		return nil, err
	}
	return s.changeBatch(ctx, principal, request.GetBatchId(), func(batch *runnelv1.Batch) error {
		return s.queue.CancelBatch(ctx, principal.Tenant, batch.GetId())
	})
}

// DeleteBatch deletes a batch that has ended or never started, with its runs.
func (s *Service) DeleteBatch(
	ctx context.Context, principal Principal, request *runnelv1.DeleteBatchRequest,
) (_ *emptypb.Empty, err error) {
	defer s.translate(ctx, "DeleteBatch", &err)
	if err := principal.authorize(mayAdmin); err != nil {
		return nil, err
	}
	id := request.GetBatchId()
	if _, err := s.readBatch(ctx, principal, id); err != nil {
		return nil, refuseDeletion(err, func() error { return s.queue.FinishBatchDeletion(ctx, id) })
	}
	return deletionReply(s.queue.DeleteBatch(ctx, principal.Tenant, id))
}

// changeBatch applies a change to a batch that the principal may see, and returns the batch as it then is.
func (s *Service) changeBatch(
	ctx context.Context, principal Principal, id string, change func(*runnelv1.Batch) error,
) (*runnelv1.Batch, error) {
	batch, err := s.readBatch(ctx, principal, id)
	if err != nil {
		return nil, err
	}
	if err := change(batch); err != nil {
		return nil, nameMissingBatch(err, id)
	}
	return s.readBatch(ctx, principal, id)
}

// readBatch returns a batch that the principal may see.
func (s *Service) readBatch(ctx context.Context, principal Principal, id string) (*runnelv1.Batch, error) {
	batch, _, err := s.readBatchItems(ctx, principal, id, 0, 0)
	return batch, err
}

// readBatchItems is readBatch, but it also returns the run IDs of up to count items from the index first on.
func (s *Service) readBatchItems(
	ctx context.Context, principal Principal, id string, first int64, count int,
) (*runnelv1.Batch, []string, error) {
	if err := checkRequired("batch_id", id); err != nil {
		return nil, nil, err
	}
	batch, runIDs, err := s.queue.Batch(ctx, principal.Tenant, id, first, count)
	if err != nil {
		return nil, nil, nameMissingBatch(err, id)
	}
	if !principal.sees(batchUser(batch)) {
		return nil, nil, nameMissingBatch(queue.ErrNotFound, id)
	}
	return batch, runIDs, nil
}

func batchUser(batch *runnelv1.Batch) string { return batch.GetSpec().GetRun().GetUser() }

// itemLimit returns how many unfinished items a tenant's batches may have together.
func (s *Service) itemLimit(tenant string) int { return s.settings.Load().tenant(tenant).MaxBatchItems }
