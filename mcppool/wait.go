package mcppool

import "context"

// Wait changes how one piece of work waits for a connection and for the write lock. See [WithWait].
type Wait struct {
	// Background lets other calls in this process take the write lock first. So that background work cannot
	// starve, it still gets the lock every eighth time.
	Background bool
	// OnWait is told the cause of a wait, when the wait begins and whenever the cause changes. The cause matches
	// [ErrBusy] or [ErrFull], or else says why the server cannot be used. OnWait runs on the goroutine that waits,
	// and may be nil.
	OnWait func(cause error)
}

type waitKey struct{}

// WithWait returns a context for a program that limits its waits itself, by ending the context. With it,
// WaitTimeout bounds only a wait for room under MaxConnections. A lease's wait for its connection also ends, with
// [ErrRetired], when an update replaces the server.
func WithWait(ctx context.Context, wait Wait) context.Context {
	return context.WithValue(ctx, waitKey{}, &wait)
}

// waitOf returns the context's Wait, or nil.
func waitOf(ctx context.Context) *Wait {
	wait, _ := ctx.Value(waitKey{}).(*Wait)
	return wait
}

// report calls OnWait if there is one. w may be nil.
func (w *Wait) report(cause error) {
	if w != nil && w.OnWait != nil {
		w.OnWait(cause)
	}
}
