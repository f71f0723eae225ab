package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/runnel-dev/runnel/internal/store/localredis"
)

// exists is also true if that cannot be found out, so that doubt never leads to overwriting.
func exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

// createPrivate makes a new file that only this user can read.
func createPrivate(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
}

func syncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// move renames, and makes that durable before any later step.
func move(from, to string) error {
	if err := os.Rename(from, to); err != nil {
		return err
	}
	return errors.Join(syncDir(filepath.Dir(to)), syncDir(filepath.Dir(from)))
}

// copyUntilDone is io.Copy that can be interrupted.
func copyUntilDone(ctx context.Context, w io.Writer, r io.Reader) error {
	for ctx.Err() == nil {
		_, err := io.CopyN(w, r, 1<<20)
		if err == io.EOF { //nolint:errorlint // only the bare error is the proper end
			return nil
		}
		if err != nil {
			return err
		}
	}
	return ctx.Err()
}

func noStoreError(dataDir string) error {
	return fmt.Errorf("%s holds no store; name the right folder with --data-dir", dataDir)
}

// checkOwner refuses a data folder that another user's Runnel keeps. Files that this process made there would
// lock that user out.
func checkOwner(dataDir string) error {
	var dir syscall.Stat_t
	if syscall.Stat(filepath.Join(dataDir, localredis.DirName), &dir) == nil && int(dir.Uid) != os.Geteuid() {
		return fmt.Errorf("the store in %s belongs to the user with ID %d; run this command as that user",
			dataDir, dir.Uid)
	}
	return nil
}
