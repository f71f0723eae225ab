package localredis

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/runnel-dev/runnel/internal/proc"
	"github.com/runnel-dev/runnel/internal/sleep"
)

const (
	// ownerWait covers an owner that was killed a moment ago and has yet to drop its lock.
	ownerWait = time.Second
	// tenantWait outlasts the grace after which a dead owner's Redis is killed.
	tenantWait = proc.DefaultGrace + 10*time.Second
	// maxTempDir keeps the socket's path within the 103 bytes that macOS allows.
	maxTempDir = 70

	socketName   = "redis.sock"
	presenceName = "presence"
)

// home is the exclusive use of a data directory. Two processes hold it, and a successor
// waits for both, because Redis outlives a killed owner by a moment and two servers
// appending to one AOF would corrupt it:
//
//   - The owner holds a flock on the lock file, which records the private directory.
//   - Redis holds open a FIFO in the private directory.
//
// The kernel lets go of both however the holder dies, so no lock is ever stale.
type home struct {
	data    string // Redis's files
	private string // the socket and the FIFO; apart from data, whose path may be too long for a socket
	lock    *os.File
}

func claim(ctx context.Context, dataDir string) (*home, error) {
	data, err := filepath.Abs(filepath.Join(dataDir, "redis"))
	if err != nil {
		return nil, err
	}
	h := &home{data: data}
	if err := h.take(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("data directory %s: %w", filepath.Dir(data), err), h.release())
	}
	return h, nil
}

func (h *home) take(ctx context.Context) (err error) {
	if err := os.MkdirAll(h.data, 0o700); err != nil {
		return err
	}
	if err := os.Chmod(h.data, 0o700); err != nil {
		return err
	}
	if h.lock, err = os.OpenFile(filepath.Join(h.data, "lock"), os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600); err != nil {
		return err
	}
	if err := awaitFree(ctx, ownerWait, "another Runnel", h.tryLock); err != nil {
		return err
	}
	previous, err := io.ReadAll(h.lock)
	if err != nil {
		return err
	}
	if dir := string(previous); dir != "" {
		if err := awaitFree(ctx, tenantWait, "the Redis of an earlier Runnel", func() error { return vacant(dir) }); err != nil {
			return err
		}
		_ = removePrivate(dir) // only litter by now, and usually gone
	}
	return h.makePrivate()
}

var errHeld = errors.New("in use")

// awaitFree repeats try for as long as it returns errHeld, up to limit.
func awaitFree(ctx context.Context, limit time.Duration, holder string, try func() error) error {
	deadline := time.Now().Add(limit)
	for {
		if err := try(); !errors.Is(err, errHeld) {
			return err
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("%w by %s: stop it, or choose another --data-dir", errHeld, holder)
		}
		if err := sleep.For(ctx, pollInterval); err != nil {
			return err
		}
	}
}

func (h *home) tryLock() error {
	err := syscall.Flock(int(h.lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
	if errors.Is(err, syscall.EWOULDBLOCK) {
		return errHeld
	}
	return os.NewSyscallError("flock", err)
}

// vacant relies on a non-blocking open for writing, which fails on a FIFO that nobody reads.
func vacant(private string) error {
	fifo, err := os.OpenFile(filepath.Join(private, presenceName), os.O_WRONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil
	}
	_ = fifo.Close()
	return errHeld
}

func (h *home) makePrivate() (err error) {
	parent := os.TempDir()
	if len(parent) > maxTempDir || !filepath.IsAbs(parent) {
		parent = "/tmp"
	}
	if h.private, err = os.MkdirTemp(parent, "runnel-"); err != nil {
		return err
	}
	if err := syscall.Mkfifo(filepath.Join(h.private, presenceName), 0o600); err != nil {
		return os.NewSyscallError("mkfifo", err)
	}
	if err := h.lock.Truncate(0); err != nil {
		return err
	}
	_, err = h.lock.WriteString(h.private)
	return err
}

func (h *home) socket() string { return filepath.Join(h.private, socketName) }

// tenant describes a child that works in the data directory and holds the FIFO until it dies.
func (h *home) tenant(program string, args ...string) proc.Spec {
	const script = `umask 077 && exec "$@" 3<>"$0"`
	return proc.Spec{
		Command: "/bin/sh",
		Args:    append([]string{"-c", script, filepath.Join(h.private, presenceName), program}, args...),
		Dir:     h.data,
		Env:     proc.Environ(nil),
	}
}

// release gives the directory up. Redis must have ended.
func (h *home) release() (err error) {
	if h.private != "" {
		err = removePrivate(h.private)
	}
	if h.lock != nil {
		err = errors.Join(err, h.lock.Close())
	}
	return err
}

// removePrivate removes by name, never recursively, since dir may have been read from a damaged lock file.
func removePrivate(dir string) error {
	for _, path := range []string{filepath.Join(dir, socketName), filepath.Join(dir, presenceName), dir} {
		if err := os.Remove(path); err != nil && !errors.Is(err, os.ErrNotExist) {
			return err
		}
	}
	return nil
}
