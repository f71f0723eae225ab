package worker

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/runnel-dev/runnel/internal/base/sleep"
	"github.com/runnel-dev/runnel/internal/fleet/ratelimit"
	"github.com/runnel-dev/runnel/internal/model"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// This file holds an attempt back until its model may be called: after its backoff, outside an outage,
// and within the provider's limits.

// cooldownGrace keeps the cooldown that follows a run's own attempt from using up its next one.
const cooldownGrace = time.Second

// admission is the right to make one attempt. done must be called.
type admission struct {
	*candidate
	done func(model.Usage, error)
}

// admitSoon is for a model that the run does not wait long for, because there is another to turn to or
// the agent limits its attempts. A *model.Error says that the model is down or cooling down.
func (r *modelRound) admitSoon(ctx context.Context, c *candidate) (admission, error) {
	if err := r.backOff(ctx, c); err != nil {
		return admission{}, err
	}
	until := time.Now()
	if r.ask.Retry.Attempts == 0 {
		if down := c.outage.Held(ctx); down != nil {
			return admission{}, down
		}
	} else if c.last != nil {
		until = until.Add(cooldownGrace)
	}
	return r.withinLimits(ctx, c, until)
}

// admitAny waits, for as long as the run's patience lasts, for the first of some models that may be called.
// A *model.Error is the trouble that outlasted it.
func (r *modelRound) admitAny(ctx context.Context, candidates []*candidate) (admission, error) {
	if len(candidates) == 1 {
		return r.admitPatiently(ctx, candidates[0])
	}
	race, cancel := context.WithCancel(ctx)
	defer cancel()
	admissions, errs := make([]admission, len(candidates)), make([]error, len(candidates))
	var racers sync.WaitGroup
	for i, c := range candidates {
		racers.Go(func() {
			admissions[i], errs[i] = r.admitPatiently(race, c)
			if errs[i] == nil {
				cancel()
			}
		})
	}
	racers.Wait()

	var first admission
	for i, a := range admissions {
		switch {
		case errs[i] != nil:
		case first.candidate == nil:
			first = a
		default:
			a.done(model.Usage{}, context.Canceled)
		}
	}
	if first.candidate == nil {
		return admission{candidate: candidates[0]}, errs[0]
	}
	return first, nil
}

func (r *modelRound) admitPatiently(ctx context.Context, c *candidate) (admission, error) {
	refused := admission{candidate: c}
	if giveUp := r.giveUpTime(); c.last != nil && !giveUp.IsZero() {
		if time.Now().Add(c.last.RetryAfter).After(giveUp) && !c.notBefore.Before(giveUp) || time.Now().After(giveUp) {
			return refused, c.last
		}
		if c.notBefore.After(giveUp) {
			c.notBefore = giveUp // the last attempt comes at the very end of the patience
		}
	}
	if err := r.backOff(ctx, c); err != nil {
		return refused, err
	}
	err := c.outage.Wait(ctx, func(down error) time.Time {
		c.last, _ = errors.AsType[*model.Error](down) // nothing else is reported of a model
		r.noteTrouble(c)
		return r.giveUpTime()
	})
	if ctx.Err() != nil {
		return refused, context.Cause(ctx)
	} else if err != nil {
		return refused, err
	}
	return r.withinLimits(ctx, c, r.giveUpTime())
}

func (r *modelRound) backOff(ctx context.Context, c *candidate) error {
	if pause := time.Until(c.notBefore); pause > 0 && sleep.For(ctx, pause) != nil {
		return context.Cause(ctx)
	}
	return nil
}

// withinLimits waits for the provider's limits, and for a cooldown that is over by until.
func (r *modelRound) withinLimits(ctx context.Context, c *candidate, until time.Time) (admission, error) {
	done, err := r.x.w.Limiter.Acquire(ctx, ratelimit.Call{
		Ref: c.ref, Tokens: r.ask.Tokens, Batch: r.x.item, Until: until,
		Waiting: func(why string) {
			r.delay.note(runnelv1.DelayCause_DELAY_CAUSE_MODEL_BUSY, c.ref, withoutProvider(c.ref, why), time.Time{})
		},
	})
	if _, cooling := errors.AsType[*model.Error](err); err != nil && !cooling {
		err = cmp.Or(context.Cause(ctx), err)
	}
	return admission{c, done}, err
}

// noteTrouble says that the run waits for a model that has failed.
func (r *modelRound) noteTrouble(c *candidate) {
	r.troubleBegan.CompareAndSwap(nil, new(time.Now()))
	cause := runnelv1.DelayCause_DELAY_CAUSE_MODEL_UNAVAILABLE
	if c.last.Failure == model.RateLimited {
		cause = runnelv1.DelayCause_DELAY_CAUSE_MODEL_BUSY
	}
	var giveUp time.Time
	if r.ask.Retry.Attempts == 0 {
		giveUp = r.giveUpTime()
	}
	r.delay.note(cause, c.ref, withoutProvider(c.ref, c.last.Message), giveUp)
}

// giveUpTime returns when the turn's patience ends, or zero if it never does.
func (r *modelRound) giveUpTime() time.Time {
	since := time.Now()
	if began := r.troubleBegan.Load(); began != nil {
		since = *began
	}
	return giveUpTime(since, r.x.patience(r.x.machine.Definition()))
}

// withAddedModels gives a run, as its last fallbacks, the models that a reload has given its agent since it
// started. That is how an operator moves the runs that wait for a dead model to another.
func (x *execution) withAddedModels(models []string) []string {
	s, planned := x.w.current(), x.machine.Definition()
	now := s.Agents[x.agent]
	if now == nil || planned.Harness != nil ||
		now.Model == planned.Model && slices.Equal(now.Fallbacks, planned.Fallbacks) {
		return models
	}
	added := now.Fallbacks
	if models[0] == planned.Model && now.Model != "" { // and not a model that the request or a task chose
		added = append([]string{now.Model}, added...)
	}
	for _, ref := range added {
		evadesBudget := s.Model(models[0]).Price != nil && s.Model(ref).Price == nil
		if !slices.Contains(models, ref) && !evadesBudget {
			models = append(models, ref)
		}
	}
	return models
}
