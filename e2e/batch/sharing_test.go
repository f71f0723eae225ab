package batch_test

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"

	"github.com/runnel-dev/runnel/internal/app"
	"github.com/runnel-dev/runnel/internal/service/auth"
	"github.com/runnel-dev/runnel/internal/testkit/modeltest"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// served returns the first letter of each call's input, in the order that the model got them.
func (w *world) served() string {
	var letters strings.Builder
	for _, request := range w.model.Requests() {
		letters.WriteByte(request.Input()[0])
	}
	return letters.String()
}

func TestInteractiveRunsGoFirstAndBatchesStillProgress(t *testing.T) {
	t.Parallel()
	w := newWorld(t, echo, "worker: {max_runs: 1}")
	w.start(app.API)
	id := w.submit(spec("plain"), numbered("b", 30))
	for range 30 {
		w.Begin(t, &runnelv1.CreateRunRequest{Agent: "plain", Input: "i"})
	}
	w.start(app.Worker)
	w.awaitState(id, completed)
	w.awaitCalls(60)
	early := strings.Count(strings.TrimRight(w.served(), "b"), "b")
	require.True(t, early >= 2 && early <= 8, w.served())
}

// onlyInteractive answers the input "i", and never answers any other.
func onlyInteractive(ctx context.Context, c modeltest.Conversation) modeltest.Reply {
	if c.Input() != "i" {
		<-ctx.Done()
	}
	return echo(ctx, c)
}

func TestABatchLeavesRoomForInteractiveRuns(t *testing.T) {
	t.Parallel()
	w := serve(t, onlyInteractive, "worker: {max_runs: 10, batch_share: 0.8}")
	w.submit(spec("plain"), numbered("b", 50))
	w.awaitCalls(8)
	require.Equal(t, "re: i", w.Do(t, &runnelv1.CreateRunRequest{Agent: "plain", Input: "i"}).GetOutput())
	require.Equal(t, "bbbbbbbbi", w.served())
}

// twoTenants configures the tenants a and b, and gives a the further settings.
func twoTenants(settings string) string {
	return fmt.Sprintf(`
auth:
  api_keys:
    - {name: a, tenant: a, scopes: [run, read], hash: %q}
    - {name: b, tenant: b, scopes: [run, read], hash: %q}
tenants: {a: {agents: ["*"], %s}, b: {agents: ["*"]}}
`, auth.Hash("key-a"), auth.Hash("key-b"), settings)
}

func (w *world) as(tenant string) *world {
	other := *w
	other.ctx = metadata.AppendToOutgoingContext(w.ctx, "authorization", "Bearer key-"+tenant)
	return &other
}

func TestTenantsAreServedInRotationAndSeeOnlyTheirOwn(t *testing.T) {
	t.Parallel()
	w := newWorld(t, echo, twoTenants("")+"worker: {max_runs: 1}")
	w.start(app.API)
	a := w.as("a")
	b := w.as("b")
	s := spec("plain")
	s.RequestId = "shared"
	large := a.submit(s, numbered("a", 40))
	small := b.submit(s, numbered("b", 5))
	_, err := b.CancelBatch(b.ctx, &runnelv1.CancelBatchRequest{BatchId: large})
	requireCode(t, err, codes.NotFound, large)

	w.start(app.Worker)
	b.awaitState(small, completed)
	a.awaitState(large, completed)
	require.Equal(t, "ababababab"+strings.Repeat("a", 35), w.served())
}

// callCounter counts the calls that a model is serving.
type callCounter struct{ now, refused atomic.Int64 }

// allowing serves so many calls at once, each for a moment, and answers 429 beyond that.
func (c *callCounter) allowing(most int64, each time.Duration, headers ...string) modeltest.Script {
	return func(ctx context.Context, conversation modeltest.Conversation) modeltest.Reply {
		if c.now.Add(1) > most {
			c.now.Add(-1)
			c.refused.Add(1)
			return modeltest.Fail(429, "too many at once", headers...)
		}
		defer c.now.Add(-1)
		time.Sleep(each) // The model is slow so that calls overlap, which is what its limit is about.
		return echo(ctx, conversation)
	}
}

func TestATenantsCapHoldsAcrossWorkers(t *testing.T) {
	t.Parallel()
	var c callCounter
	capped, release := gated(c.allowing(3, time.Millisecond))
	w := serve(t, func(ctx context.Context, conversation modeltest.Conversation) modeltest.Reply {
		if conversation.Input()[0] == 'a' {
			return capped(ctx, conversation)
		}
		return echo(ctx, conversation)
	}, twoTenants("max_running: 6")+"worker: {batch_share: 0.5}")
	w.start(app.Worker)
	a := w.as("a")
	b := w.as("b")
	id := a.submit(spec("plain"), numbered("a", 40))
	w.awaitCalls(3)
	b.awaitState(b.submit(spec("plain"), numbered("b", 20)), completed)
	require.Equal(t, 3, strings.Count(w.served(), "a"))
	release()
	require.EqualValues(t, 40, a.awaitState(id, completed).GetSucceededCount())
	require.Zero(t, c.refused.Load())
}

func TestATenantsBatchLeavesRoomForItsInteractiveRuns(t *testing.T) {
	t.Parallel()
	w := serve(t, onlyInteractive, twoTenants("max_running: 2, max_queued: 3")).as("a")
	w.submit(spec("plain"), numbered("b", 50))
	w.awaitCalls(1)
	begin := func(input string) error {
		_, err := w.CreateRun(w.ctx, &runnelv1.CreateRunRequest{Agent: "plain", Input: input})
		return err
	}
	require.NoError(t, begin("i"))
	w.awaitCalls(2)
	require.NoError(t, begin("s"))
	w.awaitCalls(3)
	require.Equal(t, "bis", w.served())
	for range 3 {
		require.NoError(t, begin("q"))
	}
	requireCode(t, begin("q"), codes.ResourceExhausted, "queued")
}

func TestATenantsUnfinishedItemsAreLimited(t *testing.T) {
	t.Parallel()
	script, release := gated(echo)
	w := serve(t, script, twoTenants("max_batch_items: 10"))
	a := w.as("a")
	counted := spec("plain")
	id := a.submit(spec("plain"), numbered("a", 6))
	counted.ItemCount = 5
	counted.RequestId = "r"
	_, err := a.upload(counted, 0, nil)
	requireCode(t, err, codes.ResourceExhausted, "max_batch_items")
	_, err = a.upload(spec("plain"), 0, numbered("a", 5))
	requireCode(t, err, codes.ResourceExhausted, "max_batch_items")
	other := a.submit(spec("plain"), numbered("a", 4))
	w.as("b").submit(spec("plain"), numbered("b", 11))

	release()
	a.awaitState(id, completed)
	a.awaitState(other, completed)
	a.awaitState(a.submit(spec("plain"), numbered("a", 10)), completed)
}

func TestThreeWorkersShareAProviderThatAllowsFiveCalls(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		limits      string
		headers     []string
		mostRefused int64
	}{
		"configured": {"concurrency: 5", nil, 0},
		// Each item can be refused once before the first refusal is known. Few are after that.
		"unconfigured":     {"", nil, 600},
		"with retry-after": {"", []string{"Retry-After", "1"}, 600},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var c callCounter
			w := newWorld(t, c.allowing(5, 20*time.Millisecond, test.headers...), "").limit(test.limits)
			w.start(app.API)
			for range 3 {
				w.start(app.Worker)
			}
			start := time.Now()
			batch := w.awaitState(w.submit(spec("plain"), numbered("q", 500)), completed)
			t.Logf("%v, %d refused", time.Since(start), c.refused.Load())
			require.EqualValues(t, 500, batch.GetSucceededCount())
			require.LessOrEqual(t, c.refused.Load(), test.mostRefused)
		})
	}
}

func TestACooldownDoesNotTimeItemsOut(t *testing.T) {
	t.Parallel()
	w := serve(t, modeltest.Sequence(modeltest.Fail(429, "later", "Retry-After", "4"), modeltest.Say("done")), "")
	require.EqualValues(t, 1, w.awaitState(w.submit(spec("hasty"), numbered("q", 1)), completed).GetSucceededCount())
}
