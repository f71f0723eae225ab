package app

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/runnel-dev/runnel/history"
	"github.com/runnel-dev/runnel/internal/base/lograte"
	"github.com/runnel-dev/runnel/internal/base/sleep"
	"github.com/runnel-dev/runnel/internal/config"
	"github.com/runnel-dev/runnel/internal/storage"
	"github.com/runnel-dev/runnel/internal/store"
)

// historyURL returns where the history is, or "" if there is none.
func (o Options) historyURL() string {
	if o.History == "" && o.Redis == "" {
		return "sqlite:" + config.HistoryFile(o.DataDir)
	}
	return o.History
}

// openHistory returns once the queue is joined with its history, if it has one. It waits for a database that is
// not ready, because until that answers, nothing says whether the two belong together.
func (a *App) openHistory(ctx context.Context) error {
	var reports lograte.Limiter
	for pause := minStorePause; ; pause = min(2*pause, maxStorePause) {
		err := a.tryHistory(ctx)
		if !history.NotReady(err) && !store.NotReady(err) {
			return err
		}
		if reports.Allow(err) {
			a.Logger.Warn("waiting for the history", "error", err)
		}
		if err := sleep.For(ctx, pause); err != nil {
			return err
		}
	}
}

func (a *App) tryHistory(ctx context.Context) error {
	if url := a.opts.historyURL(); url != "" && a.history == nil {
		db, err := history.Open(ctx, history.Options{URL: url, Logger: a.Logger})
		if err != nil {
			return err
		}
		a.history = db
		a.onClose(func(context.Context) error { return db.Close() })
	}
	err := storage.Pair(ctx, a.queue, a.history)
	if errors.Is(err, storage.ErrOtherStore) || errors.Is(err, storage.ErrOtherHistory) {
		return fmt.Errorf("%w. If one of the two is lost for good, `runnel restore --help` says how to go on", err)
	}
	if err != nil {
		return err
	}
	a.storage = storage.New(a.queue, a.history)
	if a.history != nil {
		a.store.SetRemedy("ended runs leave it only while a worker can write to the history, so check that " +
			"the history is up; otherwise raise store.max_memory or Redis's maxmemory")
	}
	return nil
}

// startMover has a worker move what has ended to the history, if there is one.
func (a *App) startMover() {
	if a.history == nil || a.opts.Role == API {
		return
	}
	a.mover = a.storage.StartMover(storage.MoverOptions{
		MoveAfter: func() time.Duration { return a.config.Load().Store.MoveAfter },
		Fullness:  a.store.Fullness,
		Logger:    a.Logger,
	})
	a.onClose(func(context.Context) error {
		a.mover.Stop()
		return nil
	})
}

// historyProblem returns why the history cannot be read, or why this worker could not write to it, or nil.
func (a *App) historyProblem(ctx context.Context) error {
	if _, _, err := a.history.Identity(ctx); err != nil {
		return err
	}
	if a.mover != nil {
		return a.mover.Problem()
	}
	return nil
}
