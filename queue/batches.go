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
	reply, err := q.callAt(ctx, batchKind, id, "read_batch", tenant, id, first, count, q.opts.Lease.Milliseconds())
	if err != nil {
		return nil, nil, err
	}
	var recordJSON, specData []byte
	var isStalled bool
	reply.Scan(&recordJSON, &specData, &runIDs, &isStalled)
	batch, progress, err := decodeBatch(id, recordJSON, specData)
	if err != nil {
		return nil, nil, err
	}
	if isStalled { // a living worker would soon take a dead one's runs back
		batch.RunningCount = 0
	}
	q.showWaitForRoom(batch, progress)
	return batch, runIDs, nil
}

// DecodeBatch reads the record and the spec of a batch that has ended.
func DecodeBatch(id string, recordJSON, specData []byte) (*runnelv1.Batch, error) {
	batch, _, err := decodeBatch(id, recordJSON, specData)
	return batch, err
}

func decodeBatch(id string, recordJSON, specData []byte) (*runnelv1.Batch, batchProgress, error) {
	var record wholeBatchRecord
	spec := new(runnelv1.BatchSpec)
	if err := errors.Join(json.Unmarshal(recordJSON, &record), proto.Unmarshal(specData, spec)); err != nil {
		return nil, batchProgress{}, fmt.Errorf("batch %s is damaged: %w", id, err)
	}
	spec.Budget = record.budget()
	batch := record.batch(id, spec)
	batch.BudgetSpent = record.isBudgetSpent()
	return batch, record.batchProgress, nil
}

// BatchIDs returns the newest count of a tenant's batches below the ID before, and perhaps some older ones, in
// ascending order. Unless user is empty, it looks only for that end user's.
func (q *Queue) BatchIDs(ctx context.Context, tenant, user, before string, count int) ([]string, error) {
	found := make([][]string, len(q.partitions))
	err := eachPartition(ctx, q.partitions, func(ctx context.Context, p *partition) (err error) {
		found[p.index], err = p.batchIDs(ctx, tenant, user, before, count)
		return err
	})
	return slices.Sorted(slices.Values(slices.Concat(found...))), err
}

func (p *partition) batchIDs(ctx context.Context, tenant, user, before string, count int) (ids []string, _ error) {
	for more := true; more; more = before != "" && len(ids) < count {
		reply, err := p.runner.Call(ctx, "list_batches", tenant, user, before, count-len(ids))
		if err != nil {
			return nil, err
		}
		var found []string
		reply.Scan(&before, &found)
		ids = append(ids, found...)
	}
	return ids, nil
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
	stampCreation(id, entries[0])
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
