package httpcall

import (
	"net/http"
	"sync"
	"time"

	"github.com/runnel-dev/runnel/internal/service"
)

// keepalive is the time between a stream's comments. It is also the longest that a stream without
// events delays its status line, in case it fails and can still answer with a plain HTTP error.
// So it must be longer than the store takes to time out, or an outage would have the status 200.
const keepalive = 5 * time.Second

// QuickKeepalive is well under the 5 seconds for which Python's httpx waits by default, since a busy frontend is late.
// An outage needs longer to get its status, so this is for a call that knows its run.
const QuickKeepalive = 2 * time.Second

// ErrClientLeft ends a call for which [Events.Send] has reported false.
var ErrClientLeft = service.Errorf(service.Cancelled, "CANCELLED", "the client has gone")

// Events writes the response of a stream. The handler's goroutine spends its time waiting inside
// the use case, so other goroutines flush and send the keepalive comments. The status line goes out with
// the first thing written, so that until then a failure can be a plain HTTP error.
//
// If a write fails in one of those goroutines, net/http cancels the request's context, which ends
// the use case.
type Events struct {
	mu             sync.Mutex // guards all the fields, and the use of w
	w              *guardedWriter
	contentType    string
	filler         string // what a keepalive writes
	interval       time.Duration
	opened         time.Time
	keepaliveTimer *time.Timer
	flushPending   bool
	begun          bool
	closed         bool // the handler may have returned, so w must not be used
}

// Events makes the call's response a stream of events. It is closed, at the latest, when the door's Serve returns.
func (c *Call) Events() *Events { return c.EventsEvery(keepalive) }

// EventsEvery is [Call.Events] with another time between the keepalive comments. A failure that takes longer than that
// comes too late for a status of its own.
func (c *Call) EventsEvery(interval time.Duration) *Events {
	return c.keepAlive("text/event-stream", ": keepalive\n\n", interval)
}

// PadJSON keeps a client waiting for a reply in JSON, by sending white space until the result is closed. If
// [Call.EventsBegun] by then, the status 200 has been sent, and only the reply's body is left to write.
func (c *Call) PadJSON(interval time.Duration) *Events {
	return c.keepAlive("application/json", "\n", interval)
}

func (c *Call) keepAlive(contentType, filler string, interval time.Duration) *Events {
	e := &Events{w: c.writer, contentType: contentType, filler: filler, interval: interval, opened: time.Now()}
	c.events = e
	e.mu.Lock()
	defer e.mu.Unlock()
	e.keepaliveTimer = time.AfterFunc(interval, e.sendKeepalive)
	return e
}

// Quicken shortens the time between the keepalives, for a call that no longer needs a status for its failures. The time
// since the stream was opened counts towards the next one.
func (e *Events) Quicken(interval time.Duration) {
	e.lock()
	defer e.mu.Unlock()
	if !e.closed && interval < e.interval {
		e.interval = interval
		e.keepaliveTimer.Reset(interval - time.Since(e.opened))
	}
}

// Send writes an event, and reports whether the client is still there.
func (e *Events) Send(event []byte) bool {
	e.lock()
	defer e.mu.Unlock()
	return e.write(event) == nil
}

// lock takes mu for the handler's goroutine.
func (e *Events) lock() {
	if !e.mu.TryLock() {
		// A flush or a keepalive may have stalled, and have begun when the call held nothing.
		end := e.w.guard()
		e.mu.Lock()
		end()
	}
}

func (e *Events) sendKeepalive() {
	e.mu.Lock()
	defer e.mu.Unlock()
	if !e.closed && e.write([]byte(e.filler)) == nil {
		e.keepaliveTimer.Reset(e.interval)
	}
}

// write must be called with mu held.
func (e *Events) write(data []byte) error {
	if !e.begun {
		e.begun = true
		e.w.Header().Set("Content-Type", e.contentType)
		e.w.Header().Set("X-Accel-Buffering", "no") // nginx would otherwise delay the events
	}
	if !e.flushPending {
		// The flush starts at once, but not in this goroutine. Events that are written before it gets
		// the lock share one write to the network with this one.
		e.flushPending = true
		go e.flush()
	}
	_, err := e.w.Write(data)
	return err
}

func (e *Events) flush() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.flushPending = false
	if !e.closed {
		_ = http.NewResponseController(e.w).Flush() // a failure cancels the request's context
	}
}

// Close keeps other goroutines from the response. net/http flushes what is left when the handler returns.
func (e *Events) Close() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.closed = true
	e.keepaliveTimer.Stop()
}

// EventsBegun reports whether a stream's status line has been written, so that it is too late for another.
func (c *Call) EventsBegun() bool {
	if c.events == nil {
		return false
	}
	c.events.mu.Lock()
	defer c.events.mu.Unlock()
	return c.events.begun
}
