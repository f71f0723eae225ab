package harness

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
)

const homePrefix = "runnel-harness-"

// home is a private folder for one process. The worker holds a lock on it, which the kernel frees
// however the worker ends. So a home that is not locked has been abandoned.
type home struct {
	path string
	lock *os.File
}

func newHome() (*home, error) {
	// It gets its real name only once it is locked, or another worker could take it for abandoned.
	draft, err := os.MkdirTemp("", "runnel-")
	if err != nil {
		return nil, fmt.Errorf("make a home for the CLI: %w", err)
	}
	h := &home{path: draft}
	final := filepath.Join(filepath.Dir(draft), homePrefix+filepath.Base(draft)[len("runnel-"):])
	err = errors.Join(
		h.tryLock(),
		os.Mkdir(draft+"/tmp", 0o700),
		os.Mkdir(draft+"/work", 0o700),
		os.Rename(draft, final),
	)
	if err != nil {
		h.remove()
		return nil, fmt.Errorf("make a home for the CLI: %w", err)
	}
	h.path = final
	return h, nil
}

func (h *home) tryLock() (err error) {
	h.lock, err = os.OpenFile(h.path, os.O_RDONLY|syscall.O_DIRECTORY|syscall.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	return syscall.Flock(int(h.lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
}

func (h *home) remove() {
	_ = os.RemoveAll(h.path) // what is left is tried again when a worker next starts
	_ = h.lock.Close()
}

// removeAbandonedHomes clears up after workers that were killed.
func removeAbandonedHomes() {
	paths, _ := filepath.Glob(filepath.Join(os.TempDir(), homePrefix+"*"))
	for _, path := range paths {
		h := &home{path: path}
		if h.tryLock() == nil {
			h.remove()
		} else {
			_ = h.lock.Close()
		}
	}
}
