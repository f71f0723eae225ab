package queue_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/agent/runsignal"
	"github.com/runnel-dev/runnel/internal/store"
	"github.com/runnel-dev/runnel/internal/testkit/redistest"
	storev1 "github.com/runnel-dev/runnel/proto/runnel/store/v1"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
	"github.com/runnel-dev/runnel/queue"
)

// fixture is one Redis that several processes share.
type fixture struct {
	t         *testing.T
	opts      store.Options
	queueOpts queue.Options
}

// onEveryStore runs a test on real Redis, on real Redis with partitions, and in process.
func onEveryStore(t *testing.T, test func(*testing.T, *fixture)) {
	t.Parallel()
	for name, options := range map[string]func(*testing.T) store.Options{
		"redis": func(t *testing.T) store.Options { return store.Options{URL: redistest.Start(t).URL()} },
		"partitions": func(t *testing.T) store.Options {
			return store.Options{URL: redistest.Start(t).URL(), Partitions: 3}
		},
		"memory": func(t *testing.T) store.Options {
			return store.Options{URL: redistest.Memory(t), InProcess: true}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, &fixture{t: t, opts: options(t)})
		})
	}
}

// process opens the store as another process would.
func (s *fixture) process(change ...func(*store.Options)) *queue.Queue {
	opts := s.opts
	for _, change := range change {
		change(&opts)
	}
	return queue.New(redistest.Open(s.t, opts), s.queueOpts)
}

// takeWebhooks empties an endpoint's outboxes, and returns what they held.
func (s *fixture) takeWebhooks(endpoint string) (webhooks []string) {
	client := s.client()
	for _, key := range client.Keys(s.t.Context(), "*}:outbox:"+endpoint).Val() {
		webhooks = append(webhooks, client.ZRange(s.t.Context(), key, 0, -1).Val()...)
		require.NoError(s.t, client.Del(s.t.Context(), key).Err())
	}
	return webhooks
}

// signals makes a list of signals from keys and values.
func signals(pairs ...string) (list []runsignal.Signal) {
	for i := 0; i < len(pairs); i += 2 {
		list = append(list, runsignal.Signal{Key: pairs[i], Value: pairs[i+1]})
	}
	return list
}

// client reaches the store directly.
func (s *fixture) client() *redis.Client {
	opts, err := redis.ParseURL(s.opts.URL)
	require.NoError(s.t, err)
	client := redis.NewClient(opts)
	s.t.Cleanup(func() { _ = client.Close() })
	return client
}

// keys returns all keys but those of the ledger, which outlive every run.
func (s *fixture) keys() []string {
	client := s.client()
	defer func() { _ = client.Close() }()
	keys, err := client.Keys(s.t.Context(), "*").Result()
	require.NoError(s.t, err)
	return slices.DeleteFunc(keys, func(key string) bool { return strings.Contains(key, "}:usage:") })
}

// key returns the one key that ends in a suffix.
func (s *fixture) key(suffix string) string {
	s.t.Helper()
	keys := s.client().Keys(s.t.Context(), "*}:"+suffix).Val()
	require.Len(s.t, keys, 1, suffix)
	return keys[0]
}

// receive is a receive that fails the test, and does not hang it, if nothing comes.
func receive[T any](t *testing.T, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(patience):
		t.Fatal("nothing came")
	}
	return value
}

const patience = 30 * time.Second

func eventually(t *testing.T, holds func() bool, message ...any) {
	t.Helper()
	require.Eventually(t, holds, patience, 5*time.Millisecond, message...)
}

func itemsOf(tenant, batch string, first, count int) (items []queue.NewRun) {
	for i := range count {
		item := runOf(tenant, "a", nil)
		item.Created.Origin.BatchId = batch
		item.Created.Origin.CustomId = fmt.Sprint(first + i)
		items = append(items, item)
	}
	return items
}

// upload stores a batch without starting it, and returns it and its items' runs.
func upload(t *testing.T, q *queue.Queue, spec *runnelv1.BatchSpec, count int) (string, []string) {
	t.Helper()
	id, err := q.CreateBatch(t.Context(), "default", spec, "", 1_000_000, queue.Asked{})
	require.NoError(t, err)
	require.NoError(t, q.AddItems(t.Context(), id, 0, itemsOf("default", id, 0, count), 1_000_000))
	_, items, err := q.Batch(t.Context(), "default", id, 0, count)
	require.NoError(t, err)
	return id, items
}

func submit(t *testing.T, q *queue.Queue, spec *runnelv1.BatchSpec, count int) (string, []string) {
	t.Helper()
	id, items := upload(t, q, spec, count)
	require.NoError(t, q.StartBatch(t.Context(), "default", id, int64(count)))
	return id, items
}

func batchOf(t *testing.T, q *queue.Queue, id string) *runnelv1.Batch {
	t.Helper()
	batch, _, err := q.Batch(t.Context(), "default", id, 0, 0)
	require.NoError(t, err)
	return batch
}

func endedBatch(t *testing.T, q *queue.Queue, id string) *runnelv1.Batch {
	t.Helper()
	eventually(t, func() bool { return batchOf(t, q, id).GetEndTime() != nil }, "the batch has not ended")
	return batchOf(t, q, id)
}

func spending(usage *runnelv1.Usage) *storev1.Entry {
	turn := &runnelv1.Event_TurnFinished{TurnFinished: &runnelv1.TurnFinished{Usage: usage}}
	return &storev1.Entry{Event: &runnelv1.Event{Kind: turn}}
}

// consume makes a process a worker with room for so many runs, and returns its claims as they come.
func consume(q *queue.Queue, room int) (*queue.Consumer, <-chan *queue.Claim) {
	claims := make(chan *queue.Claim, 4096)
	return q.Consume(queue.Capacity{Runs: room, BatchRuns: room}, func(c *queue.Claim) { claims <- c }), claims
}

func runOf(tenant, agent string, request *runnelv1.CreateRunRequest) queue.NewRun {
	created := &runnelv1.Event_RunCreated{RunCreated: &runnelv1.RunCreated{Agent: agent}}
	return queue.NewRun{Created: &storev1.Entry{
		Event:  &runnelv1.Event{Kind: created},
		Origin: &storev1.Origin{Tenant: tenant, Request: request},
	}}
}

func create(t *testing.T, q *queue.Queue, request *runnelv1.CreateRunRequest) string {
	t.Helper()
	id, created, err := q.Create(t.Context(), runOf("default", "a", request))
	require.NoError(t, err)
	require.True(t, created)
	return id
}

func delta(text any) *storev1.Entry {
	return &storev1.Entry{Event: &runnelv1.Event{Kind: &runnelv1.Event_TextDelta{
		TextDelta: &runnelv1.TextDelta{Text: fmt.Sprint(text)},
	}}}
}

func waitingEntry() *storev1.Entry {
	return &storev1.Entry{Event: &runnelv1.Event{Kind: &runnelv1.Event_RunWaiting{RunWaiting: &runnelv1.RunWaiting{}}}}
}

func ending(state runnelv1.RunState) []*storev1.Entry {
	return []*storev1.Entry{{Event: &runnelv1.Event{Kind: &runnelv1.Event_RunFinished{
		RunFinished: &runnelv1.RunFinished{State: state},
	}}}}
}

func succeed(t *testing.T, claim *queue.Claim, exchange *storev1.Exchange) {
	t.Helper()
	claim.Finish(ending(runnelv1.RunState_RUN_STATE_SUCCEEDED), exchange, false)
	require.NoError(t, claim.Sync())
}

func stateOf(t *testing.T, q *queue.Queue, id string) runnelv1.RunState {
	t.Helper()
	log, err := q.Read(t.Context(), "", id, 0)
	require.NoError(t, err)
	return log.State
}

// watch returns a run's events after a sequence as they come. The channel closes at the run's end.
func watch(t *testing.T, q *queue.Queue, id string, after int64) <-chan *runnelv1.Event {
	events := make(chan *runnelv1.Event)
	ctx := t.Context()
	go func() {
		defer close(events)
		_ = q.Watch(ctx, "", id, after, func(event *runnelv1.Event) error {
			select {
			case events <- event:
				return nil
			case <-ctx.Done():
				return context.Cause(ctx)
			}
		})
	}()
	return events
}

// requireRest checks that the events are exactly those from one sequence to another, the last of all.
func requireRest(t *testing.T, events <-chan *runnelv1.Event, from, to int64) {
	t.Helper()
	var last *runnelv1.Event
	for last = range events {
		require.Equal(t, from, last.GetSequence())
		from++
	}
	require.Equal(t, to+1, from)
	require.NotNil(t, last.GetRunFinished())
}
