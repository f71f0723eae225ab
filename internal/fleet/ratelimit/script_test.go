package ratelimit

import (
	"math"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/store"
	"github.com/runnel-dev/runnel/internal/testkit/redistest"
)

// These tests send demands straight to the Lua, with no gate. Those that need time to pass use
// miniredis, whose clock they set.

const recordKey = "runnel:{0}:limit:p"

// reporter stands for one worker's gate.
type reporter struct {
	t      *testing.T
	runner *store.Runner
	admin  *redis.Client
	node   string
	serial int64
}

func newReporter(t *testing.T, opts store.Options) *reporter {
	s := redistest.Open(t, opts)
	address, err := redis.ParseURL(opts.URL)
	require.NoError(t, err)
	r := &reporter{t: t, runner: s.First().Runner(script), admin: redis.NewClient(address), node: s.Node()}
	t.Cleanup(func() { _ = r.admin.Close() })
	require.NoError(t, r.admin.ZAdd(t.Context(), "runnel:{0}:workers", redis.Z{Member: r.node}).Err())
	return r
}

// send numbers a demand, unless it has a serial.
func (r *reporter) send(d demand) grant {
	r.t.Helper()
	if d.Serial == 0 {
		r.serial++
		d.Serial = r.serial
	}
	d.Model = "m"
	granted, err := d.send(r.t.Context(), r.runner, "p")
	require.NoError(r.t, err)
	return granted
}

// withClock returns a store whose time stands still, and a function that moves it on.
func withClock(t *testing.T) (_ store.Options, advance func(time.Duration)) {
	t.Parallel()
	server := miniredis.RunT(t)
	now := time.Unix(1_800_000_000, 0)
	server.SetTime(now)
	return store.Options{URL: "redis://" + server.Addr(), InProcess: true}, func(d time.Duration) {
		now = now.Add(d)
		server.SetTime(now)
	}
}

func TestLostGrantsAreNotLeaked(t *testing.T) {
	t.Parallel()
	redistest.OnBoth(t, func(t *testing.T, opts store.Options) {
		a, b := newReporter(t, opts), newReporter(t, opts)
		two := Limits{Concurrency: 2}
		require.Equal(t, 2, a.send(demand{Limits: two, Serial: 1, Batch: 2}).batch)
		require.Equal(t, 2, a.send(demand{Limits: two, Serial: 1, Batch: 2}).batch, "a resend")
		require.Zero(t, b.send(demand{Limits: two, Serial: 1, Batch: 2}).batch)
		require.Zero(t, a.send(demand{Limits: two, Serial: 2}).batch, "both replies were lost, and the calls gave up")
		require.Zero(t, a.send(demand{Limits: two, Serial: 1, Batch: 2}).batch, "a late copy")
		require.Equal(t, 2, b.send(demand{Limits: two, Serial: 2, Batch: 2}).batch)
	})
}

func TestEveryEighthGrantGoesToABatch(t *testing.T) {
	t.Parallel()
	redistest.OnBoth(t, func(t *testing.T, opts store.Options) {
		granted := newReporter(t, opts).send(demand{Limits: Limits{Concurrency: 16}, Interactive: 99, Batch: 99})
		require.Equal(t, grant{interactive: 14, batch: 2, paced: true}, granted)
	})
}

func TestADamagedRecordStartsAfresh(t *testing.T) {
	t.Parallel()
	redistest.OnBoth(t, func(t *testing.T, opts store.Options) {
		r := newReporter(t, opts)
		for _, damage := range [][]any{{"set", recordKey, "{"}, {"set", recordKey, "{}"}, {"rpush", recordKey, "x"}} {
			require.NoError(t, r.admin.Del(t.Context(), recordKey).Err())
			require.NoError(t, r.admin.Do(t.Context(), damage...).Err())
			require.Equal(t, 1, r.send(demand{Limits: Limits{Concurrency: 1}, Batch: 2}).batch, damage)
		}
	})
}

func TestTheLongestCooldownDoesNotWrap(t *testing.T) {
	t.Parallel()
	redistest.OnBoth(t, func(t *testing.T, opts store.Options) {
		const year = 365 * 24 * time.Hour
		granted := newReporter(t, opts).send(demand{Refusal: &refusal{Active: 1, WaitMillis: math.MaxInt64 / 1000}})
		require.Greater(t, granted.cooldownLeft, 290*year)
	})
}

func TestRoomIsKeptForAnotherWorkerUntilItFallsSilentOrDies(t *testing.T) {
	opts, advance := withClock(t)
	a, b := newReporter(t, opts), newReporter(t, opts)
	one := Limits{Concurrency: 1}
	require.Equal(t, 1, a.send(demand{Limits: one, Batch: 2}).batch)
	require.Zero(t, b.send(demand{Limits: one, Batch: 1}).batch)
	require.Zero(t, a.send(demand{Limits: one, Batch: 1}).batch, "the other has waited longer")
	advance(2001 * time.Millisecond)
	require.Equal(t, 1, a.send(demand{Limits: one, Batch: 1}).batch)

	require.Zero(t, b.send(demand{Limits: one, Batch: 1}).batch)
	require.NoError(t, a.admin.ZRem(t.Context(), "runnel:{0}:workers", a.node).Err())
	require.Equal(t, 1, b.send(demand{Limits: one, Batch: 1}).batch)
}

func TestABucketHoldsOneSecondAndRefills(t *testing.T) {
	opts, advance := withClock(t)
	r := newReporter(t, opts)
	tenASecond := Limits{RequestsPerMinute: 600}
	granted := r.send(demand{Limits: tenASecond, Batch: 99})
	require.Equal(t, grant{batch: 10, paced: true, wait: 100 * time.Millisecond}, granted)
	advance(300 * time.Millisecond)
	require.Equal(t, 3, r.send(demand{Limits: tenASecond, Batch: 89, Requests: 10}).batch)
	advance(30 * time.Second)
	require.Equal(t, 10, r.send(demand{Limits: tenASecond, Batch: 86, Requests: 13}).batch)
}

func TestALargeCallPutsTheBucketIntoDebt(t *testing.T) {
	opts, advance := withClock(t)
	r := newReporter(t, opts)
	thousandASecond := Limits{TokensPerMinute: 60_000}
	granted := r.send(demand{Limits: thousandASecond, Batch: 2, MeanTokens: 5000})
	require.Equal(t, grant{batch: 1, paced: true, wait: 4001 * time.Millisecond}, granted)
	next := demand{Limits: thousandASecond, Batch: 1, MeanTokens: 5000, Requests: 1, Tokens: 5000}
	advance(4 * time.Second)
	require.Zero(t, r.send(next).batch)
	advance(time.Millisecond)
	require.Equal(t, 1, r.send(next).batch)
}

func TestCooldownsDoubleUntilACallSucceeds(t *testing.T) {
	opts, advance := withClock(t)
	r := newReporter(t, opts)
	var latest grant
	refuse := func(successes int64) time.Duration {
		advance(latest.cooldownLeft)
		latest = r.send(demand{Successes: successes, Refusal: &refusal{KnownCooldown: latest.cooldownStart, Active: 1}})
		return latest.cooldownLeft
	}
	for _, millis := range []int64{250, 500, 1000, 2000, 4000, 8000, 16000, 30000, 30000} {
		require.Equal(t, millis, refuse(0).Milliseconds())
	}
	require.Equal(t, 250*time.Millisecond, refuse(1))

	late := r.send(demand{Successes: 1, Refusal: &refusal{Active: 1, WaitMillis: 400}})
	require.Equal(t, latest.cooldownStart, late.cooldownStart, "a call from before the cooldown starts no new one")
	require.Equal(t, 400*time.Millisecond, late.cooldownLeft)
}

func TestTheWindowGrowsQuicklyToWhatIsSafeThenSlowlyAndThenGoes(t *testing.T) {
	opts, advance := withClock(t)
	r := newReporter(t, opts)
	// No call is in flight and many wait, so what is granted is the window.
	window := func(successes int64) int { return r.send(demand{Batch: 200, Successes: successes}).batch }

	refused := r.send(demand{Batch: 200, Refusal: &refusal{Message: "slow down", Active: 20, WaitMillis: 1000}})
	require.Zero(t, refused.batch)
	require.Equal(t, "slow down", refused.message)
	advance(time.Second)
	require.Equal(t, 1, window(0))
	require.Equal(t, 4, window(3), "each success adds one")
	advance(time.Second)
	require.Equal(t, 8, window(3), "a second without growth doubles it")
	require.Equal(t, 17, window(100), "85% of what was refused is safe")

	advance(7999 * time.Millisecond)
	require.Equal(t, 17, window(200))
	advance(time.Millisecond)
	require.Equal(t, 18, window(200), "more is tried after eight times the cooldown")
	advance(4 * time.Second)
	require.Equal(t, 20, window(200), "and then twice as much in half the time")

	advance(time.Minute)
	granted := r.send(demand{Batch: 5, Successes: 200})
	require.Equal(t, grant{batch: 5, cooldownStart: refused.cooldownStart}, granted)
	require.Zero(t, r.admin.Exists(t.Context(), recordKey).Val())
}
