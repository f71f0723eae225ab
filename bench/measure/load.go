package measure

import (
	"cmp"
	"context"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

// Drive does the jobs with a number of clients, each of which starts its next job as soon as its last has ended.
// It returns how long each job took. The first error cancels the other jobs' context.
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

// Percentile returns the pth percentile of values. For 100 that is the largest.
func Percentile[T cmp.Ordered](values []T, p int) T {
	return slices.Sorted(slices.Values(values))[min(len(values)*p/100, len(values)-1)]
}
