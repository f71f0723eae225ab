package worker

import (
	"context"
	"slices"
	"time"

	"github.com/runnel-dev/runnel/internal/agent"
)

// wait sees to pending calls or a spent budget. With nothing else to do, the run gives up its worker.
// It keeps it, for a bounded time, while a process is waiting on the answer too: a harness, or a server that asked
// mid-call.
func (x *execution) wait(waiting *agent.Entry) error {
	if expired, err := x.expire(); expired || err != nil {
		return err
	}
	var limit time.Duration
	if deadline := waiting.GetEvent().GetRunWaiting().GetDeadline(); deadline != nil {
		limit = max(time.Until(deadline.AsTime()), time.Millisecond)
	}

	x.mu.Lock()
	// A call can have ended or asked since the step was chosen.
	step, asking := x.machine.Next(), len(x.inFlight) > 0
	if step.Wait == nil ||
		slices.ContainsFunc(step.Calls, func(call *agent.Call) bool { return x.inFlight[call] == nil }) {
		x.mu.Unlock()
		return nil
	}
	if x.busy() {
		x.mu.Unlock()
		return x.await(limit)
	}
	x.apply([]*agent.Entry{step.Wait})
	if !asking && x.engine == nil {
		x.claim.Park(step.Wait, limit, x.w.Pool.Holds(x.caller))
		x.mu.Unlock()
		return errLeft
	}
	x.claim.Hold(step.Wait)
	select {
	case <-x.callDone: // its news is in the entry just written
	default:
	}
	x.mu.Unlock()
	return x.hold(limit, asking)
}

// busy reports whether some call can get on without an answer. One that waits for the write turn
// of a server which is asking cannot.
func (x *execution) busy() bool {
	for _, f := range x.inFlight {
		if !f.asking && (!f.queued || !x.asks(f.server)) {
			return true
		}
	}
	return false
}

func (x *execution) asks(server string) bool {
	for _, f := range x.inFlight {
		if f.asking && f.server == server {
			return true
		}
	}
	return false
}

// await returns when a call has news, a signal comes or, unless it is zero, the limit passes.
func (x *execution) await(limit time.Duration) error {
	var passed <-chan time.Time
	if limit > 0 {
		passed = time.After(limit)
	}
	select {
	case <-x.callDone:
	case <-x.claim.Signalled():
	case <-passed:
	case <-x.attempt.soft.Done():
		return context.Cause(x.attempt.soft)
	}
	return nil
}

func (x *execution) hold(limit time.Duration, asking bool) error {
	x.locked(x.clocks.run.cancel)
	defer func() { // also after an error: a run can outlive its task's timeout
		x.claim.Resume()
		x.locked(x.setRunClock)
	}()
	keep := x.settings.Worker.HarnessHold
	if limit == 0 || limit > keep {
		limit = keep
	}
	began := time.Now()
	if err := x.await(limit); err != nil {
		return err
	}
	if time.Since(began) >= keep && !asking {
		x.closeEngine() // the next wait parks the run, and a new process takes it up later
	}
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
