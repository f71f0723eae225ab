// Package storage joins the queue and the history into one store, in which callers cannot tell where a run is.
//
// Redis is the authority on whatever it has, so a read asks the queue first and history second. Things are
// dropped from Redis only once history has them, so a read in that order misses nothing. Only what Redis has can
// be changed: a session that gets another run, or a failed run that is retried, is first recalled from history.
// queue/part.go says how the two stay in agreement.
//
// The [Mover] does the moving. While history is down, a call that needs it fails with [history.ErrUnavailable],
// and never with [queue.ErrNotFound].
package storage

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/runnel-dev/runnel/history"
	"github.com/runnel-dev/runnel/internal/base/sleep"
	"github.com/runnel-dev/runnel/queue"
)

// Storage has the queue's methods. It replaces those that may need history. It is safe for concurrent use.
type Storage struct {
	*queue.Queue
	history *history.DB // nil if the store has none

	recallingBatch      sync.Mutex
	areSessionsLabelled atomic.Bool // see labelOldSessions
	payloadReads        *readLine
}

// New returns the storage of a queue and its history, which may be nil. Call [Pair] first.
func New(q *queue.Queue, db *history.DB) *Storage {
	return &Storage{Queue: q, history: db, payloadReads: newReadLine()}
}

// errHistoryAdded is for a process that was already running when another gave the store a history.
var errHistoryAdded = &history.Problem{
	Cause: "the store has been given a history since this process started; restart it with the same --history",
}

// hasHistory reports whether there is a history to look in. It fails if only this process lacks it.
func (s *Storage) hasHistory(ctx context.Context) (bool, error) {
	if s.history != nil {
		return true, nil
	}
	id, err := s.HistoryID(ctx)
	if id != "" {
		return false, errHistoryAdded
	}
	return false, err
}

// orFromHistory returns the error of a call to the queue, unless that lacks what was wanted. Then it tries fallback.
func (s *Storage) orFromHistory(ctx context.Context, queueErr error, fallback func() error) error {
	if !errors.Is(queueErr, queue.ErrNotFound) && !errors.Is(queueErr, queue.ErrMoved) {
		return queueErr
	}
	ok, err := s.hasHistory(ctx)
	if err != nil {
		return err
	}
	if !ok {
		return queueErr
	}
	err = fallback()
	if errors.Is(err, history.ErrNotFound) {
		return queue.ErrNotFound
	}
	return err
}

// ask runs work, which looks in history and then acts on a partition by what it has found. If that has become
// out of date meanwhile, work fails with [queue.ErrMoved] and is run again.
func (s *Storage) ask(ctx context.Context, part queue.Part, work func(queue.Asked) error) error {
	// The first try does not wait for the pending deletions, which can be large and are seldom of the same thing.
	_, asked, err := part.SettleDeletions(ctx, nil)
	for pause := time.Duration(0); err == nil; pause = min(2*pause+time.Millisecond, time.Second) {
		err = work(asked)
		if !errors.Is(err, queue.ErrMoved) {
			return err
		}
		// As a rule one more try is enough. It takes many while a large batch is being deleted.
		if err := sleep.For(ctx, pause); err != nil {
			return err
		}
		asked, err = s.applyDeletions(ctx, part)
	}
	return err
}

// applyAllDeletions is applyDeletions for every partition.
func (s *Storage) applyAllDeletions(ctx context.Context) error {
	for _, part := range s.Parts() {
		if _, err := s.applyDeletions(ctx, part); err != nil {
			return err
		}
	}
	return nil
}

// applyDeletions has history delete what has been deleted in a partition, until nothing of that is left.
func (s *Storage) applyDeletions(ctx context.Context, part queue.Part) (queue.Asked, error) {
	var done []queue.Deletion
	for {
		pending, asked, err := part.SettleDeletions(ctx, done)
		if err != nil || len(pending) == 0 {
			return asked, err
		}
		if err := s.history.Delete(ctx, historyDeletions(pending)); err != nil {
			return asked, err
		}
		done = pending
	}
}
