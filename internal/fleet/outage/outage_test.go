package outage_test

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/fleet/outage"
	"github.com/runnel-dev/runnel/internal/testkit/redistest"
)

var errOverloaded = errors.New("overloaded")

func join(t *testing.T, url string) *outage.Watch {
	return outage.New(redistest.OpenURL(t, url), slog.New(slog.DiscardHandler))
}

func fail(r *outage.Request) outage.Blame {
	r.Begin()
	r.End(false)
	return r.Failed(errOverloaded, 0)
}

func succeed(r *outage.Request) {
	r.Begin()
	r.End(true)
}

func bringDown(t *testing.T, w *outage.Watch) {
	for range 5 {
		require.Equal(t, outage.Unclear, fail(w.Request("p/m")))
	}
	require.Equal(t, outage.Down, fail(w.Request("p/m")))
}

func forEver(error) time.Time { return time.Time{} }

func TestWhatIsNoOutage(t *testing.T) {
	t.Parallel()
	w := join(t, redistest.Start(t).URL())
	t.Run("two requests that keep failing", func(t *testing.T) {
		a, b := w.Request("p/two"), w.Request("p/two")
		for range 20 {
			require.Equal(t, outage.Unclear, fail(a))
			require.Equal(t, outage.Unclear, fail(b))
		}
		succeed(w.Request("p/two"))
		require.Equal(t, outage.OwnFault, fail(a))
	})
	t.Run("errors that come sooner than most answers", func(t *testing.T) {
		fail(w.Request("p/slow"))
		for range 20 {
			w.Request("p/slow").Begin()
		}
		for range 10 {
			require.Equal(t, outage.Unclear, fail(w.Request("p/slow")))
		}
	})
}

func TestAnAnswerThatBeganEarlierDoesNotEndAnOutage(t *testing.T) {
	t.Parallel()
	w := join(t, redistest.Start(t).URL())
	long := w.Request("p/m")
	long.Begin()
	bringDown(t, w)
	long.End(true)
	require.Equal(t, outage.Down, fail(w.Request("p/m")))
	require.Nil(t, w.Request("p/other").Blocked(t.Context()))
}

func TestTheFleetProbesOneAtATimeAndRecoversTogether(t *testing.T) {
	t.Parallel()
	const workers, each, probes = 3, 20, 5
	store := redistest.Start(t).URL()
	admitted := make(chan *outage.Request, workers*each)
	var waiting sync.WaitGroup
	waiting.Add(workers * each)
	began := time.Now()
	for range workers {
		w := join(t, store)
		bringDown(t, w)
		for range each {
			go func() {
				r := w.Request("p/m")
				waits := sync.OnceFunc(waiting.Done)
				if r.Wait(t.Context(), func(error) (never time.Time) { waits(); return }) == nil {
					admitted <- r
				}
			}()
		}
	}
	waiting.Wait()
	for range probes - 1 {
		require.Equal(t, outage.Down, fail(<-admitted))
	}
	last := <-admitted
	require.GreaterOrEqual(t, time.Since(began), (probes-1)*240*time.Millisecond)

	succeed(last)
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second) // probing alone would take minutes
	defer cancel()
	for range workers*each - probes {
		select {
		case <-admitted:
		case <-ctx.Done():
			t.Fatal("some calls still wait")
		}
	}
}

func TestProbesThatLoseTheirCallsComeLessOften(t *testing.T) {
	t.Parallel()
	w := join(t, redistest.Start(t).URL())
	lose := func() {
		r := w.ToolRequest("desk__write")
		require.NoError(t, r.Wait(t.Context(), forEver))
		r.Lose()
		fail(r)
	}
	for range 3 {
		lose()
	}
	began := time.Now()
	lose()
	lose()
	require.GreaterOrEqual(t, time.Since(began), 1900*time.Millisecond)
}

func TestARequestThatHasNotFailedProbesFirst(t *testing.T) {
	t.Parallel()
	w := join(t, redistest.Start(t).URL())
	bringDown(t, w)
	tried := make([]*outage.Request, 10)
	for i := range tried {
		tried[i] = w.Request("p/m")
		fail(tried[i])
	}
	admitted := make(chan struct{}, len(tried))
	for _, r := range tried {
		go func() {
			if r.Wait(t.Context(), forEver) == nil {
				admitted <- struct{}{}
			}
		}()
	}
	<-admitted
	require.NoError(t, w.Request("p/m").Wait(t.Context(), forEver))
	require.Less(t, len(admitted), len(tried)-1)
}
