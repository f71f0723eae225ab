package queue

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/runnel-dev/runnel/internal/store"
	storev1 "github.com/runnel-dev/runnel/proto/runnel/store/v1"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// uploadGrace is the least time for which an upload that has stopped is kept, however short the retention is.
const uploadGrace = 10 * time.Minute

// CreateBatch stores a batch without items and returns its ID, or that of the batch that the same request
// made before. In this and the other methods of batches, limit is the most unfinished items that the tenant
// may have, and ErrQueueFull says that there is no room under it. ErrMoved says that history may have the request ID.
func (q *Queue) CreateBatch(
	ctx context.Context, tenant string, spec *runnelv1.BatchSpec, fingerprint string, limit int, asked Asked,
) (storedID string, _ error) {
	data, err := proto.Marshal(spec)
	if err != nil {
		return "", err
	}
	record := toJSON(q.newBatchRecord(tenant, spec, fingerprint))
	p := q.partitionFor(tenant, spec.GetRequestId())
	id := newID(batchKind, p.index)
	storeIsFull := !q.store.AdmitUpload(len(data))
	count := int(max(spec.GetItemCount(), 1))
	err = p.withinQuota(ctx, unfinishedItems(tenant, limit), count, func(ctx context.Context, within bound) error {
		reply, err := p.runner.Call(ctx, "create_batch",
			id, record, data, asked.arg(), storeIsFull, count, within.most, within.isShare)
		reply.Scan(&storedID)
		return err
	})
	return storedID, q.explainFull(err, "a new batch")
}

func (q *Queue) newBatchRecord(tenant string, spec *runnelv1.BatchSpec, fingerprint string) batchRecord {
	run := spec.GetRun()
	record := batchRecord{
		Tenant:       tenant,
		Agent:        run.GetAgent(),
		Labels:       strings.Join(labelLines(run.GetLabels(), run.GetUser()), "\n"),
		Request:      BatchRequest(tenant, spec),
		Fingerprint:  fingerprint,
		Deadline:     store.Millis(spec.GetDeadline().AsDuration()),
		Retention:    store.Millis(spec.GetRetention().AsDuration()),
		budgetRecord: newBudgetRecord(spec.GetBudget()),
	}
	if retention := cmp.Or(spec.GetRetention().AsDuration(), q.Retention()); retention > 0 {
		record.Linger = store.Millis(max(retention, uploadGrace))
	}
	return record
}

// BatchRequest returns a batch's request ID with its scope, or "" if it has none.
func BatchRequest(tenant string, spec *runnelv1.BatchSpec) string {
	if spec.GetRequestId() == "" {
		return ""
	}
	return tenant + "\n\nbatch\n" + spec.GetRequestId()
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
			accepted, err := p.addSomeItems(ctx, first, items, within)
			first += int64(accepted)
			items = items[accepted:]
			if err != nil {
				return err
			}
		}
		return nil
	}
	quota := unfinishedItems(items[0].Created.GetOrigin().GetTenant(), limit)
	if len(q.partitions) > 1 && limit > 0 && first >= int64(q.share(limit)) {
		return p.inRound(ctx, quota, len(items), add) // the items before these have used up the partition's share
	}
	return p.withinQuota(ctx, quota, len(items), add)
}

// addSomeItems sends as many of the items as fit one script call, and returns how many were accepted.
func (p *partition) addSomeItems(
	ctx context.Context, first int64, items []NewRun, within bound,
) (accepted int, _ error) {
	var list store.List
	size := 0
	for _, item := range items {
		if len(list) == groupOps || size >= groupBytes {
			break
		}
		id := newID(runKind, p.index)
		stampCreation(id, item.Created)
		entries := []*storev1.Entry{item.Created}
		isInvalid := item.Failure != nil
		if isInvalid {
			item.Failure.Event.Time = item.Created.GetEvent().GetTime()
			entries = append(entries, item.Failure)
		}
		writes, itemSize, err := encodeAll(id, 0, entries)
		if err != nil {
			return 0, err
		}
		customID := item.Created.GetOrigin().GetCustomId()
		storeIsFull := !p.store.AdmitUpload(itemSize)
		args := argsWithWrites(writes, id, toJSON(item.record()), customID, isInvalid, storeIsFull)
		list = append(list, store.List(args))
		size += itemSize
	}
	reply, err := p.runner.Call(ctx, "add_items", first, within.most, within.isShare, list)
	reply.Scan(&accepted)
	if isRefusal := err != nil && reply != nil; isRefusal {
		err = &ItemError{Index: first + int64(accepted), Err: p.explainFull(err, "more items")}
	}
	return accepted, err
}

// StartBatch ends the upload of a batch. It fails with ErrConflict unless the batch has count items.
func (q *Queue) StartBatch(ctx context.Context, tenant, id string, count int64) error {
	_, err := q.callAt(ctx, batchKind, id, "start_batch", tenant, id, count)
	if err == nil {
		q.allotNow()
	}
	return err
}
