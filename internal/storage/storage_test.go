package storage

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/runnel-dev/runnel/history"
	"github.com/runnel-dev/runnel/internal/store"
	"github.com/runnel-dev/runnel/internal/testkit"
	"github.com/runnel-dev/runnel/internal/testkit/historytest"
	"github.com/runnel-dev/runnel/internal/testkit/redistest"
	storev1 "github.com/runnel-dev/runnel/proto/runnel/store/v1"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
	"github.com/runnel-dev/runnel/queue"
)

func delta(text string) *storev1.Entry {
	kind := &runnelv1.Event_TextDelta{TextDelta: &runnelv1.TextDelta{Text: text}}
	return &storev1.Entry{Event: &runnelv1.Event{Kind: kind}}
}

func TestALargeRunMovesWholeAndAWatchFollowsIt(t *testing.T) {
	onEachHistory(t, func(t *testing.T, f *fixture) {
		ctx := t.Context()
		run := newRun("hi", &runnelv1.CreateRunRequest{RequestId: "r"})
		attachment := bytes.Repeat([]byte("attached "), 400_000)
		run.Created.Payload = attachment
		var deltas []*storev1.Entry
		for i := range 3000 {
			deltas = append(deltas, delta(fmt.Sprint(i, strings.Repeat(" word", 400))))
		}
		id := f.end(f.create(run), succeeded, "done", deltas...)

		var sequences []int64
		require.NoError(t, f.Watch(ctx, tenant, id, 1, func(event *runnelv1.Event) error {
			if event.GetSequence() == 2 {
				f.move()
			}
			sequences = append(sequences, event.GetSequence())
			return nil
		}))
		require.Len(t, sequences, 3001)
		require.True(t, slices.IsSorted(sequences))
		require.Empty(t, f.workKeys())

		log, err := f.Read(ctx, tenant, id, 0)
		require.NoError(t, err)
		require.Equal(t, deltas[2999].GetEvent().GetTextDelta().GetText(),
			log.Entries[3000].GetEvent().GetTextDelta().GetText())
		require.NoError(t, f.LoadPayloads(ctx, log.Entries))
		require.Equal(t, attachment, log.Entries[0].GetPayload())
		_, err = f.Read(ctx, "other", id, 0)
		require.ErrorIs(t, err, queue.ErrNotFound)
		require.ErrorIs(t, f.Watch(ctx, tenant, id, 3003, nil), queue.ErrPastEnd)
		_, err = f.Signal(ctx, tenant, id, "k", "v")
		require.ErrorIs(t, err, queue.ErrEnded)
	})
}

func TestAListIsTheSameWhereverItsRunsAre(t *testing.T) {
	onEachHistory(t, func(t *testing.T, f *fixture) {
		var ids []string
		for i := range 9 {
			ids = append(ids, f.create(newRun(fmt.Sprint("Ünput ", i%3), nil)))
		}
		for i := 0; i < len(ids); i += 2 {
			f.end(ids[i], succeeded, fmt.Sprint("output ", i))
		}
		batchID, items := f.endedBatch(new(runnelv1.BatchSpec))
		createdAt := func(id string) time.Time {
			log, err := f.Read(t.Context(), tenant, id, 0)
			require.NoError(t, err)
			return log.Entries[0].GetEvent().GetTime().AsTime()
		}
		check := func() {
			require.Len(t, f.listAll(Filter{}), 11)
			require.Equal(t, []string{ids[7], ids[4], ids[1]}, f.listAll(Filter{Text: "üNPUT 1"}))
			require.Equal(t, []string{ids[6]}, f.listAll(Filter{Text: "Output 6"}))
			require.Equal(t, []string{items[1], items[0]}, f.listAll(Filter{Filter: queue.Filter{Batch: batchID}}))
			between := queue.Filter{Since: createdAt(ids[2]), Until: createdAt(ids[6])}
			require.Equal(t, []string{ids[5], ids[4], ids[3], ids[2]}, f.listAll(Filter{Filter: between}))
			var visited []int
			require.NoError(t, f.Summarize(t.Context(), ids, func(i int, summary queue.Summary) error {
				require.Equal(t, ids[i], summary.First.GetEvent().GetRunId())
				visited = append(visited, i)
				return nil
			}))
			require.Len(t, visited, len(ids))
		}
		check()
		stale := f.export()
		f.move()
		check()
		stale()
		check()
	})
}

func TestADeletionWinsOverACopyInFlight(t *testing.T) {
	onEachHistory(t, func(t *testing.T, f *fixture) {
		ctx := t.Context()
		alone := f.end(f.create(newRun("hi", nil)), succeeded, "done")
		inSession := f.turn("s", "secret")
		batchID, items := f.endedBatch(new(runnelv1.BatchSpec))
		finish := f.export()

		require.NoError(t, f.Delete(ctx, tenant, alone))
		require.NoError(t, f.DeleteSession(ctx, tenant, "s"))
		require.NoError(t, f.DeleteBatch(ctx, tenant, batchID))
		f.turn("s", "a new session with the same ID")
		finish()
		f.move()
		f.requireGone(alone, inSession, items[0], items[1])
		require.Equal(t, []string{"a new session with the same ID"}, f.said("s"))
	})
}

func TestTheMoverFinishesADeletionThatWasCutShort(t *testing.T) {
	onEachHistory(t, func(t *testing.T, f *fixture) {
		first := f.turn("s", "one")
		f.move()
		f.turn("s", "two")
		require.NoError(t, f.Queue.DeleteSession(t.Context(), tenant, "s"))
		f.turn("s", "three")
		require.Equal(t, []string{"three"}, f.said("s"))
		f.move()
		f.requireGone(first)
		require.Equal(t, []string{"three"}, f.said("s"))
		require.Empty(t, f.workKeys())
	})
}

func TestWhatHasMovedCanBeDeleted(t *testing.T) {
	onEachHistory(t, func(t *testing.T, f *fixture) {
		ctx := t.Context()
		runs := []string{f.turn("s", "one"), f.turn("s", "two"), f.turn("other", "three")}
		batchID, items := f.endedBatch(new(runnelv1.BatchSpec))
		f.move()

		require.ErrorIs(t, f.Delete(ctx, "stranger", runs[0]), queue.ErrNotFound)
		require.NoError(t, f.Delete(ctx, tenant, runs[0]))
		f.move()
		session, err := f.Session(ctx, tenant, "s")
		require.NoError(t, err)
		require.EqualValues(t, 1, session.GetRunCount())
		require.Equal(t, []string{"two"}, f.said("s"))
		require.NoError(t, f.Delete(ctx, tenant, runs[1]))
		require.NoError(t, f.DeleteSession(ctx, tenant, "other"))
		sessions, _, err := f.Sessions(ctx, tenant, queue.SessionFilter{}, queue.SessionPlace{}, 10)
		require.NoError(t, err)
		require.Empty(t, sessions)

		require.ErrorIs(t, f.Delete(ctx, tenant, items[0]), queue.ErrInBatch)
		require.NoError(t, f.DeleteBatch(ctx, tenant, batchID))
		require.ErrorIs(t, f.DeleteBatch(ctx, tenant, batchID), queue.ErrNotFound)
		require.Empty(t, f.listAll(Filter{}))
		require.Empty(t, f.workKeys())
	})
}

func TestARunIsRetriedOnceWhereverItIs(t *testing.T) {
	onEachHistory(t, func(t *testing.T, f *fixture) {
		id := f.end(f.create(newRun("hi", &runnelv1.CreateRunRequest{SessionId: "s"})), failed, "half")
		staleMove := f.export()
		f.move()
		part, err := f.PartOfRun(id)
		require.NoError(t, err)
		asked, err := f.applyDeletions(t.Context(), part)
		require.NoError(t, err)
		moved, err := f.movedRun(t.Context(), tenant, id)
		require.NoError(t, err)
		staleCopy, _, err := f.readWholeRun(t.Context(), moved)
		require.NoError(t, err)

		retry := f.create(retryOf(id, "s"))
		staleMove()
		f.move()
		require.Equal(t, retry, f.create(retryOf(id, "s")))
		require.Equal(t, []string{"half"}, f.said("s"))
		f.end(retry, succeeded, "whole")
		f.move()
		staleMove()
		require.Empty(t, f.workKeys())
		require.ErrorIs(t, part.RecallRun(t.Context(), staleCopy, nil, asked), queue.ErrMoved)
		require.Equal(t, retry, f.create(retryOf(id, "s")))
		require.Equal(t, []string{"whole"}, f.said("s"))
	})
}

func TestARequestIDStandsWhereverItsRunIs(t *testing.T) {
	onEachHistory(t, func(t *testing.T, f *fixture) {
		ctx := t.Context()
		request := func(input string) queue.NewRun { return newRun(input, &runnelv1.CreateRunRequest{RequestId: "r"}) }
		id := f.end(f.create(request("hi")), succeeded, "done")

		late := request("hi") // its caller has looked in history just before the move
		var err error
		late.Asked, err = f.applyDeletions(ctx, f.PartOfKey(tenant, "r"))
		require.NoError(t, err)
		f.move()
		_, _, err = f.Queue.Create(ctx, late)
		require.ErrorIs(t, err, queue.ErrMoved)

		require.Equal(t, id, f.create(request("hi")))
		events := 0
		require.NoError(t, f.CreateAndWatch(ctx, request("hi"), func(event *runnelv1.Event) error {
			require.Equal(t, id, event.GetRunId())
			events++
			return nil
		}))
		require.Equal(t, 2, events)
		_, _, err = f.Create(ctx, request("other"))
		require.ErrorIs(t, err, queue.ErrConflict)
		require.NoError(t, f.Delete(ctx, tenant, id))
		require.NotEqual(t, id, f.create(request("other")))
	})
}

func TestAMovedBatchCanBeUploadedAgainAndRetried(t *testing.T) {
	onEachHistory(t, func(t *testing.T, f *fixture) {
		ctx := t.Context()
		spec := &runnelv1.BatchSpec{RequestId: "b"}
		id, items := f.endedBatch(spec)
		f.move()
		require.Empty(t, f.workKeys())

		again, err := f.CreateBatch(ctx, tenant, spec, "spec", 0)
		require.NoError(t, err)
		require.Equal(t, id, again)
		require.NoError(t, f.AddItems(ctx, id, 0, itemsOf(id, "good", "bad"), 0))
		require.ErrorIs(t, f.AddItems(ctx, id, 0, itemsOf(id, "good", "changed"), 0), queue.ErrConflict)
		require.ErrorIs(t, f.AddItems(ctx, id, 1, itemsOf(id, "bad", "more"), 0), queue.ErrConflict)
		require.NoError(t, f.StartBatch(ctx, tenant, id, 2))
		require.NoError(t, f.CancelBatch(ctx, tenant, id))

		retry, err := f.RetryItem(ctx, items[1], 1, []*storev1.Entry{itemsOf(id, "bad")[0].Created}, 0)
		require.NoError(t, err)
		require.NoError(t, f.EndRetry(ctx, tenant, id))
		f.move()
		require.NoError(t, f.AddItems(ctx, id, 0, itemsOf(id, "good", "bad"), 0))
		f.end(retry, succeeded, "yes")
		f.move()
		require.Empty(t, f.workKeys())
		batch, latest, err := f.Batch(ctx, tenant, id, 0, 10)
		require.NoError(t, err)
		require.Equal(t, []string{items[0], retry}, latest)
		require.EqualValues(t, 2, batch.GetSucceededCount())
		require.Zero(t, batch.GetFailedCount())
	})
}

func TestRetentionReachesHistoryAndSparesWhatIsInUse(t *testing.T) {
	onEachHistory(t, func(t *testing.T, f *fixture) {
		ctx := t.Context()
		alone := f.end(f.create(newRun("hi", nil)), succeeded, "done")
		idle := f.turn("idle", "old")
		f.turn("busy", "old")
		_, items := f.endedBatch(new(runnelv1.BatchSpec))
		keptID, _ := f.endedBatch(&runnelv1.BatchSpec{Retention: durationpb.New(time.Hour)})
		f.move()
		f.create(newRun("hi", &runnelv1.CreateRunRequest{SessionId: "busy"}))

		require.NoError(t, f.Expire(ctx))
		require.Len(t, f.listAll(Filter{}), 8)
		f.SetRetention(time.Millisecond)
		testkit.Eventually(t, "the old runs to go", func() bool {
			require.NoError(t, f.Expire(ctx))
			return len(f.listAll(Filter{})) == 4
		})
		f.requireGone(alone, idle, items[0], items[1])
		require.Equal(t, []string{"old"}, f.said("busy"))
		batches, _, err := f.Batches(ctx, tenant, "", "", 10)
		require.NoError(t, err)
		require.Len(t, batches, 1)
		require.Equal(t, keptID, batches[0].GetId())
	})
}

func TestWhileHistoryIsDownNothingIsMissingAndNewRunsGoOn(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	postgres := historytest.StartPostgres(t)
	f := newFixture(t, postgres.URL(), 1)
	old := f.turn("old", "one")
	f.move()
	postgres.Kill()

	_, err := f.Read(ctx, tenant, old, 0)
	require.ErrorIs(t, err, history.ErrUnavailable)
	_, _, err = f.List(ctx, tenant, Filter{}, "", 10)
	require.ErrorIs(t, err, history.ErrUnavailable)
	_, _, err = f.Create(ctx, newRun("hi", &runnelv1.CreateRunRequest{SessionId: "old"}))
	require.ErrorIs(t, err, history.ErrUnavailable)
	fresh := f.create(newRun("hi", &runnelv1.CreateRunRequest{SessionId: "new", RequestId: "r"}))
	f.end(fresh, succeeded, "two")
	_, err = f.Move(ctx, -time.Second)
	require.ErrorIs(t, err, history.ErrUnavailable)
	require.Equal(t, []string{"two"}, f.said("new"))

	postgres.Restart()
	testkit.Eventually(t, "the backlog to move", func() bool {
		_, err := f.Move(ctx, -time.Second)
		return err == nil
	})
	require.Empty(t, f.workKeys())
	require.Equal(t, []string{fresh, old}, f.listAll(Filter{}))
}

func TestAStoreAndAHistoryBelongTogether(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	f := newFixture(t, historytest.SQLite(t), 1)
	id := f.end(f.create(newRun("hi", &runnelv1.CreateRunRequest{RequestId: "r"})), succeeded, "done")
	f.move()
	require.NoError(t, Pair(ctx, f.Queue, f.history))
	require.ErrorIs(t, Pair(ctx, f.Queue, nil), ErrNeedsHistory)
	require.ErrorIs(t, Pair(ctx, f.Queue, historytest.Open(t, historytest.SQLite(t))), ErrOtherHistory)
	_, err := New(f.Queue, nil).Read(ctx, tenant, id, 0)
	require.ErrorIs(t, err, history.ErrUnavailable, "a process that began before the history must not say NOT_FOUND")

	replacement := queue.New(redistest.OpenURL(t, redistest.Start(t).URL()), queue.Options{})
	require.ErrorIs(t, Pair(ctx, replacement, f.history), ErrOtherStore)
	require.NoError(t, Adopt(ctx, replacement, f.history))
	require.NoError(t, Pair(ctx, replacement, f.history))
	again := newRun("hi", &runnelv1.CreateRunRequest{RequestId: "r"})
	repeated, _, err := New(replacement, f.history).Create(ctx, again)
	require.NoError(t, err)
	require.Equal(t, id, repeated)
}

func TestACreationThatIsSentAgainAfterItsRunHasMovedDoesNotRunTwice(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	f := newFixture(t, historytest.SQLite(t), 1)
	proxy := testkit.Proxy(t, f.redis.Options().Addr)
	var gate sync.RWMutex // held to keep the frontend from connecting again
	dial := func(ctx context.Context) (net.Conn, error) {
		gate.RLock()
		defer gate.RUnlock()
		return new(net.Dialer).DialContext(ctx, "tcp", proxy.Addr)
	}
	frontend := queue.New(redistest.Open(t, store.Options{URL: "redis://" + proxy.Addr, Dial: dial}), queue.Options{})
	_, _, err := frontend.Create(ctx, newRun("this opens the connection", nil))
	require.NoError(t, err)

	gate.Lock()
	dropped := proxy.DropReplyTo("marker")
	outcome := make(chan error)
	go func() {
		_, _, err := frontend.Create(ctx, newRun("marker", nil))
		outcome <- err
	}()
	<-dropped
	id := f.end(f.listAll(Filter{Text: "marker"})[0], succeeded, "done")
	f.move()
	gate.Unlock()
	// It is unavailable, unless it has found the run through another connection before the move.
	if err := <-outcome; err != nil {
		require.ErrorIs(t, err, queue.ErrUnavailable)
	}

	log, err := f.Read(ctx, tenant, id, 0)
	require.NoError(t, err)
	require.Equal(t, succeeded, log.State)
}

func TestAnUploadGoesOnPastAnItemThatHasMoved(t *testing.T) {
	onEachHistory(t, func(t *testing.T, f *fixture) {
		ctx := t.Context()
		id, err := f.CreateBatch(ctx, tenant, new(runnelv1.BatchSpec), "", 0)
		require.NoError(t, err)
		require.NoError(t, f.AddItems(ctx, id, 0, itemsOf(id, "one"), 0))
		_, items, err := f.Batch(ctx, tenant, id, 0, 1)
		require.NoError(t, err)
		f.end(items[0], runnelv1.RunState_RUN_STATE_CANCELLED, "")
		f.move()
		require.NoError(t, f.AddItems(ctx, id, 0, itemsOf(id, "one", "two"), 0))
		require.NoError(t, f.StartBatch(ctx, tenant, id, 2))
	})
}

func TestAnItemThatWasRecalledGoesWithItsBatch(t *testing.T) {
	onEachHistory(t, func(t *testing.T, f *fixture) {
		ctx := t.Context()
		id, items := f.endedBatch(new(runnelv1.BatchSpec))
		f.move()
		part, err := f.PartOfBatch(id)
		require.NoError(t, err)
		require.NoError(t, f.ask(ctx, part, func(asked queue.Asked) error {
			_, err := f.recallFailedRun(ctx, part, tenant, items[1], asked)
			return err
		}))
		// A recalled batch does not list the runs that retries have replaced.
		require.NoError(t, f.redis.RPop(ctx, f.redis.Keys(ctx, "*:items:"+id).Val()[0]).Err())
		require.NoError(t, f.DeleteBatch(ctx, tenant, id))
		f.move()
		f.requireGone(items...)
	})
}
