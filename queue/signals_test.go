package queue_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/agent/runsignal"
	"github.com/runnel-dev/runnel/queue"
)

func send(t *testing.T, q *queue.Queue, id, key, value string) (stored string) {
	t.Helper()
	stored, err := q.Signal(t.Context(), "default", id, key, value)
	require.NoError(t, err)
	return stored
}

// awaitSignals returns a claim's signals once it has so many.
func awaitSignals(t *testing.T, claim *queue.Claim, count int) []runsignal.Signal {
	t.Helper()
	for len(claim.Signals()) < count {
		receive(t, claim.Signalled())
	}
	return claim.Signals()
}

func TestSignalsKeepTheOrderInWhichTheyWereStored(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s *fixture) {
		q, other := s.process(), s.process()
		baseline := s.keys()
		id := create(t, q, nil)
		send(t, q, id, "z", "1")
		send(t, other, id, "a", "2")
		require.Equal(t, "1", send(t, q, id, "z", "too late"))
		worker, claims := consume(q, 1)
		claim := receive(t, claims)
		require.Equal(t, signals("z", "1", "a", "2"), claim.Signals())

		send(t, other, id, "m", "3")
		require.NoError(t, other.SignalNext(t.Context(), "default", id, "budget/", "4"))
		require.NoError(t, q.SignalNext(t.Context(), "default", id, "budget/", "5"))
		send(t, other, id, "b", "6")
		var values string
		for _, signal := range awaitSignals(t, claim, 6) {
			values += signal.Value
		}
		require.Equal(t, "123456", values)
		log, err := other.Read(t.Context(), "default", id, 0)
		require.NoError(t, err)
		require.Equal(t, claim.Signals(), log.Signals)

		succeed(t, claim, nil)
		require.NoError(t, worker.Leave(t.Context()))
		require.NoError(t, q.Delete(t.Context(), "default", id))
		require.ElementsMatch(t, baseline, s.keys())
	})
}

func TestSignalsThatWereStoredWithoutAnOrderComeFirst(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s *fixture) {
		q := s.process()
		id := create(t, q, nil)
		send(t, q, id, "budget/2", "newer")
		send(t, q, id, "budget/1", "older")
		require.NoError(t, s.client().Del(t.Context(), s.key("signal_order:"+id)).Err()) // as 0.1.0 left them
		send(t, q, id, "budget/0", "newest")

		_, claims := consume(q, 1)
		claim := receive(t, claims)
		require.Equal(t, signals("budget/1", "older", "budget/2", "newer", "budget/0", "newest"), claim.Signals())
		claim.Park(waitingEntry(), time.Hour, false)
		require.NoError(t, claim.Sync())
		require.Equal(t, waiting, stateOf(t, q, id), "all of them count as read")
	})
}

func TestAResentSignalIsStoredOnce(t *testing.T) {
	t.Parallel()
	_, q, proxy := behindProxy(t)
	id := create(t, q, nil)
	dropped := proxy.DropReplyTo("\r\nsignal\r\n")
	require.NoError(t, q.SignalNext(t.Context(), "default", id, "budget/", "once"))
	receive(t, dropped)
	log, err := q.Read(t.Context(), "default", id, 0)
	require.NoError(t, err)
	require.Len(t, log.Signals, 1)
}
