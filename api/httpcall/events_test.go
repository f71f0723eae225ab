package httpcall

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/store"
)

func TestAnOutageIsKnownBeforeAStreamBegins(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		call := newCall(new(Options), httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil), nil)
		defer call.Events().Close()
		time.Sleep(store.CallTimeout)
		synctest.Wait()
		require.False(t, call.EventsBegun())
		time.Sleep(keepalive)
		require.True(t, call.EventsBegun())
	})
}

func TestQuickeningCountsTheTimeSinceTheStreamWasOpened(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		recorder := httptest.NewRecorder()
		events := newCall(new(Options), recorder, httptest.NewRequest(http.MethodGet, "/", nil), nil).Events()
		sentAfter := func(pause time.Duration) int {
			time.Sleep(pause)
			synctest.Wait()
			events.lock()
			defer events.mu.Unlock()
			return strings.Count(recorder.Body.String(), "keepalive")
		}
		require.Zero(t, sentAfter(QuickKeepalive+time.Second))
		events.Quicken(QuickKeepalive)
		require.Equal(t, 1, sentAfter(0), "one is overdue")
		events.Quicken(QuickKeepalive)
		require.Equal(t, 1, sentAfter(QuickKeepalive/2), "the same time again changes nothing")
		require.Equal(t, 2, sentAfter(QuickKeepalive/2))
		events.Close()
		events.Quicken(time.Millisecond)
		require.Equal(t, 2, sentAfter(keepalive))
	})
}
