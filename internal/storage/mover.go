package storage

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/runnel-dev/runnel/internal/base/lograte"
	"github.com/runnel-dev/runnel/internal/base/sleep"
	"github.com/runnel-dev/runnel/internal/base/wake"
	"github.com/runnel-dev/runnel/queue"
)

const (
	// passPause is the pause between two looks for something to move.
	passPause = time.Second
	// Once Redis is hurryAt full, runs move hurriedIdle after their end, with only hurriedPause between passes.
	hurryAt      = 0.25
	hurriedIdle  = time.Second
	hurriedPause = 100 * time.Millisecond
)

// MoverOptions are a mover's parts. All are required.
type MoverOptions struct {
	// MoveAfter returns how long something stays in Redis once it has ended. Most reads of a run come in that time,
	// and a burst of runs is over before it has to share the CPU with their moving.
	MoveAfter func() time.Duration
	// Fullness returns what share of its memory Redis uses.
	Fullness func() float64
	Logger   *slog.Logger
}

// Mover is the part of a worker that moves what has ended to history, and looks after history.
type Mover struct {
	storage *Storage
	opts    MoverOptions
	stop    context.CancelFunc
	running sync.WaitGroup

	deletionsDue wake.Chan
	problem      atomic.Pointer[error] // why the last pass failed
}

// chore is something that a mover does again and again, besides moving.
type chore struct {
	name  string // completes "history: … failed"
	pause time.Duration
	do    func(context.Context) error
}

func (s *Storage) chores() []chore {
	return []chore{
		{"deleting expired runs", 2 * time.Second, s.Expire},
		{"deleting expired runs whose session or batch is lost", time.Hour, s.ExpireOrphans},
		{"deleting the attachments of lost batches", time.Hour, s.DeleteOrphanedPayloads},
		{"moving usage", time.Minute, s.MoveUsage},
		{"tidying", time.Minute, s.history.Tidy},
	}
}

// StartMover starts moving. The storage must have a history. Call Stop when done.
func (s *Storage) StartMover(opts MoverOptions) *Mover {
	ctx, stop := context.WithCancel(context.Background())
	m := &Mover{storage: s, opts: opts, stop: stop, deletionsDue: wake.New()}
	m.running.Go(func() { m.keepMoving(ctx) })
	m.running.Go(func() { m.keepDeleting(ctx) })
	for _, c := range s.chores() {
		m.running.Go(func() { m.repeat(ctx, c) })
	}
	return m
}

// Stop returns once the mover has stopped. A move that is cut short is made again later.
func (m *Mover) Stop() {
	m.stop()
	m.running.Wait()
}

// Problem returns why runs cannot be moved just now, or nil.
func (m *Mover) Problem() error {
	if problem := m.problem.Load(); problem != nil {
		return *problem
	}
	return nil
}

func (m *Mover) keepMoving(ctx context.Context) {
	var reports lograte.Limiter
	hasFailed := false // since runs last moved
	for {
		moveAfter := m.opts.MoveAfter()
		pause := min(passPause, max(moveAfter, hurriedPause))
		idle := sync.OnceValue(func() time.Duration {
			if m.opts.Fullness() < hurryAt {
				return moveAfter
			}
			pause = hurriedPause
			return min(moveAfter, hurriedIdle)
		})
		moved, err := m.storage.moveAll(ctx, idle, m.deletionsDue)
		switch {
		case ctx.Err() != nil:
			return
		case errors.Is(err, queue.ErrUnavailable): // the queue reports that
		case err != nil:
			m.problem.Store(&err)
			hasFailed = true
			pause = passPause
			if reports.Allow(err) {
				m.opts.Logger.Error("ended runs cannot be moved to history; Redis keeps them meanwhile", "error", err)
			}
		default:
			m.problem.Store(nil)
			if hasFailed && moved > 0 {
				hasFailed = false
				m.opts.Logger.Info("ended runs are moving to history again")
			}
		}
		if sleep.For(ctx, pause) != nil {
			return
		}
	}
}

// keepDeleting has a goroutine of its own, so that runs go on moving while a large batch is being deleted.
func (m *Mover) keepDeleting(ctx context.Context) {
	var reports lograte.Limiter
	for {
		select {
		case <-m.deletionsDue:
			m.report(ctx, &reports, "deleting", m.storage.applyAllDeletions(ctx))
		case <-ctx.Done():
			return
		}
	}
}

func (m *Mover) report(ctx context.Context, reports *lograte.Limiter, work string, err error) {
	if err != nil && ctx.Err() == nil && !errors.Is(err, queue.ErrUnavailable) && reports.Allow(err) {
		m.opts.Logger.Warn("history: "+work+" failed", "error", err)
	}
}

func (m *Mover) repeat(ctx context.Context, c chore) {
	var reports lograte.Limiter
	for {
		m.report(ctx, &reports, c.name, c.do(ctx))
		if sleep.For(ctx, c.pause) != nil {
			return
		}
	}
}
