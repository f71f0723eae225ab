package app

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/runnel-dev/runnel/history"
	"github.com/runnel-dev/runnel/internal/backup"
	"github.com/runnel-dev/runnel/internal/config"
	"github.com/runnel-dev/runnel/internal/storage"
	"github.com/runnel-dev/runnel/internal/store"
	"github.com/runnel-dev/runnel/internal/store/localredis"
	"github.com/runnel-dev/runnel/queue"
)

func fileExists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// Restore puts a backup into the data folder, and returns how many of its runs had not ended. The data is marked as
// restored before it is put in place, so no worker can ever see it unmarked.
func (m *Maintenance) Restore(
	ctx context.Context, file string, replace bool,
) (_ backup.Restored, openRuns int64, err error) {
	defer m.redact(&err)
	prepare := func(ctx context.Context, staged string) (err error) {
		opts := m.opts
		opts.DataDir = staged
		if fileExists(config.HistoryFile(staged)) {
			if opts.History != "" {
				return fmt.Errorf("the backup has its own history, which is restored to %s; "+
					"leave out --history and RUNNEL_HISTORY, and move that file afterwards if you want it elsewhere",
					config.HistoryFile(m.opts.DataDir))
			}
			opts.History = opts.historyURL()
		}
		openRuns, err = m.mark(ctx, opts)
		return err
	}
	restored, err := backup.Restore(ctx, file, backup.RestoreOptions{
		DataDir: m.opts.DataDir, Replace: replace, Prepare: prepare, Logger: m.log,
	})
	return restored, openRuns, err
}

// MarkRestored is for a store that was put back by other means, or that has lost its Redis or its history. It returns
// how many runs have not ended.
func (m *Maintenance) MarkRestored(ctx context.Context) (openRuns int64, err error) {
	defer m.redact(&err)
	opts := m.opts
	if opts.Redis == "" {
		if err := backup.CheckInPlace(ctx, opts.DataDir, m.log); err != nil {
			return 0, err
		}
		opts.History = opts.historyURL()
	}
	return m.mark(ctx, opts)
}

// mark records a restore in a store, and pairs the store with opts.History if that is set.
func (m *Maintenance) mark(ctx context.Context, opts Options) (openRuns int64, err error) {
	a := &App{opts: opts, Logger: m.log}
	defer func() { err = errors.Join(err, a.closeParts(ctx)) }()
	q, err := m.openQueue(ctx, a)
	if err != nil {
		return 0, err
	}
	if opts.History == "" {
		return m.markWithoutHistory(ctx, q)
	}

	db, err := history.Open(ctx, history.Options{URL: opts.History, Logger: m.log})
	if err != nil {
		return 0, err
	}
	a.onClose(func(context.Context) error { return db.Close() })
	// The mark comes first, because it is the pairing that lets processes start.
	runs, err := q.MarkRestored(ctx)
	if err != nil {
		return 0, err
	}
	if err := m.warnOfLoss(ctx, q, db); err != nil {
		return 0, err
	}
	return runs.Open, storage.Adopt(ctx, q, db)
}

// warnOfLoss says so if Redis and the history have not belonged together. A wrong URL looks just like a loss.
func (m *Maintenance) warnOfLoss(ctx context.Context, q *queue.Queue, db *history.DB) error {
	id, isPaired, err := db.Identity(ctx)
	if err != nil {
		return err
	}
	earlierID, err := q.HistoryID(ctx)
	switch {
	case err != nil:
		return err
	case earlierID == "" && isPaired:
		m.log.Warn("this Redis does not hold the history's store, so Runnel goes on without the work that was in Redis",
			"remedy", "if that is not lost, check --config and that Redis has loaded its data, and run this again")
	case earlierID != "" && earlierID != id:
		m.log.Warn("the store had another history, so Runnel goes on without the work that had moved there",
			"remedy", "if that is not lost, run this again with its --history")
	}
	return nil
}

func (m *Maintenance) markWithoutHistory(ctx context.Context, q *queue.Queue) (openRuns int64, _ error) {
	historyID, err := q.HistoryID(ctx)
	if err != nil {
		return 0, err
	}
	if historyID != "" {
		return 0, errors.New("the store has moved runs to a history; restore that too, and name it with --history")
	}
	runs, err := q.MarkRestored(ctx)
	// Success would have the operator start workers on the real store, which is not marked.
	if err == nil && m.opts.Redis != "" && runs.Open+runs.Ended == 0 {
		return 0, errors.New("this Redis has no runs; check that it has loaded the snapshot, " +
			"and give this command the --config that serve has, for its store.prefix")
	}
	return runs.Open, err
}

// openQueue opens a queue that expires nothing. Unlike a service, it does not wait for a Redis that is not up.
func (m *Maintenance) openQueue(ctx context.Context, a *App) (*queue.Queue, error) {
	opts, err := a.prepareStore(ctx, m.cfg)
	if err != nil {
		return nil, err
	}
	if a.ownStore != nil {
		if err := m.checkPrivatePrefix(ctx, a.ownStore); err != nil {
			return nil, err
		}
	}
	s, err := store.Open(ctx, opts)
	if err != nil {
		return nil, err
	}
	a.onClose(func(context.Context) error { return s.Close() })
	return queue.New(s, queue.Options{}), nil
}

func (m *Maintenance) checkPrivatePrefix(ctx context.Context, server *localredis.Server) error {
	client := server.Client()
	defer client.Close()
	return m.checkPrefix(ctx, client)
}
