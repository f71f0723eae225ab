package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"google.golang.org/protobuf/proto"

	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
	"github.com/runnel-dev/runnel/queue"
)

const (
	maxItems    = 1_000_000
	maxSpecSize = 2 << 20
	// maxCopiedSettings bounds the copies of a batch's run settings that are in memory at once.
	maxCopiedSettings = 4 << 20
)

// ErrInterrupted marks an error from [Receive] about a message that did not arrive whole. Nothing is
// known to be wrong with the upload then, so it can be resumed.
var ErrInterrupted = errors.New("the upload was interrupted")

// Receive returns the next message of an upload, or io.EOF after the last. It must return soon after
// ctx ends, even if its client sends nothing. CreateBatch passes on any other error that is an
// [*Error], and takes it for bad input unless it comes with [ErrInterrupted]. An error of another type
// interrupts the upload.
type Receive func(ctx context.Context) (*runnelv1.CreateBatchRequest, error)

// CreateBatch stores a batch whose first message carries its spec, and starts it once all items are
// stored. An upload that has a request ID and is interrupted can be resumed by another call.
func (s *Service) CreateBatch(
	ctx context.Context, principal Principal, receive Receive,
) (batch *runnelv1.Batch, err error) {
	defer s.translate(ctx, "CreateBatch", &err)
	err = s.keepOpen(ctx, principal, mayRun, func(ctx context.Context, call *openCall) error {
		u := &upload{service: s, principal: principal, call: call, receive: receive}
		var err error
		batch, err = u.store(ctx)
		return err
	})
	return batch, err
}

// upload is one call of CreateBatch.
type upload struct {
	service   *Service
	principal Principal
	call      *openCall
	receive   Receive

	spec    *runnelv1.BatchSpec
	agent   Agent
	batchID string
	next    int64 // the index of the next item to arrive
}

func (u *upload) store(ctx context.Context) (*runnelv1.Batch, error) {
	first, err := u.nextMessage(ctx)
	if err != nil {
		return nil, err
	}
	if first.GetSpec() == nil {
		return nil, invalid("spec", "is required on the first message")
	}
	u.spec = first.GetSpec()
	u.next = first.GetFirstIndex()
	if err := u.openBatch(ctx); err != nil {
		return nil, err
	}
	batch, err := u.fillAndStart(ctx, first)
	if err != nil && !u.canResumeAfter(err) {
		// Nothing of the batch has run. If this fails too, the batch can still be deleted by hand.
		_ = u.service.queue.AbandonBatch(context.WithoutCancel(ctx), u.principal.Tenant, u.batchID)
	}
	return batch, err
}

// canResumeAfter reports whether the batch is worth keeping after an error. After bad input it is
// not, because its request ID must be free for the corrected file. Nor is it if it does not fit the
// store or its tenant's limit, because it would keep every other run out.
func (u *upload) canResumeAfter(err error) bool {
	if u.spec.GetRequestId() == "" {
		return false
	}
	if errors.Is(err, ErrInterrupted) {
		return true
	}
	_, refused := errors.AsType[*Error](err)
	return !refused && !errors.Is(err, queue.ErrFull)
}

// nextMessage returns nil after the last message.
func (u *upload) nextMessage(ctx context.Context) (*runnelv1.CreateBatchRequest, error) {
	message, err := u.receive(ctx)
	if u.call.revoked.Load() != nil {
		err = context.Canceled // whatever arrived, the principal may no longer store or start anything
	}
	if err == io.EOF { //nolint:errorlint // a wrapped EOF means that the upload was cut short
		return nil, nil
	}
	return message, err
}

// openBatch stores the batch without items, or finds the one that has the same request ID.
func (u *upload) openBatch(ctx context.Context) error {
	spec := u.spec
	settings := u.service.settings.Load()
	if err := checkBatchSpec(settings, u.principal, spec, u.next); err != nil {
		return err
	}
	u.agent = settings.Agents[spec.GetRun().GetAgent()]
	spec.Run.OnAsk = cmp.Or(spec.GetRun().GetOnAsk(), runnelv1.AskPolicy_ASK_POLICY_DENY)

	// The fingerprint leaves the budget out, so that the same command with a higher one finds its batch.
	budget := spec.GetBudget()
	spec.Budget = nil
	digest, err := fingerprint(spec)
	if err != nil {
		return err
	}
	spec.Budget = budget

	u.service.redact(spec.ProtoReflect())
	limit := u.service.itemLimit(u.principal.Tenant)
	u.batchID, err = u.service.queue.CreateBatch(ctx, u.principal.Tenant, spec, digest, limit)
	return nameItemLimit(err, limit)
}

// fillAndStart stores the items of the first message and of all that follow it, and starts the batch.
func (u *upload) fillAndStart(ctx context.Context, message *runnelv1.CreateBatchRequest) (*runnelv1.Batch, error) {
	for message != nil {
		err := u.addItems(ctx, message.GetItems())
		if err != nil {
			return nil, err
		}
		message, err = u.nextMessage(ctx)
		if err != nil {
			return nil, err
		}
		if message.GetSpec() != nil {
			return nil, invalid("spec", "belongs on the first message only")
		}
	}
	return u.service.changeBatch(ctx, u.principal, u.batchID, func(batch *runnelv1.Batch) error {
		declared := u.spec.GetItemCount()
		incomplete := batch.GetStoredCount() < declared
		switch {
		case incomplete && u.spec.GetRequestId() != "":
			return nil // the rest can follow in another call
		case incomplete:
			return invalid("items", "%d arrived, and spec.item_count is %d", batch.GetStoredCount(), declared)
		case declared == 0 && u.next == 0:
			return invalid("items", "a batch needs at least one")
		default:
			return u.service.queue.StartBatch(ctx, u.principal.Tenant, u.batchID, cmp.Or(declared, u.next))
		}
	})
}

// addItems stores the items of one message.
func (u *upload) addItems(ctx context.Context, items []*runnelv1.BatchItem) error {
	most := cmp.Or(u.spec.GetItemCount(), maxItems)
	if u.next+int64(len(items)) > most {
		return tooLarge("items", "there are more than %d", most)
	}
	// Each run gets a copy of the spec's settings, so the larger those are, the fewer runs are made at once.
	groupSize := maxCopiedSettings / (proto.Size(u.spec.GetRun()) + 1)
	for group := range slices.Chunk(items, max(1, min(groupSize, itemPage))) {
		if err := u.addGroup(ctx, group); err != nil {
			return err
		}
		u.next += int64(len(group))
	}
	return nil
}

// addGroup stores items with one call to the queue.
func (u *upload) addGroup(ctx context.Context, items []*runnelv1.BatchItem) error {
	runs := make([]queue.NewRun, len(items))
	for i, item := range items {
		var err error
		runs[i], err = u.newItemRun(u.next+int64(i), item)
		if err != nil {
			return within(fmt.Sprintf("items[%d].", u.next+int64(i)), err)
		}
	}
	limit := u.service.itemLimit(u.principal.Tenant)
	err := u.service.queue.AddItems(ctx, u.batchID, u.next, runs, limit)
	if refused, ok := errors.AsType[*queue.ItemError](err); ok && errors.Is(err, queue.ErrDuplicate) {
		return invalid(fmt.Sprintf("items[%d].custom_id", refused.Index), "%v", refused.Err)
	}
	return nameItemLimit(err, limit)
}
