package worker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/runnel-dev/runnel/internal/agent"
	"github.com/runnel-dev/runnel/internal/base/stack"
	"github.com/runnel-dev/runnel/internal/fleet/outage"
	"github.com/runnel-dev/runnel/internal/model"
	"github.com/runnel-dev/runnel/mcppool"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

const (
	// progressInterval is the least time between two progress events of a call.
	progressInterval = 100 * time.Millisecond
	// maxMedium is the largest image or document that is passed to a model. Providers reject a
	// whole request over one that is too large.
	maxMedium = 3<<20 + 768<<10
)

// flight is a call that this worker is seeing to.
type flight struct {
	*execution
	call         *agent.Call
	hard, soft   context.Context
	server, tool string // as the run's plan and the server name them
	// The server waits for an answer; the call waits for its turn. The execution's mutex guards both.
	asking, queued bool
	reported       time.Time
	wait           serverWait
	misses         misses
	outage         *outage.Request
	place          placeInLine
}

// startCall is called with the mutex held.
func (x *execution) startCall(call *agent.Call) {
	f := &flight{execution: x, call: call, hard: x.attempt.hard, soft: x.attempt.soft, queued: true}
	f.server, f.tool = serverOf(call.Name)
	f.wait = serverWait{x: x, delay: x.newDelay(), patience: x.patience(x.machine.Definition())}
	f.wait.delay.tool = f.tool
	f.place = x.joinLine(f.server)
	if x.inFlight == nil {
		x.inFlight = map[*agent.Call]*flight{}
	}
	x.inFlight[call] = f
	x.calls.Go(func() {
		stack.Grow()
		err := x.guard(f.soft, f.run)
		x.locked(func() {
			delete(x.inFlight, call)
			if failure, ok := errors.AsType[*agent.Failure](err); ok && x.failure == nil {
				x.failure = failure
			}
		})
		f.place.leave() // after the failure is known, so that no later write overtakes one that was not made
		x.news()
	})
}

func (x *execution) news() {
	select {
	case x.callDone <- struct{}{}:
	default:
	}
}

// run sends the call and records its outcome. If the run is stopping it may record nothing, and
// leave the call to whoever reads the log next. An error is a failure of the whole run.
func (f *flight) run() error {
	defer f.wait.delay.end()
	f.place.awaitEarlier()
	for f.soft.Err() == nil {
		// All waiting comes before the intent, so that a worker which dies meanwhile leaves no doubt.
		lease, done, err := f.prepare()
		if overtaken(err) {
			continue
		} else if err != nil {
			return f.cannotSend(err)
		}
		again, err := f.sendOnce(lease, done)
		if !again {
			return err
		}
	}
	return nil
}

// errNotReady says that something changed while a call waited, so that it must prepare again.
var errNotReady = fmt.Errorf("the call must prepare again: %w", mcppool.ErrRetired)

// prepare waits until the call can leave at once: the configuration in force allows it, its server is up,
// and it has the write turn if it needs one. done gives the turn back.
func (f *flight) prepare() (lease *mcppool.Lease, done func(), err error) {
	n := need{
		Tenant:   f.caller.Tenant,
		Agent:    f.agent,
		Tool:     f.call.Name,
		Executed: f.machine.Definition().Executes(f.call.Name),
	}
	s, err := f.require(f.soft, n)
	if err != nil {
		return nil, nil, err
	}
	f.wait.server = s.servers[s.presentName(f.server)]
	err = f.wait.during(f.soft, func(ctx context.Context) (err error) {
		lease, err = f.leaseOf(ctx, f.server, f.wait.server.Name)
		if err != nil {
			return err
		}
		if err := lease.Ready(ctx); err != nil {
			return err
		}
		return f.awaitTool(ctx)
	})
	if err != nil {
		return nil, nil, letGo(lease, err)
	}
	if f.misses.inARow == 0 {
		f.wait.downSince = time.Time{}
	}

	if err := f.place.awaitWrite(f.soft, lease.WriteLimit(f.tool)); err != nil {
		return nil, nil, err
	}
	err = f.wait.during(f.soft, func(ctx context.Context) (err error) {
		done, err = lease.Turn(ctx, f.tool)
		return err
	})
	if err != nil {
		return nil, nil, letGo(lease, err)
	}
	// The turn is shared with other tenants' connections, so it is never kept through a wait for this one.
	if now := f.w.current(); !lease.IsReady() || now != s && (!usable(lease) || now.lacks(n) != nil) {
		done()
		return nil, nil, errNotReady
	}
	f.place.letNextGo()
	f.locked(func() { f.queued = false })
	return lease, done, nil
}

// letGo turns the error of a wait into errNotReady if a sibling gave the lease up after a reload.
func letGo(lease *mcppool.Lease, err error) error {
	if errors.Is(err, mcppool.ErrClosed) && lease != nil && !usable(lease) {
		return errNotReady
	}
	return err
}

// sendOnce sends the call and gives the turn back. again reports that the call is to be sent once more.
func (f *flight) sendOnce(lease *mcppool.Lease, done func()) (again bool, _ error) {
	defer done()
	tool, _ := lease.Catalog().Lookup(f.tool)
	repeat, inDoubt := repeatOf(tool), f.inDoubt()
	request, ok := f.intend(repeat)
	if !ok || f.claim.Sync() != nil {
		return false, nil
	}

	began := time.Now()
	f.outage.Begin()
	result, observed, err := f.send(lease, request)
	f.outage.End(err == nil)
	answer, answered := errors.AsType[*mcppool.RPCError](err)
	switch {
	case err == nil && result.InputRequired != nil:
		observed(f.outcome(f.server, f.question(result.InputRequired)))
	case err == nil:
		observed(f.outcome(f.server, f.returned(result, time.Since(began))))
	case answered && isFinalAnswer(answer, err, repeat):
		why := fmt.Sprintf("The server answered with an error: %s (code %d) %s",
			answer.Message, answer.Code, answer.Data)
		observed(f.outcome(f.server, f.call.Failed(f.w.Redactor.String(why))))
	default:
		done()
		if errors.Is(err, mcppool.ErrNotSent) {
			observed(runnelv1.ToolCallState_TOOL_CALL_STATE_FAILED)
		} else {
			observed(runnelv1.ToolCallState_TOOL_CALL_STATE_UNKNOWN)
		}
		return f.missed(err, repeat, inDoubt)
	}
	return false, nil
}

func repeatOf(tool mcppool.Tool) agent.Repeat {
	switch {
	case tool.ReadOnly || tool.Idempotent:
		return agent.RepeatFreely
	case tool.OperationIDArgument != "":
		return agent.RepeatWithOperationID
	default:
		return agent.RepeatNever
	}
}

// inDoubt reports whether a sending of the call has an unknown outcome.
func (f *flight) inDoubt() (yes bool) {
	f.locked(func() { yes = f.call.InFlight() })
	return yes
}

// intend commits the call's intent, and returns what to send once that is stored.
func (f *flight) intend(repeat agent.Repeat) (request mcppool.Call, ok bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.failure != nil || f.soft.Err() != nil {
		return request, false
	}
	if f.misses.inARow == 0 { // otherwise the trouble lasts until a sending gets through
		f.wait.delay.endLocked()
	}
	if f.call.InFlight() && !f.machine.MayResend(f.call, repeat) {
		f.commit(f.call.Unknown("its result was never recorded"))
		return request, false
	}
	intent := f.machine.Intent(f.call, repeat)
	if intent == nil {
		return request, false
	}
	f.commit(intent)
	return mcppool.Call{
		Tool: f.tool, Arguments: json.RawMessage(f.call.Arguments), OperationID: f.call.OperationID,
		OnProgress: f.progress, OnInput: f.askLive, Resume: resume(f.call.InputAnswer()), NoWait: true,
	}, true
}

func (f *flight) send(
	lease *mcppool.Lease, request mcppool.Call,
) (result *mcppool.Result, observed func(runnelv1.ToolCallState), err error) {
	observed = func(runnelv1.ToolCallState) {}
	if f.w.Observer != nil {
		request.Meta, observed = f.w.Observer.Tool(f.soft, f.call.Name, f.call.ID)
	}
	result, err = lease.Call(f.hard, request)
	// A server may ask for nothing but to be called again with its state.
	for round := 1; err == nil && result.InputRequired != nil && len(result.InputRequired.Requests) == 0 &&
		round < maxRounds; round++ {
		request.Resume = &mcppool.Resume{State: result.InputRequired.State}
		result, err = lease.Call(f.hard, request)
	}
	return result, observed, err
}

// outcome commits what came of a sending, with a note of the server's instance that gave it.
func (f *flight) outcome(server string, entry *agent.Entry) runnelv1.ToolCallState {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.wait.delay.endLocked()
	if notice := f.stateLost(server); notice != nil {
		f.commit(notice)
	} else if lease := f.leases[server]; lease != nil && f.record.Instances[server] == "" && lease.Instance() != "" {
		entry.Instances = map[string]string{server: lease.Instance()}
	}
	f.commit(entry)
	if entry.GetEvent().GetToolCallFinished() != nil && !entry.GetHasMedia() {
		entry.Payload = nil // only ReadToolResult has a use for it
	}
	return entry.GetEvent().GetToolCallFinished().GetState()
}

func (f *flight) returned(result *mcppool.Result, took time.Duration) *agent.Entry {
	text, data := result.WithData()
	stored := agent.Result{
		Text: f.w.Redactor.String(text), Data: f.w.Redactor.Bytes(data), IsError: result.IsError, Took: took,
	}
	if !result.Plain || len(stored.Text) > agent.PreviewBytes {
		stored.Whole = f.w.Redactor.Bytes(result.Raw)
	}
	for _, medium := range result.Media {
		if len(medium.Data) <= maxMedium {
			stored.HasMedia = true
		} else {
			stored.Text = fmt.Sprintf("[Not shown, being too large: %s of %d bytes.]\n%s",
				agent.Cut(medium.Type, 100), len(medium.Data), stored.Text)
		}
	}
	return f.call.Returned(stored)
}

func (x *execution) readMedia(whole []byte) (media []model.Media) {
	result, err := mcppool.ParseResult(whole)
	if err != nil {
		return nil // it parsed before it was stored; the model still gets the text
	}
	for _, medium := range result.Media {
		if len(medium.Data) <= maxMedium {
			media = append(media, model.Media(medium))
		}
	}
	return media
}

func (f *flight) progress(report mcppool.Progress) {
	if last := report.Total > 0 && report.Progress == report.Total; time.Since(f.reported) < progressInterval && !last {
		return
	}
	f.reported = time.Now()
	entry := f.call.Progress(report.Progress, report.Total, f.w.Redactor.String(report.Message))
	f.locked(func() { f.commit(entry) })
}
