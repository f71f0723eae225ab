package queue_test

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/store"
	"github.com/runnel-dev/runnel/internal/testkit/redistest"
	storev1 "github.com/runnel-dev/runnel/proto/runnel/store/v1"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
	"github.com/runnel-dev/runnel/queue"
)

func createUnder(t *testing.T, q *queue.Queue, limit int, request *runnelv1.CreateRunRequest) (string, error) {
	run := runOf("default", "a", request)
	run.MaxQueued = limit
	id, _, err := q.Create(t.Context(), run)
	return id, err
}

// flood has several frontends create more runs than a limit allows, all at once, and returns those stored.
func flood(
	t *testing.T, frontends []*queue.Queue, limit int, request func(int) *runnelv1.CreateRunRequest,
) (ids []string) {
	var mu sync.Mutex
	var wg sync.WaitGroup
	for i := range 2*limit + 20 {
		wg.Go(func() {
			id, err := createUnder(t, frontends[i%len(frontends)], limit, request(i))
			if !errors.Is(err, queue.ErrQueueFull) && assert.NoError(t, err) {
				mu.Lock()
				defer mu.Unlock()
				ids = append(ids, id)
			}
		})
	}
	wg.Wait()
	return ids
}

func anywhere(int) *runnelv1.CreateRunRequest { return nil }

func inOneSession(int) *runnelv1.CreateRunRequest { return &runnelv1.CreateRunRequest{SessionId: "s"} }

func TestMaxQueuedMeansItsNumber(t *testing.T) {
	places := map[string]func(int) *runnelv1.CreateRunRequest{"spread": anywhere, "in one session": inOneSession}
	for name, request := range places {
		// A partition's share is nothing of the first, and something of the second.
		for _, limit := range []int{2, 100} {
			t.Run(fmt.Sprint(name, " ", limit), func(t *testing.T) {
				onEveryStore(t, func(t *testing.T, s *fixture) {
					frontends := []*queue.Queue{s.process(), s.process(), s.process()}
					upload(t, frontends[0], &runnelv1.BatchSpec{}, 1)
					submit(t, frontends[0], &runnelv1.BatchSpec{}, 3) // items do not count
					ids := flood(t, frontends, limit, request)
					require.Len(t, ids, limit)
					require.Empty(t, flood(t, frontends, limit, anywhere), "an empty partition has no room either")

					require.NoError(t, frontends[0].End(t.Context(), ids[0], 1, ending(cancelled), nil))
					require.Len(t, flood(t, frontends, limit, anywhere), 1)
				})
			})
		}
	}
}

func TestARepeatedRequestIsAnsweredAtTheLimit(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s *fixture) {
		q, same := s.process(), func(int) *runnelv1.CreateRunRequest {
			return &runnelv1.CreateRunRequest{RequestId: "r"}
		}
		ids := flood(t, []*queue.Queue{q}, 1, same)
		require.Len(t, ids, 22)
		require.Len(t, slices.Compact(ids), 1)
	})
}

func TestPartitionsAreCountedOnlyNearALimit(t *testing.T) {
	s := withPartitions(t)
	const counting = "local withdrawn = share_withdrawn_key(quota, tenant)\n"
	q := s.patched(counting, counting+"call('SET', 'counted', 1)\n")
	client := s.client()
	counted := func() bool { return client.Del(t.Context(), "counted").Val() == 1 }
	for _, limit := range []int{100_000, math.MaxInt} {
		for i := range 200 {
			id, err := createUnder(t, q, limit, &runnelv1.CreateRunRequest{SessionId: fmt.Sprint(i % 2)})
			require.NoError(t, err)
			require.NoError(t, q.End(t.Context(), id, 1, ending(cancelled), nil))
		}
	}
	upload(t, q, &runnelv1.BatchSpec{}, 600)
	require.False(t, counted())

	// Once the queue has drained, one more count gives the partitions their shares back.
	for _, id := range flood(t, []*queue.Queue{q}, 100, anywhere) {
		require.NoError(t, q.End(t.Context(), id, 1, ending(cancelled), nil))
	}
	for i := range 9 {
		_, err := createUnder(t, q, 100, nil)
		require.NoError(t, err)
		require.Equal(t, i == 0, counted())
	}
	require.Empty(t, client.Keys(t.Context(), "*}:near:*").Val())
	require.Empty(t, client.Keys(t.Context(), "*}:lock:*").Val())
}

func TestMaxBatchItemsMeansItsNumber(t *testing.T) {
	for _, limit := range []int{10, 400} {
		t.Run(fmt.Sprint(limit), func(t *testing.T) {
			onEveryStore(t, func(t *testing.T, s *fixture) {
				q := s.process()
				open := func(spec *runnelv1.BatchSpec) (string, error) {
					return q.CreateBatch(t.Context(), "default", spec, "", limit, queue.Asked{})
				}
				add := func(id string, first, count int) error {
					return q.AddItems(t.Context(), id, int64(first), itemsOf("default", id, first, count), limit)
				}
				ended, failedItems := submit(t, q, &runnelv1.BatchSpec{}, 1)
				require.NoError(t, q.End(t.Context(), failedItems[0], 1, ending(failed), nil))
				retry := func() error {
					entries := []*storev1.Entry{itemsOf("default", ended, 0, 1)[0].Created}
					_, err := q.RetryItem(t.Context(), failedItems[0], 0, entries, limit)
					return err
				}

				// One batch can have nearly all of it.
				large, err := open(&runnelv1.BatchSpec{ItemCount: int64(limit)})
				require.NoError(t, err)
				require.NoError(t, add(large, 0, limit/2))
				require.NoError(t, add(large, limit/2, limit/2-3))
				_, err = open(&runnelv1.BatchSpec{ItemCount: 4})
				require.ErrorIs(t, err, queue.ErrQueueFull)

				small, err := open(&runnelv1.BatchSpec{})
				require.NoError(t, err)
				refusal, _ := errors.AsType[*queue.ItemError](add(small, 0, 5))
				require.Equal(t, &queue.ItemError{Index: 3, Err: queue.ErrQueueFull}, refusal)
				require.NoError(t, add(small, 0, 3), "a resumed upload")
				require.ErrorIs(t, retry(), queue.ErrQueueFull)
				for range q.Partitions() {
					_, err = open(&runnelv1.BatchSpec{})
					require.ErrorIs(t, err, queue.ErrQueueFull)
				}

				require.NoError(t, q.DeleteBatch(t.Context(), "default", small))
				require.NoError(t, retry())
			})
		})
	}
}

func TestADeadFrontendsLockIsTaken(t *testing.T) {
	s := withPartitions(t)
	for i := range 8 {
		require.NoError(t,
			s.client().Set(t.Context(), fmt.Sprintf("runnel:{%d}:lock:runs:default", i), "dead", 0).Err())
	}
	_, err := createUnder(t, s.process(), 1, nil)
	require.NoError(t, err)
}

func TestAMasterThatIsDownBlocksNoCreateElsewhere(t *testing.T) {
	t.Parallel()
	const partitions, limit = 6, 4
	cluster := redistest.Cluster(t)
	for _, node := range cluster.Nodes {
		require.NoError(t, node.Client().ConfigSet(t.Context(), "cluster-require-full-coverage", "no").Err())
	}
	q := (&fixture{t: t, opts: store.Options{URL: cluster.URL(), Partitions: partitions}}).process()
	// It is the one with the lock.
	for _, node := range cluster.Nodes {
		if len(node.Client().Keys(t.Context(), q.QueuedRunsHome("default")).Val()) == 1 {
			node.Kill()
		}
	}
	var stored, refused int
	for range 3 * partitions {
		if _, err := createUnder(t, q, limit, nil); err == nil {
			stored++
		} else if errors.Is(err, queue.ErrQueueFull) {
			refused++
		}
	}
	require.Equal(t, limit, stored)
	require.Positive(t, refused)
	require.False(t, q.Healthy())
}
