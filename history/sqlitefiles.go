package history

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/google/renameio/v2"
)

const (
	// pagesPerShrink is how many free pages one transaction gives back.
	pagesPerShrink = 2048
	// shrinkTime is how long one Tidy gives pages back. The next goes on.
	shrinkTime = 10 * time.Second
)

func (s *sqlite) freeBytes() (uint64, error) {
	var disk syscall.Statfs_t
	err := syscall.Statfs(filepath.Dir(s.path), &disk)
	return disk.Bavail * uint64(disk.Bsize), os.NewSyscallError("statfs", err)
}

// reclaim relies on secure_delete and gapCleaner, which overwrite content. The overwritten pages are in the WAL at
// first, behind their earlier states, so the WAL must be copied to the file and emptied.
func (s *sqlite) reclaim(ctx context.Context, db *DB) error {
	// While a reader keeps the WAL from being emptied, shrinking would only add to it.
	err := s.emptyWAL(ctx, db)
	if err != nil {
		return err
	}
	shrunk := false
	for deadline := time.Now().Add(shrinkTime); time.Now().Before(deadline); shrunk = true {
		var canShrink bool
		err = db.queryRow(ctx, `SELECT freelist_count > 0 AND auto_vacuum <> 0
			FROM pragma_freelist_count, pragma_auto_vacuum`, nil, &canShrink)
		if err != nil {
			return err
		}
		if !canShrink {
			break
		}
		err = db.write(ctx, func(tx *transaction) error {
			return tx.exec(fmt.Sprintf(`PRAGMA incremental_vacuum(%d)`, pagesPerShrink))
		})
		if err != nil {
			return err
		}
	}
	if !shrunk {
		return nil
	}
	return s.emptyWAL(ctx, db)
}

func (s *sqlite) emptyWAL(ctx context.Context, db *DB) error {
	release, err := db.takeWriter(ctx)
	if err != nil {
		return err
	}
	defer release()
	// The gaps must be cleared while the WAL still tells where they are. On a full disk that fails, but the suspects
	// are remembered, and emptying the WAL makes room.
	cleaning := db.transact(ctx, nothing)
	if NotReady(cleaning) {
		return cleaning
	}
	// No process can write while this waits for readers. So it outwaits Runnel's reads, but not a backup or an analyst.
	pool, err := sqlitePool(s.path, forWriting, min(s.limits.read, s.limits.lock), "synchronous(FULL)")
	if err != nil {
		return db.explain(ctx, err)
	}
	defer pool.Close()
	bounded, cancel := context.WithTimeout(ctx, s.limits.write)
	defer cancel()
	var busy bool
	var pages, copied int64
	err = pool.QueryRowContext(bounded, `PRAGMA wal_checkpoint(TRUNCATE)`).Scan(&busy, &pages, &copied)
	if err == nil && busy {
		return db.problem(locked, errors.New("a backup or an open transaction keeps deleted content in its files"))
	}
	return cmp.Or(db.explain(ctx, overdue(bounded, err)), cleaning)
}

// Backup writes a consistent copy of a SQLite history to a new file, while others go on writing. The file appears
// only when it is complete. It takes as long as the history's size needs, so only ctx bounds it.
func (db *DB) Backup(ctx context.Context, path string) error {
	s, ok := db.dialect.(*sqlite)
	if !ok {
		return errors.New("a history in Postgres is backed up with Postgres's own tools, such as pg_dump")
	}
	existing, err := os.Stat(path)
	if err == nil && existing.Size() > 0 {
		return fmt.Errorf("cannot back up the history to %s, which exists", path)
	}
	path, err = filepath.Abs(path)
	if err != nil {
		return err
	}
	file, err := renameio.NewPendingFile(path,
		renameio.WithTempDir(filepath.Dir(path)), renameio.WithPermissions(0o600))
	if err != nil {
		return fmt.Errorf("cannot back up the history: %w", err)
	}
	defer func() { _ = file.Cleanup() }()

	// Without secure_delete, the copy would have some rows twice, and after a restore the spare ones would outlive
	// their deletion.
	pool, err := sqlitePool(s.path, forReading, s.limits.lock, "secure_delete(1)")
	if err != nil {
		return db.explain(ctx, err)
	}
	defer pool.Close()
	_, err = pool.ExecContext(ctx, `VACUUM INTO $1`, file.Name())
	if s.diagnose(err) == diskFull { // the copy is all that is written
		return fmt.Errorf("the backup's disk has no room for a copy of the history: write %s: %w", path, err)
	}
	if err != nil {
		return db.explain(ctx, fmt.Errorf("copying it to %s: %w", path, err))
	}
	err = s.checkCopy(ctx, db, file.Name())
	if err != nil {
		return db.explain(ctx, err)
	}
	return file.CloseAtomicallyReplace()
}

// checkCopy keeps a damaged history from passing for a good backup. VACUUM copies an index without comparing it
// with its table.
func (s *sqlite) checkCopy(ctx context.Context, db *DB, path string) error {
	pool, err := sqlitePool(path, forWriting, s.limits.lock, "query_only(1)")
	if err != nil {
		return err
	}
	defer pool.Close()
	var verdict string
	err = pool.QueryRowContext(ctx, `PRAGMA integrity_check(1)`).Scan(&verdict)
	if err == nil && verdict != "ok" {
		return db.problem(damaged, errors.New(verdict))
	}
	return err
}
