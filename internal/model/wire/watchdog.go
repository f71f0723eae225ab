package wire

import (
	"io"
	"math"
	"sync"
	"sync/atomic"
	"time"
)

const (
	notWaiting = math.MaxInt64 // the value of waitingSince between reads

	// These bound what is read of a reply after its last event.
	drainTime  = 250 * time.Millisecond
	drainBytes = 64 << 10
)

// watchdog reads a reply, and cancels the request when the provider has kept us waiting too long.
// Resetting a timer for each read would be costly, so a read only notes when it began. When the timer
// fires, it works out how long the silence has lasted, and either cancels or sets itself for the rest.
// Time spent between reads, as when the consumer of deltas is slow, is not the provider's silence.
type watchdog struct {
	body   io.Reader
	ended  bool // the body has returned an error or io.EOF
	limit  time.Duration
	cancel func()
	start  time.Time

	waitingSince atomic.Int64 // nanoseconds after start, or notWaiting
	expired      atomic.Bool

	mu    sync.Mutex  // guards timer, so that check cannot set it again after stop
	timer *time.Timer // nil once stopped
}

func newWatchdog(limit time.Duration, cancel func()) *watchdog {
	w := &watchdog{limit: limit, cancel: cancel, start: time.Now()}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.timer = time.AfterFunc(limit, w.check)
	return w
}

func (w *watchdog) Read(p []byte) (int, error) {
	w.waitingSince.Store(int64(time.Since(w.start)))
	n, err := w.body.Read(p)
	w.waitingSince.Store(notWaiting)
	w.ended = err != nil
	return n, err
}

func (w *watchdog) check() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.timer == nil {
		return
	}
	silence := max(0, time.Since(w.start)-time.Duration(w.waitingSince.Load()))
	if silence < w.limit {
		w.timer.Reset(w.limit - silence)
		return
	}
	w.expired.Store(true)
	w.cancel()
}

// drain reads to the end of a finished reply, which lets the connection be used again. A server
// that keeps the reply open loses its connection, so that the turn need not wait for it.
func (w *watchdog) drain() {
	if w.ended {
		return
	}
	defer time.AfterFunc(drainTime, w.cancel).Stop()
	_, _ = io.CopyN(io.Discard, w.body, drainBytes)
}

func (w *watchdog) stop() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.timer.Stop()
	w.timer = nil
}
