package worker

import (
	"sync"
	"sync/atomic"
	"time"
)

// flusher sends the text that streams have gathered. It visits them all on one timer, so that their
// deltas reach the store in the same commit.
type flusher struct {
	// leastInterval is the shortest time between two visits.
	leastInterval time.Duration
	openStreams   atomic.Int64

	mu  sync.Mutex
	due []*stream
}

func (f *flusher) add(s *stream) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.due = append(f.due, s)
	if len(f.due) == 1 {
		time.AfterFunc(max(mergeTime(f.openStreams.Load()), f.leastInterval), f.flush)
	}
}

// mergeTime grows with the number of streams, so that a busy worker spends its time on runs and not
// on ever more tiny events. It is 4 ms for up to 400 streams, 25 ms for 1,000, and 100 ms from 2,000.
func mergeTime(streams int64) time.Duration {
	grown := time.Duration(streams*streams) * 25 * time.Nanosecond
	return min(max(grown, 4*time.Millisecond), 100*time.Millisecond)
}

func (f *flusher) flush() {
	f.mu.Lock()
	due := f.due
	f.due = nil
	f.mu.Unlock()
	for _, s := range due {
		if again := s.flush(); again {
			f.add(s)
		}
	}
}
