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
		return markWithoutHistory(ctx, q)
	}

	db, err := history.Open(ctx, history.Options{URL: opts.History, Logger: m.log})
	if err != nil {
		return 0, err
	}
	a.onClose(func(context.Context) error { return db.Close() })
	// The mark comes first, because it is the pairing that lets processes start.
	openRuns, err = q.MarkRestored(ctx)
	if err != nil {
		return 0, err
	}
	return openRuns, storage.Adopt(ctx, q, db)
}

func markWithoutHistory(ctx context.Context, q *queue.Queue) (openRuns int64, _ error) {
	historyID, err := q.HistoryID(ctx)
	if err != nil {
		return 0, err
	}
	if historyID != "" {
		return 0, errors.New("the store has moved runs to a history; restore that too, and name it with --history")
	}
	return q.MarkRestored(ctx)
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
