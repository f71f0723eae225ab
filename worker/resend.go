package worker

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"net/http"
	"time"

	"github.com/runnel-dev/runnel/internal/agent"
	"github.com/runnel-dev/runnel/internal/base/sleep"
	"github.com/runnel-dev/runnel/internal/fleet/outage"
	"github.com/runnel-dev/runnel/mcppool"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// This file decides what becomes of a call that got no result.

const (
	// maxSends bounds the sendings of a call that may itself be what breaks its server.
	maxSends = 3
	// maxLoneSends bounds those of a call that gets HTTP 500 while nothing shows whose fault that is.
	maxLoneSends = 7

	firstResendPause = 500 * time.Millisecond
	lastResendPause  = 4 * time.Second

	// With these JSON-RPC codes, a proxy says that it does not know what became of the call either.
	connectionClosed = -32000
	requestTimedOut  = -32001
)

// miss is a way in which a sending can end without a result.
type miss uint8

const (
	// unsendable: no server would ever get the call, by a fault of the configuration or the request.
	unsendable miss = iota
	// turnedAway: the call did not run, because of the server's state or ours.
	turnedAway
	// refused: the call did not run, and the server may object to this call alone.
	refused
	// unavailable: a server or its gateway reported a fault of its own, which it can do after the tool has run.
	unavailable
	// broken: the connection or the server broke, perhaps because of this call.
	broken
	// hopeless: the call ran, or may have, and would end the same way again.
	hopeless
)

func classify(err error) miss {
	status, hasStatus := errors.AsType[*mcppool.StatusError](err)
	answer, answered := errors.AsType[*mcppool.RPCError](err)
	notSent := errors.Is(err, mcppool.ErrNotSent)
	switch {
	case errors.Is(err, mcppool.ErrBadCall):
		return unsendable
	case notSent && hasStatus && objectsToCall(status):
		return refused
	case notSent:
		return turnedAway
	case hasStatus:
		return unavailable
	case errors.Is(err, mcppool.ErrTimeout), errors.Is(err, mcppool.ErrTooLarge),
		answered && answer.Code == requestTimedOut:
		return hopeless
	default:
		return broken
	}
}

// objectsToCall reports whether a status can be about a call's arguments, and not about our address or credentials.
func objectsToCall(status *mcppool.StatusError) bool {
	switch status.Code {
	case http.StatusBadRequest, http.StatusConflict, http.StatusRequestEntityTooLarge, http.StatusUnprocessableEntity:
		return true
	}
	return false
}

// isFinalAnswer reports whether a JSON-RPC error is the call's outcome. One that comes with a status which
// says to try later is, only if the call must not be sent again.
func isFinalAnswer(answer *mcppool.RPCError, err error, repeat agent.Repeat) bool {
	if _, tryLater := errors.AsType[*mcppool.StatusError](err); tryLater && repeat != agent.RepeatNever {
		return false
	}
	return answer.Code != connectionClosed && answer.Code != requestTimedOut
}

// misses counts a call's sendings that got no result.
type misses struct {
	// inARow counts those with no outage of the server between them, the first of which was sent at since.
	inARow int
	since  time.Time
	pause  time.Duration
}

// missed records what it can of a sending that got no result, and waits before the next. again reports
// whether there is to be one. inDoubt says that an earlier sending may have run.
func (f *flight) missed(err error, repeat agent.Repeat, inDoubt bool) (again bool, _ error) {
	if f.wait.sawOutage || f.misses.inARow == 0 {
		f.wait.sawOutage, f.misses.inARow, f.misses.since = false, 0, time.Now()
	}
	f.misses.inARow++
	if errors.Is(err, mcppool.ErrNotSent) && !inDoubt {
		f.locked(func() { f.commit(f.call.Unsent(f.w.Redactor.String(err.Error()))) })
	}
	kind := classify(err)
	if kind == unavailable && repeat == agent.RepeatNever {
		f.outage.Lose()
	}
	spent := f.spent(err, kind)
	switch {
	case f.hard.Err() != nil:
		return false, nil
	case kind == unsendable:
		return false, agent.Failf(runnelv1.EndReason_END_REASON_CONFIGURATION, "the call of %s was not sent: %v",
			f.call.Name, err)
	case kind == refused && spent:
		f.giveUp(err)
		return false, nil
	case kind == turnedAway && spent:
		return false, f.cannotSend(f.unavailable(err))
	case kind == turnedAway, kind == refused:
	case repeat == agent.RepeatNever, spent:
		f.outcome(f.server, f.call.Unknown(f.w.Redactor.String("no result came back ("+err.Error()+")")))
		return false, nil
	}
	if err := f.backOff(err, kind); err != nil {
		return false, f.cannotSend(err)
	}
	return true, nil
}

// spent reports whether the misses so far show that the fault is this call's, so that waiting is of no use.
// It also counts an HTTP error against the tool, which is how an outage of that alone is noticed.
func (f *flight) spent(err error, kind miss) bool {
	status, hasStatus := errors.AsType[*mcppool.StatusError](err)
	switch sends := f.misses.inARow; {
	case kind == hopeless:
		return true
	case kind == broken:
		return sends >= maxSends
	case kind == refused:
		return sends > 1 // the server has passed a check in between, so this is its answer
	case !hasStatus || status.Code == http.StatusTooManyRequests:
		return false
	default:
		blame := f.outage.Failed(errors.New(f.w.Redactor.String(err.Error())), status.RetryAfter)
		return blame == outage.OwnFault && sends >= maxSends ||
			blame == outage.Unclear && kind == unavailable && !status.Temporary() && sends >= maxLoneSends
	}
}

// awaitTool waits while the tool's calls keep failing although its server passes its checks, as when
// something behind the server is down. Otherwise every write of a batch would get an unknown outcome.
func (f *flight) awaitTool(ctx context.Context) error {
	if f.outage == nil {
		name := f.caller.Tenant + " " + f.call.Name
		if f.wait.server.NeedsUser() {
			name += " " + f.caller.User
		}
		f.outage = f.w.Outages.ToolRequest(name)
	}
	return f.outage.Wait(ctx, func(latest error) (never time.Time) {
		f.wait.note(f.unavailable(latest)) // which ends ctx when the patience is used up
		return never
	})
}

func (f *flight) backOff(cause error, kind miss) error {
	f.misses.pause = min(cmp.Or(2*f.misses.pause, firstResendPause), lastResendPause)
	pause := f.misses.pause + rand.N(f.misses.pause/4)
	if status, ok := errors.AsType[*mcppool.StatusError](cause); ok {
		pause = max(pause, status.RetryAfter)
	}
	if kind == broken || kind == refused { // these are bounded by their count
		f.wait.downSince = time.Time{}
		if sleep.For(f.soft, pause) != nil {
			return context.Cause(f.soft)
		}
		return nil
	}

	// A server that passes its checks is not known to be down, so not even a batch waits for it for ever.
	if f.wait.patience == 0 && time.Since(f.misses.since) > agent.DefaultPatience && f.misses.inARow > maxSends {
		return &outlastedError{f.unavailable(cause), agent.DefaultPatience}
	}
	return f.wait.during(f.soft, func(ctx context.Context) error {
		f.wait.note(f.unavailable(cause))
		return sleep.For(ctx, pause)
	})
}

func (f *flight) unavailable(cause error) error {
	if _, named := errors.AsType[*mcppool.UnavailableError](cause); named {
		return cause
	}
	return &mcppool.UnavailableError{Server: f.wait.server.Name, Optional: f.wait.server.Optional, Err: cause}
}

// cannotSend handles the end of a wait that did not lead to a sending. The call stays as it is, for the
// next worker or a retry to send, unless the operator has said that runs do without its server.
func (f *flight) cannotSend(err error) error {
	if f.soft.Err() != nil {
		return nil
	}
	if doesWithout(err) {
		f.locked(func() { f.commit(f.omittedNotice(f.server, err)) })
		f.giveUp(err)
		return nil
	}
	err = serverFailure(err)
	if _, failed := errors.AsType[*agent.Failure](err); !failed {
		f.interrupt(err)
		return nil
	}
	return err
}

// giveUp tells the model that the call will not be made, or not made again.
func (f *flight) giveUp(err error) {
	why := f.w.Redactor.String(err.Error())
	if f.inDoubt() {
		f.outcome("", f.call.Unknown("no result came back, and it could not be sent again ("+why+")"))
	} else {
		f.outcome("", f.call.NotMade(why))
	}
}
