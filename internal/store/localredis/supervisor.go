package localredis

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"github.com/runnel-dev/runnel/internal/base/lograte"
	"github.com/runnel-dev/runnel/internal/base/proc"
	"github.com/runnel-dev/runnel/internal/base/sleep"
)

const (
	watchInterval = 250 * time.Millisecond
	roomInterval  = time.Second

	minBackoff = 100 * time.Millisecond
	maxBackoff = 5 * time.Second
	// These apply when Redis could not write although this process can, so that only trying tells.
	minDiskBackoff = 2 * time.Second
	maxDiskBackoff = 15 * time.Second

	// A Redis that has run for steadyTime ends a series of exits. A series of crashLoop is a Problem.
	steadyTime = 30 * time.Second
	crashLoop  = 5
)

// supervisor keeps one Redis running in a home.
type supervisor struct {
	maxMemory int64
	home      *home
	log       *slog.Logger

	up      atomic.Bool // Redis has loaded its data
	problem atomic.Pointer[Problem]

	reports lograte.Limiter
}

// launchFirst is the launch that is not tried again.
func (s *supervisor) launchFirst(ctx context.Context, p program) (*proc.Process, error) {
	if err := s.makeRoom(roomToStart); err != nil {
		return nil, err
	}
	return s.launch(ctx, p)
}

// launch starts Redis and waits until it has loaded its data.
func (s *supervisor) launch(ctx context.Context, p program) (*proc.Process, error) {
	dir := s.home.data
	dropped, err := dropTornWrite(dir)
	if err != nil {
		return nil, nameDiskError(dir, fmt.Errorf("check the append-only file in %s: %w", dir, err))
	}
	if dropped > 0 {
		s.log.Warn("an unfinished write was cut from the append-only file",
			"bytes", dropped, "kept_in", filepath.Join(dir, aofDir, tornWriteName))
	}
	child, err := startRedis(ctx, p, s.home, s.maxMemory)
	if err != nil {
		return nil, err
	}
	s.up.Store(true)
	s.problem.Store(nil)
	return child, nil
}

// makeRoom fails unless Redis could then write room bytes.
func (s *supervisor) makeRoom(room int64) error {
	if err := removeUnfinishedRewrites(s.home.data); err != nil {
		return err
	}
	return checkRoom(s.home.data, room)
}

// keepAlive replaces child whenever it exits or loses its socket, and stops it when ctx ends.
func (s *supervisor) keepAlive(ctx context.Context, child *proc.Process) {
	exits := 0
	for child != nil {
		started := time.Now()
		lost := s.watch(ctx, child)
		s.up.Store(false)
		child.Stop()
		if time.Since(started) > steadyTime {
			exits = 0
		}
		switch {
		case ctx.Err() != nil:
			return
		case lost != nil:
			// A running Redis cannot be told to listen anew.
			s.log.Warn("Redis's temporary files were removed; restarting it", "error", lost)
			child = s.relaunch(ctx, 0, roomToStart)
		default:
			exits++
			pause, room := s.judgeExit(exitOf(child, s.home.data), exits)
			child = s.relaunch(ctx, pause, room)
		}
	}
}

// watch returns when child exits or ctx ends, or with an error when its private directory is no longer whole.
func (s *supervisor) watch(ctx context.Context, child *proc.Process) error {
	for tick := time.Tick(watchInterval); ; {
		select {
		case <-ctx.Done():
			return nil
		case <-child.Exited():
			return nil
		case <-tick:
			if err := s.home.touchPrivate(); err != nil {
				return err
			}
		}
	}
}

// judgeExit reports the last of a series of exits. It returns how long to wait before the next
// start, and how much room that needs.
func (s *supervisor) judgeExit(exit *exitError, exits int) (pause time.Duration, room int64) {
	fault := exit.diskFault()
	if fault == nil {
		s.log.Error("Redis exited; restarting it", "status", proc.ExitStatus(exit.status), "output", exit.output)
		if exits >= crashLoop {
			s.report(fmt.Errorf("it has exited %d times in a row: %s", exits, exit.brief()))
		}
		return backoff(minBackoff, maxBackoff, exits), roomToStart
	}
	// The write that failed is likely to be sent again.
	room = roomToResume + exit.failedWrite()
	// A write of our own says more, since Redis cannot tell a quota from a full disk.
	noRoom := s.makeRoom(room)
	s.report(cmp.Or(noRoom, fault))
	if noRoom != nil {
		return roomInterval, room
	}
	return backoff(minDiskBackoff, maxDiskBackoff, exits), room
}

// relaunch tries until it succeeds, or returns nil when ctx ends.
func (s *supervisor) relaunch(ctx context.Context, pause time.Duration, room int64) *proc.Process {
	for failures := 1; sleep.For(ctx, pause) == nil; failures++ {
		child, err := s.launchAgain(ctx, room)
		if err == nil {
			s.log.Info("Redis is back")
			s.reports = lograte.Limiter{}
			return child
		}
		if ctx.Err() != nil {
			break
		}
		s.report(err)
		pause = backoff(minBackoff, maxBackoff, failures)
		if s.problem.Load().Disk {
			pause = roomInterval
		}
	}
	return nil
}

// launchAgain chooses the program anew, since the earlier one may have been replaced.
func (s *supervisor) launchAgain(ctx context.Context, room int64) (*proc.Process, error) {
	// The choice runs programs, which is too much to do for as long as a disk stays full.
	if err := s.makeRoom(room); err != nil {
		return nil, err
	}
	program, err := chooseProgram(ctx, s.home.data, s.log)
	if err != nil {
		return nil, err
	}
	return s.launch(ctx, program)
}

// report makes err the Problem.
func (s *supervisor) report(err error) {
	cause := err.Error()
	if exit, ok := errors.AsType[*exitError](err); ok {
		cause = exit.brief()
	}
	_, disk := errors.AsType[*diskError](err)
	s.problem.Store(&Problem{Cause: strings.ReplaceAll(cause, "\n", " "), Disk: disk})
	if s.reports.Allow(err) {
		s.log.Error("Redis is down; it is started again as soon as it can be", "error", err)
	}
}

// backoff doubles from least with each failure after the first, up to most.
func backoff(least, most time.Duration, failures int) time.Duration {
	return min(least<<min(failures-1, 16), most)
}
