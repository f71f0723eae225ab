package runs_test

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/runnel-dev/runnel/internal/app"
	"github.com/runnel-dev/runnel/internal/testkit/apptest"
	"github.com/runnel-dev/runnel/internal/testkit/modeltest"
	"github.com/runnel-dev/runnel/internal/testkit/redistest"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// shortPauses keeps the default policy, with less time between attempts.
const shortPauses = "retry: {backoff: 20ms, max_backoff: 40ms}"

// flaky answers with a failure while it is down.
type flaky struct {
	down    atomic.Bool
	refused chan struct{} // gets a value for each failure
}

func newFlaky(down bool) *flaky {
	f := &flaky{refused: make(chan struct{}, 100_000)}
	f.down.Store(down)
	return f
}

func (f *flaky) around(failure modeltest.Reply, script modeltest.Script) modeltest.Script {
	return func(ctx context.Context, c modeltest.Conversation) modeltest.Reply {
		if f.down.Load() {
			f.refused <- struct{}{}
			return failure
		}
		return script(ctx, c)
	}
}

func (f *flaky) await(failures int) {
	for range failures {
		<-f.refused
	}
}

var overloaded = modeltest.Fail(503, "come back later")

func TestARunOutlastsAnOutageAndSaysWhatItWaitsFor(t *testing.T) {
	t.Parallel()
	for name, failure := range map[string]modeltest.Reply{
		"503": overloaded, "500": modeltest.Fail(500, "come back later"), "529": modeltest.Fail(529, "come back later"),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			provider, sideEffect := newFlaky(false), sync.Once{}
			script := provider.around(failure, reportResults(modeltest.Call("desk__write", `{}`)))
			s := start(t, func(ctx context.Context, c modeltest.Conversation) modeltest.Reply {
				if len(c.Results()) > 0 {
					sideEffect.Do(func() { provider.down.Store(true) })
				}
				return script(ctx, c)
			}, settings{agent: shortPauses})
			id := s.Begin(t, question())
			delay := s.awaitDelay(id, modelUnavailable, "come back later")
			require.Equal(t, "p/m", delay.GetSubject())
			require.WithinDuration(t, delay.GetStartTime().AsTime().Add(10*time.Minute), delay.GetGiveUpTime().AsTime(),
				time.Minute)
			provider.await(12)
			run := s.get(id)
			require.Equal(t, runnelv1.RunState_RUN_STATE_RUNNING, run.GetState())
			require.Contains(t, run.GetDelay().GetMessage(), "come back later")

			provider.down.Store(false)
			run = s.Wait(t, id)
			require.Equal(t, "{}", run.GetOutput())
			require.Nil(t, run.GetDelay())
			require.Len(t, s.desk.calls("write"), 1)
		})
	}
}

func TestAnOutageThatOutlastsALimitFailsTheRunWithItsCause(t *testing.T) {
	t.Parallel()
	s := start(t, modeltest.Steps(overloaded), settings{agent: shortPauses + ", patience: 1500ms"})
	hasty := question()
	hasty.Timeout = durationpb.New(time.Second)
	ids := []string{s.Begin(t, hasty)}
	for range 5 { // enough to be taken for an outage
		ids = append(ids, s.Begin(t, question()))
	}
	for i, id := range ids {
		run, reason := s.Wait(t, id), runnelv1.EndReason_END_REASON_MODEL_ERROR
		if i == 0 {
			reason = runnelv1.EndReason_END_REASON_TIMEOUT
		}
		require.Equal(t, reason, run.GetEndReason())
		require.Contains(t, run.GetError(), "come back later")
	}
}

func TestARunTriesItsFallbacksAndThenWaitsForAnyModel(t *testing.T) {
	t.Parallel()
	for name, spare := range map[string]modeltest.Reply{
		"down too":      overloaded,
		"misconfigured": modeltest.Fail(401, "bad key"),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			primary, triedSpare := newFlaky(true), newFlaky(true)
			s := start(t, func(ctx context.Context, c modeltest.Conversation) modeltest.Reply {
				if c.Model == "spare" {
					return triedSpare.around(spare, nil)(ctx, c)
				}
				return primary.around(overloaded, modeltest.Steps(modeltest.Say("from the first")))(ctx, c)
			}, settings{agent: shortPauses + ", fallback_models: [p/spare]"})
			id := s.Begin(t, question())
			triedSpare.await(1)
			primary.await(6)
			primary.down.Store(false)
			require.Equal(t, "from the first", s.Wait(t, id).GetOutput())
		})
	}
}

func TestAModelThatIsKnownToBeDownIsPassedOver(t *testing.T) {
	t.Parallel()
	primary := newFlaky(true)
	s := start(t, func(ctx context.Context, c modeltest.Conversation) modeltest.Reply {
		if c.Model == "spare" {
			return modeltest.Say("from the spare")
		}
		return primary.around(overloaded, nil)(ctx, c)
	}, settings{agent: shortPauses + ", fallback_models: [p/spare]"})
	const runs = 40
	for range runs {
		require.Equal(t, "from the spare", s.Do(t, question()).GetOutput())
	}
	require.Less(t, len(primary.refused), 2*runs, "each run made its four attempts")
}

func TestABatchHoldsItsItemsWhileTheFleetProbes(t *testing.T) {
	t.Parallel()
	const items = 1000
	provider, store := newFlaky(true), redistest.Start(t).URL()
	s := start(t, provider.around(overloaded, modeltest.Steps(modeltest.Say("done"))),
		settings{agent: "timeout: 3s", redis: store})
	apptest.Start(t, s.yaml, app.Options{Redis: store, Role: app.Worker})
	id := s.submit(items)
	held := s.watchBatch(id, func(batch *runnelv1.Batch) bool { return batch.GetDelayedCount() > 16 })
	require.Contains(t, held.GetDelay().GetMessage(), "come back later")
	require.Nil(t, held.GetDelay().GetGiveUpTime())

	require.Equal(t, runnelv1.EndReason_END_REASON_TIMEOUT, s.Do(t, question()).GetEndReason())
	// Without one probe at a time, each of the started items would have failed three or four times by now.
	require.Less(t, len(provider.refused), items)
	provider.down.Store(false)
	ended := s.watchBatch(id, nil)
	require.EqualValues(t, items, ended.GetSucceededCount(), "the wait counts against no item's timeout")
	require.Nil(t, ended.GetDelay())
}

func TestARequestThatFailsWhileOthersSucceedGivesUpSoon(t *testing.T) {
	t.Parallel()
	var poisoned atomic.Int64
	s := start(t, func(_ context.Context, c modeltest.Conversation) modeltest.Reply {
		if c.Input() == "poison" {
			poisoned.Add(1)
			return overloaded
		}
		return modeltest.Say("fine")
	}, settings{})
	id := s.Begin(t, &runnelv1.CreateRunRequest{Agent: "a", Input: "poison"})
	for s.get(id).GetEndTime() == nil {
		require.Equal(t, "fine", s.Do(t, question()).GetOutput())
	}
	require.Contains(t, s.get(id).GetError(), "come back later")
	require.EqualValues(t, 4, poisoned.Load())
}

func TestItemsThatAlwaysFailDoNotHoldTheirBatchForEver(t *testing.T) {
	t.Parallel()
	s := start(t, func(_ context.Context, c modeltest.Conversation) modeltest.Reply {
		if strings.HasPrefix(c.Input(), "row") {
			return modeltest.Fail(500, "the template broke")
		}
		return modeltest.Say("OK")
	}, settings{})
	ended := s.watchBatch(s.submit(8), nil)
	require.EqualValues(t, 8, ended.GetFailedCount())
	require.EqualValues(t, 15, ended.GetUsage().GetInputTokens()+ended.GetUsage().GetOutputTokens(),
		"the check is paid for")
}

func TestAReloadThatMendsAProviderReachesTheRunsThatWait(t *testing.T) {
	t.Parallel()
	s := start(t, modeltest.Steps(overloaded), settings{agent: shortPauses})
	id := s.Begin(t, question())
	s.awaitDelay(id, modelUnavailable, "")
	s.reload(s.model.URL, modeltest.Start(t, modeltest.Steps(modeltest.Say("mended"))).URL)
	require.Equal(t, "mended", s.Wait(t, id).GetOutput())
}
