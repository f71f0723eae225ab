package sdk

import (
	"context"
	"errors"
	"io"

	"google.golang.org/protobuf/proto"

	"github.com/runnel-dev/runnel/internal/base/chunk"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// ItemSource passes all of a batch's items to visit, from the first, each time that it is called.
type ItemSource func(visit func(*runnelv1.BatchItem) error) error

// Upload sends a batch, and returns it once it has started, whether now or in an earlier upload with the same request
// ID. spec needs that ID and the item count. After an outage, Upload goes on from the first item that is not stored.
// If items fails, the batch does not start, and is returned with the error.
func (l *Link) Upload(
	ctx context.Context, spec *runnelv1.BatchSpec, items ItemSource,
) (batch *runnelv1.Batch, err error) {
	stored := int64(-1)
	err = l.Persist(ctx, func() (err error) {
		// A call without items finds or makes the batch, and so tells how many of its items are stored already.
		batch, err = l.createBatch(ctx, spec, 0, nil)
		if err != nil || batch.GetState() != runnelv1.BatchState_BATCH_STATE_UPLOADING {
			return err
		}
		if batch.GetStoredCount() > stored { // only progress ends an outage
			l.Answered()
		}
		stored = batch.GetStoredCount()
		started, err := l.createBatch(ctx, spec, stored, items)
		if err == nil {
			batch = started
		}
		return err
	})
	return batch, err
}

// createBatch makes one call of CreateBatch: the spec, and then the items from an index on, if there are any.
func (l *Link) createBatch(
	ctx context.Context, spec *runnelv1.BatchSpec, firstIndex int64, items ItemSource,
) (*runnelv1.Batch, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := l.CreateBatch(ctx)
	if err != nil {
		return nil, err
	}
	send := func(message *runnelv1.CreateBatchRequest) error {
		err := stream.Send(message)
		if errors.Is(err, io.EOF) {
			return errCallEnded
		}
		return err
	}
	err = send(&runnelv1.CreateBatchRequest{Spec: spec, FirstIndex: firstIndex})
	if err == nil && items != nil {
		err = sendItems(items, firstIndex, send)
	}
	if err != nil && !errors.Is(err, errCallEnded) {
		return nil, err
	}
	return stream.CloseAndRecv()
}

// errCallEnded says that the server has ended an upload. Its reply has the reason.
var errCallEnded = errors.New("the upload has ended")

// sendItems keeps the last message back until the source has succeeded, so the batch is never whole if that fails.
func sendItems(items ItemSource, firstIndex int64, send func(*runnelv1.CreateBatchRequest) error) error {
	var count int64
	chunks := chunk.NewSender(func(items []*runnelv1.BatchItem) error {
		return send(&runnelv1.CreateBatchRequest{Items: items})
	})
	err := items(func(item *runnelv1.BatchItem) error {
		count++
		if count <= firstIndex {
			return nil
		}
		return chunks.Add(item, proto.Size(item))
	})
	if err != nil {
		return err
	}
	return chunks.Finish()
}
