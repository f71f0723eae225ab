package mcptool

import (
	"context"
	"sync/atomic"
)

// line keeps one run's calls of one server in the order in which the model asked for them. Each
// call leaves only after the one before it has left. If the server takes one write at a time, a
// write also waits until the run's previous write has ended.
type line struct {
	// lastLeft is closed when the call that joined last has left. The mutex of Servers guards the field.
	lastLeft chan struct{}
	// writing has a value while one of the run's writes is under way.
	writing chan struct{}
	// inputRequests counts the calls that the server keeps open while it waits for input.
	inputRequests atomic.Int32
}

// position is one call's position in a line. Only that call's goroutine uses it.
type position struct {
	line         *line
	previousLeft chan struct{} // nil for the first call
	left         chan struct{}
	hasLeft      bool
	isWriting    bool
}

// joinLine puts a call at the end of its server's line.
func (s *Servers) joinLine(server string) position {
	s.mu.Lock()
	defer s.mu.Unlock()
	l := s.lines[server]
	if l == nil {
		if s.lines == nil {
			s.lines = map[string]*line{}
		}
		l = &line{writing: make(chan struct{}, 1)}
		s.lines[server] = l
	}
	p := position{line: l, previousLeft: l.lastLeft, left: make(chan struct{})}
	l.lastLeft = p.left
	return p
}

// awaitPrevious returns once the call before this one is about to be sent, or has ended. It needs
// no context, because whatever would stop this call stops that one too.
func (p *position) awaitPrevious() {
	if p.previousLeft != nil {
		<-p.previousLeft
	}
}

// awaitPreviousWrite waits until the run's previous write has ended, if the server takes one write
// at a time. The server's write lock alone would not keep the order, because a write that must be
// sent again gives the lock up between its sendings.
func (p *position) awaitPreviousWrite(ctx context.Context, writeLimit int) error {
	if writeLimit != 1 || p.isWriting {
		return nil
	}
	select {
	case p.line.writing <- struct{}{}:
		p.isWriting = true
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// leave lets the next call go. It may be called more than once.
func (p *position) leave() {
	if !p.hasLeft {
		p.hasLeft = true
		close(p.left)
	}
}

// close is called when the call has ended, and lets the next write go.
func (p *position) close() {
	p.leave()
	if p.isWriting {
		<-p.line.writing
	}
}
