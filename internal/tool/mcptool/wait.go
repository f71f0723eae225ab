package mcptool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/runnel-dev/runnel/internal/tool"
	"github.com/runnel-dev/runnel/mcppool"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

const (
	// optionalPatience is how long a call waits for an optional server. It is enough for a restart.
	optionalPatience = 10 * time.Second
	// handOverAfter is how long a server is down here before the run looks for a worker that has it up.
	handOverAfter = 2 * time.Second
)

// serverWait limits how long one call, or one starting run, waits for a server that is down or
// busy, and tells clients of the wait. One goroutine uses it.
type serverWait struct {
	servers *Servers
	server  *mcppool.Server
	delay   tool.Delay
	// required names the servers that the run needs together with this one.
	required []string
	// patience is the agent's, or 0 for no limit. The server's own wait_timeout replaces it.
	patience time.Duration

	// The wait for the server and the wait for its write lock each get the whole patience.
	downSince time.Time
	busySince time.Time
	// sawOutage is set whenever the pool reports the server as down. Its reader clears it.
	sawOutage bool

	// ctx serves one wait after another until it is cancelled, since making a context costs more
	// than all else in a wait that returns at once.
	ctx    context.Context
	cancel context.CancelCauseFunc
	timer  *time.Timer
}

// outOfPatienceError is the cause of a wait that has lasted as long as it may.
type outOfPatienceError struct {
	cause    error
	patience time.Duration
}

func (e *outOfPatienceError) Error() string {
	return fmt.Sprintf("%v (the run waited %v)", e.cause, e.patience)
}

func (e *outOfPatienceError) Unwrap() error { return e.cause }

// during runs a function that may wait for the server. It cuts the wait short when the patience is
// used up, or when another worker has the server up. Every call must pass the same parent.
func (w *serverWait) during(parent context.Context, wait func(context.Context) error) error {
	if w.ctx == nil || w.ctx.Err() != nil {
		w.ctx, w.cancel = context.WithCancelCause(parent)
		w.ctx = mcppool.WithWait(w.ctx, mcppool.Wait{Background: w.servers.background, OnWait: w.note})
	}
	ctx := w.ctx
	err := wait(ctx)
	if fired := w.stopTimer(); fired {
		w.ctx = nil // it is about to be cancelled, which must not end the next wait
	}
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

func (w *serverWait) close() {
	if w.cancel != nil {
		w.cancel(nil)
	}
}

// note is told what the wait is for, at its start and whenever that changes.
func (w *serverWait) note(cause error) {
	const (
		busy        = runnelv1.DelayCause_DELAY_CAUSE_SERVER_BUSY
		unavailable = runnelv1.DelayCause_DELAY_CAUSE_SERVER_UNAVAILABLE
	)
	patience := cmp.Or(w.server.WaitTimeout, w.patience)
	switch {
	case errors.Is(cause, mcppool.ErrFull):
		// The pool ends this wait by itself, and the run then goes back to the queue.
		w.delay.Note(busy, w.server.Name, withoutServerName(cause), time.Time{})
	case errors.Is(cause, mcppool.ErrBusy):
		w.limit(busy, cause, &w.busySince, patience)
	default:
		if w.server.Optional {
			patience = min(cmp.Or(patience, optionalPatience), optionalPatience)
		}
		w.limit(unavailable, cause, &w.downSince, patience)
		if Health(w.servers.shared.Pool, w.server.Name) == mcppool.HealthDown {
			w.sawOutage = true
			w.tryHandOver()
		}
	}
}

// limit tells clients of the wait, and sets the timer that ends it. since is when waits of this
// kind began, and is set if this is the first.
func (w *serverWait) limit(kind runnelv1.DelayCause, cause error, since *time.Time, patience time.Duration) {
	if since.IsZero() {
		*since = time.Now()
	}
	var giveUp time.Time
	if patience > 0 {
		giveUp = since.Add(patience)
	}
	w.delay.Note(kind, w.server.Name, withoutServerName(cause), giveUp)

	w.stopTimer()
	if patience > 0 {
		cancel := w.cancel
		w.timer = time.AfterFunc(time.Until(giveUp), func() { cancel(&outOfPatienceError{cause, patience}) })
	}
}

// tryHandOver ends the wait if the server is down only on this worker.
func (w *serverWait) tryHandOver() {
	if time.Since(w.downSince) < handOverAfter || w.server.Optional {
		return
	}
	if handOver := w.servers.host.HandOver(w.server.Name, w.required); handOver != nil {
		w.cancel(handOver)
	}
}

func (w *serverWait) stopTimer() (fired bool) {
	fired = w.timer != nil && !w.timer.Stop()
	w.timer = nil
	return fired
}

// unavailable returns a cause as an error that names the server and says whether it is optional.
func (w *serverWait) unavailable(cause error) error {
	if _, named := errors.AsType[*mcppool.UnavailableError](cause); named {
		return cause
	}
	return &mcppool.UnavailableError{Server: w.server.Name, Optional: w.server.Optional, Err: cause}
}

// withoutServerName returns the text of a cause for a delay, which gives the server's name separately.
func withoutServerName(cause error) string {
	if down, ok := errors.AsType[*mcppool.UnavailableError](cause); ok {
		return down.Err.Error()
	}
	if errors.Is(cause, mcppool.ErrBusy) {
		return mcppool.ErrBusy.Error()
	}
	return cause.Error()
}

// Health returns the health of one of a pool's servers, or "" if it has no such server.
func Health(pool *mcppool.Pool, server string) mcppool.Health {
	for _, status := range pool.Status() {
		if status.Name == server {
			return status.Health
		}
	}
	return ""
}
