package service

import (
	"context"

	"google.golang.org/protobuf/proto"

	"github.com/runnel-dev/runnel/internal/base/allowance"
	"github.com/runnel-dev/runnel/queue"
)

// A front door gives each call a share of the frontend's memory, in its context, and releases it once the reply has
// been sent. A use case makes that share the size of whatever large thing it reads.

// load reads something of unknown size for a call. If there is no room for it soon, the call is refused.
func load[T any](ctx context.Context, read allowance.Read[T]) (T, error) {
	return allowance.LoadBriefly(ctx, allowance.ShareOf(ctx), read)
}

// loadLog reads a run's whole log.
func (s *Service) loadLog(ctx context.Context, tenant, id string) (*queue.Log, error) {
	return load(ctx, func(ctx context.Context) (*queue.Log, error) {
		log, err := s.queue.Read(ctx, tenant, id, 0)
		if err != nil {
			return nil, err
		}
		size := 0
		for _, entry := range log.Entries {
			size += proto.Size(entry)
		}
		return log, allowance.CountAtLeast(ctx, int64(size))
	})
}

// Refusal returns the error for a call that a front door could not get a share for.
func Refusal(waitErr error) error {
	if known := lookUp(waitErr); known != nil {
		return known
	}
	return waitErr
}
