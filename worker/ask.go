package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/runnel-dev/runnel/internal/agent"
	"github.com/runnel-dev/runnel/internal/fleet/outage"
	"github.com/runnel-dev/runnel/internal/model"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

var errPaused = errors.New("the batch has spent its budget")

// modelRound is the effort to get one turn, over all of the agent's models.
type modelRound struct {
	x     *execution
	ask   *agent.ModelRequest
	delay *delay
	// troubleBegan is when the first attempt failed or met an outage. Waits for several models run side by side.
	troubleBegan atomic.Pointer[time.Time]
}

// candidate is a model that a round has come to.
type candidate struct {
	ref          string
	outage       *outage.Request
	failures     failures
	last         *model.Error // nil until it has failed
	notBefore    time.Time
	emptyReplies int
}

// urgeAfter is how many empty replies are put down to chance. Some models then stay silent unless they are told.
const urgeAfter = 2

// errTurnMoved ends a round that has recorded something which changes the next step: the turn, or a trim.
var errTurnMoved = errors.New("the next step has changed")

// ask gets a turn from the first model that gives one. It tries each in order, and then waits for any that
// is only down or busy. It returns nil once it has recorded something that changes the next step.
func (x *execution) ask(ctx context.Context, ask *agent.ModelRequest) error {
	if x.claim.Paused() {
		return errPaused
	}
	ask.Models = x.withAddedModels(ask.Models)
	r := &modelRound{x: x, ask: ask, delay: x.newDelay()}
	r.delay.counted = ask.Retry.Attempts > 0
	defer r.delay.end()
	if err := r.run(ctx); !errors.Is(err, errTurnMoved) {
		return err
	}
	return nil
}

func (r *modelRound) run(ctx context.Context) error {
	var c *candidate
	var awaited []*candidate
	for i, ref := range r.ask.Models {
		if c != nil {
			notice := agent.Notice(runnelv1.NoticeKind_NOTICE_KIND_MODEL_FALLBACK, ref, describe(c))
			r.x.locked(func() { r.x.commit(notice) })
		}
		// Trimming well below the window keeps the prompt's start, and so its cache, for many turns.
		window := r.x.window(ctx, ref)
		if window > 0 && r.ask.Tokens > window*85/100 && r.x.shrink(r.ask, window) {
			return errTurnMoved
		}
		// A harness's place is taken before one under the provider's limits, which would lie idle meanwhile.
		if _, err := r.x.provider(ctx, ref); err != nil {
			return err
		}
		c = &candidate{ref: ref, outage: r.x.w.Outages.Request(ref)}
		next := waitItOut
		if i < len(r.ask.Models)-1 || r.ask.Retry.Attempts > 0 {
			var err error
			next, err = r.tryBriefly(ctx, c)
			if err != nil {
				return err
			}
		}
		if next == waitItOut {
			awaited = append(awaited, c)
		}
	}

	for len(awaited) > 0 {
		admitted, err := r.admitAny(ctx, awaited)
		c = admitted.candidate
		if outlasted, ok := errors.AsType[*model.Error](err); ok {
			c.last = outlasted
			patience := r.x.patience(r.x.machine.Definition())
			return agent.Failf(runnelv1.EndReason_END_REASON_MODEL_ERROR, "%s (the run waits for at most %v)",
				describe(c), patience)
		} else if err != nil {
			return err
		}
		next, err := r.try(ctx, admitted)
		if err != nil {
			return err
		}
		if next == giveUp {
			awaited = slices.DeleteFunc(awaited, func(other *candidate) bool { return other == c })
		}
	}
	reason := runnelv1.EndReason_END_REASON_MODEL_ERROR
	if c.last.Failure == model.TooLong {
		reason = runnelv1.EndReason_END_REASON_CONTEXT_TOO_LONG
	}
	return agent.Failf(reason, "%s", describe(c))
}

// tryBriefly tries a model until it is time to turn to the next.
func (r *modelRound) tryBriefly(ctx context.Context, c *candidate) (verdict, error) {
	for {
		admitted, err := r.admitSoon(ctx, c)
		var next verdict
		if held, ok := errors.AsType[*model.Error](err); ok {
			next, err = r.setBack(c, setback{Error: held, blame: outage.Down}), nil
		} else if err == nil {
			next, err = r.try(ctx, admitted)
		}
		if err != nil || next != tryAgain {
			return next, err
		}
	}
}

// try makes one attempt. An error ends the round.
func (r *modelRound) try(ctx context.Context, a admission) (verdict, error) {
	x, c := r.x, a.candidate
	if c.last == nil {
		r.delay.end() // it only waited in line
	}
	provider, err := x.provider(ctx, c.ref)
	if err == nil && x.claim.Paused() {
		err = errPaused
	}
	if err != nil {
		a.done(model.Usage{}, err)
		return giveUp, err
	}
	request := r.ask.Build(c.ref)
	x.reportOmissions(provider, request)
	if x.textOnly == c.ref {
		dropMedia(request)
	}
	if c.emptyReplies >= urgeAfter {
		r.ask.DemandAnswer(request)
	}

	began, err := r.attempt(ctx, a, provider, request)
	failed, ok := errors.AsType[*model.Error](err)
	if !ok {
		return giveUp, cmp.Or(err, errTurnMoved)
	}
	c.last = failed
	switch failed.Failure {
	case model.Transient, model.RateLimited:
		s := setback{Error: failed, paid: began || failed.Usage.Output > 0}
		if failed.Unavailable && r.ask.Retry.Attempts == 0 {
			c.outage.Check(func() bool { return x.answersAtAll(ctx, c.ref) })
			s.blame = c.outage.Failed(failed, failed.RetryAfter)
		} else if failed.Failure == model.RateLimited && c.outage.PassedOver() {
			s.blame = outage.OwnFault
		}
		return r.setBack(c, s), nil
	case model.Rejected:
		// No protocol tells a model without vision, or a damaged image, from any other bad request.
		if failed.Status != http.StatusUnauthorized && !failed.NoQuota && dropMedia(request) {
			x.textOnly = c.ref
			x.locked(func() {
				x.commit(agent.Notice(runnelv1.NoticeKind_NOTICE_KIND_MEDIA_OMITTED, c.ref, failed.Message))
			})
			return tryAgain, nil
		}
	case model.TooLong:
		if x.shrink(r.ask, failed.Window) {
			return giveUp, errTurnMoved
		}
	case model.Refused:
		return giveUp, agent.Failf(runnelv1.EndReason_END_REASON_REFUSED, "%s", describe(c))
	case model.Truncated:
		return giveUp, agent.Failf(runnelv1.EndReason_END_REASON_OUTPUT_TRUNCATED, "%s", describe(c))
	}
	return giveUp, nil
}

// setBack decides what follows a setback, and when the model may next be tried.
func (r *modelRound) setBack(c *candidate, s setback) verdict {
	policy := r.ask.Retry
	c.last = s.Error
	next, backoff := c.failures.judge(policy, s)
	if next == giveUp {
		return next
	}
	asked := s.RetryAfter
	switch hasFallback := c.ref != r.ask.Models[len(r.ask.Models)-1]; {
	case s.Failure != model.RateLimited:
		if hasFallback && policy.Attempts == 0 && asked > outageMaxBackoff {
			next = waitItOut
		}
	case policy.Attempts == 0 || hasFallback:
		asked = policy.RateLimitWait // the limiter sees to it that nothing is sent too early
	default:
		asked = max(min(asked, cmp.Or(policy.MaxBackoff, defaultMaxBackoff)), policy.RateLimitWait)
	}
	c.notBefore = time.Now().Add(max(asked, backoff/2) + rand.N(backoff/2+1))
	r.noteTrouble(c)
	return next
}

// describe returns a model's latest error, with the model's name.
func describe(c *candidate) string { return c.ref + ": " + withoutProvider(c.ref, c.last.Message) }

// withoutProvider drops the provider's name from the start of an adapter's message.
func withoutProvider(ref, message string) string {
	provider, _, _ := strings.Cut(ref, "/")
	return strings.TrimPrefix(message, provider+": ")
}

// window returns a model's context window, or 0 if it is not known.
func (x *execution) window(ctx context.Context, ref string) int {
	provider, name, _ := strings.Cut(ref, "/")
	if reporter, ok := x.settings.providers[provider].(model.WindowReporter); ok {
		return reporter.Window(ctx, name)
	}
	return x.settings.Model(ref).ContextWindow
}

// shrink trims a conversation that is too long for a window, and reports whether it could. The window is 0 if
// it is unknown, and the provider may have found too long what the estimate says would fit it.
func (x *execution) shrink(ask *agent.ModelRequest, window int) bool {
	target, limit := ask.Tokens*6/10, ask.Tokens-1
	if window > 0 && ask.Tokens > window*85/100 {
		target, limit = window*6/10, window*85/100
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	trim := ask.Shrink(target, limit)
	if trim != nil {
		x.commit(trim)
	}
	return trim != nil
}

// dropMedia replaces media by their names, and reports whether there were any. It spares what the
// user has just attached, since an answer without that would be no answer.
func dropMedia(request *model.Request) (dropped bool) {
	latest := true
	for i := range slices.Backward(request.Messages) {
		message := &request.Messages[i]
		if message.Role == model.User && latest {
			latest = false
		} else if len(message.Media) > 0 {
			for _, medium := range message.Media {
				message.Text += fmt.Sprintf("\n[Not shown, since this model cannot take it: %s %s]",
					medium.Type, medium.Name)
			}
			message.Media, dropped = nil, true
		}
	}
	return dropped
}

// providerSettings returns the configuration that has a model's provider. That is the one in force if it
// can be, so that a reload which mends an address or a key reaches the runs that wait for it.
func (x *execution) providerSettings(ctx context.Context, ref string) (s *settings, name string, err error) {
	name, _, _ = strings.Cut(ref, "/")
	if x.w.current().providers[name] == nil && x.settings.providers[name] != nil {
		return x.settings, name, nil
	}
	s, err = x.require(ctx, need{Provider: name})
	if err == nil {
		x.settings = s
	}
	return s, name, err
}

// provider returns what a model's turns are streamed from: its provider, or the agent's harness.
func (x *execution) provider(ctx context.Context, ref string) (model.Provider, error) {
	s, name, err := x.providerSettings(ctx, ref)
	if err != nil {
		return nil, err
	}
	harness := x.machine.Definition().Harness
	switch {
	case harness == nil:
		return s.providers[name], nil
	case x.w.Harnesses == nil:
		return nil, agent.Failf(runnelv1.EndReason_END_REASON_CONFIGURATION, "the worker runs no harnesses")
	case x.engine != nil:
		return x.engine, nil
	}
	delay := x.newDelay()
	defer delay.end()
	delay.note(runnelv1.DelayCause_DELAY_CAUSE_HARNESS_BUSY, harness.Kind,
		"other runs have all of worker.max_harnesses", time.Time{})
	engine, err := x.w.Harnesses.Open(ctx, harness, s.Providers[name].Config, x.item)
	if ctx.Err() != nil && err != nil {
		return nil, context.Cause(ctx)
	} else if err != nil {
		return nil, agent.Failf(runnelv1.EndReason_END_REASON_HARNESS_ERROR, "%v", err)
	}
	x.engine = engine
	return engine, nil
}

// firstMention reports whether this claim has yet to say that something is left out.
func (x *execution) firstMention(what string) bool {
	if x.omitted[what] {
		return false
	} else if x.omitted == nil {
		x.omitted = map[string]bool{}
	}
	x.omitted[what] = true
	return true
}

func (x *execution) reportOmissions(provider model.Provider, request *model.Request) {
	if request.Tools == nil {
		return
	}
	for _, omission := range model.Omitted(provider, request) {
		if x.firstMention(omission.Tool) {
			x.locked(func() {
				x.stage(agent.Notice(runnelv1.NoticeKind_NOTICE_KIND_TOOL_OMITTED, omission.Tool, omission.Reason))
			})
		}
	}
}
