package sdk

import (
	"context"

	"google.golang.org/protobuf/proto"

	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// EachBatchResult passes each result of a batch to handle exactly once and in order, however often the connection
// breaks. It stops if handle fails.
func (l *Link) EachBatchResult(
	ctx context.Context, first *runnelv1.StreamBatchResultsRequest, handle func(*runnelv1.BatchResult) error,
) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	rest := proto.CloneOf(first)
	return l.Persist(ctx, func() error {
		stream, err := l.StreamBatchResults(ctx, proto.CloneOf(rest))
		if err != nil {
			return err
		}
		return readStream(l, stream, func(result *runnelv1.BatchResult) (bool, error) {
			if err := handle(result); err != nil {
				return false, err
			}
			rest.FirstIndex = result.GetIndex() + 1
			if rest.GetLimit() == 0 {
				return true, nil
			}
			rest.Limit--
			return rest.GetLimit() > 0, nil
		})
	})
}

// FollowBatch passes each new state of a batch to handle, until the batch ends or pauses, or handle returns false.
func (l *Link) FollowBatch(ctx context.Context, batchID string, handle func(*runnelv1.Batch) (goOn bool)) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	return l.Persist(ctx, func() error {
		stream, err := l.WatchBatch(ctx, &runnelv1.WatchBatchRequest{BatchId: batchID})
		if err != nil {
			return err
		}
		return readStream(l, stream, func(batch *runnelv1.Batch) (bool, error) { return handle(batch), nil })
	})
}
