package worker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/runnel-dev/runnel/internal/agent"
	"github.com/runnel-dev/runnel/internal/model"
	"github.com/runnel-dev/runnel/internal/stack"
	"github.com/runnel-dev/runnel/mcppool"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

const (
	// maxSends bounds how often one worker sends a call that is safe to repeat.
	maxSends = 3
	// progressInterval is the least time between two progress events of a call.
	progressInterval = 100 * time.Millisecond
	// maxMedium is the largest image or document that is passed to a model. Providers reject a
	// whole request over one that is too large.
	maxMedium = 3<<20 + 768<<10

	// With these JSON-RPC codes, a proxy says that it does not know what became of the call either.
	connectionClosed = -32000
	requestTimedOut  = -32001
)

// flight is a call that this worker is seeing to.
type flight struct {
	*execution
	call           *agent.Call
	hard, soft     context.Context
	server         string
	asking, queued bool // the server waits for an answer; the call waits for its turn. The execution's mutex guards both.
	reported       time.Time
	// A call asks for its server's write turn only once the model's previous call of that server
	// has, so that writes which take turns keep the model's order.
	after, inLine chan struct{}
}

// startCall is called with the mutex held.
func (x *execution) startCall(call *agent.Call) {
	server, _, _ := strings.Cut(call.Name, "__")
	f := &flight{execution: x, call: call, server: server, hard: x.attempt.hard, soft: x.attempt.soft, queued: true, inLine: make(chan struct{})}
	if f.after = x.lastInLine[server]; x.lastInLine == nil {
		x.lastInLine = map[string]chan struct{}{}
	}
	x.lastInLine[server] = f.inLine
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
	// The turn comes before the intent, so that a worker which dies while it waits leaves no doubt.
	lease, done, err := f.takeTurn()
	if err != nil {
		return f.unsent(err, f.wasSent())
	}
	defer done()

	tool, _ := lease.Catalog().Lookup(f.call.Name)
	for sends := 1; f.soft.Err() == nil; sends++ {
		sentBefore := f.wasSent()
		request, ok := f.intend(tool.Repeatable())
		if !ok || f.claim.Sync() != nil {
			return nil
		}
		began := time.Now()
		result, observed, err := f.send(lease, request)
		state := runnelv1.ToolCallState_TOOL_CALL_STATE_UNSPECIFIED
		refused, isRefusal := errors.AsType[*mcppool.RPCError](err)
		again := false
		switch {
		case err == nil && result.InputRequired != nil:
			state = f.outcome(f.server, f.question(result.InputRequired))
		case err == nil:
			state = f.outcome(f.server, f.returned(result, time.Since(began)))
		case isRefusal && refused.Code != connectionClosed && refused.Code != requestTimedOut:
			state = f.outcome(f.server, f.call.Failed(f.w.Redactor.String(fmt.Sprintf("The server answered with an error: %s (code %d) %s", refused.Message, refused.Code, refused.Data))))
		case errors.Is(err, mcppool.ErrNotSent):
			observed(runnelv1.ToolCallState_TOOL_CALL_STATE_FAILED)
			return f.notSent(err, sentBefore)
		case f.hard.Err() != nil:
		case tool.Repeatable() && sends < maxSends && !isRefusal && !errors.Is(err, mcppool.ErrTimeout) && !errors.Is(err, mcppool.ErrTooLarge):
			again = true
		default:
			state = f.outcome(f.server, f.call.Unknown(f.w.Redactor.String("no result came back ("+err.Error()+")")))
		}
		if observed(state); !again {
			break
		}
	}
	return nil
}

func (f *flight) takeTurn() (lease *mcppool.Lease, done func(), err error) {
	defer close(f.inLine)
	if f.after != nil {
		<-f.after // that call's own wait is bounded
	}
	if lease, err = f.leaseOf(f.soft, f.server); err != nil {
		return nil, nil, err
	}
	// The wait starts over for as long as a sibling keeps the turn only because its question is open.
	for again := true; again; {
		done, err = lease.Turn(f.soft, f.call.Name)
		f.locked(func() {
			again = err != nil && f.soft.Err() == nil && f.asks(f.server)
			f.queued = again
		})
	}
	return lease, done, err
}

// wasSent reports whether an earlier sending of the call has an unknown outcome.
func (f *flight) wasSent() (yes bool) {
	f.locked(func() { yes = f.call.InFlight() })
	return yes
}

// intend commits the call's intent, and returns what to send once that is stored.
func (f *flight) intend(repeatable bool) (request mcppool.Call, ok bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.call.InFlight() && !repeatable { // the configuration has changed since it was sent
		f.commit(f.call.Unknown("its result was never recorded"))
		return request, false
	}
	intent := f.machine.Intent(f.call, repeatable)
	if intent == nil {
		return request, false
	}
	f.commit(intent)
	return mcppool.Call{
		Tool: f.call.Name, Arguments: json.RawMessage(f.call.Arguments), OperationID: f.call.OperationID,
		OnProgress: f.progress, OnInput: f.askLive, Resume: resume(f.call.Input()),
	}, true
}

func (f *flight) send(lease *mcppool.Lease, request mcppool.Call) (result *mcppool.Result, observed func(runnelv1.ToolCallState), err error) {
	observed = func(runnelv1.ToolCallState) {}
	if f.w.Observer != nil {
		request.Meta, observed = f.w.Observer.Tool(f.soft, f.call.Name, f.call.ID)
	}
	result, err = lease.Call(f.hard, request)
	// A server may ask for nothing but to be called again with its state.
	for round := 1; err == nil && result.InputRequired != nil && len(result.InputRequired.Requests) == 0 && round < maxRounds; round++ {
		request.Resume = &mcppool.Resume{State: result.InputRequired.State}
		result, err = lease.Call(f.hard, request)
	}
	return result, observed, err
}

// unsent handles a failure before the intent. If the run is stopping there is nothing to record.
func (f *flight) unsent(err error, sentBefore bool) error {
	if errors.Is(err, mcppool.ErrFull) {
		f.interrupt(err) // the server is well, so the run goes back to the queue
	}
	if f.soft.Err() != nil {
		return nil
	}
	return f.notSent(err, sentBefore)
}

func (f *flight) notSent(err error, sentBefore bool) error {
	why := f.w.Redactor.String(err.Error())
	if sentBefore {
		f.outcome("", f.call.Unknown("no result came back, and it could not be sent again ("+why+")"))
	} else {
		f.outcome("", f.call.NotSent(why))
	}
	if down, ok := errors.AsType[*mcppool.UnavailableError](err); ok && !down.Optional && f.hard.Err() == nil {
		return agent.Failf(runnelv1.EndReason_END_REASON_SERVER_UNAVAILABLE, "%v", err)
	}
	return nil
}

// outcome commits what came of a sending, with a note of the server's instance that gave it.
func (f *flight) outcome(server string, entry *agent.Entry) runnelv1.ToolCallState {
	f.mu.Lock()
	defer f.mu.Unlock()
	if notice := f.stateLost(server); notice != nil {
		f.commit(notice)
	} else if lease := f.leases[server]; lease != nil && f.record.Instances[server] == "" && lease.Instance() != "" {
		entry.Instances = map[string]string{server: lease.Instance()}
	}
	if f.commit(entry); entry.GetEvent().GetToolCallFinished() != nil && !entry.GetHasMedia() {
		entry.Payload = nil // only ReadToolResult has a use for it
	}
	return entry.GetEvent().GetToolCallFinished().GetState()
}

func (f *flight) returned(result *mcppool.Result, took time.Duration) *agent.Entry {
	stored := agent.Result{Text: f.w.Redactor.String(result.Text), IsError: result.IsError, Took: took}
	if !result.Plain || len(stored.Text) > agent.PreviewBytes {
		stored.Whole = f.w.Redactor.Bytes(result.Raw)
	}
	for _, medium := range result.Media {
		if len(medium.Data) <= maxMedium {
			stored.HasMedia = true
		} else {
			stored.Text = fmt.Sprintf("[Not shown, being too large: %s of %d bytes.]\n%s", agent.Cut(medium.Type, 100), len(medium.Data), stored.Text)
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
