// Package writelock limits how many writes go to an MCP server at once, over all processes that one system user
// runs on a host.
//
// Within a process, goroutines wait in order of arrival, with background work behind the rest. Between processes,
// each write locks one of a fixed number of files. The kernel frees that lock if the process dies.
package writelock

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/cenkalti/backoff/v7"

	"github.com/runnel-dev/runnel/internal/base/sleep"
)

// A blocking flock cannot be cancelled, so a waiter polls, with pauses that double from firstPoll to lastPoll.
const (
	firstPoll = 200 * time.Microsecond
	lastPoll  = 20 * time.Millisecond
)

// Lock is the write lock of one key. It is safe for concurrent use.
type Lock struct {
	dir   string
	files []string // one for each write that may be in progress
	gate  string   // the file that a process locks while it waits for one of files
	local *line
}

// New returns a lock that up to limit writes can have at once. It is shared with every Lock that has the same
// directory and key. An empty dir means a private one under os.TempDir.
func New(dir, key string, limit int) *Lock {
	if dir == "" {
		// Every release must use the same names, or its writes could overlap those of another on the same host.
		dir = filepath.Join(os.TempDir(), fmt.Sprintf("runnel-turns-%d", os.Geteuid()))
	}
	sum := sha256.Sum256([]byte(key)) // The key may contain secrets, so it does not appear in file names.
	base := filepath.Join(dir, fmt.Sprintf("%x", sum[:16]))
	l := &Lock{dir: dir, gate: base + ".gate", local: &line{free: limit}}
	for i := range limit {
		l.files = append(l.files, fmt.Sprintf("%s.%d", base, i))
	}
	return l
}

// Take waits for the lock. If it cannot have the lock at once, it calls waiting, once. done gives the lock back,
// and may be called more than once.
func (l *Lock) Take(ctx context.Context, background bool, waiting func()) (done func(), err error) {
	waiting = sync.OnceFunc(waiting)
	if err := l.local.enter(ctx, background, waiting); err != nil {
		return nil, err
	}
	file, err := l.lockFile(ctx, waiting)
	if err != nil {
		l.local.leave()
		return nil, fmt.Errorf("take the write lock: %w", err)
	}
	return sync.OnceFunc(func() {
		unlock(file)
		l.local.leave()
	}), nil
}

// lockFile locks the gate, waits for one of the files, and unlocks the gate. Without the gate, a busy process
// could lock a file again as soon as it had unlocked it, and a process that polls would never find it free.
func (l *Lock) lockFile(ctx context.Context, waiting func()) (*os.File, error) {
	if err := l.checkDir(); err != nil {
		return nil, err
	}
	gate, err := lockAny(ctx, []string{l.gate}, waiting)
	if err != nil {
		return nil, err
	}
	defer unlock(gate)
	return lockAny(ctx, l.files, waiting)
}

// checkDir creates the directory and checks who owns it. It runs for every write, because systems clean out their
// temporary directories from time to time.
func (l *Lock) checkDir() error {
	if err := os.MkdirAll(l.dir, 0o700); err != nil {
		return err
	}
	info, err := os.Lstat(l.dir)
	if err != nil {
		return err
	}
	stat, ok := info.Sys().(*syscall.Stat_t)
	if ok && int(stat.Uid) != os.Geteuid() && stat.Uid != 0 {
		return fmt.Errorf("%s belongs to another user", l.dir)
	}
	return nil
}

// lockAny polls until it has locked one of the files at paths.
func lockAny(ctx context.Context, paths []string, waiting func()) (*os.File, error) {
	pauses := backoff.ExponentialBackOff{InitialInterval: firstPoll, MaxInterval: lastPoll, Multiplier: 2}
	for {
		for _, path := range paths {
			file, err := tryLock(path)
			if !errors.Is(err, syscall.EWOULDBLOCK) {
				return file, err
			}
		}
		waiting()
		if err := sleep.For(ctx, pauses.NextBackOff()); err != nil {
			return nil, err
		}
	}
}

func tryLock(path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_CREATE|os.O_RDWR|syscall.O_NOFOLLOW, 0o600)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		_ = file.Close()
		return nil, err
	}
	return file, nil
}

// unlock unlocks the file before it closes it. Closing alone would not free the lock while a child that is being
// started, between fork and exec, has a copy of the descriptor.
func unlock(file *os.File) {
	_ = syscall.Flock(int(file.Fd()), syscall.LOCK_UN)
	_ = file.Close()
}
