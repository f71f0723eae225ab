package worker

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/runnel-dev/runnel/internal/agent"
	"github.com/runnel-dev/runnel/internal/fleet/ratelimit"
	"github.com/runnel-dev/runnel/internal/model"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

var errPanicked = errors.New("the attempt panicked")

// attempt streams one attempt, and records either the whole turn or that its deltas are void. began
// reports whether there were any.
func (r *modelRound) attempt(
	ctx context.Context, a admission, provider model.Provider, request *model.Request,
) (began bool, err error) {
	x, ask, ref := r.x, r.ask, a.ref
	name, _, _ := strings.Cut(ref, "/")
	var used model.Usage
	streamErr := errPanicked
	a.outage.Begin()
	defer func() {
		a.outage.End(streamErr == nil)
		a.done(used, streamErr)
	}()
	observed := func(ModelOutcome) {}
	if x.w.Observer != nil {
		ctx, observed = x.w.Observer.Model(ctx, name, request.Model)
	}
	stream := &stream{x: x, onFirst: func() {
		a.outage.Streaming()
		r.delay.endLocked()
	}}
	defer stream.close()

	response, streamErr := provider.Stream(ctx, request, stream.add)
	outcome := ModelOutcome{FirstDelta: stream.first, Err: streamErr}
	if failed, ok := errors.AsType[*model.Error](streamErr); ok {
		used, failed.Message = failed.Usage, x.w.Redactor.String(failed.Message)
	} else if streamErr == nil {
		used, outcome.Calls = response.Usage, len(response.Calls)
		if used.Input+used.Output == 0 && x.engine == nil { // a harness may report its usage with another turn
			used = x.estimate(ctx, ask, ref, stream, response)
		}
	}
	outcome.Usage = x.price(ref, request, used)
	observed(outcome)

	x.mu.Lock()
	defer x.mu.Unlock()
	broken := streamErr
	switch {
	case stream.overflow != nil:
		broken = stream.overflow
	case streamErr == nil && len(response.Calls) == 0 && strings.TrimSpace(response.Text) == "":
		a.emptyReplies++
		broken = &model.Error{
			Failure: model.Transient,
			Message: "the model ended its turn with neither an answer nor a call",
		}
	case streamErr == nil:
		r.delay.endLocked()
		broken = x.finishTurn(stream, ask, ref, response, outcome.Usage)
	case ctx.Err() != nil:
		broken = context.Cause(ctx)
	}
	if broken != nil {
		stream.discard()
		if void := x.record.VoidTurn(x.w.Redactor.String(broken.Error()), outcome.Usage); void != nil {
			x.commit(void)
		}
	}
	return !stream.first.IsZero(), broken
}

// checkTimeout bounds a check of a model, which asks for next to nothing.
const checkTimeout = 30 * time.Second

// answersAtAll makes a minimal request, and reports whether the model answered it. The run pays for it.
func (x *execution) answersAtAll(ctx context.Context, ref string) bool {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	done, err := x.w.Limiter.Acquire(ctx, ratelimit.Call{Ref: ref, Tokens: 1, Batch: x.item, Until: time.Now()})
	if err != nil {
		return false
	}
	provider, name, _ := strings.Cut(ref, "/")
	request := &model.Request{
		Model:     name,
		MaxTokens: 16,
		Messages:  []model.Message{{Role: model.User, Text: "Say OK."}},
	}
	response, err := x.settings.providers[provider].Stream(ctx, request, func(model.Delta) {})
	var used model.Usage
	answered := err == nil
	if failed, ok := errors.AsType[*model.Error](err); ok {
		used, failed.Message = failed.Usage, x.w.Redactor.String(failed.Message)
		answered = failed.Failure == model.Truncated // a model that reasons may need more tokens
	} else if answered {
		used = response.Usage
	}
	done(used, err)
	x.locked(func() {
		if void := x.record.VoidTurn("a check of whether the model answers at all",
			x.price(ref, request, used)); void != nil {
			x.commit(void)
		}
	})
	return answered
}

const usageEstimated = runnelv1.NoticeKind_NOTICE_KIND_USAGE_ESTIMATED

// estimate stands in for the usage of a turn that came without any, so that budgets still hold.
func (x *execution) estimate(
	ctx context.Context, ask *agent.ModelRequest, ref string, stream *stream, response *model.Response,
) model.Usage {
	if x.firstMention(usageEstimated.String()) && !x.estimatedBefore(ctx) {
		x.locked(func() {
			x.stage(agent.Notice(usageEstimated, ref,
				"the provider reported no usage, so tokens are estimated at 4 bytes each"))
		})
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	written := stream.text + stream.thought
	for _, call := range response.Calls {
		written += len(call.Name) + len(call.Arguments)
	}
	return model.Usage{Input: int64(max(ask.Tokens, 1)), Output: int64(written+3) / 4}
}

// estimatedBefore reports whether an earlier claim of the run gave the notice. If the store cannot
// say, the notice is repeated.
func (x *execution) estimatedBefore(ctx context.Context) bool {
	var charged bool
	x.locked(func() { charged = x.record.Usage.GetInputTokens() > 0 })
	if !charged {
		return false
	}
	log, err := x.w.Queue.Read(ctx, x.caller.Tenant, x.claim.RunID, 0)
	return err == nil &&
		slices.ContainsFunc(log.Entries, func(e *agent.Entry) bool {
			return e.GetEvent().GetNotice().GetKind() == usageEstimated
		})
}

func (x *execution) finishTurn(
	stream *stream, ask *agent.ModelRequest, ref string, response *model.Response, usage *runnelv1.Usage,
) error {
	redactor := x.w.Redactor
	response.Native = redactor.Bytes(response.Native)
	for i, call := range response.Calls {
		response.Calls[i] = model.Call{
			ID:        redactor.String(call.ID),
			Name:      redactor.String(call.Name),
			Arguments: redactor.String(call.Arguments),
		}
	}
	turn, failure := ask.TurnFinished(ref, response, usage)
	if failure != nil {
		return failure
	}
	entries := stream.take(true)
	for _, change := range response.Adapted {
		if x.firstMention(ref + ": " + change) {
			entries = append(entries, agent.Notice(runnelv1.NoticeKind_NOTICE_KIND_SETTING_ADAPTED, ref, change))
		}
	}
	x.stage(append(entries, turn)...)
	return nil
}

func (x *execution) price(ref string, request *model.Request, used model.Usage) *runnelv1.Usage {
	return &runnelv1.Usage{
		InputTokens: used.Input, OutputTokens: used.Output, ReasoningTokens: used.Reasoning,
		CacheReadTokens: used.CacheRead, CacheWriteTokens: used.CacheWrite,
		CostUsd: x.settings.Model(ref).Price.Cost(used, request.ServiceTier()),
	}
}
