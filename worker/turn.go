package worker

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/runnel-dev/runnel/internal/agent"
	"github.com/runnel-dev/runnel/internal/config"
	"github.com/runnel-dev/runnel/internal/model"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// attemptTurn streams one attempt, and records either the whole turn or that its deltas are void.
func (x *execution) attemptTurn(ctx context.Context, ask *agent.Ask, ref string, provider model.Provider, request *model.Request, patience time.Duration) error {
	name, _, _ := strings.Cut(ref, "/")
	var used model.Usage
	var err error
	if x.w.Limiter != nil {
		done, waitErr := x.acquire(ctx, ref, ask.Tokens, patience)
		if waitErr != nil {
			return cmp.Or[error](context.Cause(ctx), cooling{waitErr})
		}
		defer func() { done(used, err) }()
	}
	observed := func(ModelOutcome) {}
	if x.w.Observer != nil {
		ctx, observed = x.w.Observer.Model(ctx, name, request.Model)
	}

	stream := &stream{x: x}
	defer stream.close()
	response, err := provider.Stream(ctx, request, stream.add)
	outcome := ModelOutcome{FirstDelta: stream.first, Err: err}
	if failed, ok := errors.AsType[*model.Error](err); ok {
		used = failed.Usage
	} else if err == nil {
		used, outcome.Calls = response.Usage, len(response.Calls)
		if used.Input+used.Output == 0 && x.engine == nil { // a harness may report its usage with another turn
			used = x.estimate(ctx, ask, ref, stream, response)
		}
	}
	outcome.Usage = price(used, x.settings.Model(ref).Price)
	observed(outcome)

	x.mu.Lock()
	defer x.mu.Unlock()
	broken := err
	if stream.overflow != nil {
		broken = stream.overflow
	} else if err == nil {
		if broken = x.finishTurn(stream, ask, ref, response, outcome.Usage); broken == nil {
			return nil
		}
	} else if ctx.Err() != nil {
		broken = context.Cause(ctx)
	}
	stream.discard()
	if void := x.record.Void(x.w.Redactor.String(broken.Error()), outcome.Usage); void != nil {
		x.commit(void)
	}
	return broken
}

const usageEstimated = runnelv1.NoticeKind_NOTICE_KIND_USAGE_ESTIMATED

// estimate stands in for the usage of a turn that came without any, so that budgets still hold.
func (x *execution) estimate(ctx context.Context, ask *agent.Ask, ref string, stream *stream, response *model.Response) model.Usage {
	if x.firstMention(usageEstimated.String()) && !x.estimatedBefore(ctx) {
		x.locked(func() {
			x.stage(agent.Notice(usageEstimated, ref, "the provider reported no usage, so tokens are estimated at 4 bytes each"))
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
	if x.locked(func() { charged = x.record.Usage.GetInputTokens() > 0 }); !charged {
		return false
	}
	log, err := x.w.Queue.Read(ctx, x.caller.Tenant, x.claim.RunID, 0)
	return err == nil && slices.ContainsFunc(log.Entries, func(e *agent.Entry) bool { return e.GetEvent().GetNotice().GetKind() == usageEstimated })
}

// acquire waits for the provider's limits.
func (x *execution) acquire(ctx context.Context, ref string, tokens int, patience time.Duration) (done func(model.Usage, error), err error) {
	x.waitInLine(func(batch bool) { done, err = x.w.Limiter.Acquire(ctx, ref, tokens, batch, patience) })
	return done, err
}

// waitInLine waits for something scarce. A batch item's clock stands still meanwhile: thousands may
// be waiting their turn, and the batch has a deadline of its own.
func (x *execution) waitInLine(wait func(batch bool)) {
	batch := x.item
	if batch && x.timeout.Stop() {
		defer func(began time.Time) {
			waited := time.Since(began)
			x.deadline = x.deadline.Add(waited)
			x.timeout.Reset(time.Until(x.deadline))
			x.locked(func() { x.idle += waited })
		}(time.Now())
	}
	wait(batch)
}

func (x *execution) finishTurn(stream *stream, ask *agent.Ask, ref string, response *model.Response, usage *runnelv1.Usage) error {
	redactor := x.w.Redactor
	response.Native = redactor.Bytes(response.Native)
	for i, call := range response.Calls {
		response.Calls[i] = model.Call{ID: redactor.String(call.ID), Name: redactor.String(call.Name), Arguments: redactor.String(call.Arguments)}
	}
	turn, failure := ask.Answer(ref, response, usage)
	if failure != nil {
		return failure
	}
	x.stage(append(stream.take(true), turn)...)
	return nil
}

func price(used model.Usage, price *config.Price) *runnelv1.Usage {
	usage := &runnelv1.Usage{
		InputTokens: used.Input, OutputTokens: used.Output, ReasoningTokens: used.Reasoning,
		CacheReadTokens: used.CacheRead, CacheWriteTokens: used.CacheWrite,
	}
	if price != nil {
		usage.CostUsd = (float64(used.Input-used.CacheRead-used.CacheWrite)*price.Input + float64(used.Output)*price.Output +
			float64(used.CacheRead)*price.CacheRead + float64(used.CacheWrite)*price.CacheWrite) / 1e6
	}
	return usage
}
