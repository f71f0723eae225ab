package worker

import (
	"cmp"
	"time"

	"github.com/runnel-dev/runnel/internal/agent"
	"github.com/runnel-dev/runnel/internal/fleet/outage"
	"github.com/runnel-dev/runnel/internal/model"
)

// This file is the retry policy for models. It is a pure function: decide.
//
// If the agent sets retry.attempts, a model gets that many attempts. Otherwise the run waits out an
// outage or a rate limit, but soon gives up on a request that fails through its own fault.

const (
	defaultAttempts   = 4
	defaultBackoff    = 500 * time.Millisecond
	defaultMaxBackoff = 30 * time.Second
	// outageMaxBackoff replaces defaultMaxBackoff for a run that waits out outages. It is short because a run may
	// not notice the end of an outage until its next attempt.
	outageMaxBackoff = 4 * time.Second

	// leastOwnFaults is how many failures must be blamed on the request, and not on an outage, before the run gives
	// up. If one were enough, an unlucky attempt at the end of an outage could fail a run that has waited for long.
	leastOwnFaults = 2
	// mostPaidAttempts limits the attempts that break off in mid-answer, since each is paid for.
	mostPaidAttempts = 8

	// A request is "passed over" when it is rate limited while other requests get answers. That can
	// happen to any request, so it takes many such times to show that this one is too large for the limit.
	mostPassedOver = 12
	// Fewer times are enough after very many rate limits in all, since the other requests may have ended.
	leastPassedOver = 3
	mostRateLimits  = 30
)

// setback is a failed attempt that another attempt might mend: a transient failure or a rate limit.
type setback struct {
	*model.Error
	blame outage.Blame
	// paid is true if the model had begun to answer.
	paid bool
}

// failures counts one round's setbacks at one model.
type failures struct {
	// attempts leaves out the rate limits that are waited out.
	attempts int
	// badReplies are those that no outage explains, such as empty or malformed ones.
	badReplies int
	// ownFaults are the failures that were blamed on this request since the model was last known to be down.
	ownFaults  int
	paid       int
	rateLimits int
	passedOver int
	backoff    time.Duration
}

// verdict is what to do after an attempt at a model.
type verdict uint8

const (
	tryAgain verdict = iota
	// waitForModel means trying the next fallback. If no model answers, the run waits for this one to recover.
	waitForModel
	giveUp
	// recorded means that the round is over: the log has the turn, or a trim of the conversation.
	recorded
)

// decision is what follows a setback.
type decision struct {
	verdict verdict
	// The model may be tried again after pause, plus a random time of up to jitter.
	pause  time.Duration
	jitter time.Duration
	// failures includes the setback. It is the input for the next decision.
	failures failures
}

// decide returns what follows a setback, given the earlier ones.
func decide(policy agent.Retry, earlier failures, s setback, hasFallback bool) decision {
	if s.Failure == model.RateLimited && policy.Attempts == 0 {
		return decideOnRateLimit(policy, earlier, s)
	}
	f := earlier.with(s)
	f.backoff = nextBackoff(policy, earlier.backoff)
	return decision{
		verdict:  verdictOn(policy, f, s, hasFallback),
		pause:    max(requestedPause(policy, s, hasFallback), f.backoff/2),
		jitter:   f.backoff / 2,
		failures: f,
	}
}

// decideOnRateLimit is decide for a rate limit that is waited out. It adds no backoff, because the rate limiter
// lets no request go too early.
func decideOnRateLimit(policy agent.Retry, f failures, s setback) decision {
	f.rateLimits++
	if s.blame == outage.OwnFault {
		f.passedOver++
	}
	if f.passedOver >= mostPassedOver || f.passedOver >= leastPassedOver && f.rateLimits >= mostRateLimits {
		return decision{verdict: giveUp, failures: f}
	}
	return decision{verdict: waitForModel, pause: policy.RateLimitWait, failures: f}
}

// with returns the counts after one more attempt.
func (f failures) with(s setback) failures {
	f.attempts++
	switch {
	case !s.Unavailable:
		f.badReplies++
	case s.blame == outage.OwnFault:
		f.ownFaults++
	case s.blame == outage.Down:
		f.ownFaults = 0
	}
	if s.paid {
		f.paid++
	}
	return f
}

func verdictOn(policy agent.Retry, f failures, s setback, hasFallback bool) verdict {
	if policy.Attempts > 0 {
		if f.attempts >= policy.Attempts {
			return giveUp
		}
		return tryAgain
	}
	triedEnough := f.attempts >= defaultAttempts
	switch {
	case f.badReplies >= defaultAttempts, f.paid >= mostPaidAttempts, triedEnough && f.ownFaults >= leastOwnFaults:
		return giveUp
	case s.Unavailable && (triedEnough || s.blame == outage.Down):
		return waitForModel
	case hasFallback && s.RetryAfter > outageMaxBackoff:
		return waitForModel
	default:
		return tryAgain
	}
}

// nextBackoff doubles the backoff, up to its limit.
func nextBackoff(policy agent.Retry, last time.Duration) time.Duration {
	if last == 0 {
		return cmp.Or(policy.Backoff, defaultBackoff)
	}
	longest := defaultMaxBackoff
	if policy.Attempts == 0 {
		longest = outageMaxBackoff
	}
	return min(2*last, cmp.Or(policy.MaxBackoff, max(longest, policy.Backoff)))
}

// requestedPause returns how long to wait at the provider's request, or at the agent's.
func requestedPause(policy agent.Retry, s setback, hasFallback bool) time.Duration {
	switch {
	case s.Failure != model.RateLimited:
		return s.RetryAfter
	case hasFallback:
		// If the cooldown is long, the next attempt is refused at once, and the run uses the fallback.
		return policy.RateLimitWait
	default:
		return max(min(s.RetryAfter, cmp.Or(policy.MaxBackoff, defaultMaxBackoff)), policy.RateLimitWait)
	}
}
