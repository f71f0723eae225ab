package writelock

import (
	"container/list"
	"context"
	"sync"
)

// backgroundEvery gives every so many turns to a background caller, so that it cannot be starved.
const backgroundEvery = 8

// line hands out one process's turns.
type line struct {
	mu                     sync.Mutex
	free                   int
	foreground, background list.List // of channels, each closed to give its waiter the turn
	passedOver             int       // turns given to others since a waiting background caller had one
}

func (l *line) enter(ctx context.Context, background bool, waiting func()) error {
	l.mu.Lock()
	if l.free > 0 {
		l.free--
		l.mu.Unlock()
		return nil
	}
	own, granted := &l.foreground, make(chan struct{})
	if background {
		own = &l.background
	}
	place := own.PushBack(granted)
	l.mu.Unlock()

	waiting()
	select {
	case <-granted:
		return nil
	case <-ctx.Done():
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	select {
	case <-granted:
		l.passOn()
	default:
		own.Remove(place)
	}
	return ctx.Err()
}

func (l *line) leave() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.passOn()
}

// passOn gives a turn that has ended to the next caller. The caller holds the mutex.
func (l *line) passOn() {
	next := &l.foreground
	switch {
	case l.background.Len() == 0:
	case l.foreground.Len() == 0 || l.passedOver == backgroundEvery-1:
		next, l.passedOver = &l.background, 0
	default:
		l.passedOver++
	}
	if next.Len() == 0 {
		l.free++
		return
	}
	close(next.Remove(next.Front()).(chan struct{}))
}
