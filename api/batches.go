package api

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/runnel-dev/runnel/internal/base/sleep"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
	"github.com/runnel-dev/runnel/queue"
)

type batchService struct {
	runnelv1.UnsafeBatchServiceServer
	*Server
}

const (
	// batchPoll is how often a batch's watcher looks. Its counts change with every item, far too
	// often to push.
	batchPoll = 200 * time.Millisecond
	itemPage  = 500
)

// items returns one of the caller's batches, and the runs of some of its items.
func (s *batchService) items(
	ctx context.Context, id string, first int64, count int,
) (*runnelv1.Batch, []string, error) {
	if err := require("batch_id", id); err != nil {
		return nil, nil, err
	}
	who := caller(ctx)
	batch, runs, err := s.queue.Batch(ctx, who.Tenant, id, first, count)
	if err == nil && !who.sees(batch.GetSpec().GetRun().GetUser()) {
		batch, runs, err = nil, nil, queue.ErrNotFound
	}
	return batch, runs, missing(err, "batch_id", "batch", id)
}

func (s *batchService) find(ctx context.Context, id string) (*runnelv1.Batch, error) {
	batch, _, err := s.items(ctx, id, 0, 0)
	return batch, err
}

// change does something to one of the caller's batches, and returns it as it then is.
func (s *batchService) change(
	ctx context.Context, id string, do func(tenant string, batch *runnelv1.Batch) error,
) (*runnelv1.Batch, error) {
	batch, err := s.find(ctx, id)
	if err != nil {
		return nil, err
	}
	if err := do(caller(ctx).Tenant, batch); err != nil {
		return nil, missing(err, "batch_id", "batch", id)
	}
	return s.find(ctx, id)
}

func (s *batchService) GetBatch(ctx context.Context, request *runnelv1.GetBatchRequest) (*runnelv1.Batch, error) {
	return s.find(ctx, request.GetBatchId())
}

func (s *batchService) ListBatches(
	ctx context.Context, request *runnelv1.ListBatchesRequest,
) (*runnelv1.ListBatchesResponse, error) {
	page, err := newPage(request.GetPageSize(), request.GetPageToken(), "batches")
	if err != nil {
		return nil, err
	}
	who := caller(ctx)
	batches, next, err := s.queue.Batches(ctx, who.Tenant, page.cursor, page.size)
	if err != nil {
		return nil, err
	}
	batches = slices.DeleteFunc(batches, func(batch *runnelv1.Batch) bool {
		return !who.sees(batch.GetSpec().GetRun().GetUser())
	})
	return &runnelv1.ListBatchesResponse{Batches: batches, NextPageToken: page.token(next)}, nil
}

// atRest reports whether a batch will not change until someone acts.
func atRest(batch *runnelv1.Batch) bool {
	return batch.GetState() == runnelv1.BatchState_BATCH_STATE_PAUSED || batch.GetEndTime() != nil
}

func (s *batchService) WatchBatch(
	request *runnelv1.WatchBatchRequest, stream runnelv1.BatchService_WatchBatchServer,
) error {
	var sent *runnelv1.Batch
	// A small batch is over in less than one poll, so the first looks come sooner.
	for wait := 5 * time.Millisecond; ; wait = min(2*wait, batchPoll) {
		batch, err := s.find(stream.Context(), request.GetBatchId())
		if err == nil && !proto.Equal(batch, sent) {
			sent, err = batch, stream.Send(batch)
		}
		if err != nil || atRest(batch) {
			return err
		}
		if err := sleep.For(stream.Context(), wait); err != nil {
			return err
		}
	}
}

func (s *batchService) StreamBatchResults(
	request *runnelv1.StreamBatchResultsRequest, stream runnelv1.BatchService_StreamBatchResultsServer,
) error {
	ctx, next := stream.Context(), request.GetFirstIndex()
	if next < 0 {
		return invalid("first_index", "must not be negative")
	}
	for count := itemPage; ; {
		batch, runs, err := s.items(ctx, request.GetBatchId(), next, count)
		if err != nil {
			return err
		} else if next > batch.GetStoredCount() {
			return queue.ErrGap
		}
		waits := request.GetWait() && !atRest(batch)
		if len(runs) == 0 && (!waits || batch.GetState() != runnelv1.BatchState_BATCH_STATE_UPLOADING) {
			return nil
		}
		first, firstFound := next, false
		err = s.queue.Summarize(ctx, runs, func(i int, summary queue.Summary) error {
			firstFound = firstFound || i == 0
			if first+int64(i) != next || waits && !ended(summary.State) {
				return errEnough
			}
			next++
			return stream.Send(result(next-1, summary))
		})
		if err != nil && !errors.Is(err, errEnough) {
			return err
		}
		if len(runs) > 0 && !firstFound {
			if err := s.sendLost(stream, batch.GetId(), next, runs[0]); err != nil {
				return err
			}
			next++
			continue
		}
		// Behind a slow item there is no use in reading many.
		count = min(2*int(next-first)+1, itemPage)
		if len(runs) == 0 || next < first+int64(len(runs)) {
			if err := sleep.For(ctx, batchPoll/2); err != nil {
				return err
			}
		}
	}
}

// sendLost gives a result for an item that the store no longer has, so that those behind it get theirs.
func (s *batchService) sendLost(
	stream runnelv1.BatchService_StreamBatchResultsServer, batchID string, index int64, runID string,
) error {
	if _, err := s.find(stream.Context(), batchID); err != nil {
		return err // the item has gone with its batch
	}
	return stream.Send(&runnelv1.BatchResult{
		Index: index, RunId: runID, State: runnelv1.RunState_RUN_STATE_FAILED,
		EndReason: runnelv1.EndReason_END_REASON_INTERNAL,
		Error:     "the item's run is missing from the store, or damaged",
	})
}

func result(index int64, summary queue.Summary) *runnelv1.BatchResult {
	origin, end := summary.First.GetOrigin(), summary.Last.GetEvent().GetRunFinished()
	return &runnelv1.BatchResult{
		Index: index, CustomId: origin.GetCustomId(), MetadataJson: origin.GetMetadataJson(),
		RunId: summary.First.GetEvent().GetRunId(), Input: summary.First.GetEvent().GetRunCreated().GetInput(),
		State: summary.State, Output: end.GetOutput(), Error: end.GetError(), EndReason: end.GetEndReason(),
		Usage: end.GetUsage(), Structured: summary.Last.GetStructured(),
		UnknownCallCount: end.GetUnknownCallCount(), DeniedCallCount: end.GetDeniedCallCount(),
	}
}

func (s *batchService) UpdateBatch(ctx context.Context, request *runnelv1.UpdateBatchRequest) (*runnelv1.Batch, error) {
	if request.GetBudget() == nil {
		return nil, invalid("budget", "is required")
	}
	return s.change(ctx, request.GetBatchId(), func(tenant string, batch *runnelv1.Batch) error {
		cfg := s.config.Load()
		if err := checkBudget("budget", cfg, cfg.Agents[batch.GetSpec().GetRun().GetAgent()],
			request.GetBudget()); err != nil {
			return err
		}
		return s.queue.SetBatchBudget(ctx, tenant, batch.GetId(), request.GetBudget())
	})
}

func (s *batchService) CancelBatch(ctx context.Context, request *runnelv1.CancelBatchRequest) (*runnelv1.Batch, error) {
	return s.change(ctx, request.GetBatchId(), func(tenant string, batch *runnelv1.Batch) error {
		return s.queue.CancelBatch(ctx, tenant, batch.GetId())
	})
}

func (s *batchService) RetryBatch(ctx context.Context, request *runnelv1.RetryBatchRequest) (*runnelv1.Batch, error) {
	return s.change(ctx, request.GetBatchId(), func(tenant string, batch *runnelv1.Batch) error {
		if _, err := findAgent(s.config.Load(), caller(ctx), batch.GetSpec().GetRun().GetAgent()); err != nil {
			return err
		}
		// If this is lost, a timer does the same.
		defer func() { _ = s.queue.EndRetry(context.WithoutCancel(ctx), tenant, batch.GetId()) }()
		for first := int64(0); first < batch.GetStoredCount() && batch.GetFailedCount() > 0; first += itemPage {
			_, runs, err := s.items(ctx, batch.GetId(), first, itemPage)
			if err != nil {
				return err
			}
			var retries errgroup.Group // several at once share their calls to the store
			retries.SetLimit(16)
			err = s.queue.Summarize(ctx, runs, func(i int, summary queue.Summary) error {
				if summary.State == runnelv1.RunState_RUN_STATE_FAILED {
					retries.Go(func() error { return s.retry(ctx, tenant, runs[i], first+int64(i)) })
				}
				return nil
			})
			if err := cmp.Or(retries.Wait(), err); err != nil {
				return err
			}
		}
		return nil
	})
}

func (s *batchService) retry(ctx context.Context, tenant, runID string, index int64) error {
	log, err := s.queue.Read(ctx, tenant, runID, 0)
	if err != nil {
		return err
	}
	_, err = s.retryItem(ctx, log, index)
	return err
}

func (s *batchService) DeleteBatch(ctx context.Context, request *runnelv1.DeleteBatchRequest) (*emptypb.Empty, error) {
	id := request.GetBatchId()
	if _, err := s.find(ctx, id); err != nil {
		return nil, err
	}
	return deleted(s.queue.DeleteBatch(ctx, caller(ctx).Tenant, id))
}
