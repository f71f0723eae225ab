package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/runnel-dev/runnel/mcppool"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// This file leases a run's MCP servers, and waits for those that are down or busy.

const (
	// optionalPatience is how long a call waits for an optional server, which is enough for a restart.
	optionalPatience = 10 * time.Second
	// seekAfter is how long a server is down here before the run looks for a worker on which it is up.
	seekAfter = 2 * time.Second
)

// serverWait is one run's or one call's patience with a server. One goroutine uses it.
type serverWait struct {
	x      *execution
	server *mcppool.Server
	delay  *delay
	others []string // the servers that the run needs at the same time
	// patience is the agent's, or 0 for none. The server's own wait_timeout replaces it.
	patience time.Duration
	// The wait for the server and the wait for its write turn each have the whole patience.
	downSince, busySince time.Time
	sawOutage            bool // since it was last cleared, the server has been found down

	cancel context.CancelCauseFunc // of the wait in progress
	timer  *time.Timer
}

// outlastedError is the cause of a wait that has used up its patience.
type outlastedError struct {
	cause    error
	patience time.Duration
}

func (e *outlastedError) Error() string {
	return fmt.Sprintf("%v (the run waited %v)", e.cause, e.patience)
}

func (e *outlastedError) Unwrap() error { return e.cause }

// during runs something that may wait for the server, and cuts it short when the patience is used up
// or another worker can do better.
func (w *serverWait) during(ctx context.Context, wait func(context.Context) error) error {
	ctx, w.cancel = context.WithCancelCause(ctx)
	defer w.cancel(nil)
	err := wait(mcppool.WithWait(ctx, mcppool.Wait{Background: w.x.item, OnWait: w.note}))
	w.stopTimer()
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// note takes what the pool says that the caller waits for.
func (w *serverWait) note(cause error) {
	kind, since := runnelv1.DelayCause_DELAY_CAUSE_SERVER_UNAVAILABLE, &w.downSince
	patience := cmp.Or(w.server.WaitTimeout, w.patience)
	switch {
	case errors.Is(cause, mcppool.ErrFull): // the pool ends this wait, and the run tries any worker
		w.delay.note(runnelv1.DelayCause_DELAY_CAUSE_SERVER_BUSY, w.server.Name, words(cause), time.Time{})
		return
	case errors.Is(cause, mcppool.ErrBusy):
		kind, since = runnelv1.DelayCause_DELAY_CAUSE_SERVER_BUSY, &w.busySince
	case w.server.Optional:
		patience = min(cmp.Or(patience, optionalPatience), optionalPatience)
	}
	if since.IsZero() {
		*since = time.Now()
	}
	giveUp := giveUpTime(*since, patience)
	w.delay.note(kind, w.server.Name, words(cause), giveUp)

	w.stopTimer()
	if cancel := w.cancel; patience > 0 {
		w.timer = time.AfterFunc(time.Until(giveUp), func() { cancel(&outlastedError{cause, patience}) })
	}
	if since == &w.downSince && w.x.w.serverHealth(w.server.Name) == mcppool.HealthDown {
		w.sawOutage = true
		w.seekWorker()
	}
}

// seekWorker hands the run to a worker that has the server up, if it is down only here.
func (w *serverWait) seekWorker() {
	if time.Since(w.downSince) < seekAfter || w.server.Optional {
		return
	}
	if worker, _ := w.x.w.fleet.find(need{Agent: w.x.agent, ServerUp: w.server.Name, NotDown: w.others}); worker != "" {
		w.cancel(handOver{worker})
	}
}

func (w *serverWait) stopTimer() {
	if w.timer != nil {
		w.timer.Stop()
	}
}

// words returns a cause without the server's name, which a delay gives as its subject.
func words(cause error) string {
	if down, ok := errors.AsType[*mcppool.UnavailableError](cause); ok {
		return down.Err.Error()
	} else if errors.Is(cause, mcppool.ErrBusy) {
		return mcppool.ErrBusy.Error()
	}
	return cause.Error()
}

// overtaken reports whether an error only says that a reload came between two steps.
func overtaken(err error) bool {
	return errors.Is(err, mcppool.ErrRetired) || errors.Is(err, mcppool.ErrUnknownServer)
}

// leaseOf returns the run's lease of a server, acquiring it if need be. planned is the server's name in the
// run's plan, and present its name now.
func (x *execution) leaseOf(ctx context.Context, planned, present string) (*mcppool.Lease, error) {
	x.mu.Lock()
	held := x.leases[planned]
	x.mu.Unlock()
	if held != nil && usable(held) {
		return held, nil
	} else if held != nil {
		held.Release() // the new process may not start until the old one is gone; calls in flight still finish
	}
	lease, err := x.w.Pool.Acquire(ctx, present, x.caller)
	if err != nil {
		return nil, err
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	if other := x.leases[planned]; other != held {
		lease.Release()
		return other, nil
	}
	if x.leases == nil {
		x.leases = map[string]*mcppool.Lease{}
	}
	x.leases[planned] = lease
	return lease, nil
}

// usable reports whether a run keeps a lease. After a reload has changed the server it does so only while
// the old connection holds the state of its session or run.
func usable(lease *mcppool.Lease) bool {
	return !lease.Retired() || holdsState(lease.Scope()) && lease.IsReady()
}

// releaseLeases is called when no call is in flight.
func (x *execution) releaseLeases() {
	for _, lease := range x.leases {
		lease.Release()
	}
	x.leases = nil
}

// serverOf splits "server__tool".
func serverOf(name string) (server, tool string) {
	server, tool, _ = strings.Cut(name, "__")
	return server, tool
}
