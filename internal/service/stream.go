package service

import (
	"context"
	"errors"
	"iter"
)

// errConsumerLeft unwinds a stream whose consumer has left its loop.
var errConsumerLeft = errors.New("the consumer wants no more")

// stream makes the iterator of a streaming use case. produce hands each item to send, and must
// return as soon as send fails. send calls the body of the consumer's loop directly, so there is no
// goroutine, channel or buffer between the two.
func stream[Item any](
	ctx context.Context, s *Service, method string, principal Principal, needed permission,
	produce func(ctx context.Context, send func(Item) error) error,
) iter.Seq2[Item, error] {
	return func(yield func(Item, error) bool) {
		consumerLeft := false
		err := s.keepOpen(ctx, principal, needed, func(ctx context.Context, call *openCall) error {
			return produce(ctx, func(item Item) error {
				// Cancelling the context does not stop the items that have been read already.
				if call.revoked.Load() != nil {
					return context.Canceled
				}
				if !yield(item, nil) {
					consumerLeft = true
					return errConsumerLeft
				}
				return nil
			})
		})
		if err != nil && !consumerLeft {
			s.translate(ctx, method, &err)
			var none Item
			yield(none, err)
		}
	}
}
