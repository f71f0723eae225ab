package storage

import (
	"fmt"
	"log/slog"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/history"
	"github.com/runnel-dev/runnel/internal/store"
	"github.com/runnel-dev/runnel/internal/testkit"
	"github.com/runnel-dev/runnel/internal/testkit/redistest"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
	"github.com/runnel-dev/runnel/queue"
)

// leaveOpenWork moves the first run of a session and of a batch, which both stay in Redis. It returns those runs.
func (f *fixture) leaveOpenWork(session string) (moved []string) {
	f.t.Helper()
	ctx := f.t.Context()
	turn := f.turn(session, "old")
	f.create(newRun("hi", &runnelv1.CreateRunRequest{SessionId: session}))
	id, err := f.CreateBatch(ctx, tenant, new(runnelv1.BatchSpec), "", 0)
	require.NoError(f.t, err)
	require.NoError(f.t, f.AddItems(ctx, id, 0, itemsOf(id, "ended", "open"), 0))
	require.NoError(f.t, f.StartBatch(ctx, tenant, id, 2))
	_, items, err := f.Batch(ctx, tenant, id, 0, 1)
	require.NoError(f.t, err)
	f.end(items[0], succeeded, "yes")
	f.move()
	return []string{turn, items[0]}
}

func TestARunWhoseSessionOrBatchIsLostExpiresByItself(t *testing.T) {
	onEachHistory(t, func(t *testing.T, f *fixture) {
		ctx := t.Context()
		orphans := f.leaveOpenWork("lost")
		// Redis is replaced by an empty one with as many partitions.
		empty := store.Options{URL: redistest.Start(t).URL(), Partitions: len(f.Parts())}
		f.Queue = queue.New(redistest.Open(t, empty), queue.Options{})
		require.NoError(t, Adopt(ctx, f.Queue, f.history))
		kept := append(f.leaveOpenWork("busy"), f.turn("idle", "old"))
		_, items := f.endedBatch(new(runnelv1.BatchSpec))
		f.move()
		all := f.listAll(Filter{})
		require.Subset(t, all, slices.Concat(kept, items, orphans))

		require.NoError(t, f.ExpireOrphans(ctx))
		f.SetRetention(time.Hour)
		require.NoError(t, f.ExpireOrphans(ctx))
		require.Equal(t, all, f.listAll(Filter{}))

		f.SetRetention(time.Millisecond)
		testkit.Eventually(t, "the orphans to go", func() bool {
			require.NoError(t, f.ExpireOrphans(ctx))
			return len(f.listAll(Filter{})) <= len(all)-len(orphans)
		})
		f.requireGone(orphans...)
		require.Len(t, f.listAll(Filter{}), len(all)-len(orphans))
	})
}

func TestARunIsNoOrphanIfItsSessionMovesWhileItIsLookedFor(t *testing.T) {
	onEachHistory(t, func(t *testing.T, f *fixture) {
		ctx := t.Context()
		id := f.turn("s", "one")
		f.export()()
		strays, _, err := f.history.Strays(ctx, "", "z", time.Now().Add(time.Hour), 10)
		require.NoError(t, err)
		require.Len(t, strays, 1)
		f.move()
		require.Empty(t, f.workKeys())
		require.NoError(t, f.deleteOrphans(ctx, strays))
		require.Equal(t, []string{id}, f.listAll(Filter{}))
	})
}

func TestTheMoverExpiresOrphansByTheirOwnEndsOnEveryPage(t *testing.T) {
	onEachHistory(t, func(t *testing.T, f *fixture) {
		ctx := t.Context()
		_, oldID := queue.Filter{Until: longAgo}.Bounds("")
		runs := make([]history.WholeRun, 2*expiredPerRead+1)
		for i := range runs {
			runs[i].Run = history.Run{
				ID: fmt.Sprintf("%s%05d", oldID, i), Version: 1, Tenant: tenant, Session: "lost",
				State: succeeded, Ended: longAgo,
			}
		}
		recent := &runs[expiredPerRead-1]
		recent.Ended = time.Now()
		require.NoError(t, f.history.SaveRuns(ctx, runs))

		f.SetRetention(time.Hour)
		mover := f.StartMover(MoverOptions{
			MoveAfter: func() time.Duration { return time.Hour },
			Fullness:  func() float64 { return 0 },
			Logger:    slog.New(slog.NewTextHandler(t.Output(), nil)),
		})
		defer mover.Stop()
		testkit.Eventually(t, "the old orphans to go", func() bool {
			ids, _, err := f.List(ctx, tenant, Filter{}, "", 2)
			require.NoError(t, err)
			return len(ids) < 2
		})
		require.Equal(t, []string{recent.ID}, f.listAll(Filter{}))
	})
}

func TestThePayloadsOfALostBatchAreDeleted(t *testing.T) {
	onEachHistory(t, func(t *testing.T, f *fixture) {
		ctx := t.Context()
		upload := func() string {
			id, err := f.CreateBatch(ctx, tenant, new(runnelv1.BatchSpec), "", 0)
			require.NoError(t, err)
			items := itemsOf(id, slices.Repeat([]string{"read"}, 100)...) // more than one transaction removes
			for i, item := range items {
				item.Created.Origin.CustomId = fmt.Sprint(i)
				item.Created.Payload = fmt.Append(nil, "file ", i)
			}
			require.NoError(t, f.AddItems(ctx, id, 0, items, 0))
			return id
		}
		upload()
		empty := store.Options{URL: redistest.Start(t).URL(), Partitions: len(f.Parts())}
		f.Queue = queue.New(redistest.Open(t, empty), queue.Options{})
		require.NoError(t, Adopt(ctx, f.Queue, f.history))
		kept := upload()

		_, err := f.EraseUser(ctx, tenant, "kim") // it does not wait for the hourly chore
		require.NoError(t, err)
		first, err := f.history.NextBatchWithPayloads(ctx, "")
		require.NoError(t, err)
		require.Equal(t, kept, first)

		require.NoError(t, f.DeleteBatch(ctx, tenant, kept))
		late := itemsOf(kept, "read")
		late[0].Created.Payload = []byte("a file that was on its way")
		require.ErrorIs(t, f.AddItems(ctx, kept, 0, late, 0), queue.ErrNotFound)
		first, err = f.history.NextBatchWithPayloads(ctx, "")
		require.NoError(t, err)
		require.Empty(t, first)
	})
}
