// Package sleep pauses in a way that a context can cut short.
package sleep

import (
	"context"
	"time"
)

// For returns nil after d, or ctx's error if ctx ends first.
func For(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
