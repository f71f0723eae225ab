package wake

import "sync/atomic"

// Broadcast wakes every goroutine that is waiting at that moment, and keeps nothing for those that come later. To
// miss no change, call Next before looking at the state, or under the mutex that guards the state. The zero value
// is ready to use.
type Broadcast struct {
	next atomic.Pointer[chan struct{}] // nil while nobody waits, so that Notify then costs one load
}

// Next returns a channel that the next call of Notify closes.
func (b *Broadcast) Next() <-chan struct{} {
	for {
		if next := b.next.Load(); next != nil {
			return *next
		}
		next := make(chan struct{})
		if b.next.CompareAndSwap(nil, &next) {
			return next
		}
	}
}

// Notify wakes all that wait. It never blocks.
func (b *Broadcast) Notify() {
	if b.next.Load() == nil {
		return
	}
	if next := b.next.Swap(nil); next != nil {
		close(*next)
	}
}
