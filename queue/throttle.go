package queue

import (
	"runtime"
	"time"
)

// throttle keeps batches from taking so much of a worker's CPU that interactive runs have to wait for it.
// A fixed number of places cannot do that, because items differ in cost, and Go has no goroutine priorities.
//
// So the worker measures its scheduler's lag, and limits the items that it has. When there is lag, the limit
// falls a little below the present number. Otherwise it rises, but slowly, because a new item's load comes
// only seconds later, when its model streams. The limit starts at leastItems and rises by about 100 a second, so
// a batch runs slower than a saturated worker could run it.
type throttle struct {
	room int // the limit, unless that is below leastItems

	samples  int           // since the last decision
	worstLag time.Duration // of those samples
}

const (
	leastItems         = 128 // enough to keep a worker busy even with a model that answers at once
	sampleInterval     = 20 * time.Millisecond
	samplesPerDecision = 5
	tolerableLag       = 2 * time.Millisecond
)

// limit returns how many items the worker may have.
func (t *throttle) limit() int { return max(t.room, leastItems) }

// observe takes one sample of the lag, and the number of the worker's items. It reports whether the limit has risen.
func (t *throttle) observe(lag time.Duration, items int) (risen bool) {
	t.worstLag = max(t.worstLag, lag)
	t.samples++
	if t.samples < samplesPerDecision {
		return false
	}
	limit := t.limit()
	switch {
	case t.worstLag > tolerableLag:
		t.room = min(t.room, items) * 94 / 100
	case items >= limit*9/10: // a limit that is far from being reached says nothing about a higher one
		t.room = limit + 8 + limit/200
		risen = true
	}
	t.samples = 0
	t.worstLag = 0
	return risen
}

// schedulerLag returns how long a goroutine that is ready to run has to wait just now.
func schedulerLag() time.Duration {
	start := time.Now()
	runtime.Gosched()
	return time.Since(start)
}

// sampleLag gives the throttle its samples for as long as the worker has items.
func (c *Consumer) sampleLag() {
	for c.q.sleep(sampleInterval) {
		lag := schedulerLag()
		c.mu.Lock()
		risen := c.throttle.observe(lag, c.claimed.items)
		hasItems := c.claimed.items > 0
		c.sampling = hasItems
		c.mu.Unlock()
		if risen {
			c.q.claimWhereRunsAreLeft()
		}
		if !hasItems {
			return
		}
	}
}
