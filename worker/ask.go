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
	"time"

	"github.com/runnel-dev/runnel/internal/agent"
	"github.com/runnel-dev/runnel/internal/model"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// How a failing model is tried again, unless the agent says otherwise.
const (
	defaultAttempts   = 4
	defaultBackoff    = 500 * time.Millisecond
	defaultMaxBackoff = 30 * time.Second
)

// How long a model may give nothing but rate limits before a call stops waiting for it.
const (
	// lastPatience is for a run with nothing else to try. An item's clock stands still meanwhile, so
	// without it a batch might never end.
	lastPatience = 30 * time.Minute
	// retryPatience keeps the cooldown after a run's own attempt from using up its next one.
	retryPatience = time.Second
)

// cooling is a rate limit that the limiter reports, with no call made.
type cooling struct{ error }

func (c cooling) Unwrap() error { return c.error }

var errPaused = errors.New("the batch has spent its budget")

// ask gets a turn from the first model that gives one. It returns nil once it has recorded
// something that changes the next step.
func (x *execution) ask(ctx context.Context, ask *agent.Ask) error {
	if x.claim.Paused() {
		return errPaused
	}
	var failed *model.Error
	for i, ref := range ask.Models {
		if i > 0 {
			notice := agent.Notice(runnelv1.NoticeKind_NOTICE_KIND_MODEL_FALLBACK, ref, x.w.Redactor.String(describe(ask.Models[i-1], failed)))
			x.locked(func() { x.commit(notice) })
		}
		// Trimming well below the window keeps the prompt's start, and so its cache, for many turns.
		if window := x.settings.Model(ref).ContextWindow; window > 0 && ask.Tokens > window*85/100 && x.shrink(ask, window*6/10) {
			return nil
		}
		err := x.askModel(ctx, ask, ref, i == len(ask.Models)-1)
		var ok bool
		if failed, ok = errors.AsType[*model.Error](err); !ok {
			return err
		}
		switch failed.Failure {
		case model.TooLong:
			if x.shrink(ask, ask.Tokens*6/10) {
				return nil
			}
		case model.Refused:
			return agent.Failf(runnelv1.EndReason_END_REASON_REFUSED, "%s", describe(ref, failed))
		case model.Truncated:
			return agent.Failf(runnelv1.EndReason_END_REASON_OUTPUT_TRUNCATED, "%s", describe(ref, failed))
		}
	}
	reason := runnelv1.EndReason_END_REASON_MODEL_ERROR
	if failed.Failure == model.TooLong {
		reason = runnelv1.EndReason_END_REASON_CONTEXT_TOO_LONG
	}
	return agent.Failf(reason, "%s", describe(ask.Models[len(ask.Models)-1], failed))
}

// describe names the model in an error that may name only its provider.
func describe(ref string, failed *model.Error) string {
	provider, _, _ := strings.Cut(ref, "/")
	return ref + ": " + strings.TrimPrefix(failed.Message, provider+": ")
}

func (x *execution) shrink(ask *agent.Ask, tokens int) bool {
	x.mu.Lock()
	defer x.mu.Unlock()
	trim := ask.Shrink(tokens)
	if trim != nil {
		x.commit(trim)
	}
	return trim != nil
}

// askModel tries one model for as long as that is worth it. A rate limit is waited out,
// unless there is another model to turn to or the agent limits its attempts.
func (x *execution) askModel(ctx context.Context, ask *agent.Ask, ref string, last bool) error {
	provider, err := x.provider(ctx, ref)
	if err != nil {
		return err
	}
	request := ask.Request(ref)
	x.reportOmissions(provider, request.Tools)

	retry := ask.Retry
	backoff := cmp.Or(retry.Backoff, defaultBackoff)
	if x.textOnly == ref {
		dropMedia(request)
	}
	patient, patience := last && retry.Attempts == 0, time.Duration(0)
	if patient {
		patience = lastPatience
	}
	for failures := 0; ; {
		err := x.attemptTurn(ctx, ask, ref, provider, request, patience)
		failed, ok := errors.AsType[*model.Error](err)
		// No protocol tells a model without vision, or a damaged image, from any other bad request.
		if ok && failed.Failure == model.Rejected && failed.Status != http.StatusUnauthorized && dropMedia(request) {
			x.textOnly = ref
			x.locked(func() {
				x.commit(agent.Notice(runnelv1.NoticeKind_NOTICE_KIND_MEDIA_OMITTED, ref, x.w.Redactor.String(failed.Message)))
			})
			continue
		}
		if !ok || failed.Failure != model.Transient && failed.Failure != model.RateLimited {
			return err
		}
		limited := failed.Failure == model.RateLimited
		if _, gaveUp := errors.AsType[cooling](err); !limited || !patient || gaveUp {
			if failures++; failures >= cmp.Or(retry.Attempts, defaultAttempts) || limited && retry.Attempts == 0 {
				return err
			}
		}
		longest, asked := cmp.Or(retry.MaxBackoff, defaultMaxBackoff), failed.RetryAfter
		paced := limited && x.w.Limiter != nil // so nothing is sent too early, however short the pause
		if paced && last {
			asked = min(asked, longest)
		} else if paced {
			asked = 0
		}
		pause := max(asked, backoff/2) + rand.N(backoff/2+1)
		if backoff = min(2*backoff, longest); paced && patient {
			pause = 0
		}
		if limited {
			pause, patience = max(pause, retry.RateLimitWait), max(patience, retryPatience)
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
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
				message.Text += fmt.Sprintf("\n[Not shown, since this model cannot take it: %s %s]", medium.Type, medium.Name)
			}
			message.Media, dropped = nil, true
		}
	}
	return dropped
}

func (x *execution) provider(ctx context.Context, ref string) (model.Provider, error) {
	name, _, _ := strings.Cut(ref, "/")
	provider, harness := x.settings.providers[name], x.machine.Definition().Harness
	switch {
	case provider == nil:
		return nil, agent.Failf(runnelv1.EndReason_END_REASON_CONFIGURATION, "the worker's configuration has no provider %q", name)
	case harness == nil:
		return provider, nil
	case x.w.Harnesses == nil:
		return nil, agent.Failf(runnelv1.EndReason_END_REASON_CONFIGURATION, "the worker runs no harnesses")
	case x.engine == nil:
		var engine Engine
		var err error
		x.waitInLine(func(batch bool) { engine, err = x.w.Harnesses.Open(ctx, harness, x.settings.Providers[name], batch) })
		if ctx.Err() != nil && err != nil {
			return nil, context.Cause(ctx)
		} else if err != nil {
			return nil, agent.Failf(runnelv1.EndReason_END_REASON_HARNESS_ERROR, "%v", err)
		}
		x.engine = engine
	}
	return x.engine, nil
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

func (x *execution) reportOmissions(provider model.Provider, tools *model.Toolset) {
	if tools == nil {
		return
	}
	for _, omission := range provider.Omitted(tools) {
		if x.firstMention(omission.Tool) {
			x.locked(func() {
				x.stage(agent.Notice(runnelv1.NoticeKind_NOTICE_KIND_TOOL_OMITTED, omission.Tool, omission.Reason))
			})
		}
	}
}
