package queue

import (
	"context"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/runnel-dev/runnel/internal/store"
)

// This file has the ways of calling operations that several others need.

// callAt runs an operation in the partition of a run or a batch.
func (q *Queue) callAt(ctx context.Context, kind, id, operation string, args ...any) (store.Reply, error) {
	p, err := q.locate(kind, id)
	if err != nil {
		return nil, err
	}
	return p.runner.Call(ctx, operation, args...)
}

// callForList runs an operation whose one reply is a list of strings.
func (p *partition) callForList(ctx context.Context, operation string, args ...any) (list []string, _ error) {
	reply, err := p.runner.Call(ctx, operation, args...)
	reply.Scan(&list)
	return list, err
}

// callSlices repeats an operation that handles a slice of some IDs, from the ID after on. The operation
// replies with the ID to go on from, or with "" at the end.
func (p *partition) callSlices(after string, op func(after string) store.Op) error {
	for after != "" {
		next := op(after)
		reply, err := p.runner.Call(p.life, next.Name, next.Args...)
		if err != nil {
			return err
		}
		reply.Scan(&after)
	}
	return nil
}

// eachPartition works on several partitions at once, and returns the first error.
func eachPartition(ctx context.Context, partitions []*partition, work func(context.Context, *partition) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(8)
	for _, p := range partitions {
		group.Go(func() error { return work(ctx, p) })
	}
	return group.Wait()
}

// mergeLists is callForList in every partition. It returns all the strings, sorted.
func (q *Queue) mergeLists(ctx context.Context, operation string, args ...any) ([]string, error) {
	var mu sync.Mutex
	var merged []string
	err := eachPartition(ctx, q.partitions, func(ctx context.Context, p *partition) error {
		list, err := p.callForList(ctx, operation, args...)
		mu.Lock()
		defer mu.Unlock()
		merged = append(merged, list...)
		return err
	})
	slices.Sort(merged)
	return merged, err
}
