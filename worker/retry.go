package worker

import (
	"cmp"
	"time"

	"github.com/runnel-dev/runnel/internal/agent"
	"github.com/runnel-dev/runnel/internal/fleet/outage"
	"github.com/runnel-dev/runnel/internal/model"
)

// How a failing model is tried again, unless the agent says otherwise.
const (
	defaultAttempts   = 4
	defaultBackoff    = 500 * time.Millisecond
	defaultMaxBackoff = 30 * time.Second
	// outageMaxBackoff is lower, since it is how late a lone run notices that an outage is over.
	outageMaxBackoff = 4 * time.Second

	// leastOwnFaults keeps one unlucky attempt at the end of an outage from ending a long wait.
	leastOwnFaults = 2
	// mostPaidAttempts bounds the attempts that break off in mid-answer, each of which is paid for.
	mostPaidAttempts = 8

	// Any request can be refused while others get through, so it takes many such refusals to show that a
	// rate limit is about this request. Fewer do, after so many refusals in all, in case the others have ended.
	mostPassedOver  = 12
	leastPassedOver = 3
	mostRefusals    = 30
)

// verdict is what to do about a model after a failed attempt.
type verdict uint8

const (
	tryAgain verdict = iota
	// waitItOut turns to the next model. If that does not answer either, the run waits for this one too.
	waitItOut
	giveUp
)

// setback is a transient failure or a rate limit, with what is known of it.
type setback struct {
	*model.Error
	blame outage.Blame
	paid  bool // the model had begun to answer
}

// failures counts one turn's failed attempts at one model.
type failures struct {
	attempts             int // apart from rate limits that are waited out
	senseless            int // replies that no outage explains
	ownFaults            int // since the model was last known to be down
	paid                 int
	refusals, passedOver int // rate limits, and those with an answer to another request since the one before
	backoff              time.Duration
}

// judge counts a setback. It returns what to do, and the backoff before the next attempt.
func (f *failures) judge(policy agent.Retry, s setback) (verdict, time.Duration) {
	if s.Failure == model.RateLimited && policy.Attempts == 0 {
		return f.judgeRefusal(s), 0 // the limiter holds the next attempt back
	}
	f.attempts++
	longest := defaultMaxBackoff
	if policy.Attempts == 0 {
		longest = outageMaxBackoff
	}
	if f.backoff == 0 {
		f.backoff = cmp.Or(policy.Backoff, defaultBackoff)
	} else {
		f.backoff = min(2*f.backoff, cmp.Or(policy.MaxBackoff, max(longest, policy.Backoff)))
	}
	if policy.Attempts == 0 {
		return f.judgeByDefault(s), f.backoff
	}
	if f.attempts >= policy.Attempts {
		return giveUp, 0
	}
	return tryAgain, f.backoff
}

func (f *failures) judgeRefusal(s setback) verdict {
	f.refusals++
	if s.blame == outage.OwnFault {
		f.passedOver++
	}
	if f.passedOver >= mostPassedOver || f.passedOver >= leastPassedOver && f.refusals >= mostRefusals {
		return giveUp
	}
	return waitItOut
}

func (f *failures) judgeByDefault(s setback) verdict {
	switch {
	case !s.Unavailable:
		f.senseless++
	case s.blame == outage.OwnFault:
		f.ownFaults++
	case s.blame == outage.Down:
		f.ownFaults = 0
	}
	if s.paid {
		f.paid++
	}
	spent := f.attempts >= defaultAttempts
	switch {
	case f.senseless >= defaultAttempts, f.paid >= mostPaidAttempts, spent && f.ownFaults >= leastOwnFaults:
		return giveUp
	case s.Unavailable && (spent || s.blame == outage.Down):
		return waitItOut
	default:
		return tryAgain
	}
}
