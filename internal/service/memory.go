package service

import (
	"context"

	"github.com/runnel-dev/runnel/internal/agent"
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
	return load(ctx, func(ctx context.Context) (*queue.Log, error) { return s.queue.Read(ctx, tenant, id, 0) })
}

// loadPayloads adds the payloads of some entries to a log that the call has loaded.
func (s *Service) loadPayloads(ctx context.Context, entries []*agent.Entry) error {
	share := allowance.ShareOf(ctx)
	bytes := share.Held()
	for _, entry := range entries {
		bytes += entry.GetChunkedSize()
	}
	if err := share.WaitBriefly(ctx, bytes); err != nil {
		return err
	}
	return s.queue.LoadPayloads(ctx, entries)
}

// withoutBatchPayload leaves out a log's first entry if its payload is kept with a batch. A retry shares that payload,
// and an item can be ended without it.
func withoutBatchPayload(entries []*agent.Entry) []*agent.Entry {
	if entries[0].GetBatchPayload() != "" {
		return entries[1:]
	}
	return entries
}

// Refusal returns the error for a call that a front door could not get a share for.
func Refusal(waitErr error) error {
	if known := lookUp(waitErr); known != nil {
		return known
	}
	return waitErr
}
