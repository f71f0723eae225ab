package queue

import (
	"maps"
	"slices"
	"sync"

	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// A watcher that falls further behind than this reads from the log instead.
const (
	watchEvents = 256
	watchBytes  = 256 << 10
)

// hub fans a partition's events out to this process's watchers.
type hub struct {
	mu      sync.Mutex
	watches map[string][]*watch
}

type watch struct {
	id   string
	wake chan struct{}

	// Guarded by the hub's mutex.
	slot   int // its place among the run's watches
	sent   int64
	pushed []*runnelv1.Event
	bytes  int
	behind bool // the log may hold events that were not pushed
	active bool // something was pushed since the last recheck
}

func newHub() *hub { return &hub{watches: map[string][]*watch{}} }

func (h *hub) add(id string, after int64, behind bool) *watch {
	w := &watch{id: id, wake: make(chan struct{}, 1), sent: after, behind: behind, active: true}
	h.mu.Lock()
	defer h.mu.Unlock()
	w.slot = len(h.watches[id])
	h.watches[id] = append(h.watches[id], w)
	return w
}

func (h *hub) remove(w *watch) {
	h.mu.Lock()
	defer h.mu.Unlock()
	watches := h.watches[w.id]
	last := len(watches) - 1
	if last == 0 {
		delete(h.watches, w.id)
		return
	}
	watches[last].slot = w.slot
	watches[w.slot], watches[last] = watches[last], nil
	h.watches[w.id] = watches[:last]
}

// take returns what was pushed, in exchange for an empty slice to fill next.
func (h *hub) take(w *watch, spare []*runnelv1.Event, sent int64) (events []*runnelv1.Event, behind bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	events, behind = w.pushed, w.behind
	w.pushed, w.bytes, w.behind, w.sent = spare, 0, false, sent
	return events, behind
}

func (h *hub) advance(w *watch, sent int64, behind bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	w.sent, w.behind = sent, w.behind || behind
}

func (h *hub) watched(id string) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return len(h.watches[id]) > 0
}

// deliverWrites pushes committed writes to a run's watchers. A write without an event tells them
// to read the log.
func (h *hub) deliverWrites(id string, writes []write) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, w := range h.watches[id] {
		for _, write := range writes {
			switch {
			case w.behind || write.event == nil && write.change != nil:
			case write.event == nil || len(w.pushed) == watchEvents || w.bytes > watchBytes:
				w.pushed, w.behind = nil, true
			default:
				w.pushed, w.bytes = append(w.pushed, write.event), w.bytes+write.size
			}
		}
		w.active = true
		poke(w.wake)
	}
}

// quiet returns the runs whose watchers have heard nothing since the last call.
func (h *hub) quiet() []string {
	h.mu.Lock()
	defer h.mu.Unlock()
	var ids []string
	for id, watches := range h.watches {
		quiet := false
		for _, w := range watches {
			quiet, w.active = quiet || !w.active, false
		}
		if quiet {
			ids = append(ids, id)
		}
	}
	return ids
}

func (h *hub) all() []string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Collect(maps.Keys(h.watches))
}

// compare sends a run's watchers to the log if that is not as long as they think.
func (h *hub) compare(id string, length int64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, w := range h.watches[id] {
		if w.sent != length {
			w.behind = true
			poke(w.wake)
		}
	}
}
