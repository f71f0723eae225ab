package mcptool

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/runnel-dev/runnel/internal/agent"
	"github.com/runnel-dev/runnel/internal/base/sleep"
	"github.com/runnel-dev/runnel/internal/tool"
	"github.com/runnel-dev/runnel/mcppool"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// This file carries out what policy.go decides about a sending that gave no result.

// The pause before a resend doubles from the first of these to the last.
const (
	firstResendPause = 500 * time.Millisecond
	lastResendPause  = 4 * time.Second
)

var errResend = errors.New("the call is to be sent again")

// misses counts a call's sendings that gave no result.
type misses struct {
	// inARow counts those since the server was last down, and since is when the first of them ended.
	inARow int
	since  time.Time
	pause  time.Duration
}

// missed handles a sending that gave no result. If the call is to be sent again, it pauses and then
// returns errResend. wasInDoubt says that an earlier sending may have taken effect.
func (j *job) missed(cause error, repeat agent.Repeat, wasInDoubt bool) (tool.Outcome, error) {
	if errors.Is(cause, mcppool.ErrNotSent) && !wasInDoubt {
		j.log.Unsent(j.redact(cause))
	}
	m := j.countMiss(cause, repeat)
	if j.ctx.Sent.Err() != nil {
		return tool.Outcome{}, nil
	}
	switch decide(m) {
	case failAsMisconfigured:
		return tool.Outcome{}, agent.Failf(runnelv1.EndReason_END_REASON_CONFIGURATION,
			"the call of %s was not sent: %v", j.call.Name, cause)
	case failAsUnavailable:
		return j.cannotSend(j.wait.unavailable(cause))
	case reportRefusal:
		return j.giveUp(cause), nil
	case reportUnknown:
		return j.fromServer(tool.Outcome{Kind: tool.Unknown, Why: "no result came back (" + j.redact(cause) + ")"}), nil
	default:
		if err := j.pause(cause, m); err != nil {
			return j.cannotSend(err)
		}
		return tool.Outcome{}, errResend
	}
}

// countMiss adds a miss to the call's own count, and to the tool's, by which an outage of that tool
// alone is noticed.
func (j *job) countMiss(cause error, repeat agent.Repeat) miss {
	if j.wait.sawOutage || j.misses.inARow == 0 {
		j.wait.sawOutage = false
		j.misses.inARow = 0
		j.misses.since = time.Now()
	}
	j.misses.inARow++

	m := miss{kind: classify(cause), inARow: j.misses.inARow, repeat: repeat}
	m.status, _ = errors.AsType[*mcppool.StatusError](cause)
	if m.kind == serverError && repeat == agent.RepeatNever {
		j.outage.Lose()
	}
	if m.suggestsOutage() {
		m.blame = j.outage.Failed(errors.New(j.redact(cause)), m.status.RetryAfter)
	}
	return m
}

// pause waits before a resend.
func (j *job) pause(cause error, m miss) error {
	j.misses.pause = min(cmp.Or(2*j.misses.pause, firstResendPause), lastResendPause)
	pause := j.misses.pause + rand.N(j.misses.pause/4)
	if m.status != nil {
		pause = max(pause, m.status.RetryAfter)
	}
	if m.kind == broken || m.kind == refused {
		// A count limits these resends, so they do not use up the patience.
		j.wait.downSince = time.Time{}
		if sleep.For(j.ctx.Work, pause) != nil {
			return context.Cause(j.ctx.Work)
		}
		return nil
	}

	// A server that passes its health checks is not known to be down, so not even a batch waits for ever.
	if j.wait.patience == 0 && time.Since(j.misses.since) > agent.DefaultPatience && m.inARow > maxSends {
		return &outOfPatienceError{j.wait.unavailable(cause), agent.DefaultPatience}
	}
	return j.wait.during(j.ctx.Work, func(ctx context.Context) error {
		j.wait.note(j.wait.unavailable(cause))
		return sleep.For(ctx, pause)
	})
}

// cannotSend handles a wait that ended without a sending. The call stays open, for the next worker
// or a retry to send, unless the operator has made its server optional.
func (j *job) cannotSend(cause error) (tool.Outcome, error) {
	switch {
	case j.ctx.Work.Err() != nil:
		return tool.Outcome{}, nil
	case canDoWithout(cause):
		outcome := j.giveUp(cause)
		outcome.Server = j.server
		outcome.ServerOmitted = j.redact(cause)
		return outcome, nil
	default:
		return tool.Outcome{}, withoutServer(cause)
	}
}

// giveUp returns the outcome of a call that will not be sent, or not sent again.
func (j *job) giveUp(cause error) tool.Outcome {
	if j.log.InDoubt() {
		why := "no result came back, and it could not be sent again (" + j.redact(cause) + ")"
		return tool.Outcome{Kind: tool.Unknown, Why: why}
	}
	return tool.Outcome{Kind: tool.NotMade, Why: j.redact(cause)}
}

func (j *job) redact(err error) string { return j.servers.shared.Redactor.String(err.Error()) }
