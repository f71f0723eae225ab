package queue

import (
	"context"
	"errors"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"
)

func eachPartition(ctx context.Context, partitions []*partition, work func(context.Context, *partition) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(8)
	for _, p := range partitions {
		group.Go(func() error { return work(ctx, p) })
	}
	return group.Wait()
}

// gather merges the lists of IDs that one operation gives in every partition, in rising order.
func (q *Queue) gather(ctx context.Context, name string, args ...any) ([]string, error) {
	var mu sync.Mutex
	var ids []string
	err := eachPartition(ctx, q.partitions, func(ctx context.Context, p *partition) error {
		r, err := p.call(ctx, name, args...)
		if err != nil {
			return err
		}
		mu.Lock()
		defer mu.Unlock()
		ids = append(ids, r.list(0).texts()...)
		return nil
	})
	slices.Sort(ids)
	return ids, err
}

// getAll returns, in order, those of the things listed that still exist. It asks for many at once,
// so that they share their round trips.
func getAll[T any](
	ctx context.Context, ids []string, get func(ctx context.Context, id string) (*T, error),
) ([]*T, error) {
	found := make([]*T, len(ids))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(16)
	for i, id := range ids {
		group.Go(func() (err error) {
			found[i], err = get(ctx, id)
			if errors.Is(err, ErrNotFound) {
				return nil
			}
			return err
		})
	}
	err := group.Wait()
	return slices.DeleteFunc(found, func(one *T) bool { return one == nil }), err
}
