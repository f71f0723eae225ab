package queue

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	storev1 "github.com/runnel-dev/runnel/proto/runnel/store/v1"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// Batch returns a batch, and the latest runs of up to count of its items from an index on.
func (q *Queue) Batch(
	ctx context.Context, tenant, id string, first int64, count int,
) (_ *runnelv1.Batch, runIDs []string, _ error) {
	reply, err := q.callAt(ctx, batchKind, id, "read_batch", tenant, id, first, count)
	if err != nil {
		return nil, nil, err
	}
	var recordJSON, specData []byte
	reply.Scan(&recordJSON, &specData, &runIDs)

	var record struct {
		batchRecord
		batchProgress
	}
	spec := new(runnelv1.BatchSpec)
	err = errors.Join(json.Unmarshal(recordJSON, &record), proto.Unmarshal(specData, spec))
	if err != nil {
		return nil, nil, fmt.Errorf("batch %s is damaged: %w", id, err)
	}
	spec.Budget = record.budget()
	batch := record.batch(id, spec)
	q.showWaitForRoom(batch, record.batchProgress)
	return batch, runIDs, nil
}

// Batches returns up to count of a tenant's batches, newest first, from below the cursor before,
// and the cursor to go on from, which is empty at the end. A spec can be large, so these lack
// their columns, and all of their run but its agent and user.
func (q *Queue) Batches(
	ctx context.Context, tenant, before string, count int,
) (batches []*runnelv1.Batch, next string, err error) {
	ids, err := q.mergeLists(ctx, "list_batches", tenant, before, count+1)
	if err != nil {
		return nil, "", err
	}
	slices.Reverse(ids)
	ids, next = cutPage(ids, count)
	batches, err = getAll(ctx, ids, func(ctx context.Context, id string) (*runnelv1.Batch, error) {
		batch, _, err := q.Batch(ctx, tenant, id, 0, 0)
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

// SetBatchBudget replaces a batch's budget.
func (q *Queue) SetBatchBudget(ctx context.Context, tenant, id string, budget *runnelv1.Budget) error {
	_, err := q.callAt(ctx, batchKind, id, "set_batch_budget", tenant, id, toJSON(newBudgetRecord(budget)))
	if err == nil {
		q.allotNow() // the batch may be going on after a pause
	}
	return err
}

// CancelBatch cancels every item that has not ended.
func (q *Queue) CancelBatch(ctx context.Context, tenant, id string) error {
	_, err := q.callAt(ctx, batchKind, id, "cancel_batch", tenant, id)
	return err
}

// DeleteBatch deletes a batch that has ended or never started. A large one takes several calls. If this
// process stops after the first, the workers delete the rest.
func (q *Queue) DeleteBatch(ctx context.Context, tenant, id string) error {
	return q.deleteBatch(ctx, tenant, id, true)
}

// AbandonBatch is DeleteBatch, but only for a batch that never started.
func (q *Queue) AbandonBatch(ctx context.Context, tenant, id string) error {
	return q.deleteBatch(ctx, tenant, id, false)
}

func (q *Queue) deleteBatch(ctx context.Context, tenant, id string, evenEnded bool) error {
	for calls := 0; ; calls++ {
		reply, err := q.callAt(ctx, batchKind, id, "delete_batch", tenant, id, evenEnded)
		if calls > 0 && errors.Is(err, ErrNotFound) {
			return nil // a worker has deleted the rest
		}
		var allGone bool
		reply.Scan(&allGone)
		if err != nil || allGone {
			return err
		}
	}
}

// RetryItem replaces a failed item with a new run whose log starts with entries, payloads included,
// and returns its ID, or that of the run which replaced the item before. A negative index has the item
// searched for. The batch cannot end until EndRetry is called, or half a minute has passed.
func (q *Queue) RetryItem(
	ctx context.Context, failedRunID string, index int64, entries []*storev1.Entry, limit int,
) (storedID string, _ error) {
	p, err := q.locate(runKind, failedRunID)
	if err != nil {
		return "", err
	}
	id := newID(runKind, p.index)
	writes, size, err := encodeAll(id, 0, entries)
	if err != nil {
		return "", err
	}
	var indexArg any = index
	if index < 0 {
		indexArg = ""
	}
	quota := unfinishedItems(entries[0].GetOrigin().GetTenant(), limit)
	storeIsFull := !q.store.AdmitUpload(size)
	err = p.withinQuota(ctx, quota, 1, func(ctx context.Context, within bound) error {
		args := argsWithWrites(writes, id, failedRunID, indexArg, storeIsFull, within.most, within.isShare)
		reply, err := p.runner.Call(ctx, "retry_item", args...)
		reply.Scan(&storedID)
		return err
	})
	return storedID, q.explainFull(err, "the retry of an item")
}

// EndRetry says that no more of a batch's items are about to be replaced.
func (q *Queue) EndRetry(ctx context.Context, tenant, id string) error {
	_, err := q.callAt(ctx, batchKind, id, "end_retry", tenant, id)
	if err == nil {
		q.allotNow()
	}
	return err
}
