package worker

import (
	"context"
	"time"

	"github.com/runnel-dev/runnel/internal/agent"
)

// wait carries out a run_waiting. Normally the run gives up its worker. It keeps it, for a bounded
// time, while a process is waiting on the answer too: a harness, or a server that asked mid-call.
func (x *execution) wait(waiting *agent.Entry) error {
	if expired, err := x.expire(); expired || err != nil {
		return err
	}
	var limit time.Duration
	if deadline := waiting.GetEvent().GetRunWaiting().GetDeadline(); deadline != nil {
		limit = max(time.Until(deadline.AsTime()), time.Millisecond)
	}

	x.mu.Lock()
	asking := len(x.inFlight) > 0
	if asking && !x.allAsking() {
		x.mu.Unlock()
		return x.await(nil) // a call's goroutine is on its way out
	}
	// A call can have ended or asked since the step was chosen.
	if waiting = x.machine.Next().Wait; waiting == nil {
		x.mu.Unlock()
		return nil
	}
	x.apply([]*agent.Entry{waiting})
	if !asking && x.engine == nil {
		x.claim.Park(waiting, limit, x.w.Pool.Holds(x.caller))
		x.mu.Unlock()
		return errLeft
	}
	x.claim.Hold(waiting)
	select {
	case <-x.callDone: // its news is in the entry just written
	default:
	}
	x.mu.Unlock()
	return x.hold(limit, asking)
}

func (x *execution) allAsking() bool {
	for _, f := range x.inFlight {
		if !f.asking {
			return false
		}
	}
	return true
}

func (x *execution) hold(limit time.Duration, asking bool) error {
	x.timeout.Stop()
	keep := x.settings.Worker.HarnessHold
	if limit == 0 || limit > keep {
		limit = keep
	}
	began, timer := time.Now(), time.NewTimer(limit)
	defer timer.Stop()
	if err := x.await(timer.C); err != nil {
		return err
	}
	if time.Since(began) >= keep && !asking {
		x.closeEngine() // the next wait parks the run, and a new process takes it up later
	}
	x.claim.Resume()
	x.locked(x.startClock)
	return nil
}

// expire denies the calls that have waited past the agent's ask_timeout, and reports whether
// there were any.
func (x *execution) expire() (bool, error) {
	limit := x.machine.Definition().AskTimeout
	signals := map[string]string{}
	x.locked(func() {
		for _, call := range x.machine.Overdue(time.Now(), limit) {
			key, value := call.Expiry(limit)
			signals[key] = value
		}
	})
	for key, value := range signals {
		if err := x.signal(x.attempt.soft, key, value); err != nil {
			return true, err
		}
	}
	return len(signals) > 0, nil
}

// signal stores a signal of the worker's own, and records whichever answer stands under its key.
func (x *execution) signal(ctx context.Context, key, value string) error {
	standing, err := x.w.Queue.Signal(ctx, "", x.claim.RunID, key, value)
	if err != nil {
		return x.storeError(ctx, "the run's signals", err)
	}
	x.locked(func() {
		if answers := x.machine.Answers(map[string]string{key: standing}); len(answers) > 0 {
			x.commit(answers...)
		}
	})
	return nil
}
