package backup

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/runnel-dev/runnel/internal/store/localredis"
)

// RestoreOptions say where to restore a backup.
type RestoreOptions struct {
	DataDir string
	Replace bool // existing data may be moved aside
	// Prepare gets the restored data as a data folder of its own, before any Runnel can start on it. If it fails,
	// nothing is restored.
	Prepare func(ctx context.Context, dataDir string) error
	Logger  *slog.Logger
}

// Restored says what a restore has done.
type Restored struct {
	Manifest
	// Replaced is the data folder to which the earlier data was moved, or "" if there was none.
	Replaced string
	// KeptSignIns says that the folder had sign-ins, which stay in place of the backup's. They are likely to be
	// newer, and a server may withdraw a whole sign-in when it is shown a token that has been refreshed since.
	KeptSignIns bool
}

// Restore puts a backup into a data folder in which no Runnel is running.
func Restore(ctx context.Context, file string, opts RestoreOptions) (Restored, error) {
	archive, err := openArchive(ctx, file)
	if err != nil {
		return Restored{}, err
	}
	defer archive.Close()
	release, err := holdStopped(ctx, opts.DataDir, opts.Logger)
	if err != nil {
		return Restored{}, err
	}
	defer release()
	if hasData(opts.DataDir) && !opts.Replace {
		return Restored{}, fmt.Errorf("%s already holds a store; choose another --data-dir, "+
			"or add --replace to move that store aside", opts.DataDir)
	}

	staged := filepath.Join(opts.DataDir, stagedName)
	defer os.RemoveAll(staged) // after the commit there is nothing of that name
	if err := archive.extract(ctx, staged); err != nil {
		return Restored{}, err
	}
	if err := opts.Prepare(ctx, staged); err != nil {
		return Restored{}, fmt.Errorf("nothing was restored: %w", err)
	}
	restored := Restored{Manifest: archive.manifest}
	restored.KeptSignIns = restored.HasSignIns() && exists(filepath.Join(opts.DataDir, signInsName))
	if err := commit(opts.DataDir); err != nil {
		return Restored{}, err
	}
	restored.Replaced, err = finish(opts.DataDir)
	return restored, err
}

// CheckInPlace fails unless a data folder holds a store, or a part of one, on which no Runnel is running.
func CheckInPlace(ctx context.Context, dataDir string, log *slog.Logger) error {
	if !exists(dataDir) {
		return noStoreError(dataDir)
	}
	release, err := holdStopped(ctx, dataDir, log)
	if err != nil {
		return err
	}
	defer release()
	if !hasData(dataDir) {
		return noStoreError(dataDir)
	}
	return nil
}

// holdStopped is [Hold] for a folder in which no Runnel may be running.
func holdStopped(ctx context.Context, dataDir string, log *slog.Logger) (release func(), err error) {
	if err := checkOwner(dataDir); err != nil {
		return nil, err
	}
	release, err = Hold(ctx, dataDir, log)
	if err != nil {
		return nil, err
	}
	err = localredis.CheckStopped(ctx, dataDir)
	if errors.Is(err, localredis.ErrInUse) {
		err = fmt.Errorf("a Runnel is running in %s; stop it before you restore", dataDir)
	}
	if err != nil {
		release()
		return nil, err
	}
	return release, nil
}
