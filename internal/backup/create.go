package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/gofrs/flock"
	"github.com/redis/go-redis/v9"

	"github.com/runnel-dev/runnel/internal/store/localredis"
)

// A backup is written in a folder of its own beside its destination, so that a rename can put it in place.
const (
	draftPattern  = ".runnel-backup-*"
	draftLockName = "lock"
	draftName     = "archive"
)

// CreateOptions say what to back up.
type CreateOptions struct {
	DataDir string
	// CopyHistory writes a consistent copy of the history to a new file, or does nothing if there is none to copy.
	// The client is for finding out which history the store belongs to.
	CopyHistory func(ctx context.Context, client *redis.Client, path string) error
	Replace     bool // an existing file may be replaced
	Version     string
	Logger      *slog.Logger
}

// Create backs a private store up, whether or not it is running. The file appears whole or not at all.
func Create(ctx context.Context, file string, opts CreateOptions) (Manifest, error) {
	if err := checkDestination(file, opts.Replace); err != nil {
		return Manifest{}, err
	}
	if !exists(opts.DataDir) {
		return Manifest{}, noStoreError(opts.DataDir)
	}
	if err := checkOwner(opts.DataDir); err != nil {
		return Manifest{}, err
	}
	release, err := Hold(ctx, opts.DataDir, opts.Logger)
	if err != nil {
		return Manifest{}, err
	}
	defer release()
	if !localredis.HasData(opts.DataDir) {
		return Manifest{}, noStoreError(opts.DataDir)
	}

	dir, remove, err := makeDraftDir(filepath.Dir(file))
	if err != nil {
		return Manifest{}, fmt.Errorf("write %s: %w", file, err)
	}
	defer remove()
	manifest, err := writeDraft(ctx, dir, opts)
	if err != nil {
		return Manifest{}, err
	}
	return manifest, move(filepath.Join(dir, draftName), file)
}

func checkDestination(file string, replace bool) error {
	info, err := os.Stat(file)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case !info.Mode().IsRegular():
		return fmt.Errorf("%s is not a regular file; name a file for the backup", file)
	case !replace:
		return fmt.Errorf("%s exists; choose another name, or add --replace", file)
	default:
		return nil
	}
}

// makeDraftDir makes a folder for one backup's unfinished files. It first removes those of backups that were killed.
func makeDraftDir(parent string) (dir string, remove func(), err error) {
	others, _ := fs.Glob(os.DirFS(parent), draftPattern) // the pattern is valid
	for _, name := range others {
		removeIfAbandoned(filepath.Join(parent, name))
	}
	dir, err = os.MkdirTemp(parent, draftPattern)
	if err != nil {
		return "", nil, err
	}
	lock := flock.New(filepath.Join(dir, draftLockName))
	_ = lock.Lock() // on a file system without locks, no other backup can take it either
	return dir, func() {
		_ = lock.Close()
		_ = os.RemoveAll(dir) // the next backup tries again
	}, nil
}

// removeIfAbandoned relies on the draft being made only once its folder's lock is held.
func removeIfAbandoned(dir string) {
	if !exists(filepath.Join(dir, draftName)) {
		return
	}
	lock := flock.New(filepath.Join(dir, draftLockName))
	defer lock.Close()
	if isFree, _ := lock.TryLock(); isFree {
		_ = os.RemoveAll(dir) // the next backup tries again
	}
}

func writeDraft(ctx context.Context, dir string, opts CreateOptions) (Manifest, error) {
	draft, err := createPrivate(filepath.Join(dir, draftName))
	if err != nil {
		return Manifest{}, err
	}
	defer draft.Close()
	archive := newArchiveWriter(draft, opts.Version)

	history := filepath.Join(dir, HistoryName)
	redisOpts := localredis.Options{Logger: opts.Logger}
	err = localredis.Visit(ctx, opts.DataDir, redisOpts, func(client *redis.Client) error {
		// Redis comes first. Runs move only from Redis to history, so one that moves in between is in both copies.
		// In the other order it would be in neither.
		snapshot := func(w io.Writer) error { return localredis.Snapshot(ctx, client, w) }
		if err := archive.add(localredis.SnapshotPath, snapshot); err != nil {
			return err
		}
		return opts.CopyHistory(ctx, client, history)
	})
	if err != nil {
		return Manifest{}, err
	}
	if exists(history) {
		if err := archive.addFile(ctx, HistoryName, history); err != nil {
			return Manifest{}, err
		}
	}
	if err := addSignIns(ctx, archive, filepath.Join(opts.DataDir, signInsName)); err != nil {
		return Manifest{}, err
	}

	manifest, err := archive.close()
	return manifest, errors.Join(err, draft.Sync())
}

// addSignIns adds the sign-ins, which are encrypted. Their key is not in the data folder, and stays out of the backup.
func addSignIns(ctx context.Context, archive *archiveWriter, dir string) error {
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for _, entry := range entries {
		// A sign-in that is being written has a name with a dot in front.
		if !entry.Type().IsRegular() || strings.HasPrefix(entry.Name(), ".") {
			continue
		}
		err := archive.addFile(ctx, path.Join(signInsName, entry.Name()), filepath.Join(dir, entry.Name()))
		if err != nil && !errors.Is(err, fs.ErrNotExist) { // someone has just signed out
			return err
		}
	}
	return nil
}
