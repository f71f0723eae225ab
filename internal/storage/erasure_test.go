package storage

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/history"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

func TestAnErasureWinsOverCopiesInFlightAndSparesLaterRuns(t *testing.T) {
	onEachHistory(t, func(t *testing.T, f *fixture) {
		ctx := t.Context()
		runsOf := func(user string) (ids []string) {
			for _, session := range []string{"", user + "-1", user + "-2", user + "-3"} {
				run := newRun("hi", &runnelv1.CreateRunRequest{User: user, SessionId: session})
				ids = append(ids, f.end(f.create(run), succeeded, "done"))
			}
			return ids
		}
		erased := runsOf("ann")
		f.move()
		erased = append(erased, runsOf("ann")...)
		kept := runsOf("bob")
		finishMove := f.export()

		_, err := f.EraseUser(ctx, tenant, "ann")
		require.NoError(t, err)
		finishMove()
		f.requireGone(erased...)
		_, err = f.history.Session(ctx, tenant, "ann-1")
		require.ErrorIs(t, err, history.ErrNotFound)

		kept = append(kept, runsOf("ann")...)
		f.move()
		require.Empty(t, f.workKeys())
		require.ElementsMatch(t, kept, f.listAll(Filter{}))
	})
}
