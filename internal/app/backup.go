package app

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/runnel-dev/runnel/history"
	"github.com/runnel-dev/runnel/internal/backup"
	"github.com/runnel-dev/runnel/internal/base/secret"
	"github.com/runnel-dev/runnel/internal/config"
	"github.com/runnel-dev/runnel/internal/storage"
	"github.com/runnel-dev/runnel/internal/store"
)

// Maintenance backs up and restores the store that a service with the same configuration and options would use.
// Of the options, it heeds those that name the store, Version and Logs. Its errors hold no secret.
type Maintenance struct {
	cfg      *config.Config
	opts     Options
	redactor *secret.Redactor
	log      *slog.Logger
}

// NewMaintenance opens nothing yet. opts.Logs is required.
func NewMaintenance(cfg *config.Config, opts Options) *Maintenance {
	redactor := secret.New(slices.Concat(cfg.Secrets(), urlSecrets(opts.Redis), urlSecrets(opts.History))...)
	return &Maintenance{cfg: cfg, opts: opts, redactor: redactor, log: slog.New(redactor.Handler(opts.Logs))}
}

// redact must be deferred.
func (m *Maintenance) redact(err *error) {
	if *err != nil {
		*err = errors.New(m.redactor.String((*err).Error()))
	}
}

// Backup writes a private store to a file. replace allows that file to exist.
func (m *Maintenance) Backup(ctx context.Context, file string, replace bool) (_ backup.Manifest, err error) {
	defer m.redact(&err)
	return backup.Create(ctx, file, backup.CreateOptions{
		DataDir:     m.opts.DataDir,
		CopyHistory: m.copyHistory,
		Replace:     replace,
		Version:     m.opts.Version,
		Logger:      m.log,
	})
}

// copyHistory copies the store's SQLite history. It fails rather than let a backup pass for whole without it.
func (m *Maintenance) copyHistory(ctx context.Context, client *redis.Client, path string) error {
	if err := m.checkPrefix(ctx, client); err != nil {
		return err
	}
	wanted, err := store.HistoryID(ctx, client, m.cfg.Store.Prefix)
	if err != nil {
		return err
	}
	url := m.opts.historyURL()
	file, isSQLite := strings.CutPrefix(url, "sqlite:")
	if !isSQLite {
		m.log.Warn("the backup does not hold a history in Postgres; dump that now, with pg_dump")
		return nil
	}
	errOther := fmt.Errorf("the store's history is not at %s; give this command the --history that serve has", url)
	if !fileExists(file) {
		if wanted == "" { // the store is from before there were histories
			return nil
		}
		return errOther
	}
	db, err := history.Open(ctx, history.Options{URL: url, Logger: m.log, AsItIs: true})
	if err != nil {
		return err
	}
	defer db.Close()
	id, isPaired, err := db.Identity(ctx)
	switch {
	case err != nil:
		return err
	case wanted == "" && isPaired:
		return m.opts.explainPairing(storage.ErrOtherStore)
	case wanted == "":
		return nil
	case wanted != id:
		return errOther
	default:
		return db.Backup(ctx, path)
	}
}

// checkPrefix fails if a private Redis has data, but no store under the configured prefix. Looking there would find
// no history to copy and no run to guard.
func (m *Maintenance) checkPrefix(ctx context.Context, client *redis.Client) error {
	found, err := store.Exists(ctx, client, m.cfg.Store.Prefix)
	if err != nil || found {
		return err
	}
	keys, err := client.DBSize(ctx).Result()
	if err != nil || keys == 0 {
		return err
	}
	return fmt.Errorf("the store's prefix is not %q; give this command the --config that serve has", m.cfg.Store.Prefix)
}
