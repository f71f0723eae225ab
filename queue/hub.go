package queue

import (
	"maps"
	"slices"
	"sync"

	"github.com/runnel-dev/runnel/internal/base/wake"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// The hub keeps no more than this for a slow watcher. One that falls further behind reads the log instead.
const (
	watchEvents = 256
	watchBytes  = 256 << 10
)

// hub passes a partition's new events on to this process's watchers. It never waits for one.
type hub struct {
	mu      sync.Mutex
	watches map[string][]*watch // by run ID
}

// watch is what the hub keeps for one watcher.
type watch struct {
	runID   string
	changed wake.Chan

	// The hub's mutex guards these.
	index       int   // among the run's watches
	sent        int64 // the sequence of the last event that the watcher has sent
	pushed      []*runnelv1.Event
	pushedBytes int
	behind      bool // the log may have events that were not pushed
	active      bool // something was pushed since the last recheck
	overdue     bool // some of pushed was there at the last recheck
}

func newHub() *hub { return &hub{watches: map[string][]*watch{}} }

func (h *hub) add(runID string, after int64, behind bool) *watch {
	w := &watch{runID: runID, changed: wake.New(), sent: after, behind: behind, active: true}
	h.mu.Lock()
	defer h.mu.Unlock()
	w.index = len(h.watches[runID])
	h.watches[runID] = append(h.watches[runID], w)
	return w
}

// remove moves the run's last watch into the gap, so that it takes no longer with thousands of watchers.
func (h *hub) remove(w *watch) {
	h.mu.Lock()
	defer h.mu.Unlock()
	watches := h.watches[w.runID]
	last := len(watches) - 1
	if last == 0 {
		delete(h.watches, w.runID)
		return
	}
	watches[last].index = w.index
	watches[w.index] = watches[last]
	watches[last] = nil
	h.watches[w.runID] = watches[:last]
}

// take returns what was pushed, in exchange for an empty slice to fill next.
func (h *hub) take(w *watch, spare []*runnelv1.Event, sent int64) (page eventPage) {
	h.mu.Lock()
	defer h.mu.Unlock()
	page = eventPage{events: w.pushed, bytes: int64(w.pushedBytes), behind: w.behind}
	w.overdue = false
	w.pushed = spare
	w.pushedBytes = 0
	w.behind = false
	w.sent = sent
	return page
}

// advance notes how far a watcher has got, and whether it knows that the log has more.
func (h *hub) advance(w *watch, sent int64, behind bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	w.sent = sent
	w.behind = w.behind || behind
}

func (h *hub) watched(runID string) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return len(h.watches[runID]) > 0
}

// deliver pushes stored writes to a run's watchers. A write with neither an event nor a change makes them read the log.
func (h *hub) deliver(runID string, writes []write) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, w := range h.watches[runID] {
		for i := range writes {
			w.push(&writes[i])
		}
		w.active = true
		w.changed.Notify()
	}
}

// push keeps a write's event for the watcher. The hub's mutex must be held.
func (w *watch) push(stored *write) {
	onlyChangesState := stored.event == nil && stored.change != nil
	if w.behind || onlyChangesState {
		return
	}
	if stored.event == nil || len(w.pushed) == watchEvents || w.pushedBytes > watchBytes {
		w.pushed = nil
		w.behind = true
		return
	}
	w.pushed = append(w.pushed, stored.event)
	w.pushedBytes += stored.size
}

// dropOverdue lets go of the events that a stalled watcher has left since the last recheck, for no share covers
// them. It will read them from the log. The hub's mutex must be held.
func (w *watch) dropOverdue() {
	if w.overdue {
		w.pushed = nil
		w.pushedBytes = 0
		w.behind = true
	}
	w.overdue = len(w.pushed) > 0
}

// quiet returns the runs that have a watcher to which nothing was pushed since the last call. It also drops what
// is overdue.
func (h *hub) quiet() (runIDs []string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for runID, watches := range h.watches {
		isQuiet := false
		for _, w := range watches {
			isQuiet = isQuiet || !w.active
			w.active = false
			w.dropOverdue()
		}
		if isQuiet {
			runIDs = append(runIDs, runID)
		}
	}
	return runIDs
}

func (h *hub) all() (runIDs []string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Collect(maps.Keys(h.watches))
}

// compare makes a run's watchers read the log if its length is not what they have sent.
func (h *hub) compare(runID string, length int64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, w := range h.watches[runID] {
		if w.sent != length {
			w.behind = true
			w.changed.Notify()
		}
	}
}
