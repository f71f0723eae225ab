package worker

import "context"

// callLine keeps one run's calls of one server in the order in which the model asked for them, as far as
// they take turns.
type callLine struct {
	last    chan struct{} // closed when the latest call to join lets the next one go
	writing chan struct{} // holds a token while one of the run's writes is under way
}

// placeInLine is one call's place in a callLine. Only that call's goroutine uses it.
type placeInLine struct {
	line          *callLine
	earlier, own  chan struct{}
	gone, writing bool
}

// joinLine is called with the mutex held.
func (x *execution) joinLine(server string) placeInLine {
	line := x.lines[server]
	if line == nil {
		if x.lines == nil {
			x.lines = map[string]*callLine{}
		}
		line = &callLine{writing: make(chan struct{}, 1)}
		x.lines[server] = line
	}
	place := placeInLine{line: line, earlier: line.last, own: make(chan struct{})}
	line.last = place.own
	return place
}

// awaitEarlier returns once the call before this one is about to be sent, or has ended.
func (p *placeInLine) awaitEarlier() {
	if p.earlier != nil {
		<-p.earlier // that call's waits end when this one's would
	}
}

// awaitWrite waits for the run's earlier write, if the server takes one at a time. The server's turn
// alone would not keep their order, since a write that must be sent again gives that up meanwhile.
func (p *placeInLine) awaitWrite(ctx context.Context, turnLimit int) error {
	if turnLimit != 1 || p.writing {
		return nil
	}
	select {
	case p.line.writing <- struct{}{}:
		p.writing = true
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (p *placeInLine) letNextGo() {
	if !p.gone {
		p.gone = true
		close(p.own)
	}
}

func (p *placeInLine) leave() {
	p.letNextGo()
	if p.writing {
		<-p.line.writing
	}
}
