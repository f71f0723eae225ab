package ratelimit_test

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/runnel-dev/runnel/internal/config"
	"github.com/runnel-dev/runnel/internal/fleet/ratelimit"
	"github.com/runnel-dev/runnel/internal/model"
	"github.com/runnel-dev/runnel/internal/testkit/redistest"
	"github.com/runnel-dev/runnel/queue"
)

type done = func(model.Usage, error)

// node is a worker as far as limits go.
type node struct {
	*ratelimit.Limiter
	t     *testing.T
	queue *queue.Queue
}

func providers(limits config.Limits) map[string]config.Provider {
	return map[string]config.Provider{"p": {Limits: limits}}
}

func join(t *testing.T, store queue.Options, limits config.Limits) node {
	t.Helper()
	q, err := queue.Open(t.Context(), store)
	require.NoError(t, err)
	t.Cleanup(func() { _ = q.Close() })
	q.Consume(queue.Capacity{}, func(*queue.Claim) {})
	require.Eventually(t, func() bool {
		workers, _ := q.Workers(t.Context())
		return slices.Contains(workers, q.Node())
	}, time.Minute, time.Millisecond)
	n := node{ratelimit.New(q, providers(limits), slog.New(slog.NewTextHandler(t.Output(), nil))), t, q}
	t.Cleanup(n.Close)
	return n
}

func onRedis(t *testing.T) queue.Options { return queue.Options{URL: redistest.Start(t).URL()} }

func eachStore(t *testing.T, test func(*testing.T, queue.Options)) {
	t.Run("redis", func(t *testing.T) { t.Parallel(); test(t, onRedis(t)) })
	t.Run("memory", func(t *testing.T) {
		t.Parallel()
		test(t, queue.Options{URL: redistest.Memory(t), InProcess: true})
	})
}

func (n node) acquire(tokens int, batch bool) done {
	end, err := n.Acquire(n.t.Context(), ratelimit.Call{Ref: "p/m", Tokens: tokens, Batch: batch})
	if err != nil {
		return func(model.Usage, error) {} // the test has ended
	}
	return end
}

// blocked reports whether a call is still waiting after a while. A slow machine can only make it say yes.
func (n node) blocked() bool {
	ctx, cancel := context.WithTimeout(n.t.Context(), 100*time.Millisecond)
	defer cancel()
	end, err := n.Acquire(ctx, ratelimit.Call{Ref: "p/m", Tokens: 1})
	if err == nil {
		end(model.Usage{}, nil)
	}
	return err != nil
}

func tooMany(wait time.Duration) error {
	return &model.Error{Failure: model.RateLimited, RetryAfter: wait, Message: "HTTP 429: slow down"}
}

func TestAnOpenGateNeedsNoStoreAndNoMemory(t *testing.T) {
	server := redistest.Start(t)
	n := join(t, queue.Options{URL: server.URL()}, config.Limits{})
	n.acquire(1, false)(model.Usage{}, nil)
	require.Empty(t, server.Client().Keys(t.Context(), "*limit*").Val())
	server.Pause()
	defer server.Resume()
	ctx := t.Context()
	require.Zero(t, testing.AllocsPerRun(1000, func() {
		end, _ := n.Acquire(ctx, ratelimit.Call{Ref: "p/m", Tokens: 100, Batch: true})
		end(model.Usage{Input: 100}, nil)
	}))
}

func TestConcurrencyHoldsAcrossWorkers(t *testing.T) {
	t.Parallel()
	eachStore(t, func(t *testing.T, store queue.Options) {
		var active, most atomic.Int64
		var calls sync.WaitGroup
		full := make(chan struct{})
		fill := sync.OnceFunc(func() { close(full) })
		for _, n := range []node{
			join(t, store, config.Limits{Concurrency: 4}), join(t, store, config.Limits{Concurrency: 4}),
		} {
			for i := range 40 {
				calls.Go(func() {
					end := n.acquire(1, i%2 == 0)
					now := active.Add(1)
					if now > 4 {
						most.Store(now)
					} else if now == 4 {
						fill()
					}
					<-full
					time.Sleep(time.Millisecond)
					active.Add(-1)
					end(model.Usage{}, nil)
				})
			}
		}
		calls.Wait()
		require.Zero(t, most.Load())
	})
}

// order has calls wait behind one that holds the only place, and returns the order in which they start.
func order(t *testing.T, calls func(store queue.Options, wait func(n node, name string, batch bool))) (names []string) {
	server := redistest.Start(t)
	store := queue.Options{URL: server.URL()}
	end := join(t, store, config.Limits{Concurrency: 1}).acquire(1, false)
	var all sync.WaitGroup
	var mu sync.Mutex
	var count int64
	calls(store, func(n node, name string, batch bool) {
		count++
		all.Go(func() {
			end := n.acquire(1, batch)
			mu.Lock()
			names = append(names, name)
			mu.Unlock()
			end(model.Usage{}, nil)
		})
	})
	client := server.Client()
	require.Eventually(t, func() bool {
		var waiting int64
		for _, report := range gjson.Get(client.Get(t.Context(), "runnel:{0}:limit:p").Val(), "gates").Map() {
			waiting += report.Get("interactive").Int() + report.Get("batch").Int()
		}
		return waiting == count
	}, time.Minute, time.Millisecond)
	end(model.Usage{}, nil)
	all.Wait()
	return names
}

func TestInteractiveCallsGoFirstAndBatchesStillProgress(t *testing.T) {
	t.Parallel()
	names := order(t, func(store queue.Options, wait func(node, string, bool)) {
		a, b := join(t, store, config.Limits{Concurrency: 1}), join(t, store, config.Limits{Concurrency: 1})
		for range 16 {
			wait(a, "b", true)
			wait(b, "i", false)
		}
	})
	require.Equal(t, "iiiiiibiiiiiiibiii"+strings.Repeat("b", 14), strings.Join(names, ""))
}

func TestWorkersTakeTurns(t *testing.T) {
	t.Parallel()
	names := order(t, func(store queue.Options, wait func(node, string, bool)) {
		busy, quiet := join(t, store, config.Limits{Concurrency: 1}), join(t, store, config.Limits{Concurrency: 1})
		for range 20 {
			wait(busy, "b", true)
		}
		for range 3 {
			wait(quiet, "q", true)
		}
	})
	require.Contains(t, []string{"bqbqbq", "qbqbqb"}, strings.Join(names[:6], ""))
}

func TestRatesHoldAcrossWorkers(t *testing.T) {
	t.Parallel()
	for name, limits := range map[string]config.Limits{
		"requests": {RequestsPerMinute: 20 * 60},
		"tokens":   {TokensPerMinute: 20 * 60 * 100, Concurrency: 1},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			eachStore(t, func(t *testing.T, store queue.Options) {
				nodes := []node{join(t, store, limits), join(t, store, limits)}
				start := time.Now()
				var calls sync.WaitGroup
				for i := range 42 {
					// What counts is what was used, not what was estimated.
					calls.Go(func() { nodes[i%2].acquire(10, true)(model.Usage{Input: 60, Output: 40}, nil) })
				}
				calls.Wait()
				require.GreaterOrEqual(t, time.Since(start), time.Second, "20 may go at once, and 20 more each second")
			})
		})
	}
}

func TestACallLargerThanTheBucketGetsThrough(t *testing.T) {
	t.Parallel()
	n := join(t, onRedis(t), config.Limits{TokensPerMinute: 600})
	n.acquire(100_000, false)
	require.True(t, n.blocked())
}

func TestOneRefusalCoolsTheWholeFleet(t *testing.T) {
	t.Parallel()
	eachStore(t, func(t *testing.T, store queue.Options) {
		a, b := join(t, store, config.Limits{}), join(t, store, config.Limits{})
		b.acquire(1, false)(model.Usage{}, nil)
		a.acquire(1, false)(model.Usage{}, tooMany(time.Hour))
		require.True(t, a.blocked())
		require.Eventually(t, b.blocked, time.Minute, time.Millisecond)
		require.True(t, join(t, store, config.Limits{}).blocked(), "a worker that starts later")
	})
}

func TestCooldownsArePerModelAndLimitsPerProvider(t *testing.T) {
	t.Parallel()
	eachStore(t, func(t *testing.T, store queue.Options) {
		n := join(t, store, config.Limits{})
		other := func(ref string) done {
			end, err := n.Acquire(t.Context(), ratelimit.Call{Ref: ref, Tokens: 1, Until: time.Now()})
			require.NoError(t, err)
			return end
		}
		other("p/cold")(model.Usage{}, tooMany(time.Hour))
		n.acquire(1, false)(model.Usage{}, nil)
		for _, patience := range []time.Duration{0, 30 * time.Minute} {
			_, err := n.Acquire(t.Context(), ratelimit.Call{Ref: "p/cold", Tokens: 1, Until: time.Now().Add(patience)})
			require.ErrorContains(t, err, "rate limited")
		}

		n.Reload(providers(config.Limits{Concurrency: 1}))
		end := other("p/warm")
		require.True(t, n.blocked())
		end(model.Usage{}, nil)
		n.acquire(1, false)
	})
}

func TestAWaitingCallOnAnotherWorkerIsToldTheProvidersWords(t *testing.T) {
	t.Parallel()
	eachStore(t, func(t *testing.T, store queue.Options) {
		a := join(t, store, config.Limits{})
		a.acquire(1, false)(model.Usage{}, tooMany(time.Hour))
		_, err := a.Acquire(t.Context(), ratelimit.Call{Ref: "p/m", Until: time.Now()})
		require.ErrorContains(t, err, "slow down")

		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		_, err = join(t, store, config.Limits{}).Acquire(ctx, ratelimit.Call{Ref: "p/m", Waiting: func(why string) {
			if why == "HTTP 429: slow down" {
				cancel()
			}
		}})
		require.ErrorIs(t, err, context.Canceled)
	})
}

func TestCallsComeBackGradually(t *testing.T) {
	t.Parallel()
	eachStore(t, func(t *testing.T, store queue.Options) {
		n := join(t, store, config.Limits{})
		end, start := n.acquire(1, false), time.Now()
		end(model.Usage{}, tooMany(300*time.Millisecond))
		n.acquire(1, false)
		require.GreaterOrEqual(t, time.Since(start), 299*time.Millisecond)
		n.acquire(1, false)
		require.GreaterOrEqual(t, time.Since(start), 2*time.Second,
			"more than what was refused is tried only after eight such pauses")
		n.acquire(1, false)
	})
}

func TestRefusalsWithoutAdviceBackOff(t *testing.T) {
	t.Parallel()
	n, start := join(t, onRedis(t), config.Limits{}), time.Now()
	for range 3 {
		n.acquire(1, false)(model.Usage{}, tooMany(0))
	}
	n.acquire(1, false)
	require.GreaterOrEqual(t, time.Since(start), (250+500+1000-5)*time.Millisecond)
}

func TestADeadWorkersCallsStopCounting(t *testing.T) {
	t.Parallel()
	store := onRedis(t)
	store.Lease = time.Second
	dead, alive := join(t, store, config.Limits{Concurrency: 1}), join(t, store, config.Limits{Concurrency: 1})
	dead.acquire(1, false)
	require.True(t, alive.blocked())
	require.NoError(t, dead.queue.Close())
	require.Eventually(t, func() bool { return !alive.blocked() }, time.Minute, time.Millisecond)
}

func TestLostGrantsAreNotLeaked(t *testing.T) {
	t.Parallel()
	store := onRedis(t)
	a, b := join(t, store, config.Limits{}), join(t, store, config.Limits{})
	pace := func(n node, demand queue.Demand) int {
		demand.Concurrency = 2
		grant, err := n.queue.Pace(t.Context(), "other", demand)
		require.NoError(t, err)
		return grant.Batch
	}
	require.Equal(t, 2, pace(a, queue.Demand{Serial: 1, Batch: 2}))
	require.Equal(t, 2, pace(a, queue.Demand{Serial: 1, Batch: 2}), "a resend")
	require.Equal(t, 0, pace(b, queue.Demand{Serial: 1, Batch: 2}))
	require.Equal(t, 0, pace(a, queue.Demand{Serial: 2}), "both replies were lost, and the calls have given up")
	require.Equal(t, 0, pace(a, queue.Demand{Serial: 1, Batch: 2}), "a late copy")
	require.Equal(t, 2, pace(b, queue.Demand{Serial: 2, Batch: 2}))
}

func TestLimitsFollowAReload(t *testing.T) {
	t.Parallel()
	n := join(t, onRedis(t), config.Limits{})
	n.acquire(1, false)
	n.acquire(1, false)
	n.Reload(providers(config.Limits{Concurrency: 2}))
	require.True(t, n.blocked(), "the calls from before count")
	n.Reload(providers(config.Limits{}))
	require.Eventually(t, func() bool { return !n.blocked() }, time.Minute, time.Millisecond)
}
