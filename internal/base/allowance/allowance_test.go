package allowance_test

import (
	"context"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/base/allowance"
)

const (
	kib = 1 << 10
	mib = 1 << 20
)

func holding(t *testing.T, a *allowance.Allowance, bytes int64) *allowance.Share {
	t.Helper()
	share := a.NewShare()
	require.True(t, share.Try(bytes))
	return share
}

// waiting returns a share that has joined a line, or has been granted.
func waiting(t *testing.T, a *allowance.Allowance, bytes int64) *allowance.Share {
	share := a.NewShare()
	go func() { _ = share.Wait(t.Context(), bytes) }()
	synctest.Wait()
	return share
}

func TestLargeSharesWaitInOrderAndSmallOnesPassThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := allowance.New(8 * mib)
		first := holding(t, a, 4*mib)
		second := waiting(t, a, 5*mib)
		third := waiting(t, a, mib)
		require.Zero(t, third.Held(), "it would fit, but another came first")
		holding(t, a, 500*kib)

		first.Release()
		require.EqualValues(t, 5*mib, second.Held())
		require.EqualValues(t, mib, third.Held())
	})
}

func TestAShareLargerThanTheAllowanceGoesAloneAndLeavesRoomForSmallOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := allowance.New(8 * mib)
		first := holding(t, a, mib)
		huge := waiting(t, a, 100*mib)
		require.Zero(t, huge.Held())

		first.Release()
		require.NotZero(t, huge.Held())
		require.True(t, huge.Try(200*mib))
		require.False(t, a.NewShare().Try(mib))
		require.EqualValues(t, mib, a.Free())
		holding(t, a, 500*kib)
	})
}

func TestSmallSharesAreBoundedAndDoNotStarveALargeOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := allowance.New(mib)
		first := holding(t, a, 500*kib)
		holding(t, a, 500*kib)
		larger := waiting(t, a, 400*kib)
		smaller := waiting(t, a, 200*kib)
		require.Zero(t, a.Free())
		holding(t, a, allowance.Trivial)

		first.Release()
		require.NotZero(t, smaller.Held())
		require.Zero(t, larger.Held())
		holding(t, a, 600*kib)
	})
}

func TestABriefWaitEndsAndLetsTheNextOneIn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := allowance.New(8 * mib)
		holding(t, a, 4*mib)
		refused := make(chan error)
		go func() { refused <- a.NewShare().WaitBriefly(t.Context(), 4*mib) }()
		synctest.Wait()
		next := waiting(t, a, mib)

		require.ErrorIs(t, <-refused, allowance.ErrNoRoom)
		require.EqualValues(t, mib, next.Held())
		require.EqualValues(t, 5*mib, a.Used())
	})
}

func TestLoadsThatAllGrowAtOnceEndAndKeepToTheAllowance(t *testing.T) {
	const total = 16 * mib
	a := allowance.New(total)
	var inMemory atomic.Int64
	var loads sync.WaitGroup
	for range 200 {
		loads.Go(func() {
			share := a.NewShare()
			defer share.Release()
			pieces := 1 + rand.Int64N(11)
			got, err := allowance.Load(t.Context(), share, func(ctx context.Context) (read int64, _ error) {
				for ; read < pieces; read++ {
					if err := allowance.Count(ctx, mib); err != nil {
						inMemory.Add(-read * mib)
						return 0, err
					}
					assert.LessOrEqual(t, inMemory.Add(mib), int64(total))
					time.Sleep(time.Microsecond) // This only mixes the loads.
				}
				return read, nil
			})
			assert.NoError(t, err)
			assert.Equal(t, pieces*mib, share.Held())
			inMemory.Add(-got * mib)
		})
	}
	loads.Wait()
	require.Zero(t, a.Used())
}

func TestAStalledStepIsCutOnlyOnceItIsInTheWay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := allowance.New(8 * mib)
		stalled := holding(t, a, 5*mib)
		defer stalled.Guard(stalled.Release)()
		harmless := holding(t, a, 100*kib)
		defer harmless.Guard(func() { t.Error("a share that no one waits for was cut") })()
		time.Sleep(time.Hour)
		require.NotZero(t, stalled.Held())

		require.NoError(t, a.NewShare().WaitBriefly(t.Context(), 2*mib))
		require.Zero(t, stalled.Held())
	})
}

func TestOwnersTakeTurnsAndNoOnePassesTheFirstInLine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := allowance.New(8 * mib)
		first := holding(t, a, 5*mib)
		served := make(chan string, 10)
		for _, name := range []string{"a1", "a2", "a3", "b1", "b2", "c1"} {
			share := a.NewShare()
			share.SetOwner(name[:1])
			go func() {
				assert.NoError(t, share.Wait(t.Context(), 5*mib))
				served <- name
				share.Release()
			}()
			synctest.Wait()
		}
		first.Release()
		for _, name := range []string{"a1", "b1", "c1", "a2", "b2", "a3"} {
			require.Equal(t, name, <-served)
		}
	})
}

func TestASmallLoadDoesNotWaitBehindLargeOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := allowance.New(4 * mib)
		holding(t, a, 3*mib)
		waiting(t, a, 3*mib)
		holding(t, a, 500*kib)
		time.AfterFunc(time.Second, holding(t, a, 500*kib).Release)
		_, err := allowance.LoadBriefly(t.Context(), a.NewShare(), func(ctx context.Context) (int, error) {
			return 0, allowance.Count(ctx, 400*kib)
		})
		require.NoError(t, err)
	})
}
