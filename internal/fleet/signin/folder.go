package signin

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
	"github.com/google/renameio/v2"

	"github.com/runnel-dev/runnel/internal/base/sleep"
)

const (
	lockInterval  = 10 * time.Millisecond
	watchInterval = 250 * time.Millisecond
)

// Folder is [Records] on disk, with a file for each. It is made at the first sign-in.
type Folder string

// FolderIn returns the folder of sign-ins in a data folder.
func FolderIn(dataDir string) Folder { return Folder(filepath.Join(dataDir, "sign-ins")) }

// SignIn implements [Records].
func (f Folder) SignIn(_ context.Context, name string) ([]byte, error) {
	sealed, err := os.ReadFile(filepath.Join(string(f), name))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return sealed, err
}

// SwapSignIn implements [Records].
func (f Folder) SwapSignIn(ctx context.Context, name string, old, next []byte) (bool, error) {
	if err := f.create(); err != nil {
		return false, err
	}
	lock := flock.New(string(f), flock.SetFlag(os.O_RDONLY))
	if _, err := lock.TryLockContext(ctx, lockInterval); err != nil {
		return false, err
	}
	defer lock.Close()

	stored, err := f.SignIn(ctx, name)
	if err != nil || !bytes.Equal(stored, old) {
		return false, err
	}
	path := filepath.Join(string(f), name)
	if len(next) == 0 {
		err = os.Remove(path)
	} else {
		err = renameio.WriteFile(path, next, 0o600, renameio.WithTempDir(string(f)))
	}
	if err != nil {
		return false, err
	}
	return true, f.sync()
}

// create makes the folder, and hides it from git because it lies among the user's sources.
func (f Folder) create() error {
	ignore := filepath.Join(string(f), ".gitignore")
	if _, err := os.Stat(ignore); err == nil {
		return nil
	}
	if err := os.MkdirAll(string(f), 0o700); err != nil {
		return err
	}
	return os.WriteFile(ignore, []byte("*\n"), 0o600)
}

// sync keeps a loss of power from bringing back a refresh token that has been used.
func (f Folder) sync() error {
	dir, err := os.Open(string(f))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// Watch calls changed soon after any process has written a record, until ctx ends.
func (f Folder) Watch(ctx context.Context, changed func()) {
	var seen time.Time
	for sleep.For(ctx, watchInterval) == nil {
		if info, err := os.Stat(string(f)); err == nil && !info.ModTime().Equal(seen) {
			seen = info.ModTime()
			changed()
		}
	}
}
