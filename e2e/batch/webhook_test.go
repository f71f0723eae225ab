package batch_test

import (
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/runnel-dev/runnel/internal/app"
	"github.com/runnel-dev/runnel/internal/fleet/webhook"
	"github.com/runnel-dev/runnel/internal/store"
	"github.com/runnel-dev/runnel/internal/testkit/apptest"
	"github.com/runnel-dev/runnel/internal/testkit/redistest"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

const hookSecret = "whsec_dGhpcyBpcyBvbmx5IGZvciB0ZXN0cywgMzIgYnl0ZXM="

type delivery struct{ id, body string }

func (d delivery) get(path string) string { return gjson.Get(d.body, path).String() }

// receiver is an endpoint that checks signatures.
type receiver struct {
	url        string
	deliveries chan delivery
}

func receive(t *testing.T, answer http.HandlerFunc) *receiver {
	verifier, err := standardwebhooks.NewWebhook(hookSecret)
	require.NoError(t, err)
	r := &receiver{deliveries: make(chan delivery, 1000)}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		body, err := io.ReadAll(request.Body)
		if err != nil {
			return // The sender was stopped in the middle of the request.
		}
		assert.NoError(t, verifier.Verify(body, request.Header))
		r.deliveries <- delivery{request.Header.Get("webhook-id"), string(body)}
		if answer != nil {
			answer(w, request)
		}
	}))
	t.Cleanup(server.Close)
	r.url = server.URL
	return r
}

func (r *receiver) entry(name, more string) string {
	return fmt.Sprintf("\n  %s: {url: %q, secret: %q, %s}", name, r.url, hookSecret, more)
}

func (w *world) next(r *receiver) (d delivery) {
	w.t.Helper()
	select {
	case d = <-r.deliveries:
	case <-w.ctx.Done():
		w.t.Fatal("no webhook came")
	}
	return d
}

func (w *world) awaitEmptyOutbox() {
	client := w.redis.Client()
	w.eventually(func() bool { return len(client.Keys(w.ctx, "*:outbox:*").Val()) == 0 })
}

func TestWebhooksTellOfEachEvent(t *testing.T) {
	t.Parallel()
	var mended atomic.Bool
	every := receive(t, nil)
	some := receive(t, nil)
	const filter = "agents: [careful], events: [run.finished, batch.paused]"
	w := serve(t, noting(failing(&mended)), "webhooks:"+every.entry("every", "")+some.entry("some", filter))

	id := w.Begin(t, &runnelv1.CreateRunRequest{
		Agent: "careful", Input: "private", SessionId: "s", User: "u", Labels: map[string]string{"k": "a=b"},
	})
	run := w.Wait(t, id)
	waiting := w.next(every)
	require.Equal(t, "run.waiting", waiting.get("type"))
	require.JSONEq(t,
		fmt.Sprintf(`{"run_id":%q,"session_id":"s","sequence":%d,"state":"RUN_STATE_WAITING","tenant":"default",`+
			`"agent":"careful","user":"u","labels":{"k":"a=b"}}`,
			id, run.GetLastSequence()), waiting.get("data"))
	_, err := w.CancelRun(w.ctx, &runnelv1.CancelRunRequest{RunId: id})
	require.NoError(t, err)
	finished := w.next(every)
	require.Equal(t, []string{"run.finished", "RUN_STATE_CANCELLED"}, []string{
		finished.get("type"), finished.get("data.state"),
	})
	require.NotEqual(t, waiting.id, finished.id)
	require.Equal(t, finished, w.next(some))

	s := spec("noter")
	s.Budget = &runnelv1.Budget{Tokens: 1}
	id = w.submit(s, numbered("q", 20))
	pause := w.next(every)
	require.Equal(t, []string{"batch.paused", "BATCH_STATE_PAUSED"}, []string{
		pause.get("type"), pause.get("data.state"),
	})
	w.setBudget(id, new(runnelv1.Budget))
	summary := fmt.Sprintf(`{"batch_id":%q,"state":"BATCH_STATE_COMPLETED","tenant":"default","agent":"noter",
		"item_count":20,"succeeded_count":10,"failed_count":10,"cancelled_count":0,
		"input_tokens":300,"output_tokens":150,"cost_usd":0,"deadline_exceeded":false}`, id)
	require.JSONEq(t, summary, w.next(every).get("data"))

	mended.Store(true)
	_, err = w.RetryBatch(w.ctx, &runnelv1.RetryBatchRequest{BatchId: id})
	require.NoError(t, err)
	require.Equal(t, "20", w.next(every).get("data.succeeded_count"), "a retry ends once")
	w.awaitEmptyOutbox()
	require.Empty(t, every.deliveries)
	require.Empty(t, some.deliveries)
}

func TestASlowEndpointDelaysNoOther(t *testing.T) {
	t.Parallel()
	slow := receive(t, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	quick := receive(t, nil)
	w := newWorld(t, echo, "")
	service := w.start(app.All)
	require.NoError(t,
		service.Reload(apptest.Config(t, w.yaml+"webhooks:"+slow.entry("slow", "")+quick.entry("quick", ""))))
	for range 40 {
		w.Begin(t, &runnelv1.CreateRunRequest{Agent: "plain", Input: "q"})
	}
	ids := map[string]bool{}
	for len(ids) < 40 {
		ids[w.next(quick).id] = true
	}
	for range 16 {
		w.next(slow)
	}
	require.Empty(t, slow.deliveries, "no more are in flight")
}

// queueWebhook causes one webhook without a worker, by cancelling a queued run. It then deletes the run.
func (w *world) queueWebhook() {
	id := w.Begin(w.t, &runnelv1.CreateRunRequest{Agent: "plain", Input: "q"})
	_, err := w.CancelRun(w.ctx, &runnelv1.CancelRunRequest{RunId: id})
	require.NoError(w.t, err)
	_, err = w.DeleteRun(w.ctx, &runnelv1.DeleteRunRequest{RunId: id})
	require.NoError(w.t, err)
}

// queued leaves one webhook in the store, with no worker to send it, and returns a way to start senders.
func queued(t *testing.T, r *receiver) (*world, func(webhook.Options) (*webhook.Sender, *store.Store)) {
	w := newWorld(t, echo, "webhooks:"+r.entry("hook", ""))
	w.start(app.API)
	w.queueWebhook()
	return w, func(opts webhook.Options) (*webhook.Sender, *store.Store) {
		opts.Store = redistest.OpenURL(t, w.redis.URL())
		opts.Logger = slog.New(slog.NewTextHandler(t.Output(), nil))
		sender := webhook.Start(app.WebhookEndpoints(apptest.Config(t, w.yaml)), opts)
		t.Cleanup(sender.Close)
		return sender, opts.Store
	}
}

func TestAWebhookIsRetriedUnchangedAndFollowsNoRedirect(t *testing.T) {
	t.Parallel()
	var attempts atomic.Int64
	elsewhere := receive(t, nil)
	r := receive(t, func(w http.ResponseWriter, request *http.Request) {
		switch attempts.Add(1) {
		case 1:
			w.WriteHeader(http.StatusInternalServerError)
		case 2:
			http.Redirect(w, request, elsewhere.url, http.StatusTemporaryRedirect)
		}
	})
	w, send := queued(t, r)
	send(webhook.Options{FirstRetry: time.Millisecond})
	send(webhook.Options{FirstRetry: time.Millisecond})
	first := w.next(r)
	require.Equal(t, []delivery{first, first}, []delivery{w.next(r), w.next(r)})
	w.awaitEmptyOutbox()
	require.EqualValues(t, 3, attempts.Load())
	require.Empty(t, elsewhere.deliveries)
}

func TestAWebhookIsGivenUpInTheEnd(t *testing.T) {
	t.Parallel()
	r := receive(t, http.NotFound)
	w, send := queued(t, r)
	send(webhook.Options{FirstRetry: time.Millisecond, GiveUpAfter: 300 * time.Millisecond})
	w.next(r)
	w.awaitEmptyOutbox()
}

func TestAnotherWorkerRedoesADeadOnesWebhook(t *testing.T) {
	t.Parallel()
	var attempts atomic.Int64
	r := receive(t, func(_ http.ResponseWriter, request *http.Request) {
		if attempts.Add(1) == 1 {
			<-request.Context().Done()
		}
	})
	w, send := queued(t, r)
	dead, connection := send(webhook.Options{Timeout: time.Second})
	first := w.next(r)
	require.NoError(t, connection.Close())
	dead.Close()
	send(webhook.Options{})
	require.Equal(t, first, w.next(r))
	w.awaitEmptyOutbox()
}

// awaitDue waits until count webhooks are due between after and before from now. Choose a range without 30 seconds
// in it, because a webhook that is being sent is also due then, when its lease ends.
func (w *world) awaitDue(count int64, after, before time.Duration) {
	client := w.redis.Client()
	score := func(d time.Duration) string { return fmt.Sprint(time.Now().Add(d).UnixMilli()) }
	w.eventually(func() bool {
		return client.ZCount(w.ctx, "runnel:{0}:outbox:hook", score(after), score(before)).Val() == count
	})
}

func TestRetryAfterPutsAWebhookOff(t *testing.T) {
	t.Parallel()
	answers := make(chan string, 1)
	r := receive(t, func(w http.ResponseWriter, _ *http.Request) {
		select {
		case value := <-answers:
			w.Header().Set("Retry-After", value)
		default:
		}
		w.WriteHeader(http.StatusInternalServerError)
	})
	answers <- "600"
	w, send := queued(t, r)
	send(webhook.Options{})
	w.awaitDue(1, 8*time.Minute, 10*time.Minute)

	answers <- time.Now().Add(20 * time.Minute).UTC().Format(http.TimeFormat)
	w.queueWebhook()
	w.awaitDue(1, 18*time.Minute, 20*time.Minute)

	answers <- "99999999999999999999"
	w.queueWebhook()
	w.awaitDue(1, 58*time.Minute, time.Hour)
}

func TestAnOverloadedEndpointGetsAPauseAndThenOnePostAtATime(t *testing.T) {
	t.Parallel()
	arrivals := make(chan time.Time, 100)
	var attempts atomic.Int64
	r := receive(t, func(w http.ResponseWriter, _ *http.Request) {
		arrivals <- time.Now()
		if attempts.Add(1) <= 2 {
			w.Header().Set("Retry-After", "1")
			w.WriteHeader(http.StatusTooManyRequests)
		}
	})
	w, send := queued(t, r)
	send(webhook.Options{FirstRetry: time.Millisecond})
	w.next(r)
	w.awaitDue(1, -time.Hour, 10*time.Second)
	for range 5 {
		w.queueWebhook()
	}
	w.awaitEmptyOutbox()
	first := <-arrivals
	second := <-arrivals
	third := <-arrivals
	require.GreaterOrEqual(t, second.Sub(first), time.Second)
	require.GreaterOrEqual(t, third.Sub(second), time.Second)
	require.EqualValues(t, 8, attempts.Load())
}

func TestAnOverloadedEndpointsBacklogStillExpires(t *testing.T) {
	t.Parallel()
	r := receive(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusServiceUnavailable) })
	w, send := queued(t, r)
	for range 20 {
		w.queueWebhook()
	}
	send(webhook.Options{GiveUpAfter: time.Nanosecond})
	w.awaitEmptyOutbox()
	require.NotEmpty(t, r.deliveries)
	require.LessOrEqual(t, len(r.deliveries), 16, "only those that were in flight before the first answer")
}

func TestAnEndpointThatIsGoneGetsNothingUntilAReload(t *testing.T) {
	t.Parallel()
	var attempts atomic.Int64
	r := receive(t, func(w http.ResponseWriter, _ *http.Request) {
		if attempts.Add(1) == 1 {
			w.WriteHeader(http.StatusGone)
		}
	})
	w, send := queued(t, r)
	sender, _ := send(webhook.Options{FirstRetry: 3 * time.Second})
	w.next(r)
	w.awaitDue(1, time.Second, 20*time.Second)
	w.queueWebhook()
	w.awaitDue(2, time.Second, 20*time.Second)
	require.Empty(t, r.deliveries)

	sender.Reload(app.WebhookEndpoints(apptest.Config(t, w.yaml)))
	require.NotEqual(t, w.next(r).id, w.next(r).id, "neither is lost")
}

func TestEachSecretSigns(t *testing.T) {
	t.Parallel()
	const otherSecret = "whsec_YW5vdGhlciBvbmUgdGhhdCBpcyBvbmx5IGZvciB0ZXN0cw=="
	first := receive(t, nil)
	second := receive(t, nil)
	w := serve(t, echo,
		fmt.Sprintf(
			"webhooks: {first: {url: %q, secret: [%[3]s, %[4]s]}, second: {url: %[2]q, secret: [%[4]s, %[3]s]}}",
			first.url, second.url, hookSecret, otherSecret))
	w.Begin(t, &runnelv1.CreateRunRequest{Agent: "plain", Input: "q"})
	require.Equal(t, w.next(first), w.next(second)) // Each receiver has checked the signature.
}
