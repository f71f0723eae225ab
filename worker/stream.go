package worker

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/runnel-dev/runnel/internal/agent"
	"github.com/runnel-dev/runnel/internal/model"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

const (
	maxDelta     = 32 << 10
	maxReasoning = 8 << 20
)

// stream turns a model's tokens into delta events. The first goes at once. Later ones are merged
// until the flusher comes by, because an event costs far more than a token. The execution's mutex
// guards it.
type stream struct {
	x         *execution
	onFirst   func() // called with the mutex held, before the first delta is recorded
	first     time.Time
	buffer    []byte
	reasoning bool // what the buffer holds
	text      int  // bytes so far
	thought   int
	listed    bool // the flusher will come by
	overflow  *agent.Failure
}

func (s *stream) add(delta model.Delta) {
	x := s.x
	x.mu.Lock()
	defer x.mu.Unlock()
	if delta.Reasoning {
		s.thought += len(delta.Text)
	} else {
		s.text += len(delta.Text)
	}
	if s.text > agent.MaxText || s.thought > maxReasoning {
		s.overflow = agent.Failf(runnelv1.EndReason_END_REASON_OUTPUT_TRUNCATED,
			"the model wrote more than 1 MiB of text or 8 MiB of reasoning in one turn")
		x.abort(s.overflow)
		return
	}
	switched := delta.Reasoning != s.reasoning
	if switched {
		s.send(true)
	}
	s.buffer, s.reasoning = append(s.buffer, delta.Text...), delta.Reasoning
	switch first := s.first.IsZero(); {
	case first:
		s.first = time.Now()
		s.onFirst()
		x.flusher().open.Add(1)
		s.send(false)
	case switched || len(s.buffer) >= maxDelta:
		s.send(false)
	case !s.listed:
		s.listed = true
		x.flusher().add(s)
	}
}

// take returns the buffer as entries. Unless all is asked for, an ending that may be the start of
// a secret stays behind until more is known.
func (s *stream) take(all bool) (entries []*agent.Entry) {
	redactor, text := s.x.w.Redactor, string(s.buffer)
	ready := len(text)
	if !all {
		ready -= redactor.Holdback(text)
	}
	s.buffer = append(s.buffer[:0], text[ready:]...)
	for text = redactor.String(text[:ready]); text != ""; {
		piece := agent.Cut(text, 2*maxDelta)
		entries, text = append(entries, agent.Delta(piece, s.reasoning)), text[len(piece):]
	}
	return entries
}

func (s *stream) send(all bool) {
	if entries := s.take(all); len(entries) > 0 {
		s.x.commit(entries...)
	}
}

func (s *stream) discard() { s.buffer = s.buffer[:0] }

// close makes sure that nothing is sent after the attempt, even one that panicked.
func (s *stream) close() {
	s.x.locked(s.discard)
	if !s.first.IsZero() {
		s.x.flusher().open.Add(-1)
	}
}

// flush reports whether the stream needs another visit: while the store is behind, merging more
// costs nothing.
func (s *stream) flush() (again bool) {
	s.x.mu.Lock()
	defer s.x.mu.Unlock()
	s.listed = len(s.buffer) > 0 && s.x.claim.Backlog()
	if !s.listed {
		s.send(false)
	}
	return s.listed
}

// flusher picks the run's. A batch's items are seldom watched, so their text merges for longer.
func (x *execution) flusher() *flusher {
	if x.item {
		return &x.w.itemFlusher
	}
	return &x.w.flusher
}

// flusher visits all streams that have text, on one timer, so that their deltas share commits.
type flusher struct {
	least time.Duration // between two visits
	open  atomic.Int64  // streams that have begun and not ended

	mu      sync.Mutex
	streams []*stream
}

func (f *flusher) add(s *stream) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.streams = append(f.streams, s)
	if len(f.streams) == 1 {
		time.AfterFunc(max(mergeTime(f.open.Load()), f.least), f.flush)
	}
}

// mergeTime grows with the number of streams, so that a busy worker spends its time on runs and
// not on ever more tiny events: 4 ms for up to 400 streams, 25 ms for 1,000, 100 ms from 2,000.
func mergeTime(streams int64) time.Duration {
	return min(max(time.Duration(streams*streams)*25*time.Nanosecond, 4*time.Millisecond), 100*time.Millisecond)
}

func (f *flusher) flush() {
	f.mu.Lock()
	streams := f.streams
	f.streams = nil
	f.mu.Unlock()
	for _, s := range streams {
		if s.flush() {
			f.add(s)
		}
	}
}
