// Package wake tells a goroutine that there may be work for it.
package wake

// Chan holds at most one wake-up. The sender changes some state and then calls Notify. The receiver
// receives and then looks at that state. So it misses no change, although one wake-up may stand for many.
type Chan chan struct{}

// New returns a Chan with no wake-up in it.
func New() Chan { return make(Chan, 1) }

// Notify wakes the receiver now, or when it next receives. It never blocks.
func (c Chan) Notify() {
	select {
	case c <- struct{}{}:
	default:
	}
}
