package queue_test

import (
	"crypto/rand"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/runnel-dev/runnel/internal/store"
	"github.com/runnel-dev/runnel/internal/testkit/redistest"
	storev1 "github.com/runnel-dev/runnel/proto/runnel/store/v1"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
	"github.com/runnel-dev/runnel/queue"
)

// smallLimit is the maxmemory of the stores that these tests fill.
const smallLimit = 32 << 20

func setLimit(t *testing.T, master *redis.Client, limit int64) {
	t.Helper()
	require.NoError(t, master.ConfigSet(t.Context(), "maxmemory", strconv.FormatInt(limit, 10)).Err())
}

func memoryFigure(t *testing.T, master *redis.Client, name string) int64 {
	t.Helper()
	figure, err := strconv.ParseInt(master.InfoMap(t.Context(), "memory").Item("Memory", name), 10, 64)
	require.NoError(t, err)
	return figure
}

// bulky returns an entry with a payload that cannot be compressed.
func bulky(size int) *storev1.Entry {
	entry := delta("bulk")
	entry.Payload = make([]byte, size)
	_, _ = rand.Read(entry.Payload)
	return entry
}

// grow makes a process a worker with a thousand places, whose runs each write a payload and then succeed.
func grow(t *testing.T, q *queue.Queue, size int) {
	var runs sync.WaitGroup
	t.Cleanup(func() {
		_ = q.Close()
		runs.Wait()
	})
	q.Consume(queue.Capacity{Runs: 1000, BatchRuns: 1000}, func(claim *queue.Claim) {
		runs.Go(func() {
			if claim.Context().Err() != nil {
				claim.Finish(ending(cancelled), nil, false)
				return
			}
			claim.Append(bulky(size))
			_ = claim.Sync() // it fails only when the test is over
			claim.Finish(ending(runnelv1.RunState_RUN_STATE_SUCCEEDED), nil, false)
		})
	})
}

// awaitStandstill returns a batch once it waits for room with none of its items started.
func awaitStandstill(t *testing.T, q *queue.Queue, id string) (batch *runnelv1.Batch) {
	t.Helper()
	eventually(t, func() bool {
		batch = batchOf(t, q, id)
		return batch.GetDelay().GetCause() == runnelv1.DelayCause_DELAY_CAUSE_STORE_FULL &&
			batch.GetSucceededCount()+batch.GetDelayedCount() == batch.GetStoredCount()
	}, "the batch does not wait for room")
	return batch
}

func TestBatchesFillASmallStoreOnlyToTheirMarkAndGoOnWithMoreRoom(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		onCluster                bool
		batches, items, itemSize int
	}{
		"one batch":   {batches: 1, items: 600, itemSize: 84 << 10},
		"large items": {batches: 1, items: 30, itemSize: 2 << 20},
		"cluster":     {onCluster: true, batches: 12, items: 100, itemSize: 84 << 10},
	} {
		t.Run(name, func(t *testing.T) {
			s := &fixture{t: t}
			var servers []*redistest.Server
			if c.onCluster {
				cluster := redistest.Cluster(t)
				servers, s.opts = cluster.Nodes, store.Options{URL: cluster.URL(), Partitions: 6}
			} else {
				servers = append(servers, redistest.Start(t))
				s.opts.URL = servers[0].URL()
			}
			for _, server := range servers {
				setLimit(t, server.Client(), smallLimit)
			}
			frontend := s.process()
			var ids []string
			for range c.batches {
				id, _ := submit(t, frontend, &runnelv1.BatchSpec{}, c.items)
				ids = append(ids, id)
			}
			grow(t, s.process(), c.itemSize)
			grow(t, s.process(), c.itemSize)

			eventually(t, func() bool {
				used := int64(0)
				for _, server := range servers {
					used = max(used, memoryFigure(t, server.Client(), "used_memory"))
				}
				return used > smallLimit*65/100
			}, "the batches do not use the room that there is")
			for _, id := range ids {
				require.Contains(t, awaitStandstill(t, frontend, id).GetDelay().GetMessage(), "raise store.max_memory")
			}
			for _, server := range servers {
				require.Less(t, memoryFigure(t, server.Client(), "used_memory_peak"), int64(smallLimit))
				setLimit(t, server.Client(), 1<<30)
			}
			for _, id := range ids {
				batch := endedBatch(t, frontend, id)
				require.EqualValues(t, c.items, batch.GetSucceededCount())
				require.Nil(t, batch.GetDelay())
			}
		})
	}
}

func TestABatchThatWaitsForRoomLetsRunsInAndCanEnd(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "--maxmemory", strconv.Itoa(smallLimit))
	q := (&fixture{t: t, opts: store.Options{URL: server.URL()}}).process()
	first, _ := upload(t, q, &runnelv1.BatchSpec{}, 400)
	overdue, _ := upload(t, q, &runnelv1.BatchSpec{Deadline: durationpb.New(time.Second)}, 400)
	last, _ := upload(t, q, &runnelv1.BatchSpec{}, 50)
	grow(t, q, 84<<10)
	require.NoError(t, q.StartBatch(t.Context(), "default", first, 400))
	eventually(t, func() bool { return memoryFigure(t, server.Client(), "used_memory") > smallLimit*69/100 })
	awaitStandstill(t, q, first)

	var err error
	eventually(t, func() bool { // the process's figures may be a moment old
		_, err = q.CreateBatch(t.Context(), "default", &runnelv1.BatchSpec{}, "", 0, queue.Asked{})
		return err != nil
	})
	require.ErrorIs(t, err, queue.ErrFull)
	require.ErrorContains(t, err, "too full to take a new batch; raise store.max_memory")
	requireRest(t, watch(t, q, create(t, q, nil), 0), 1, 3)

	require.NoError(t, q.StartBatch(t.Context(), "default", overdue, 400))
	require.True(t, endedBatch(t, q, overdue).GetDeadlineExceeded())
	require.NoError(t, q.StartBatch(t.Context(), "default", last, 50))
	awaitStandstill(t, q, last)
	require.NoError(t, q.CancelBatch(t.Context(), "default", first))
	require.Positive(t, endedBatch(t, q, first).GetCancelledCount())

	require.NoError(t, q.DeleteBatch(t.Context(), "default", first))
	require.EqualValues(t, 50, endedBatch(t, q, last).GetSucceededCount())
}

func TestUploadsLeaveRoomForTheirItemsToStart(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "--maxmemory", strconv.Itoa(smallLimit))
	q := (&fixture{t: t, opts: store.Options{URL: server.URL()}}).process()
	id, _ := upload(t, q, &runnelv1.BatchSpec{}, 1)
	stored := 1
	eventually(t, func() bool {
		for {
			items := itemsOf("default", id, stored, 1)
			items[0].Created.Payload = bulky(100 << 10).GetPayload()
			if q.AddItems(t.Context(), id, int64(stored), items, 0) != nil {
				return memoryFigure(t, server.Client(), "used_memory") > smallLimit*58/100
			}
			stored++
		}
	})
	require.NoError(t, q.StartBatch(t.Context(), "default", id, int64(stored)))
	grow(t, q, 1<<10)
	require.EqualValues(t, stored, endedBatch(t, q, id).GetSucceededCount())
}

func TestRoomIsKeptForWhatStartedItemsWillAdd(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "--maxmemory", "64mb")
	q := (&fixture{t: t, opts: store.Options{URL: server.URL()}}).process()
	id, _ := submit(t, q, &runnelv1.BatchSpec{}, 500)
	require.Equal(t, 10, queuedItems(t, q), "70% of the store holds ten items of the size that is guessed")
	_, claims := consume(q, 10)
	running := receiveMany(t, claims, 10)
	require.Nil(t, batchOf(t, q, id).GetDelay(), "a guess is no reason to ask for more memory")

	// The store is far from full, but the nine others may grow as this one has.
	commit(t, running[0], bulky(6<<20))
	succeed(t, running[0], nil)
	eventually(t, func() bool { return batchOf(t, q, id).GetDelayedCount() == 490 })
	require.Empty(t, claims)
}

func TestTinyItemsDoNotLetAnyNumberStart(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "--maxmemory", "16mb")
	q := (&fixture{t: t, opts: store.Options{URL: server.URL()}}).process()
	submit(t, q, &runnelv1.BatchSpec{}, 600)
	_, claims := consume(q, 1)
	for range 200 {
		succeed(t, receive(t, claims), nil)
	}
	require.Less(t, queuedItems(t, q), (16<<20)*70/100/(96<<10))
}

func TestQueuedItemsGoBackWhenTheRoomIsGone(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "--maxmemory", "1gb")
	q := (&fixture{t: t, opts: store.Options{URL: server.URL()}}).process()
	id, _ := submit(t, q, &runnelv1.BatchSpec{}, 20)
	require.Equal(t, 20, queuedItems(t, q))
	setLimit(t, server.Client(), 1<<20)
	require.NoError(t, q.SetBatchBudget(t.Context(), "default", id, nil)) // this makes an allotment

	_, claims := consume(q, 20)
	require.Zero(t, awaitStandstill(t, q, id).GetSucceededCount())
	require.Empty(t, claims)
}
