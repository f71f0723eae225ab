package writelock

import (
	"container/list"
	"context"
	"sync"
)

// backgroundEvery keeps background waiters from starving: while any waits, one in this many grants goes to them.
const backgroundEvery = 8

// line is where the goroutines of one process wait for the lock, before they compete with other processes.
type line struct {
	// mu guards all fields.
	mu sync.Mutex
	// free is how many more goroutines may enter. It is above zero only while nobody waits.
	free int
	// The lists have a channel for each waiter, in order of arrival. To let a waiter in, passOnLocked removes its
	// channel and closes it.
	foreground, background list.List
	// passedOver counts the grants to foreground waiters since a background waiter last had one.
	passedOver int
}

// enter returns nil when the goroutine may go on to lock a file, and must then be followed by leave. If it has to
// wait, it calls waiting first.
func (l *line) enter(ctx context.Context, background bool, waiting func()) error {
	l.mu.Lock()
	if l.free > 0 {
		l.free--
		l.mu.Unlock()
		return nil
	}
	granted := make(chan struct{})
	own := &l.foreground
	if background {
		own = &l.background
	}
	entry := own.PushBack(granted)
	l.mu.Unlock()

	waiting()
	select {
	case <-granted:
		return nil
	case <-ctx.Done():
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	select {
	case <-granted: // The grant came just as ctx ended, and would be lost if it were not passed on.
		l.passOnLocked()
	default:
		own.Remove(entry)
	}
	return ctx.Err()
}

func (l *line) leave() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.passOnLocked()
}

// passOnLocked lets the next waiter in, in place of a goroutine that has left. The mutex must be held.
func (l *line) passOnLocked() {
	next := &l.foreground
	switch {
	case l.background.Len() == 0:
	case l.foreground.Len() == 0 || l.passedOver == backgroundEvery-1:
		next = &l.background
		l.passedOver = 0
	default:
		l.passedOver++
	}
	if next.Len() == 0 {
		l.free++
		return
	}
	close(next.Remove(next.Front()).(chan struct{}))
}
