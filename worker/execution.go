package worker

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"sync"
	"time"

	"github.com/runnel-dev/runnel/internal/agent"
	"github.com/runnel-dev/runnel/internal/model"
	"github.com/runnel-dev/runnel/mcppool"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
	"github.com/runnel-dev/runnel/queue"
)

// execution is one claim of one run. Its own goroutine takes the steps, and each tool call has
// another.
type execution struct {
	w            *Worker
	settings     *settings // the latest that had the run's provider; only the run's own goroutine uses it
	claim        *queue.Claim
	agent        string
	agentVersion int // when the run was claimed: see settings.versions
	caller       mcppool.Caller
	item         bool // of a batch

	// hard ends when the run must stop at once: it is cancelled, lost or out of time. soft ends
	// with it, and also when the worker drains. Tool calls in flight heed only hard.
	hard, soft       context.Context
	abort, interrupt context.CancelCauseFunc
	attempt          attempt

	engine   model.Engine
	omitted  map[string]bool // the tools already reported as left out
	textOnly string          // a model that has rejected media
	callDone chan struct{}   // a call has ended, or asks something
	calls    sync.WaitGroup

	mu       sync.Mutex
	record   *agent.Record
	machine  *agent.Machine            // nil until the run's plan is at hand
	leases   map[string]*mcppool.Lease // by the server's name in the run's plan
	inFlight map[*agent.Call]*flight
	lines    map[string]*callLine // by server
	answered chan struct{}        // closed when answers may have been recorded; nil while no one waits for that
	failure  *agent.Failure       // ends the run once no call is in flight
	delays   delays
	clocks   clocks
	end      *runnelv1.RunFinished
}

func newExecution(w *Worker, claim *queue.Claim) *execution {
	x := &execution{w: w, settings: w.current(), claim: claim, callDone: make(chan struct{}, 1)}
	x.hard, x.abort = context.WithCancelCause(claim.Context())
	x.soft, x.interrupt = context.WithCancelCause(x.hard)
	return x
}

func (x *execution) run() {
	defer x.claim.Drop()
	defer x.abort(nil)
	// Its payloads may be what kills.
	log, err := x.claim.Log(context.WithoutCancel(x.hard), x.claim.Crashes < maxCrashes)
	if x.claim.FinishIfEnded(log) {
		x.w.Logger.Warn("a run had ended, but was not marked so", "run_id", x.claim.RunID)
		_ = x.claim.Sync() // if it is lost, the next worker finds the same
		return
	}
	if err == nil {
		x.record, err = agent.NewRecord(log)
	}
	if err != nil {
		x.giveUp(err)
		return
	}
	origin := x.record.Origin
	x.agent, x.item = x.record.Agent(), origin.GetBatchId() != ""
	x.agentVersion = x.settings.versions[x.agent]
	x.caller = mcppool.Caller{
		Tenant:  origin.GetTenant(),
		User:    origin.GetRequest().GetUser(),
		Session: origin.GetRequest().GetSessionId(),
		Run:     x.claim.RunID,
	}
	x.attempt.hard, x.attempt.soft = x.hard, x.soft
	if observer := x.w.Observer; observer != nil {
		ctx, ended := observer.Run(x.soft, RunInfo{
			ID: x.claim.RunID, Agent: x.record.Agent(), Tenant: x.caller.Tenant, Session: x.caller.Session,
			Traceparent: origin.GetTraceparent(),
			Created:     log[0].GetEvent().GetTime().AsTime(), First: x.record.PlanHash == nil,
			Takeover: x.claim.Takeover,
		})
		x.attempt.soft = ctx
		defer func() { ended(x.end) }()
	}

	traced := x.attempt.soft
	if err := x.guard(traced, func() error { return x.steps(traced, log) }); err != nil {
		x.stop(traced, err)
	}
	x.cleanUp()
	if err := x.claim.Sync(); err != nil {
		x.end = nil                        // it was not stored, so it did not happen
		if errors.Is(err, queue.ErrLost) { // the queue has logged any other cause
			x.w.Logger.WarnContext(traced, "another worker has taken the run", "run_id", x.claim.RunID)
		}
	} else if x.end.GetState() == runnelv1.RunState_RUN_STATE_FAILED {
		x.w.Logger.WarnContext(traced, "the run failed",
			"run_id", x.claim.RunID, "agent", x.record.Agent(), "reason", x.end.GetEndReason().String(),
			"error", x.end.GetError())
	}
}

// giveUp handles a log that could not be read.
func (x *execution) giveUp(err error) {
	if errors.Is(err, queue.ErrUnavailable) || errors.Is(err, queue.ErrLost) {
		return // it is queued again
	}
	x.w.Logger.Error("a run's log cannot be read", "run_id", x.claim.RunID, "error", err)
	x.record = new(agent.Record)
	x.commit(x.record.Close(agent.Failf(runnelv1.EndReason_END_REASON_INTERNAL, "%v", err))...)
	_ = x.claim.Sync() // if it is lost, the next worker finds the same
}

// guard turns a panic into the failure of this run alone.
func (x *execution) guard(ctx context.Context, work func() error) (err error) {
	defer func() {
		if panicked := recover(); panicked != nil {
			x.w.Logger.ErrorContext(ctx, "a run panicked",
				"run_id", x.claim.RunID, "panic", fmt.Sprint(panicked), "stack", string(debug.Stack()))
			err = agent.Failf(runnelv1.EndReason_END_REASON_INTERNAL,
				"internal error; the worker's log has the details")
		}
	}()
	return work()
}

// errLeft says that the claim has been ended: the run has finished, or waits elsewhere.
var errLeft = errors.New("the claim has ended")

// steps carries out steps until the claim ends, or returns why it cannot.
func (x *execution) steps(ctx context.Context, log []*agent.Entry) error {
	if err := x.begin(ctx, log); err != nil {
		return err
	}
	for {
		step, err := x.next(ctx)
		switch {
		case err != nil:
		case step.Model != nil:
			err = x.ask(x.attempt.soft, step.Model)
		case step.Wait != nil:
			err = x.wait(step.Wait)
		default:
			err = x.await(0)
		}
		if errors.Is(err, errLeft) {
			return nil
		}
		// A failure of the task, as opposed to the run, is for the machine to retry or hand on.
		if failure, ok := errors.AsType[*agent.Failure](err); ok && x.soft.Err() == nil && !x.doomed() {
			x.calls.Wait()
			x.locked(func() { x.commit(x.machine.Fail(x.redact(failure))...) })
			if x.end != nil {
				return nil
			}
		} else if err != nil {
			return err
		}
	}
}

func (x *execution) doomed() (yes bool) {
	x.locked(func() { yes = x.failure != nil })
	return yes
}

func (x *execution) locked(do func()) {
	x.mu.Lock()
	defer x.mu.Unlock()
	do()
}

// next records all that needs no I/O, starts the calls that are ready, and returns the step that
// is left.
func (x *execution) next(ctx context.Context) (agent.Step, error) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.failure != nil {
		return agent.Step{}, x.failure
	}
	if answers := x.machine.Answers(x.claim.Signals()); len(answers) > 0 {
		x.commit(answers...)
	}
	step := x.machine.Next()
	for ; step.Append != nil; step = x.machine.Next() {
		x.commit(step.Append...)
		if x.end != nil {
			return step, errLeft
		}
	}
	if x.answered != nil {
		close(x.answered)
		x.answered = nil
	}
	x.beginAttempt(ctx)
	// hard can end a moment before soft, and a call that it has cut off must not be started again.
	for _, ctx := range [...]context.Context{x.attempt.soft, x.attempt.hard} {
		if ctx.Err() != nil {
			return step, context.Cause(ctx)
		}
	}
	for _, call := range step.Calls {
		if x.inFlight[call] == nil {
			x.startCall(call)
		}
	}
	return step, nil
}

func (x *execution) apply(entries []*agent.Entry) {
	if x.machine != nil {
		agent.Stamp(time.Now(), x.machine.Apply, entries...)
	} else {
		agent.Stamp(time.Now(), x.record.Apply, entries...)
	}
}

// commit appends entries, and ends the claim if they end the run. The caller holds the mutex.
func (x *execution) commit(entries ...*agent.Entry) {
	x.apply(entries)
	x.end = entries[len(entries)-1].GetEvent().GetRunFinished()
	if x.end == nil {
		x.claim.Append(entries...)
		return
	}
	sessionOnly := mcppool.Caller{Tenant: x.caller.Tenant, User: x.caller.User, Session: x.caller.Session}
	x.claim.Finish(entries, x.record.Exchange(), x.caller.Session != "" && x.w.Pool.Holds(sessionOnly))
}

// stage is commit for entries that others will soon follow.
func (x *execution) stage(entries ...*agent.Entry) {
	x.apply(entries)
	x.claim.Stage(entries...)
}

func (x *execution) redact(failure *agent.Failure) *agent.Failure {
	return &agent.Failure{Reason: failure.Reason, Message: x.w.Redactor.String(failure.Message)}
}

// stop ends the claim for a cause, once the calls in flight have returned.
func (x *execution) stop(ctx context.Context, cause error) {
	x.interrupt(cause) // so that no further call is sent
	x.calls.Wait()
	if x.hard.Err() != nil {
		cause = context.Cause(x.hard)
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	failure, failed := errors.AsType[*agent.Failure](cause)
	if cancelled, ok := errors.AsType[queue.Cancelled](cause); ok {
		failure, failed = agent.CancelFailure(string(cancelled)), true
	}
	switch {
	case failed:
		x.commit(x.record.Close(x.redact(failure))...)
	case errors.Is(cause, queue.ErrLost):
	default:
		// Calls still unanswered are left as they are: the next worker decides by their intents.
		x.w.Logger.DebugContext(ctx, "handing a run over", "run_id", x.claim.RunID, "cause", cause)
		if void := x.record.VoidTurn(cause.Error(), nil); void != nil {
			x.stage(void)
		}
		if to, ok := errors.AsType[handOver](cause); ok {
			x.claim.HandTo(to.worker)
		} else if aside, ok := errors.AsType[stepAside](cause); ok {
			x.claim.StepAside(aside.outage, x.w.Pool.Holds(x.caller))
		} else {
			x.claim.Release(x.w.Pool.Holds(x.caller))
		}
	}
}

func (x *execution) cleanUp() {
	x.locked(func() {
		x.clocks.run.cancel()
		x.endAttempt()
	})
	x.closeEngine()
	x.releaseLeases()
	if x.end != nil && (x.settings.scoped || x.w.current().scoped) {
		x.w.Pool.EndRun(x.caller)
	}
}

func (x *execution) closeEngine() {
	if x.engine != nil {
		x.engine.Close()
		x.engine = nil
	}
}
