package worker

import (
	"context"
	"fmt"
	"time"

	"github.com/runnel-dev/runnel/internal/agent"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// countdown is a timer that can stand still. Its zero value never fires.
type countdown struct {
	timer   *time.Timer
	due     time.Time
	left    time.Duration
	stopped bool
}

// set starts the countdown afresh.
func (c *countdown) set(left time.Duration, fire func()) {
	c.cancel()
	c.timer, c.due = time.AfterFunc(left, fire), time.Now().Add(left)
}

func (c *countdown) cancel() {
	if c.timer != nil {
		c.timer.Stop()
	}
	*c = countdown{}
}

func (c *countdown) stop() {
	if c.timer != nil && c.timer.Stop() {
		c.left, c.stopped = time.Until(c.due), true
	}
}

func (c *countdown) start() {
	if c.stopped {
		c.due, c.stopped = time.Now().Add(c.left), false
		c.timer.Reset(c.left)
	}
}

// clocks are the time limits of a run and of its task. The execution's mutex guards them.
type clocks struct{ run, task countdown }

func (c *clocks) stop() {
	c.run.stop()
	c.task.stop()
}

func (c *clocks) start() {
	c.run.start()
	c.task.start()
}

// setRunClock gives the run the time that its log has left. The caller holds the mutex.
func (x *execution) setRunClock() {
	limit, used := x.machine.Timeout()
	x.clocks.run.set(limit-used, func() { x.abort(x.late("the run", limit)) })
}

// late returns the failure for a time limit. It names the trouble that used the time up, if there is one.
func (x *execution) late(what string, limit time.Duration) *agent.Failure {
	message := fmt.Sprintf("%s took longer than its timeout of %v", what, limit)
	x.mu.Lock()
	defer x.mu.Unlock()
	if delay := x.delays.shown; delay != nil {
		message += fmt.Sprintf(", while it waited for %s: %s", delay.GetSubject(), delay.GetMessage())
	}
	return &agent.Failure{Reason: runnelv1.EndReason_END_REASON_TIMEOUT, Message: message}
}

// attempt is the contexts for one attempt at a task, which may have a time limit of its own.
type attempt struct {
	serial     int
	hard, soft context.Context
	release    context.CancelCauseFunc // nil without a time limit
}

// beginAttempt follows the machine to its current attempt. The caller holds the mutex.
func (x *execution) beginAttempt(ctx context.Context) {
	serial, task, limit := x.machine.Attempt()
	if serial == x.attempt.serial {
		return
	}
	x.endAttempt()
	x.attempt = attempt{serial: serial, hard: x.hard, soft: ctx}
	if limit == 0 {
		return
	}
	soft, endSoft := context.WithCancelCause(ctx)
	hard, endHard := context.WithCancelCause(x.hard)
	release := func(cause error) {
		endSoft(cause)
		endHard(cause)
	}
	x.attempt = attempt{serial: serial, hard: hard, soft: soft, release: release}
	x.clocks.task.set(limit, func() { release(x.late(task, limit)) })
}

func (x *execution) endAttempt() {
	x.clocks.task.cancel()
	if x.attempt.release != nil {
		x.attempt.release(nil)
	}
}
