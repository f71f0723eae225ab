// Package allowance admits work by its size in bytes.
//
// Each piece of work has a [Share] of an [Allowance], and resizes it as it goes. These rules apply.
//
//   - Work that must wait first gives up its whole share. So no one waits for someone who is waiting too.
//   - Large shares may take only three quarters of the total, and wait in a line of their own. So small work is
//     never stuck behind large work.
//   - A share that is larger than those three quarters counts as just that much. So it is admitted, alone.
//   - If there is no large share, the next one is admitted whatever the small ones hold. So small work cannot
//     starve large work either.
//   - The owners of large shares take turns in the line. So no one is stuck behind another's backlog.
//
// A weighted semaphore has one line and cannot resize what it has granted, which is why this is not one.
//
// A nil *Allowance has no limit. Its shares are nil, and admit everything.
package allowance

import (
	"math"
	"slices"
	"sync"
)

const (
	// Trivial is the size up to which a share is always granted. A goroutine and its connection cost as much.
	Trivial = 16 << 10
	// small is the size of the largest share that is not large.
	small = 512 << 10
)

// Allowance is a number of bytes that many pieces of work share. It is safe for concurrent use.
type Allowance struct {
	total     int64
	mostLarge int64 // what the large shares may hold together

	mu    sync.Mutex
	used  int64
	large int64 // the part of used that large shares hold
	// smallLine has the smallest first, and largeLine is in the order of rounds.
	smallLine, largeLine []*waiter
	onFree               func()
}

// waiter is a share in one of the lines.
type waiter struct {
	share   *Share
	bytes   int64
	granted chan struct{}
	round   int // in the line of large shares, which has at most one of each owner in a round
}

// New returns an allowance of so many bytes, or of 1 MiB if that is more.
func New(total int64) *Allowance {
	total = max(total, 2*small)
	return &Allowance{total: total, mostLarge: total / 4 * 3}
}

// Total returns the size of the allowance.
func (a *Allowance) Total() int64 { return a.total }

// Used returns what all shares hold.
func (a *Allowance) Used() int64 {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.used
}

// Free returns how many bytes are on offer to new work. That leaves out an eighth of the total, into which work in
// progress can grow, and is nothing while a small share waits.
func (a *Allowance) Free() int64 {
	if a == nil {
		return math.MaxInt64
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if len(a.smallLine) > 0 {
		return 0
	}
	return max(a.total/8*7-a.used, 0)
}

// OnFree sets a function that is called whenever Free may have risen. It must not block.
func (a *Allowance) OnFree(notify func()) {
	if a == nil {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.onFree = notify
}

// The mutex must be held for each of the methods below.

// hasRoom reports whether a share that holds some bytes could hold more.
func (a *Allowance) hasRoom(held, wanted int64) bool {
	fitsTotal := a.used-held+wanted <= a.total
	if wanted <= small {
		return fitsTotal
	}
	otherLarge := a.large - largePart(held)
	return otherLarge == 0 || fitsTotal && otherLarge+wanted <= a.mostLarge
}

// mayResize reports whether a share can change its size at once. A large one is work in progress, so it may pass the
// line: the sooner it ends, the sooner there is room.
func (a *Allowance) mayResize(held, wanted int64) bool {
	switch {
	case wanted <= max(held, Trivial):
		return true
	case wanted <= small && len(a.smallLine) > 0 && a.smallLine[0].bytes <= wanted:
		return false
	case wanted > small && held <= small && len(a.largeLine) > 0:
		return false
	default:
		return a.hasRoom(held, wanted)
	}
}

func (a *Allowance) resize(s *Share, bytes int64) {
	held := s.held.Swap(bytes)
	a.used += bytes - held
	a.large += largePart(bytes) - largePart(held)
}

func largePart(bytes int64) int64 {
	if bytes > small {
		return bytes
	}
	return 0
}

func (a *Allowance) join(w *waiter) {
	if w.bytes > small {
		a.joinLarge(w)
		return
	}
	at := len(a.smallLine)
	for at > 0 && a.smallLine[at-1].bytes > w.bytes {
		at--
	}
	a.smallLine = slices.Insert(a.smallLine, at, w)
}

// joinLarge puts a waiter at the end of the first round that has none of its owner. It never passes the first in
// the line, so that is served however many come after it.
func (a *Allowance) joinLarge(w *waiter) {
	if len(a.largeLine) > 0 {
		w.round = a.largeLine[0].round
	}
	for _, other := range slices.Backward(a.largeLine) {
		if other.share.owner == w.share.owner {
			w.round = other.round + 1
			break
		}
	}
	at := len(a.largeLine)
	for at > 0 && a.largeLine[at-1].round > w.round {
		at--
	}
	a.largeLine = slices.Insert(a.largeLine, at, w)
}

func (a *Allowance) leave(w *waiter) {
	isLeaving := func(other *waiter) bool { return other == w }
	a.smallLine = slices.DeleteFunc(a.smallLine, isLeaving)
	a.largeLine = slices.DeleteFunc(a.largeLine, isLeaving)
}

// serve grants what it can from the front of a line, and returns the rest.
func (a *Allowance) serve(line []*waiter) []*waiter {
	for len(line) > 0 && a.hasRoom(line[0].share.Held(), line[0].bytes) {
		a.resize(line[0].share, line[0].bytes)
		close(line[0].granted)
		line[0] = nil
		line = line[1:]
	}
	return line
}

// isInTheWay reports whether a share holds bytes that another is waiting for.
func (a *Allowance) isInTheWay(held int64) bool {
	if len(a.smallLine) > 0 {
		return true
	}
	return len(a.largeLine) > 0 && (held > small || a.used+a.largeLine[0].bytes > a.total)
}

// serveAndUnlock ends every change, since each may have made room for those that wait.
func (a *Allowance) serveAndUnlock(freed bool) {
	a.smallLine = a.serve(a.smallLine)
	a.largeLine = a.serve(a.largeLine)
	notify := a.onFree
	a.mu.Unlock()
	if freed && notify != nil {
		notify()
	}
}
