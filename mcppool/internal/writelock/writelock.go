// Package writelock limits how many callers, in all of a user's processes on a host,
// use something at once.
//
// Within a process callers queue in order, those in the background behind the others. Between processes they hold file
// locks, which the kernel frees when a process dies.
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

	"github.com/runnel-dev/runnel/internal/base/sleep"
)

// A blocking flock cannot be abandoned, so a waiter polls, ever more slowly.
const (
	firstPoll = 200 * time.Microsecond
	lastPoll  = 20 * time.Millisecond
)

// Queue hands out the turns of one key.
type Queue struct {
	dir   string
	gate  []string
	seats []string
	local *line
}

// New returns a queue with limit turns, shared with every queue of the same
// directory and key. An empty dir means a private one under os.TempDir.
func New(dir, key string, limit int) *Queue {
	if dir == "" {
		dir = filepath.Join(os.TempDir(), fmt.Sprintf("runnel-turns-%d", os.Geteuid()))
	}
	sum := sha256.Sum256([]byte(key)) // The key may hold secrets.
	base := filepath.Join(dir, fmt.Sprintf("%x", sum[:16]))
	q := &Queue{dir: dir, gate: []string{base + ".gate"}, local: &line{free: limit}}
	for i := range limit {
		q.seats = append(q.seats, fmt.Sprintf("%s.%d", base, i))
	}
	return q
}

// Take waits for a turn, and calls waiting if that takes any time. Calling done more than once is harmless.
func (q *Queue) Take(ctx context.Context, background bool, waiting func()) (done func(), err error) {
	waiting = sync.OnceFunc(waiting)
	if err := q.local.enter(ctx, background, waiting); err != nil {
		return nil, err
	}
	seat, err := q.takeSeat(ctx, waiting)
	if err != nil {
		q.local.leave()
		return nil, fmt.Errorf("take the write turn: %w", err)
	}
	return sync.OnceFunc(func() {
		unlock(seat)
		q.local.leave()
	}), nil
}

// takeSeat waits for a seat while holding the gate. A busy process must pass the
// gate again for its next turn, so it cannot starve one that polls.
func (q *Queue) takeSeat(ctx context.Context, waiting func()) (*os.File, error) {
	if err := q.checkDir(); err != nil {
		return nil, err
	}
	gate, err := lockAny(ctx, q.gate, waiting)
	if err != nil {
		return nil, err
	}
	defer unlock(gate)
	return lockAny(ctx, q.seats, waiting)
}

// checkDir runs for every turn because cleaners empty the temporary directory.
func (q *Queue) checkDir() error {
	if err := os.MkdirAll(q.dir, 0o700); err != nil {
		return err
	}
	info, err := os.Lstat(q.dir)
	if err != nil {
		return err
	}
	if stat, ok := info.Sys().(*syscall.Stat_t); ok && int(stat.Uid) != os.Geteuid() && stat.Uid != 0 {
		return fmt.Errorf("%s belongs to another user", q.dir)
	}
	return nil
}

func lockAny(ctx context.Context, paths []string, waiting func()) (*os.File, error) {
	for pause := firstPoll; ; pause = min(2*pause, lastPoll) {
		for _, path := range paths {
			file, err := tryLock(path)
			if !errors.Is(err, syscall.EWOULDBLOCK) {
				return file, err
			}
		}
		waiting()
		if err := sleep.For(ctx, pause); err != nil {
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

// unlock does not rely on Close alone: a child between fork and exec shares the lock.
func unlock(file *os.File) {
	_ = syscall.Flock(int(file.Fd()), syscall.LOCK_UN)
	_ = file.Close()
}
