package storage

import (
	"context"
	"errors"

	"github.com/runnel-dev/runnel/history"
	"github.com/runnel-dev/runnel/queue"
)

// The reasons for which [Pair] refuses.
var (
	ErrNeedsHistory = errors.New("the store has moved runs to a history, so every process needs it; " +
		"start this one with the same --history as the others")
	ErrOtherHistory = errors.New("the store belongs to another history than this one; " +
		"start this process with the same --history as before, or restore that database")
	ErrOtherStore = errors.New("the history belongs to another store than this one; " +
		"give each store a database of its own")
)

// Pair checks that a store and a history belong together, and makes them do so if neither belongs to another.
// db is nil for a process without a history.
func Pair(ctx context.Context, q *queue.Queue, db *history.DB) error {
	var id string
	var historyIsPaired bool
	var err error
	if db != nil {
		// History is marked after the store, and is read before it. So processes that start together agree.
		id, historyIsPaired, err = db.Identity(ctx)
		if err != nil {
			return err
		}
	}
	standing, err := q.HistoryID(ctx)
	switch {
	case err != nil:
		return err
	case db == nil && standing != "":
		return ErrNeedsHistory
	case db == nil:
		return nil
	case standing == "" && historyIsPaired:
		return ErrOtherStore
	}
	standing, err = q.PairHistory(ctx, id)
	switch {
	case err != nil:
		return err
	case standing != id:
		return ErrOtherHistory
	case historyIsPaired:
		return nil
	}
	return db.MarkPaired(ctx)
}

// Adopt pairs a store and a history, whatever either belonged to. It is for a store that has been lost or
// restored, whose history may therefore hold sessions and request IDs that it has never had.
func Adopt(ctx context.Context, q *queue.Queue, db *history.DB) error {
	id, _, err := db.Identity(ctx)
	if err != nil {
		return err
	}
	if err := q.AdoptHistory(ctx, id); err != nil {
		return err
	}
	return db.MarkPaired(ctx)
}
