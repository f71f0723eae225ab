package backup

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"

	"github.com/runnel-dev/runnel/internal/store/localredis"
)

// A restore replaces several things in a data folder, which may be a mount point and so cannot be renamed itself.
// It goes through these states, and the folder alone shows which one it is in:
//
//	restore-staged/          the new data is being built; the old data is untouched
//	restore-committed/old/   the old data is being moved into old/, which then becomes replaced-TIME/
//	restore-committed/       the new data is being moved into place
const (
	stagedName    = "restore-staged"
	committedName = "restore-committed"
	oldName       = "old"

	holdName = "backup.lock"
	holdPoll = 20 * time.Millisecond
)

// storeNames are the parts of a data folder that belong together. SQLite would apply an old log to a new database.
var storeNames = []string{
	localredis.DirName, HistoryName, HistoryName + "-wal", HistoryName + "-shm", HistoryName + "-journal",
}

// ErrCannotHold says that a data folder's lock cannot be made, as on a full disk.
var ErrCannotHold = errors.New("cannot lock the data folder")

// Hold keeps other backups, restores and starts out of a data folder until release is called, and waits for those that
// are under way. It makes the folder if need be, and discards or finishes a restore that was killed.
//
// A Runnel that starts must hold the folder until its Redis is running, and must open nothing in it before.
func Hold(ctx context.Context, dataDir string, log *slog.Logger) (release func(), err error) {
	lock, err := lockFolder(ctx, dataDir, log)
	if err != nil && ctx.Err() == nil && !exists(filepath.Join(dataDir, committedName)) {
		return nil, fmt.Errorf("%w: %w", ErrCannotHold, err)
	}
	if err != nil {
		return nil, err
	}
	release = func() { _ = lock.Close() }
	if err := settle(ctx, dataDir, log); err != nil {
		release()
		return nil, fmt.Errorf("deal with an interrupted restore in %s: %w", dataDir, err)
	}
	return release, nil
}

func lockFolder(ctx context.Context, dataDir string, log *slog.Logger) (*flock.Flock, error) {
	if err := os.MkdirAll(dataDir, 0o700); err != nil {
		return nil, err
	}
	lock := flock.New(filepath.Join(dataDir, holdName))
	locked, err := lock.TryLock()
	if err == nil && !locked {
		log.Info("waiting for a backup, a restore or a start in the same data folder")
		_, err = lock.TryLockContext(ctx, holdPoll)
	}
	return lock, err
}

// settle leaves no trace of a restore that was killed.
func settle(ctx context.Context, dataDir string, log *slog.Logger) error {
	staged := filepath.Join(dataDir, stagedName)
	if exists(staged) {
		// The restore's own Redis outlives it by a moment.
		if err := localredis.CheckStopped(ctx, staged); err != nil {
			return err
		}
		log.Warn("an interrupted restore had changed nothing yet, and is discarded")
		return os.RemoveAll(staged)
	}
	if !exists(filepath.Join(dataDir, committedName)) {
		return nil
	}
	replaced, err := finish(dataDir)
	if err == nil {
		log.Warn("an interrupted restore has been finished", "earlier_data", replaced)
	}
	return err
}

func hasData(dataDir string) bool {
	return localredis.HasData(dataDir) || exists(filepath.Join(dataDir, HistoryName))
}

// commit decides that the staged data replaces the old.
func commit(dataDir string) error {
	staged := filepath.Join(dataDir, stagedName)
	if err := os.Mkdir(filepath.Join(staged, oldName), 0o700); err != nil {
		return err
	}
	if err := syncDir(staged); err != nil {
		return err
	}
	return move(staged, filepath.Join(dataDir, committedName))
}

// finish carries a committed restore through, from wherever it has got to. It returns where it has put the old data.
func finish(dataDir string) (replaced string, err error) {
	committed := filepath.Join(dataDir, committedName)
	old := filepath.Join(committed, oldName)
	if exists(old) {
		if err := moveEach(dataDir, old, storeNames...); err != nil {
			return "", err
		}
		replaced, err = setAside(old, dataDir)
		if err != nil {
			return "", err
		}
	}
	if err := moveEach(committed, dataDir, storeNames...); err != nil {
		return "", err
	}
	if !exists(filepath.Join(dataDir, signInsName)) {
		if err := moveEach(committed, dataDir, signInsName); err != nil {
			return "", err
		}
	}
	return replaced, os.RemoveAll(committed)
}

// moveEach moves those of the names that exist from one folder to another.
func moveEach(from, to string, names ...string) error {
	for _, name := range names {
		if !exists(filepath.Join(from, name)) {
			continue
		}
		if err := move(filepath.Join(from, name), filepath.Join(to, name)); err != nil {
			return err
		}
	}
	return nil
}

// setAside gives the old data its final name, or removes the folder if it has no data.
func setAside(old, dataDir string) (replaced string, _ error) {
	if !hasData(old) {
		return "", errors.Join(os.RemoveAll(old), syncDir(filepath.Dir(old)))
	}
	replaced = filepath.Join(dataDir, "replaced-"+time.Now().UTC().Format("20060102-150405.000"))
	return replaced, move(old, replaced)
}
