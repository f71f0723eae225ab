package measure

import (
	"cmp"
	"context"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

// Drive shares jobs among clients that each start one as soon as their last has ended, and returns
// how long each job took. The first error cancels the others' context.
func Drive(ctx context.Context, clients, jobs int, do func(ctx context.Context, i int) error) ([]time.Duration, error) {
	group, ctx := errgroup.WithContext(ctx)
	took := make([]time.Duration, jobs)
	var next atomic.Int64
	for range clients {
		group.Go(func() error {
			for i := int(next.Add(1)) - 1; i < jobs; i = int(next.Add(1)) - 1 {
				start := time.Now()
				if err := do(ctx, i); err != nil {
					return err
				}
				took[i] = time.Since(start)
			}
			return nil
		})
	}
	return took, group.Wait()
}

// Percentile returns the value that p percent of values come before, or the largest for 100.
func Percentile[T cmp.Ordered](values []T, p int) T {
	return slices.Sorted(slices.Values(values))[min(len(values)*p/100, len(values)-1)]
}
