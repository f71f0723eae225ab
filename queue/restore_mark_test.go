package queue_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
	"github.com/runnel-dev/runnel/queue"
)

func TestARestoreCoversWhatCameBeforeIt(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s *fixture) {
		before := s.process()
		_, claims := consume(before, 1)
		parked := create(t, before, nil)
		claim := receive(t, claims)
		claim.Park(waitingEntry(), 0, false)
		require.NoError(t, claim.Sync())

		q := s.process()
		_, err := q.MarkRestored(t.Context())
		require.ErrorIs(t, err, queue.ErrWorkersRunning)
		restore, err := q.LatestRestore(t.Context())
		require.NoError(t, err)
		require.False(t, restore.Happened())

		require.NoError(t, before.Close())
		batch, items := upload(t, q, new(runnelv1.BatchSpec), 2)
		var runs queue.RunCounts
		eventually(t, func() bool {
			runs, err = q.MarkRestored(t.Context())
			return err == nil
		})
		require.EqualValues(t, 3, runs.Open)
		require.Equal(t, runnelv1.RunState_RUN_STATE_QUEUED, stateOf(t, q, parked))

		restore, err = s.process().LatestRestore(t.Context())
		require.NoError(t, err)
		for _, id := range append(items, parked, batch) {
			require.True(t, restore.Covers(id), id)
		}
		require.False(t, restore.Covers(create(t, q, nil)))
		require.False(t, restore.Covers(""))
	})
}

func TestARestoreCoversRunsFromAClockThatWasAhead(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s *fixture) {
		q := s.process()
		id := create(t, q, nil)
		future := "run_2" + id[len("run_2"):] // after the year 2040
		index := s.key("index:*:state:queued")
		require.NoError(t, s.client().Do(t.Context(), "ZADD", index, 0, future).Err())

		_, err := q.MarkRestored(t.Context())
		require.NoError(t, err)
		restore, err := q.LatestRestore(t.Context())
		require.NoError(t, err)
		require.True(t, restore.Covers(future))
	})
}
