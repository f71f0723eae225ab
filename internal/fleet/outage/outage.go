// Package outage tells whether a model is down or merely cannot answer one request, and makes calls wait while
// it is down. The comments here speak of models, and tools are treated alike.
//
// Each worker decides for itself, from its own calls, that a model is down. From then on only probes are sent.
// A probe is an ordinary call, and Redis lets the whole fleet make one at a time, with pauses. The first call
// that gets an answer ends the outage on every worker.
package outage

import (
	"context"
	"log/slog"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/runnel-dev/runnel/internal/fleet/peers"
	"github.com/runnel-dev/runnel/internal/store"
)

// A model is down once so many calls of so many different requests have failed, with none answered
// between them. A few requests that always fail must not make all others wait.
const (
	leastFailures = 5
	leastRequests = 3
)

// An outage is forgotten once no call has come for forgetAfter, because then nothing says that it still lasts.
const forgetAfter = 30 * time.Second

// Watch is what one worker knows of the health of its models.
type Watch struct {
	runner *store.Runner
	peers  *peers.Peers
	log    *slog.Logger
	models *lru.Cache[string, *health]
}

// New returns a watch that shares probes and recoveries through the store.
func New(s *store.Store, log *slog.Logger) *Watch {
	w := &Watch{runner: s.First().Runner(script), peers: peers.New(s), log: log}
	w.models, _ = lru.New[string, *health](4096) // the size is valid
	recovered.Listen(w.peers, func(ref string) {
		if h, ok := w.models.Peek(ref); ok {
			h.mu.Lock()
			defer h.mu.Unlock()
			h.reset()
		}
	})
	return w
}

func (w *Watch) health(ref string, tool bool) *health {
	if h, ok := w.models.Get(ref); ok {
		return h
	}
	fresh := &health{watch: w, ref: ref, tool: tool}
	if h, found, _ := w.models.PeekOrAdd(ref, fresh); found {
		return h
	}
	return fresh
}

// health is what a worker knows of one model.
type health struct {
	watch *Watch
	ref   string
	tool  bool

	mu     sync.Mutex
	series *series   // nil unless a call has failed, and none that began after that has been answered
	down   *downtime // nil unless the model is down

	// When the latest of each of these began.
	succeeded     time.Time // a call that succeeded
	checkBegan    time.Time // a check: see Request.Check
	checkAnswered time.Time // a check that was answered
}

// series is an unbroken series of failures. Only calls that began after its first failure say anything
// about it: a long answer that began earlier can end well in the midst of an outage.
type series struct {
	since    time.Time
	pending  int // calls in flight
	failures int // how many calls that belong to it have failed
	requests int // how many different requests have failed, the first included
}

// covers reports whether a call that began at some time belongs to the series, which may be nil.
func (s *series) covers(began time.Time) bool { return s != nil && !began.Before(s.since) }

// meansOutage reports whether the failures show that the model is down. While most calls are still in flight,
// it says no, because errors come sooner than answers. A tool's failed calls often cannot be repeated, so for
// a tool the first few failed requests are enough.
func (s *series) meansOutage(tool bool) bool {
	if tool {
		return s.requests >= leastRequests && s.requests > s.pending
	}
	return s.requests >= leastRequests && s.failures >= leastFailures && s.failures > s.pending
}

// answered notes that a call has got an answer, or the start of one. The mutex must be held.
func (h *health) answered(began time.Time) {
	if !h.series.covers(began) {
		return
	}
	if down := h.down; down != nil {
		h.watch.log.Info("an outage is over", "of", h.ref, "after", time.Since(down.since).Round(time.Second))
		// A worker that misses this finds out with its own next probe.
		go func() { _ = recovered.Announce(context.Background(), h.watch.peers, h.ref) }()
	}
	h.reset()
}

// reset forgets the failures so far, and lets waiting calls go. The mutex must be held.
func (h *health) reset() {
	if h.down != nil {
		close(h.down.over)
	}
	h.series = nil
	h.down = nil
}
