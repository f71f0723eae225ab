package queue

import (
	"runtime"
	"time"
)

// throttle keeps batches from taking so much of a worker's CPU that interactive runs queue behind
// them. Seats alone cannot, and Go has no goroutine priorities.
//
// The room for items follows the scheduler's lag, slowly upward because a new item's load comes
// only seconds later, when it streams.
type throttle struct {
	room    int
	samples int
	worst   time.Duration // of those samples
}

const (
	leastItems     = 128 // enough to keep a worker busy even with a model that answers at once
	sampleInterval = 20 * time.Millisecond
	sampleCount    = 5
	tolerableLag   = 2 * time.Millisecond
)

// schedulerLag returns how long a goroutine that is ready to run has to wait just now.
func schedulerLag() time.Duration {
	start := time.Now()
	runtime.Gosched()
	return time.Since(start)
}

// observe takes one sample, and the number of items held. It reports whether the room has grown.
func (t *throttle) observe(lag time.Duration, items int) (grown bool) {
	t.worst = max(t.worst, lag)
	t.samples++
	if t.samples < sampleCount {
		return false
	}
	if t.worst > tolerableLag {
		t.room = min(t.room, items) * 94 / 100
	} else if grown = items >= t.limit()*9/10; grown {
		t.room = t.limit() + 8 + t.limit()/200
	}
	t.samples, t.worst = 0, 0
	return grown
}

func (t *throttle) limit() int { return max(t.room, leastItems) }

// sample runs for as long as the worker holds items.
func (c *Consumer) sample() {
	for sampling := true; sampling && c.q.sleep(sampleInterval); {
		lag := schedulerLag()
		c.mu.Lock()
		grown := c.throttle.observe(lag, c.items)
		c.sampling = c.items > 0
		sampling = c.sampling
		c.mu.Unlock()
		if grown {
			c.refill()
		}
	}
}
