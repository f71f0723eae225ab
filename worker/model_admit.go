package worker

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/runnel-dev/runnel/internal/base/sleep"
	"github.com/runnel-dev/runnel/internal/fleet/ratelimit"
	"github.com/runnel-dev/runnel/internal/model"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// This file makes an attempt wait until its model may be called. Three things must be so: the pause
// after the last attempt is over, the model is not known to be down, and the provider's rate limits
// have room.

// cooldownGrace is how long an attempt waits for a rate limit's cooldown although it is in a hurry.
// Without it, the cooldown that the run's previous attempt caused would use up its next one.
const cooldownGrace = time.Second

// admission is the right to make one attempt. done must be called.
type admission struct {
	*candidate
	done func(model.Usage, error)
}

// admitSoon is for a model that the run does not wait long for, because it has a fallback or the
// agent limits its attempts. A *model.Error says that the model is down or rate limited.
func (r *round) admitSoon(ctx context.Context, c *candidate) (admission, error) {
	if err := c.awaitPause(ctx); err != nil {
		return admission{}, err
	}
	until := time.Now()
	if r.request.Retry.Attempts == 0 {
		if down := c.outage.Blocked(ctx); down != nil {
			return admission{}, down
		}
	} else if c.lastError != nil {
		until = until.Add(cooldownGrace)
	}
	return r.awaitLimits(ctx, c, until)
}

// admitAny waits for the first of some models that may be called. If the run's patience ends first,
// it returns a *model.Error, and the admission names the model that the error is about.
func (r *round) admitAny(ctx context.Context, candidates []*candidate) (admission, error) {
	if len(candidates) == 1 {
		return r.admitPatiently(ctx, candidates[0])
	}
	racing, endRace := context.WithCancel(ctx)
	defer endRace()
	admissions := make([]admission, len(candidates))
	errs := make([]error, len(candidates))
	var waits sync.WaitGroup
	for i, c := range candidates {
		waits.Go(func() {
			admissions[i], errs[i] = r.admitPatiently(racing, c)
			if errs[i] == nil {
				endRace()
			}
		})
	}
	waits.Wait()

	// If several were admitted at once, the agent's order decides.
	var first admission
	for i, admitted := range admissions {
		switch {
		case errs[i] != nil:
		case first.candidate == nil:
			first = admitted
		default:
			admitted.done(model.Usage{}, context.Canceled)
		}
	}
	if first.candidate == nil {
		return admission{candidate: candidates[0]}, errs[0]
	}
	return first, nil
}

// admitPatiently is admitAny for one model.
func (r *round) admitPatiently(ctx context.Context, c *candidate) (admission, error) {
	refused := admission{candidate: c}
	if giveUp := r.giveUpTime(); c.lastError != nil && !giveUp.IsZero() {
		now := time.Now()
		providerSaysLater := now.Add(c.lastError.RetryAfter).After(giveUp) && !c.notBefore.Before(giveUp)
		if providerSaysLater || now.After(giveUp) {
			return refused, c.lastError
		}
		if c.notBefore.After(giveUp) {
			c.notBefore = giveUp // the last attempt comes at the very end of the patience
		}
	}
	if err := c.awaitPause(ctx); err != nil {
		return refused, err
	}
	err := c.outage.Wait(ctx, func(down error) time.Time {
		c.lastError, _ = errors.AsType[*model.Error](down) // a model's outage has no other kind of error
		r.noteTrouble(c)
		return r.giveUpTime()
	})
	if ctx.Err() != nil {
		return refused, context.Cause(ctx)
	}
	if err != nil {
		return refused, err
	}
	return r.awaitLimits(ctx, c, r.giveUpTime())
}

func (c *candidate) awaitPause(ctx context.Context) error {
	pause := time.Until(c.notBefore)
	if pause > 0 && sleep.For(ctx, pause) != nil {
		return context.Cause(ctx)
	}
	return nil
}

// awaitLimits waits until the provider's limits have room. It waits for a cooldown only if that is
// over by until, or if until is zero.
func (r *round) awaitLimits(ctx context.Context, c *candidate, until time.Time) (admission, error) {
	done, err := r.run.worker.opts.Limiter.Acquire(ctx, ratelimit.Call{
		Ref:    c.ref,
		Tokens: r.request.Tokens,
		Batch:  r.run.isItem,
		Until:  until,
		Waiting: func(why string) {
			r.delay.Note(runnelv1.DelayCause_DELAY_CAUSE_MODEL_BUSY, c.ref, withoutProvider(c.ref, why), time.Time{})
		},
	})
	if _, isCooldown := errors.AsType[*model.Error](err); err != nil && !isCooldown {
		err = cmp.Or(context.Cause(ctx), err)
	}
	return admission{c, done}, err
}

// noteTrouble tells clients that the run waits for a model that has failed.
func (r *round) noteTrouble(c *candidate) {
	r.troubleBegan.CompareAndSwap(nil, new(time.Now()))
	cause := runnelv1.DelayCause_DELAY_CAUSE_MODEL_UNAVAILABLE
	if c.lastError.Failure == model.RateLimited {
		cause = runnelv1.DelayCause_DELAY_CAUSE_MODEL_BUSY
	}
	var giveUp time.Time
	if r.request.Retry.Attempts == 0 {
		giveUp = r.giveUpTime()
	}
	r.delay.Note(cause, c.ref, withoutProvider(c.ref, c.lastError.Message), giveUp)
}

// giveUpTime returns when the run's patience ends, or zero if it never does.
func (r *round) giveUpTime() time.Time {
	patience := r.run.patience(r.run.definition)
	if patience == 0 {
		return time.Time{}
	}
	if began := r.troubleBegan.Load(); began != nil {
		return began.Add(patience)
	}
	return time.Now().Add(patience)
}
