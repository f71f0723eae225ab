package queue

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/runnel-dev/runnel/internal/store"
	storev1 "github.com/runnel-dev/runnel/proto/runnel/store/v1"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// uploadGrace is the least time for which a retention spares an upload that has stopped.
const uploadGrace = 10 * time.Minute

// batchRecord is described in lua/lib/5_batches.lua.
type batchRecord struct {
	Tenant      string `json:"tenant"`
	Agent       string `json:"agent"`
	Labels      string `json:"labels,omitempty"`
	Request     string `json:"request,omitempty"`
	Fingerprint string `json:"fingerprint,omitempty"`
	Deadline    int64  `json:"deadline,omitempty"`
	Retention   int64  `json:"retention,omitempty"`
	Linger      int64  `json:"linger,omitempty"`
	budgetRecord
}

// budgetRecord is a batch's budget. The script compares with the numbers, which it rounds when it
// writes them back, so the budget is read from a text that it leaves alone.
type budgetRecord struct {
	MaxTokens float64 `json:"max_tokens,omitempty"`
	MaxCost   float64 `json:"max_cost,omitempty"`
	Exact     string  `json:"budget,omitempty"`
}

func newBudgetRecord(budget *runnelv1.Budget) budgetRecord {
	if budget.GetTokens() == 0 && budget.GetCostUsd() == 0 {
		return budgetRecord{}
	}
	exact, _ := protojson.Marshal(budget) // it holds only numbers
	return budgetRecord{MaxTokens: float64(budget.GetTokens()), MaxCost: budget.GetCostUsd(), Exact: string(exact)}
}

func (b budgetRecord) budget() *runnelv1.Budget {
	budget := new(runnelv1.Budget)
	if (protojson.UnmarshalOptions{DiscardUnknown: true}).Unmarshal([]byte(b.Exact), budget) != nil {
		return &runnelv1.Budget{Tokens: store.Count(b.MaxTokens), CostUsd: b.MaxCost} // 0.1.0 stored only the numbers
	}
	return budget
}

// batchProgress is the part of the record that only the script writes.
type batchProgress struct {
	State                                        string
	Items, Succeeded, Failed, Cancelled, Waiting int64
	Created, Ended, Delayed, Unknown             int64
	Denied, Aside                                int64
	Delay                                        string
	Input, Output, Cost                          float64
	Expired, Resting                             bool
}

func (b batchProgress) batch(id string, spec *runnelv1.BatchSpec) *runnelv1.Batch {
	state := runnelv1.BatchState(runnelv1.BatchState_value["BATCH_STATE_"+strings.ToUpper(b.State)])
	if state == runnelv1.BatchState_BATCH_STATE_PAUSED && !b.Resting {
		state = runnelv1.BatchState_BATCH_STATE_RUNNING // the calls in flight may yet complete it
	}
	return &runnelv1.Batch{
		Id: id, Spec: spec, State: state,
		StoredCount: b.Items, SucceededCount: b.Succeeded, FailedCount: b.Failed, CancelledCount: b.Cancelled,
		WaitingCount: b.Waiting,
		Usage:        &runnelv1.Usage{InputTokens: store.Count(b.Input), OutputTokens: store.Count(b.Output), CostUsd: b.Cost},
		CreateTime:   timestamp(b.Created), EndTime: timestamp(b.Ended), DeadlineExceeded: b.Expired,
		DelayedCount: b.Delayed + b.Aside, Delay: decodeDelay(b.Delay), UnknownOutcomeCount: b.Unknown,
		DeniedCount: b.Denied,
	}
}

// encodeDelay returns a delay as a batch's record keeps it.
func encodeDelay(delay *runnelv1.Delay) string {
	data, _ := protojson.Marshal(delay) // its event has just been encoded
	return string(data)
}

func decodeDelay(text string) *runnelv1.Delay {
	delay := new(runnelv1.Delay)
	if (protojson.UnmarshalOptions{DiscardUnknown: true}).Unmarshal([]byte(text), delay) != nil {
		return nil // there is none
	}
	return delay
}

// CreateBatch stores a batch without items and returns its ID, or that of the batch that the same
// request made before. Here and below, limit is the most unfinished items that the tenant may have,
// and ErrQueueFull says that there is no room under it.
func (q *Queue) CreateBatch(
	ctx context.Context, tenant string, spec *runnelv1.BatchSpec, fingerprint string, limit int,
) (string, error) {
	data, err := proto.Marshal(spec)
	if err != nil {
		return "", err
	}
	record := batchRecord{
		Tenant: tenant, Agent: spec.GetRun().GetAgent(), Fingerprint: fingerprint,
		Labels:       strings.Join(labelLines(spec.GetRun().GetLabels(), spec.GetRun().GetUser()), "\n"),
		budgetRecord: newBudgetRecord(spec.GetBudget()),
		Deadline:     store.Millis(spec.GetDeadline().AsDuration()), Retention: store.Millis(spec.GetRetention().AsDuration()),
	}
	if retention := cmp.Or(spec.GetRetention().AsDuration(), q.opts.Retention); retention > 0 {
		record.Linger = store.Millis(max(retention, uploadGrace))
	}
	if spec.GetRequestId() != "" {
		record.Request = tenant + "\n\nbatch\n" + spec.GetRequestId()
	}
	p := q.place(tenant, spec.GetRequestId())
	id, full, count := p.newID(batchKind), flag(!q.store.Admit(len(data))), int(max(spec.GetItemCount(), 1))
	var r reply
	err = p.withinQuota(ctx, unfinishedItems(tenant, limit), count,
		func(ctx context.Context, within bound) (err error) {
			r, err = p.call(ctx, "batch_create", id, toJSON(record), data, full, count, within.most, within.isShare)
			return err
		})
	if err != nil {
		return "", err
	}
	return r.text(0), nil
}

// ItemError is the refusal of one item of a batch.
type ItemError struct {
	Index int64
	Err   error
}

func (e *ItemError) Error() string { return fmt.Sprintf("items[%d]: %v", e.Index, e.Err) }
func (e *ItemError) Unwrap() error { return e.Err }

// AddItems stores runs as a batch's items from an index on. Those that are already stored are
// compared by their fingerprints. A refusal is an *ItemError, and the items before it are stored.
func (q *Queue) AddItems(ctx context.Context, id string, first int64, items []NewRun, limit int) error {
	p, err := q.locate(batchKind, id)
	if err != nil || len(items) == 0 {
		return err
	}
	add := func(ctx context.Context, within bound) error {
		for len(items) > 0 {
			stored, err := p.addItems(ctx, first, items, within)
			first, items = first+int64(stored), items[stored:]
			if err != nil {
				return err
			}
		}
		return nil
	}
	of := unfinishedItems(items[0].Created.GetOrigin().GetTenant(), limit)
	if len(q.partitions) > 1 && limit > 0 && first >= int64(q.share(limit)) {
		return p.inRound(ctx, of, len(items), add) // the items before these have used up the share
	}
	return p.withinQuota(ctx, of, len(items), add)
}

// addItems stores as many of the items as make one script call, and returns how many it has stored.
func (p *partition) addItems(ctx context.Context, first int64, items []NewRun, within bound) (int, error) {
	var ops []op
	for size, previous := 0, ""; len(ops) < min(len(items), groupOps) && size < groupBytes; {
		item, runID := items[len(ops)], p.newID(runKind)
		w, err := encode(runID, 1, item.Created)
		if err != nil {
			return 0, err
		}
		args := []any{
			runID, toJSON(item.record()), first + int64(len(ops)), item.Created.GetOrigin().GetCustomId(),
			flag(!p.store.Admit(w.size)), previous, within.most, within.isShare,
		}
		ops = append(ops, op{"batch_add", appendWrites(args, []write{w})})
		size, previous = size+w.size, runID
	}
	done, err := p.callAll(ctx, ops)
	if err != nil && done != nil {
		err = &ItemError{first + int64(len(done)), err}
	}
	return len(done), err
}

// StartBatch ends the upload of a batch. It fails with ErrConflict unless that holds count items.
func (q *Queue) StartBatch(ctx context.Context, tenant, id string, count int64) error {
	_, err := q.callBatch(ctx, "batch_start", tenant, id, count)
	return err
}

// SetBatchBudget replaces a batch's budget.
func (q *Queue) SetBatchBudget(ctx context.Context, tenant, id string, budget *runnelv1.Budget) error {
	_, err := q.callBatch(ctx, "batch_budget", tenant, id, toJSON(newBudgetRecord(budget)))
	return err
}

// CancelBatch cancels every item that has not ended.
func (q *Queue) CancelBatch(ctx context.Context, tenant, id string) error {
	_, err := q.callBatch(ctx, "batch_cancel", tenant, id)
	return err
}

// DeleteBatch deletes a batch that has ended or never started. If the caller goes away after the
// first step, the workers finish the job.
func (q *Queue) DeleteBatch(ctx context.Context, tenant, id string) error {
	return q.deleteBatch(ctx, tenant, id, true)
}

// AbandonBatch is DeleteBatch for a batch that never started only.
func (q *Queue) AbandonBatch(ctx context.Context, tenant, id string) error {
	return q.deleteBatch(ctx, tenant, id, false)
}

func (q *Queue) deleteBatch(ctx context.Context, tenant, id string, ended bool) error {
	for begun := false; ; begun = true {
		r, err := q.callBatch(ctx, "batch_delete", tenant, id, flag(ended))
		if begun && errors.Is(err, ErrNotFound) || err == nil && r.int(0) == 1 {
			return nil
		} else if err != nil {
			return err
		}
	}
}

// RetryItem replaces a failed item with a new run whose log starts with entries, payloads included,
// and returns its ID, or that of the run which replaced the item before. A negative index has the item
// searched for. The batch cannot end until EndRetry is called, or half a minute has passed.
func (q *Queue) RetryItem(
	ctx context.Context, failedRunID string, index int64, entries []*storev1.Entry, limit int,
) (string, error) {
	p, err := q.locate(runKind, failedRunID)
	if err != nil {
		return "", err
	}
	id := p.newID(runKind)
	writes, size, err := encodeAll(id, 0, entries)
	if err != nil {
		return "", err
	}
	var place any = index
	if index < 0 {
		place = ""
	}
	of, full := unfinishedItems(entries[0].GetOrigin().GetTenant(), limit), flag(!q.store.Admit(size))
	var r reply
	err = p.withinQuota(ctx, of, 1, func(ctx context.Context, within bound) (err error) {
		args := []any{id, failedRunID, place, full, within.most, within.isShare}
		r, err = p.call(ctx, "batch_retry", appendWrites(args, writes)...)
		return err
	})
	if err != nil {
		return "", err
	}
	return r.text(0), nil
}

// EndRetry says that no more of a batch's items are about to be replaced.
func (q *Queue) EndRetry(ctx context.Context, tenant, id string) error {
	_, err := q.callBatch(ctx, "batch_retried", tenant, id)
	return err
}

// Batch returns a batch, and the latest runs of up to count of its items from an index on.
func (q *Queue) Batch(
	ctx context.Context, tenant, id string, first int64, count int,
) (*runnelv1.Batch, []string, error) {
	r, err := q.callBatch(ctx, "batch", tenant, id, first, count)
	if err != nil {
		return nil, nil, err
	}
	var record struct {
		batchRecord
		batchProgress
	}
	spec := new(runnelv1.BatchSpec)
	if err := errors.Join(json.Unmarshal([]byte(r.text(0)), &record),
		proto.Unmarshal([]byte(r.text(1)), spec)); err != nil {
		return nil, nil, fmt.Errorf("batch %s is damaged: %w", id, err)
	}
	spec.Budget = record.budget()
	return record.batch(id, spec), r.list(2).texts(), nil
}

// Batches returns up to count of a tenant's batches, newest first, from below the cursor before,
// and the cursor to go on from, which is empty at the end. A spec can be large, so these lack
// their columns, and all of their run but its agent and user.
func (q *Queue) Batches(
	ctx context.Context, tenant, before string, count int,
) (batches []*runnelv1.Batch, next string, err error) {
	ids, err := q.gather(ctx, "batches", tenant, before, count+1)
	if err != nil {
		return nil, "", err
	}
	slices.Reverse(ids)
	if len(ids) > count {
		ids, next = ids[:count], ids[count-1]
	}
	batches, err = getAll(ctx, ids, func(ctx context.Context, id string) (*runnelv1.Batch, error) {
		batch, _, err := q.Batch(ctx, tenant, id, 0, 0)
		if err == nil {
			batch.Spec.Run = &runnelv1.CreateRunRequest{
				Agent: batch.GetSpec().GetRun().GetAgent(),
				User:  batch.GetSpec().GetRun().GetUser(),
			}
			batch.Spec.Columns = nil
		}
		return batch, err
	})
	return batches, next, err
}

func (q *Queue) callBatch(ctx context.Context, name, tenant, id string, more ...any) (reply, error) {
	p, err := q.locate(batchKind, id)
	if err != nil {
		return nil, err
	}
	return p.call(ctx, name, append([]any{tenant, id}, more...)...)
}
