package allowance

import (
	"sync"
	"time"
)

// This file keeps a client that has stopped reading or writing from holding bytes that others wait for.

const (
	// Piece is the most that one guarded step should send or receive, so that a slow client does not look stalled.
	Piece = 128 << 10
	// stallTime is how long a step may take while others wait for its share.
	stallTime = 2 * time.Second
	// stallCheck is how often a step that has taken longer is looked at again.
	stallCheck = stallTime / 8
)

// stallGuard watches one step.
type stallGuard struct {
	share *Share
	cut   func()

	mu    sync.Mutex // is held during cut
	timer *time.Timer
	ended bool
}

// Guard is called before a step that waits for a client, and end is called after it. If the step stalls while other
// work waits for the bytes that the share holds, cut is called, and must make the step fail. A client that is in no
// one's way may take as long as it likes. cut is never called once end has returned.
func (s *Share) Guard(cut func()) (end func()) { return s.GuardRest(0, cut) }

// GuardRest is Guard for a step that is taken in parts, of which the earlier ones have taken so long.
func (s *Share) GuardRest(spent time.Duration, cut func()) (end func()) {
	if s.Held() <= Trivial {
		return func() {}
	}
	g := &stallGuard{share: s, cut: cut}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.timer = time.AfterFunc(stallTime-spent, g.check)
	return g.end
}

func (g *stallGuard) check() {
	a := g.share.of
	a.mu.Lock()
	isInTheWay := a.isInTheWay(g.share.Held())
	a.mu.Unlock()

	g.mu.Lock()
	defer g.mu.Unlock()
	switch {
	case g.ended:
	case isInTheWay:
		g.cut()
	default:
		g.timer.Reset(stallCheck)
	}
}

func (g *stallGuard) end() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.ended = true
	g.timer.Stop()
}
