package queue

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

const (
	// recheckInterval is how long a lost hint can delay a watcher.
	recheckInterval = 2 * time.Second

	// A watcher that falls further behind than this reads from the log instead.
	watchEvents = 256
	watchBytes  = 256 << 10
)

// Watch calls send for each event of a run that follows a sequence, in order, and returns after
// run_finished.
func (q *Queue) Watch(ctx context.Context, tenant, id string, after int64, send func(Event) error) error {
	p, err := q.locate(runKind, id)
	if err != nil {
		return err
	}
	w := p.hub.add(id, after, true)
	defer p.hub.remove(w)
	return p.follow(ctx, tenant, w, after, send)
}

// follow sends what the hub pushes for as long as that continues the sequence, and reads the log
// whenever it does not. So pushes can be lost, repeated or reordered without harm.
func (p *partition) follow(ctx context.Context, tenant string, w *watch, sent int64, send func(Event) error) error {
	var events []Event
	for {
		var behind, ended bool
		if events, behind = p.hub.take(w, events[:0], sent); behind {
			log, length, err := p.page(ctx, tenant, w.id, sent, true)
			if err != nil {
				return err
			}
			if sent > length {
				return ErrPastEnd
			}
			events = events[:0]
			for _, entry := range log.Entries {
				events = append(events, Event{Event: entry.GetEvent()})
			}
			behind, ended = sent+int64(len(events)) < length, log.State >= runnelv1.RunState_RUN_STATE_SUCCEEDED
		}
		for _, event := range events {
			if event.GetSequence() > sent+1 {
				behind = true
			} else if event.GetSequence() == sent+1 {
				if err := send(event); err != nil || event.GetRunFinished() != nil {
					return err
				}
				sent++
			}
		}
		clear(events)
		if p.hub.advance(w, sent, behind); behind {
			continue
		} else if ended {
			return nil
		}
		select {
		case <-w.wake:
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-p.life.Done():
			return ErrUnavailable
		}
	}
}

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
	pushed []Event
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
func (h *hub) take(w *watch, spare []Event, sent int64) (events []Event, behind bool) {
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
				w.pushed, w.bytes = append(w.pushed, Event{write.event, write.entry}), w.bytes+write.size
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

func (p *partition) recheck() { p.check(p.hub.quiet()) }

// check finds the watchers that have missed a hint.
func (p *partition) check(ids []string) {
	for ids := range slices.Chunk(ids, 1000) {
		args := make([]any, len(ids))
		for i, id := range ids {
			args[i] = id
		}
		lengths, err := p.call(p.life, "lengths", args...)
		if err != nil {
			return // the watchers wait out the outage, and are checked again after it
		}
		for i, id := range ids {
			p.hub.compare(id, lengths.int(i))
		}
	}
}

// poke wakes whoever waits on a channel with room for one, now or when it next looks.
func poke(wake chan struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}
