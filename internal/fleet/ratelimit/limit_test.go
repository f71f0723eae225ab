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

	"github.com/runnel-dev/runnel/internal/fleet/ratelimit"
	"github.com/runnel-dev/runnel/internal/model"
	"github.com/runnel-dev/runnel/internal/store"
	"github.com/runnel-dev/runnel/internal/testkit/redistest"
	"github.com/runnel-dev/runnel/queue"
)

// lease is long enough that no live worker is taken for dead. One whose store is closed is found sooner.
const lease = 2 * time.Second

type done = func(model.Usage, error)

// node is a worker as far as limits go.
type node struct {
	*ratelimit.Limiter
	t     *testing.T
	store *store.Store
}

func providers(limits ratelimit.Limits) map[string]ratelimit.Limits {
	return map[string]ratelimit.Limits{"p": limits}
}

func join(t *testing.T, opts store.Options, limits ratelimit.Limits) node {
	t.Helper()
	s := redistest.Open(t, opts)
	q := queue.New(s, queue.Options{Lease: lease})
	q.Consume(queue.Capacity{}, func(*queue.Claim) {})
	require.Eventually(t, func() bool {
		workers, _ := q.Workers(t.Context())
		return slices.Contains(workers, q.Node())
	}, time.Minute, time.Millisecond)
	n := node{ratelimit.New(s, providers(limits), slog.New(slog.NewTextHandler(t.Output(), nil))), t, s}
	t.Cleanup(n.Close)
	return n
}

func onRedis(t *testing.T) store.Options { return store.Options{URL: redistest.Start(t).URL()} }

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
	n := join(t, store.Options{URL: server.URL()}, ratelimit.Limits{})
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
	redistest.OnBoth(t, func(t *testing.T, opts store.Options) {
		var active, most atomic.Int64
		var calls sync.WaitGroup
		full := make(chan struct{})
		fill := sync.OnceFunc(func() { close(full) })
		for _, n := range []node{
			join(t, opts, ratelimit.Limits{Concurrency: 4}), join(t, opts, ratelimit.Limits{Concurrency: 4}),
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
func order(t *testing.T, calls func(opts store.Options, wait func(n node, name string, batch bool))) (names []string) {
	server := redistest.Start(t)
	opts := store.Options{URL: server.URL()}
	end := join(t, opts, ratelimit.Limits{Concurrency: 1}).acquire(1, false)
	var all sync.WaitGroup
	var mu sync.Mutex
	var count int64
	calls(opts, func(n node, name string, batch bool) {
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
	names := order(t, func(opts store.Options, wait func(node, string, bool)) {
		a, b := join(t, opts, ratelimit.Limits{Concurrency: 1}), join(t, opts, ratelimit.Limits{Concurrency: 1})
		for range 16 {
			wait(a, "b", true)
			wait(b, "i", false)
		}
	})
	require.Equal(t, "iiiiiibiiiiiiibiii"+strings.Repeat("b", 14), strings.Join(names, ""))
}

func TestWorkersAreServedInRotation(t *testing.T) {
	t.Parallel()
	names := order(t, func(opts store.Options, wait func(node, string, bool)) {
		busy, quiet := join(t, opts, ratelimit.Limits{Concurrency: 1}), join(t, opts, ratelimit.Limits{Concurrency: 1})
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
	for name, limits := range map[string]ratelimit.Limits{
		"requests": {RequestsPerMinute: 20 * 60},
		"tokens":   {TokensPerMinute: 20 * 60 * 100, Concurrency: 1},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			redistest.OnBoth(t, func(t *testing.T, opts store.Options) {
				nodes := []node{join(t, opts, limits), join(t, opts, limits)}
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
	n := join(t, onRedis(t), ratelimit.Limits{TokensPerMinute: 600})
	n.acquire(100_000, false)
	require.True(t, n.blocked())
}

func TestOneRefusalCoolsTheWholeFleet(t *testing.T) {
	t.Parallel()
	redistest.OnBoth(t, func(t *testing.T, opts store.Options) {
		a, b := join(t, opts, ratelimit.Limits{}), join(t, opts, ratelimit.Limits{})
		b.acquire(1, false)(model.Usage{}, nil)
		a.acquire(1, false)(model.Usage{}, tooMany(time.Hour))
		require.True(t, a.blocked())
		require.Eventually(t, b.blocked, time.Minute, time.Millisecond)
		require.True(t, join(t, opts, ratelimit.Limits{}).blocked(), "a worker that starts later")
	})
}

func TestCooldownsArePerModelAndLimitsPerProvider(t *testing.T) {
	t.Parallel()
	redistest.OnBoth(t, func(t *testing.T, opts store.Options) {
		n := join(t, opts, ratelimit.Limits{})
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

		n.Reload(providers(ratelimit.Limits{Concurrency: 1}))
		end := other("p/warm")
		require.True(t, n.blocked())
		end(model.Usage{}, nil)
		n.acquire(1, false)
	})
}

func TestAWaitingCallOnAnotherWorkerIsToldTheProvidersWords(t *testing.T) {
	t.Parallel()
	redistest.OnBoth(t, func(t *testing.T, opts store.Options) {
		a := join(t, opts, ratelimit.Limits{})
		a.acquire(1, false)(model.Usage{}, tooMany(time.Hour))
		_, err := a.Acquire(t.Context(), ratelimit.Call{Ref: "p/m", Until: time.Now()})
		require.ErrorContains(t, err, "slow down")

		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		_, err = join(t, opts, ratelimit.Limits{}).Acquire(ctx, ratelimit.Call{Ref: "p/m", Waiting: func(why string) {
			if why == "HTTP 429: slow down" {
				cancel()
			}
		}})
		require.ErrorIs(t, err, context.Canceled)
	})
}

func TestCallsComeBackGradually(t *testing.T) {
	t.Parallel()
	redistest.OnBoth(t, func(t *testing.T, opts store.Options) {
		n := join(t, opts, ratelimit.Limits{})
		end := n.acquire(1, false)
		start := time.Now()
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
	n := join(t, onRedis(t), ratelimit.Limits{})
	start := time.Now()
	for range 3 {
		n.acquire(1, false)(model.Usage{}, tooMany(0))
	}
	n.acquire(1, false)
	require.GreaterOrEqual(t, time.Since(start), (250+500+1000-5)*time.Millisecond)
}

func TestADeadWorkersCallsStopCounting(t *testing.T) {
	t.Parallel()
	opts := onRedis(t)
	dead, alive := join(t, opts, ratelimit.Limits{Concurrency: 1}), join(t, opts, ratelimit.Limits{Concurrency: 1})
	dead.acquire(1, false)
	require.True(t, alive.blocked())
	require.NoError(t, dead.store.Close())
	require.Eventually(t, func() bool { return !alive.blocked() }, time.Minute, time.Millisecond)
}

func TestLimitsFollowAReload(t *testing.T) {
	t.Parallel()
	n := join(t, onRedis(t), ratelimit.Limits{})
	n.acquire(1, false)
	n.acquire(1, false)
	n.Reload(providers(ratelimit.Limits{Concurrency: 2}))
	require.True(t, n.blocked(), "the calls from before count")
	n.Reload(providers(ratelimit.Limits{}))
	require.Eventually(t, func() bool { return !n.blocked() }, time.Minute, time.Millisecond)
}
