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

	"github.com/runnel-dev/runnel/internal/base/proc"
	"github.com/runnel-dev/runnel/internal/base/sleep"
)

const (
	// ownerWait is how long to wait for the lock. A Runnel that was killed a moment ago may still have it.
	ownerWait = time.Second
	// oldRedisWait is how long to wait for the Redis of a Runnel that has died. It is longer than the grace
	// period after which that Redis is killed.
	oldRedisWait = proc.DefaultGrace + 10*time.Second
	// maxTempDir is the longest TMPDIR in which the socket's path stays within the 103 bytes that macOS allows.
	maxTempDir = 70

	lockName     = "lock"
	socketName   = "redis.sock"
	presenceName = "presence"
)

// home is the exclusive use of a data directory by one Runnel process, its owner, and that process's Redis.
// Two servers appending to one file would corrupt it, and Redis outlives a killed owner by a moment.
// So the next owner waits for both to be gone:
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

// acquireHome takes the directory of Redis's files, given by its absolute path.
func acquireHome(ctx context.Context, data string) (*home, error) {
	h := &home{data: data}
	if err := h.take(ctx); err != nil {
		err = nameDiskError(data, err)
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
	h.lock, err = os.OpenFile(filepath.Join(h.data, lockName), os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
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
		isGone := func() error { return checkRedisGone(dir) }
		if err := awaitFree(ctx, oldRedisWait, "the Redis of an earlier Runnel", isGone); err != nil {
			return err
		}
		_ = removePrivate(dir) // nothing uses it any more, and usually it is gone already
	}
	return h.makePrivate()
}

// ErrInUse says that another process has the data directory.
var ErrInUse = errors.New("in use")

// awaitFree repeats try for as long as it returns ErrInUse, up to limit.
func awaitFree(ctx context.Context, limit time.Duration, user string, try func() error) error {
	deadline := time.Now().Add(limit)
	for {
		if err := try(); !errors.Is(err, ErrInUse) {
			return err
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("%w by %s: stop it, or choose another --data-dir", ErrInUse, user)
		}
		if err := sleep.For(ctx, pollInterval); err != nil {
			return err
		}
	}
}

func (h *home) tryLock() error {
	err := syscall.Flock(int(h.lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
	if errors.Is(err, syscall.EWOULDBLOCK) {
		return ErrInUse
	}
	return os.NewSyscallError("flock", err)
}

// checkRedisGone returns ErrInUse while a Redis has the FIFO of a private directory open. Opening a FIFO for writing,
// without blocking, fails if nobody has it open for reading.
func checkRedisGone(private string) error {
	fifo, err := os.OpenFile(filepath.Join(private, presenceName), os.O_WRONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil
	}
	_ = fifo.Close()
	return ErrInUse
}

// makeTempDir makes a directory in which a socket's path is short enough.
func makeTempDir() (string, error) {
	parent := os.TempDir()
	if len(parent) > maxTempDir || !filepath.IsAbs(parent) {
		parent = "/tmp"
	}
	if err := os.MkdirAll(parent, 0o700); err != nil {
		return "", nameDiskError(parent, err)
	}
	dir, err := os.MkdirTemp(parent, "runnel-")
	return dir, nameDiskError(parent, err)
}

// makePrivate makes the private directory, and records its path in the lock file for the next owner.
func (h *home) makePrivate() (err error) {
	h.private, err = makeTempDir()
	if err != nil {
		return err
	}
	if err := h.lock.Truncate(0); err != nil {
		return err
	}
	_, err = h.lock.WriteString(h.private)
	return err
}

// preparePrivate makes what Redis needs in the private directory, and the directory itself if a
// cleaner of temporary files has removed it.
func (h *home) preparePrivate() error {
	if err := os.MkdirAll(h.private, 0o700); err != nil {
		return nameDiskError(h.private, fmt.Errorf("make the folder for Redis's socket: %w", err))
	}
	if err := h.checkPrivate(); err != nil {
		return err
	}
	err := syscall.Mkfifo(filepath.Join(h.private, presenceName), 0o600)
	if errors.Is(err, os.ErrExist) {
		return nil
	}
	return nameDiskError(h.private, os.NewSyscallError("mkfifo", err))
}

// checkPrivate requires that the private directory admits only this user. Once it has been removed,
// anyone can make another of that name, and put a socket of their own in it.
func (h *home) checkPrivate() error {
	var dir syscall.Stat_t
	if err := syscall.Lstat(h.private, &dir); err != nil {
		return &os.PathError{Op: "lstat", Path: h.private, Err: err}
	}
	if dir.Mode&syscall.S_IFMT != syscall.S_IFDIR || dir.Mode&0o077 != 0 || int(dir.Uid) != os.Geteuid() {
		return fmt.Errorf("%s, the folder for Redis's socket, is no longer private; restart Runnel", h.private)
	}
	return nil
}

// touchPrivate keeps the private directory from looking old to a cleaner of temporary files. It fails
// if something in it has been removed all the same.
func (h *home) touchPrivate() error {
	if err := h.checkPrivate(); err != nil {
		return err
	}
	now := time.Now()
	for _, name := range []string{socketName, presenceName} {
		if err := os.Chtimes(filepath.Join(h.private, name), now, now); errors.Is(err, os.ErrNotExist) {
			return err
		}
	}
	return nil
}

func (h *home) socket() string { return filepath.Join(h.private, socketName) }

// processSpec describes a child process that works in the data directory, and has the FIFO open until it dies.
func (h *home) processSpec(program string, args ...string) proc.Spec {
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
	if h.private != "" && h.checkPrivate() == nil {
		err = removePrivate(h.private)
	}
	if h.lock != nil {
		err = errors.Join(err, h.lock.Close())
	}
	return err
}

// removePrivate removes a private directory. It removes only the names that it expects, and never recursively,
// because dir may have been read from a damaged lock file.
func removePrivate(dir string) error {
	for _, path := range []string{filepath.Join(dir, socketName), filepath.Join(dir, presenceName), dir} {
		if err := os.Remove(path); err != nil && !errors.Is(err, os.ErrNotExist) {
			return err
		}
	}
	return nil
}
