package batch_test

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/runnel-dev/runnel/internal/app"
	"github.com/runnel-dev/runnel/internal/testkit/modeltest"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

func TestACoolingModelIsPassedOver(t *testing.T) {
	t.Parallel()
	var refused atomic.Int64
	w := serve(t, func(ctx context.Context, c modeltest.Conversation) modeltest.Reply {
		if c.Model == "free" {
			refused.Add(1)
			return modeltest.Fail(429, "later", "Retry-After", "1200")
		}
		return echo(ctx, c)
	}, `
  spare: {model: local/free, fallback_models: [local/priced]}
  trying: {model: local/free, fallback_models: [local/priced], retry: {attempts: 2, backoff: 1ms}}
  once: {model: local/free, retry: {attempts: 1}}`)
	for _, agent := range []string{"spare", "spare", "trying", "priced"} {
		require.Equal(t, "re: q", w.Do(t, &runnelv1.CreateRunRequest{Agent: agent, Input: "q"}).GetOutput(), agent)
	}
	require.Contains(t, w.Do(t, &runnelv1.CreateRunRequest{Agent: "once", Input: "q"}).GetError(),
		"local/free: HTTP 429: later (rate limited")
	require.EqualValues(t, 1, refused.Load())
}

func TestALastingRateLimitDelaysItemsAndFailsRuns(t *testing.T) {
	t.Parallel()
	w := serve(t, modeltest.Steps(modeltest.Fail(429, "tomorrow", "Retry-After", "3600")), "")
	id := w.submit(spec("plain"), numbered("q", 10))
	w.eventually(func() bool { return w.get(id).GetDelayedCount() == 10 })
	require.Equal(t, runnelv1.DelayCause_DELAY_CAUSE_MODEL_BUSY, w.get(id).GetDelay().GetCause())
	require.Contains(t, w.Do(t, &runnelv1.CreateRunRequest{Agent: "plain", Input: "q"}).GetError(),
		"HTTP 429: tomorrow")

	_, err := w.CancelBatch(w.ctx, &runnelv1.CancelBatchRequest{BatchId: id})
	require.NoError(t, err)
	require.Nil(t, w.awaitState(id, cancelled).GetDelay())
}

func TestBudgetsHoldWithoutReportedUsage(t *testing.T) {
	t.Parallel()
	silent := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		_, _ = io.WriteString(w,
			`data: {"choices":[{"index":0,"delta":{"tool_calls":[{"index":0,"id":"c","type":"function",`+
				`"function":{"name":"nothing","arguments":"{\"a\":1234567}"}}]},"finish_reason":"tool_calls"}]}`+
				"\n\ndata: [DONE]\n\n")
	}))
	t.Cleanup(silent.Close)
	w := newWorld(t, echo, "")
	w.yaml = strings.Replace(w.yaml, w.model.URL, silent.URL, 1)
	w.start(app.All)
	run := w.Do(t, &runnelv1.CreateRunRequest{
		Agent:  "priced",
		Input:  strings.Repeat("four", 100),
		Budget: &runnelv1.Budget{Tokens: 150},
	})
	require.Equal(t, runnelv1.WaitReason_WAIT_REASON_BUDGET, run.GetWaitReason(), run.GetError())
	require.EqualValues(t, 2*5, run.GetUsage().GetOutputTokens())
	require.InDelta(t, 2*100, run.GetUsage().GetInputTokens(), 60)
	require.Positive(t, run.GetUsage().GetCostUsd())

	_, err := w.UpdateRunBudget(w.ctx, &runnelv1.UpdateRunBudgetRequest{
		RunId:  run.GetId(),
		Budget: &runnelv1.Budget{Tokens: 300},
	})
	require.NoError(t, err)
	notices := 0
	w.Events(t, run.GetId(), func(e *runnelv1.Event) bool {
		if e.GetNotice().GetKind() == runnelv1.NoticeKind_NOTICE_KIND_USAGE_ESTIMATED {
			notices++
		}
		return e.GetRunWaiting() != nil && e.GetSequence() > run.GetLastSequence()
	})
	require.Equal(t, 1, notices)
}

func TestRetentionRemovesAnUploadThatStopped(t *testing.T) {
	t.Parallel()
	for yaml, own := range map[string]time.Duration{"": time.Hour, "store: {retention: 1h}": 0} {
		w := serve(t, echo, yaml)
		s := spec("plain")
		s.RequestId = "r"
		s.ItemCount = 10
		s.Retention = durationpb.New(own)
		batch, err := w.upload(s, 0, numbered("q", 6))
		require.NoError(t, err)

		store := w.redis.Client()
		timers := "runnel:{0}:timers"
		timer := "delete " + batch.GetId()
		require.GreaterOrEqual(t, int64(store.ZScore(w.ctx, timers, timer).Val()),
			batch.GetCreateTime().AsTime().Add(time.Hour).UnixMilli())
		// Make the timer due now, as if the hour had passed.
		require.NoError(t, store.ZAddXX(w.ctx, timers, redis.Z{Member: timer}).Err())
		w.eventually(func() bool { return len(w.leftovers()) == 0 })
	}
}
