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

	"github.com/cenkalti/backoff/v7"

	"github.com/runnel-dev/runnel/internal/base/lograte"
	"github.com/runnel-dev/runnel/internal/base/proc"
	"github.com/runnel-dev/runnel/internal/base/sleep"
)

const (
	// watchInterval is how often the socket and the FIFO are checked while Redis runs.
	watchInterval = 250 * time.Millisecond
	// roomInterval is how often a full disk is checked for free space.
	roomInterval = time.Second

	// Exits count as being in a row until a Redis has run for steadyTime. So many as crashLoop are a Problem.
	steadyTime = 30 * time.Second
	crashLoop  = 5
)

// restartPauses returns the pauses between failures to start Redis or to keep it running.
func restartPauses() *backoff.ExponentialBackOff {
	return &backoff.ExponentialBackOff{
		InitialInterval: 100 * time.Millisecond,
		MaxInterval:     5 * time.Second,
		Multiplier:      2,
	}
}

// exitSeries is the exits of Redis in a row.
type exitSeries struct {
	count  int
	pauses *backoff.ExponentialBackOff
	// diskPauses are for a Redis that could not write although this process can. Only another start can show
	// whether that is over.
	diskPauses *backoff.ExponentialBackOff
}

func newExitSeries() *exitSeries {
	diskPauses := restartPauses()
	diskPauses.InitialInterval = 2 * time.Second
	diskPauses.MaxInterval = 15 * time.Second
	return &exitSeries{pauses: restartPauses(), diskPauses: diskPauses}
}

// supervisor keeps one Redis running in a home.
type supervisor struct {
	maxMemory    atomic.Int64 // the limit that Redis is to have
	limitInForce int64        // the one that it has
	home         *home
	log          *slog.Logger

	up      atomic.Bool // Redis has loaded its data
	problem atomic.Pointer[Problem]

	reports lograte.Limiter // keeps a problem that lasts from filling the log
}

// launchFirst starts Redis for the first time. A failure is not retried: Start returns it.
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
	s.limitInForce = s.maxMemory.Load()
	child, err := startRedis(ctx, p, s.home, s.limitInForce)
	if err != nil {
		return nil, err
	}
	s.up.Store(true)
	s.problem.Store(nil)
	return child, nil
}

// makeRoom removes what a stopped Redis has left behind, and fails unless room bytes can then be written.
func (s *supervisor) makeRoom(room int64) error {
	if err := removeUnfinishedRewrites(s.home.data); err != nil {
		return err
	}
	return checkRoom(s.home.data, room)
}

// keepAlive replaces child whenever it exits or loses its socket, and stops it when ctx ends.
func (s *supervisor) keepAlive(ctx context.Context, child *proc.Process) {
	exits := newExitSeries()
	for child != nil {
		started := time.Now()
		lost := s.watch(ctx, child)
		s.up.Store(false)
		child.Stop()
		if time.Since(started) > steadyTime {
			exits = newExitSeries()
		}
		switch {
		case ctx.Err() != nil:
			return
		case lost != nil:
			// A running Redis cannot be told to make its socket again.
			s.log.Warn("Redis's temporary files were removed; restarting it", "error", lost)
			child = s.relaunch(ctx, 0, roomToStart)
		default:
			pause, room := s.recordExit(exitOf(child, s.home.data), exits)
			child = s.relaunch(ctx, pause, room)
		}
	}
}

// watch returns when child exits or ctx ends, or with an error when the socket or the FIFO has been removed.
func (s *supervisor) watch(ctx context.Context, child *proc.Process) error {
	tick := time.Tick(watchInterval)
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-child.Exited():
			return nil
		case <-tick:
			if err := s.home.touchPrivate(); err != nil {
				return err
			}
			s.followMaxMemory(ctx)
		}
	}
}

// recordExit adds an exit to the series and reports it. It returns how long to wait before the next start, and how
// many bytes must be free on the disk for it.
func (s *supervisor) recordExit(exit *exitError, exits *exitSeries) (pause time.Duration, room int64) {
	exits.count++
	fault := exit.diskFault()
	if fault == nil {
		s.log.Error("Redis exited; restarting it", "status", proc.ExitStatus(exit.status), "output", exit.output)
		if exits.count >= crashLoop {
			s.report(fmt.Errorf("it has exited %d times in a row: %s", exits.count, exit.brief()))
		}
		return exits.pauses.NextBackOff(), roomToStart
	}
	// There must also be room for the write that failed, since it is likely to be sent again.
	room = roomToResume + exit.failedWrite()
	// The error from our own write is the better one to report, since Redis cannot tell a quota from a full disk.
	noRoom := s.makeRoom(room)
	s.report(cmp.Or(noRoom, fault))
	if noRoom != nil {
		return roomInterval, room
	}
	return exits.diskPauses.NextBackOff(), room
}

// relaunch waits for pause, and then tries to start Redis until it succeeds. It returns nil if ctx ends first.
func (s *supervisor) relaunch(ctx context.Context, pause time.Duration, room int64) *proc.Process {
	pauses := restartPauses()
	for {
		if sleep.For(ctx, pause) != nil {
			return nil
		}
		child, err := s.launchAgain(ctx, room)
		if err == nil {
			s.log.Info("Redis is back")
			s.reports = lograte.Limiter{}
			return child
		}
		if ctx.Err() != nil {
			return nil
		}
		s.report(err)
		pause = pauses.NextBackOff()
		if s.problem.Load().Disk {
			pause = roomInterval
		}
	}
}

// launchAgain chooses the program anew, since the earlier one may have been replaced.
func (s *supervisor) launchAgain(ctx context.Context, room int64) (*proc.Process, error) {
	// The disk is checked first. Choosing a program starts processes, which is too costly to repeat every second
	// while a disk stays full.
	if err := s.makeRoom(room); err != nil {
		return nil, err
	}
	program, err := chooseProgram(ctx, s.home.data, s.log)
	if err != nil {
		return nil, err
	}
	return s.launch(ctx, program)
}

// report records err as the current Problem, and logs it.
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
