package mcptool

import (
	"errors"
	"net/http"

	"github.com/runnel-dev/runnel/internal/agent"
	"github.com/runnel-dev/runnel/internal/fleet/outage"
	"github.com/runnel-dev/runnel/mcppool"
)

// This file is the policy for a "miss", which is a sending that gave no result. It has no side effects.

const (
	// maxSends limits the sendings of a call that may itself be what breaks its server.
	maxSends = 3
	// maxUnexplainedSends limits those of a call that gets HTTP 500 while nothing shows whose fault that is.
	maxUnexplainedSends = 7

	// With these JSON-RPC codes, a proxy says that it does not know what became of the call either.
	connectionClosed = -32000
	requestTimedOut  = -32001
)

// missKind is a way in which a sending can end without a result.
type missKind uint8

const (
	// unsendable means that no server would ever get the call, because the configuration or the request is wrong.
	unsendable missKind = iota
	// turnedAway means that the call did not run, because of the server's state or ours.
	turnedAway
	// refused means that the call did not run, and that the server may object to this call alone.
	refused
	// serverError means that a server or its gateway reported a fault of its own. The tool may have run before that.
	serverError
	// broken means that the connection or the server broke, perhaps because of this call.
	broken
	// hopeless means that the call may have run, and would end in the same way again.
	hopeless
)

func classify(err error) missKind {
	status, hasStatus := errors.AsType[*mcppool.StatusError](err)
	answer, isRPCError := errors.AsType[*mcppool.RPCError](err)
	notSent := errors.Is(err, mcppool.ErrNotSent)
	switch {
	case errors.Is(err, mcppool.ErrBadCall):
		return unsendable
	case notSent && hasStatus && mayBeAboutArguments(status):
		return refused
	case notSent:
		return turnedAway
	case hasStatus:
		return serverError
	case errors.Is(err, mcppool.ErrTimeout), errors.Is(err, mcppool.ErrTooLarge):
		return hopeless
	case isRPCError && answer.Code == requestTimedOut:
		return hopeless
	default:
		return broken
	}
}

// mayBeAboutArguments tells the statuses that a call's arguments can cause from those that are about
// our address or credentials.
func mayBeAboutArguments(status *mcppool.StatusError) bool {
	switch status.Code {
	case http.StatusBadRequest, http.StatusConflict, http.StatusRequestEntityTooLarge, http.StatusUnprocessableEntity:
		return true
	default:
		return false
	}
}

// isFinalAnswer reports whether a JSON-RPC error is the call's outcome. If it came with an HTTP
// status that says to try later, it is final only for a call that must not be sent again.
func isFinalAnswer(answer *mcppool.RPCError, err error, repeat agent.Repeat) bool {
	_, tryLater := errors.AsType[*mcppool.StatusError](err)
	if tryLater && repeat != agent.RepeatNever {
		return false
	}
	return answer.Code != connectionClosed && answer.Code != requestTimedOut
}

// miss is what is known of a sending that gave no result.
type miss struct {
	kind missKind
	// status is the server's HTTP error, if it gave one.
	status *mcppool.StatusError
	// inARow counts this miss and the earlier ones since the server was last down.
	inARow int
	repeat agent.Repeat
	// blame is whose fault other calls suggest this is. It is set only if suggestsOutage is true.
	blame outage.Blame
}

// suggestsOutage reports whether the miss counts towards an outage of the tool.
func (m miss) suggestsOutage() bool {
	if m.kind == hopeless || m.kind == broken || m.kind == refused {
		return false
	}
	return m.status != nil && m.status.Code != http.StatusTooManyRequests
}

// isOwnFault reports whether the misses so far show that the fault lies with this call, so that
// waiting is of no use.
func (m miss) isOwnFault() bool {
	switch {
	case m.kind == hopeless:
		return true
	case m.kind == broken:
		return m.inARow >= maxSends
	case m.kind == refused:
		return m.inARow > 1 // the server has passed a health check in between, so this is its answer
	case !m.suggestsOutage():
		return false
	case m.blame == outage.OwnFault:
		return m.inARow >= maxSends
	case m.blame == outage.Unclear:
		return m.kind == serverError && !m.status.Temporary() && m.inARow >= maxUnexplainedSends
	default:
		return false
	}
}

// action is what follows a miss.
type action uint8

const (
	resend action = iota
	// failAsMisconfigured fails the run, and leaves the call open for a retry.
	failAsMisconfigured
	// failAsUnavailable treats the server as one that is down for good.
	failAsUnavailable
	// reportRefusal tells the model that the server will not take the call.
	reportRefusal
	// reportUnknown tells the model that the call may or may not have taken effect.
	reportUnknown
)

// decide returns what follows a miss. A call that may have run is resent only if its tool is safe to repeat.
func decide(m miss) action {
	switch {
	case m.kind == unsendable:
		return failAsMisconfigured
	case m.kind == refused && m.isOwnFault():
		return reportRefusal
	case m.kind == turnedAway && m.isOwnFault():
		return failAsUnavailable
	case m.kind == refused, m.kind == turnedAway:
		return resend
	case m.repeat == agent.RepeatNever, m.isOwnFault():
		return reportUnknown
	default:
		return resend
	}
}
