package storage

import (
	"context"
	"errors"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/runnel-dev/runnel/history"
)

// largeReadsAtOnce leaves history connections for other reads when hundreds of items start together. Otherwise all
// would wait in one line for a connection, and time out as if history were down.
const largeReadsAtOnce = 2

// readLine lets large reads of the history take turns. When one finds the history down, those behind it get the same
// error, so that an outage does not cost each of them a timeout of its own.
type readLine struct {
	turns        *semaphore.Weighted
	latestOutage atomic.Pointer[history.Problem]
}

func newReadLine() *readLine { return &readLine{turns: semaphore.NewWeighted(largeReadsAtOnce)} }

func (l *readLine) do(ctx context.Context, read func() error) error {
	earlier := l.latestOutage.Load()
	if err := l.turns.Acquire(ctx, 1); err != nil {
		return err
	}
	defer l.turns.Release(1)
	if outage := l.latestOutage.Load(); outage != earlier {
		return outage
	}
	err := read()
	if outage, isDown := errors.AsType[*history.Problem](err); isDown {
		l.latestOutage.Store(outage)
	}
	return err
}
