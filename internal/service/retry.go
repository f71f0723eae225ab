package service

import (
	"cmp"
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/runnel-dev/runnel/internal/agent"
	"github.com/runnel-dev/runnel/internal/base/allowance"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
	"github.com/runnel-dev/runnel/queue"
)

const (
	// concurrentRetries is how many items are retried at once, so that they share round trips to Redis.
	concurrentRetries = 16
	// unknownIndex makes the queue search a batch for the item that is retried.
	unknownIndex = -1
)

// RetryRun continues a failed run from its log as a new run, and returns the new run. A run is
// continued only once: a second request returns the same new run.
func (s *Service) RetryRun(
	ctx context.Context, principal Principal, request *runnelv1.RetryRunRequest,
) (_ *runnelv1.Run, err error) {
	defer s.translate(ctx, "RetryRun", &err)
	if err := principal.authorize(mayRun); err != nil {
		return nil, err
	}
	failed, err := s.readRun(ctx, principal, request.GetRunId())
	if err != nil {
		return nil, err
	}
	if root := failed.Entries[0].GetOrigin().GetParent().GetRootId(); root != "" {
		return nil, refuseChild("it is retried with its root", root)
	}
	if failed.State != runnelv1.RunState_RUN_STATE_FAILED {
		return nil, Errorf(FailedPrecondition, "NOT_FAILED",
			"only a failed run can be retried, and this one is %s", failed.State).about("run_id")
	}
	if endsInvalidItem(failed.Entries[len(failed.Entries)-1]) {
		return nil, Errorf(FailedPrecondition, "INVALID_ITEM",
			"the item was invalid when it was submitted, and never ran; correct it and submit it in a new batch").
			about("run_id")
	}
	retryID := failed.RetriedBy
	if retryID == "" {
		retryID, err = s.storeRetry(ctx, principal.Tenant, failed)
		if err != nil {
			return nil, nameMissingRun(err, request.GetRunId())
		}
	}
	retry, err := s.loadLog(ctx, principal.Tenant, retryID)
	if errors.Is(err, queue.ErrNotFound) {
		// Retrying once more would repeat the calls that the deleted retry made.
		return nil, Errorf(FailedPrecondition, "ALREADY_RETRIED",
			"it was continued by %s, which has been deleted", retryID).about("run_id")
	}
	if err != nil {
		return nil, err
	}
	return showRun(retry)
}

// storeRetry stores the run that continues a failed one, and returns its ID.
func (s *Service) storeRetry(ctx context.Context, tenant string, failed *queue.Log) (string, error) {
	settings := s.settings.Load()
	first := failed.Entries[0]
	runAgent, err := settings.findAgent(tenant, first.GetEvent().GetRunCreated().GetAgent())
	if err != nil {
		return "", err
	}
	if batchID := first.GetOrigin().GetBatchId(); batchID != "" {
		defer s.endBatchRetry(ctx, tenant, batchID)
		return s.storeItemRetry(ctx, tenant, failed, unknownIndex)
	}
	entries, err := s.continuation(ctx, failed)
	if err != nil {
		return "", err
	}
	if s.opts.Traceparent != nil {
		entries[0].Origin.Traceparent = s.opts.Traceparent(ctx)
	}
	run := queue.NewRun{Created: entries[0], Rest: entries[1:], MaxQueued: settings.tenant(tenant).MaxQueued}
	run.Settings, err = steeringSettings(runAgent, entries[0].GetOrigin().GetRequest())
	if err != nil {
		return "", err
	}
	id, _, err := s.queue.Create(ctx, run)
	return id, err
}

// RetryBatch continues each failed item of a batch from its log, and returns the batch.
func (s *Service) RetryBatch(
	ctx context.Context, principal Principal, request *runnelv1.RetryBatchRequest,
) (_ *runnelv1.Batch, err error) {
	defer s.translate(ctx, "RetryBatch", &err)
	if err := principal.authorize(mayRun); err != nil {
		return nil, err
	}
	return s.changeBatch(ctx, principal, request.GetBatchId(), func(batch *runnelv1.Batch) error {
		if _, err := s.settings.Load().findAgent(principal.Tenant, batch.GetSpec().GetRun().GetAgent()); err != nil {
			return err
		}
		defer s.endBatchRetry(ctx, principal.Tenant, batch.GetId())
		if batch.GetFailedCount() == 0 {
			return nil
		}
		if batch.GetFailedCount() == batch.GetInvalidCount() {
			return Errorf(FailedPrecondition, "INVALID_ITEM",
				"nothing can be retried, because every failed item was invalid when it was submitted; "+
					"correct those and submit them in a new batch").about("batch_id")
		}
		for first := int64(0); first < batch.GetStoredCount(); first += itemPage {
			if err := s.retryItemPage(ctx, principal, batch.GetId(), first); err != nil {
				return err
			}
		}
		return nil
	})
}

// retryItemPage retries the failed items in the page of a batch's items that begins at the index first.
func (s *Service) retryItemPage(ctx context.Context, principal Principal, batchID string, first int64) error {
	_, runIDs, err := s.readBatchItems(ctx, principal, batchID, first, itemPage)
	if err != nil {
		return err
	}
	var retries errgroup.Group
	retries.SetLimit(concurrentRetries)
	err = s.queue.Summarize(ctx, runIDs, func(i int, summary queue.Summary) error {
		if summary.State != runnelv1.RunState_RUN_STATE_FAILED || endsInvalidItem(summary.Last) {
			return nil
		}
		retries.Go(func() error {
			share := allowance.ShareOf(ctx).Another()
			defer share.Release()
			ctx := allowance.WithShare(ctx, share)
			failed, err := s.loadLog(ctx, principal.Tenant, runIDs[i])
			if err != nil {
				return err
			}
			_, err = s.storeItemRetry(ctx, principal.Tenant, failed, first+int64(i))
			return err
		})
		return nil
	})
	return cmp.Or(retries.Wait(), err)
}

// storeItemRetry replaces a batch's failed item with a run that continues it, and returns that run's ID.
func (s *Service) storeItemRetry(ctx context.Context, tenant string, failed *queue.Log, index int64) (string, error) {
	failedID := failed.Entries[0].GetEvent().GetRunId()
	entries, err := s.continuation(ctx, failed)
	if err != nil {
		return "", err
	}
	limit := s.itemLimit(tenant)
	id, err := s.queue.RetryItem(ctx, failedID, index, entries, limit)
	return id, nameItemLimit(err, limit)
}

// endBatchRetry tells the queue that no more of a batch's items are about to be retried, so that the
// batch can end again. A failure is ignored, because a timer in the queue does the same later.
func (s *Service) endBatchRetry(ctx context.Context, tenant, batchID string) {
	_ = s.queue.EndRetry(context.WithoutCancel(ctx), tenant, batchID)
}

// continuation returns the entries that begin the log of the run that continues a failed one.
func (s *Service) continuation(ctx context.Context, failed *queue.Log) ([]*agent.Entry, error) {
	if err := s.loadPayloads(ctx, withoutBatchPayload(failed.Entries)); err != nil {
		return nil, err
	}
	if request := failed.Entries[0].GetOrigin().GetRequest(); request != nil {
		request.StartTime = nil // a retry starts at once
	}
	return agent.Retried(failed.Entries, time.Now()), nil
}
