package queue_test

import (
	"fmt"
	"math"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/store"
	"github.com/runnel-dev/runnel/internal/testkit"
	"github.com/runnel-dev/runnel/internal/testkit/redistest"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
	"github.com/runnel-dev/runnel/queue"
)

// withPartitions returns a real store of eight partitions.
func withPartitions(t *testing.T) *fixture {
	t.Parallel()
	opts := store.Options{URL: redistest.Start(t).URL(), Partitions: 8}
	return &fixture{t: t, opts: opts, queueOpts: queue.Options{Lease: 2 * time.Second}}
}

func cappedAt(most, room int) queue.Capacity {
	return queue.Capacity{Runs: room, BatchRuns: (room + 1) / 2, TenantCaps: map[string]int{"default": most}}
}

// cappedFleet is workers that share a cap on the default tenant, and whose claims come through one channel.
type cappedFleet struct {
	t      *testing.T
	claims chan *queue.Claim
}

func newFleet(t *testing.T) *cappedFleet { return &cappedFleet{t, make(chan *queue.Claim, 4096)} }

func (f *cappedFleet) join(q *queue.Queue, capacity queue.Capacity) *queue.Consumer {
	return q.Consume(capacity, func(c *queue.Claim) { f.claims <- c })
}

func (f *cappedFleet) take(count int) (claims []*queue.Claim) {
	f.t.Helper()
	for range count {
		claims = append(claims, receive(f.t, f.claims))
	}
	return claims
}

// requireNoMore checks that the next claims are all of an uncapped tenant. By the time that those have
// come from every partition, a capped run that could have been claimed would have been.
func (f *cappedFleet) requireNoMore(q *queue.Queue) {
	f.t.Helper()
	for range 2 * q.Partitions() {
		run := runOf("uncapped", "a", nil)
		run.Capped = true // which spreads them
		id, _, err := q.Create(f.t.Context(), run)
		require.NoError(f.t, err)
		claim := receive(f.t, f.claims)
		require.Equal(f.t, id, claim.RunID, "a run was claimed beyond the cap")
		succeed(f.t, claim, nil)
	}
}

// spread creates runs in one partition after another.
func spread(t *testing.T, q *queue.Queue, count int) (ids []string) {
	for range count {
		run := runOf("default", "a", nil)
		run.Capped = true
		id, _, err := q.Create(t.Context(), run)
		require.NoError(t, err)
		ids = append(ids, id)
	}
	return ids
}

// partitionOf reads the end of an ID.
func partitionOf(id string) string { return id[len(id)-2:] }

// gather creates runs that are all in one partition.
func gather(t *testing.T, q *queue.Queue, count int) {
	var home string
	for i := 0; count > 0; i++ {
		id := create(t, q, &runnelv1.CreateRunRequest{RequestId: fmt.Sprint(i)})
		if home == "" || home == partitionOf(id) {
			home = partitionOf(id)
			count--
		} else {
			require.NoError(t, q.End(t.Context(), id, 1, ending(cancelled), nil))
		}
	}
}

func TestACapMeansItsNumberWhereverTheRunsAre(t *testing.T) {
	for name, fill := range map[string]func(*testing.T, *queue.Queue, int){
		"spread":   func(t *testing.T, q *queue.Queue, count int) { spread(t, q, count) },
		"gathered": gather,
	} {
		t.Run(name, func(t *testing.T) {
			onEveryStore(t, func(t *testing.T, s *fixture) {
				const most, runs = 5, 12
				q := s.process()
				fleet := newFleet(t)
				fill(t, q, runs)
				for range 3 {
					fleet.join(s.process(), cappedAt(most, 10))
				}
				claimed := fleet.take(most)
				for range runs - most {
					fleet.requireNoMore(q)
					succeed(t, claimed[0], nil)
					claimed = append(claimed[1:], fleet.take(1)...)
				}
			})
		})
	}
}

func TestACapHoldsUnderLoadAndLostReplies(t *testing.T) {
	t.Parallel()
	const most, runs = 6, 300
	server := redistest.Start(t)
	s := &fixture{t: t, opts: store.Options{URL: server.URL(), Partitions: 8}}
	proxy := testkit.Proxy(t, server.Addr)
	q := s.process()
	spread(t, q, runs/2)
	submit(t, q, &runnelv1.BatchSpec{}, runs/2)

	var running atomic.Int64
	ended := make(chan struct{}, 2*runs)
	var workers []*queue.Consumer
	for range 3 {
		process := s.process(func(opts *store.Options) { opts.URL = "redis://" + proxy.Addr })
		worker := process.Consume(cappedAt(most, 4), func(claim *queue.Claim) {
			assert.LessOrEqual(t, running.Add(1), int64(most))
			go func() {
				for range 3 {
					claim.Append(delta("x"))
					_ = claim.Sync() // the last one says
				}
				running.Add(-1)
				claim.Finish(ending(succeeded), nil, false)
				if claim.Sync() == nil {
					ended <- struct{}{}
				}
			}()
		})
		workers = append(workers, worker)
	}
	for i := range runs {
		if i%30 == 0 {
			proxy.DropReplyTo("\r\npermits\r\n")
		}
		receive(t, ended)
	}

	// No permit has leaked.
	for _, worker := range workers {
		worker.Stop()
	}
	fleet := newFleet(t)
	fleet.join(q, cappedAt(most, 10))
	spread(t, q, most)
	fleet.take(most)
}

func TestADeadWorkersPermitsAreFreedWithItsRuns(t *testing.T) {
	s := withPartitions(t)
	q := s.process()
	dying := s.process()
	fleet := newFleet(t)
	spread(t, q, 8)
	fleet.join(dying, cappedAt(3, 10))
	fleet.take(3)
	fleet.join(q, cappedAt(3, 10))
	fleet.requireNoMore(q)

	require.NoError(t, dying.Close())
	fleet.take(3)
	running, _, err := q.List(t.Context(), "default", queue.Filter{State: runnelv1.RunState_RUN_STATE_RUNNING}, "", 10)
	require.NoError(t, err)
	require.Len(t, running, 3)
	fleet.requireNoMore(q)
}

func TestAWorkerThatLeavesFreesItsPermitsAtOnce(t *testing.T) {
	s := withPartitions(t)
	s.queueOpts.Lease = time.Hour
	q := s.process()
	leaving := s.process()
	fleet := newFleet(t)
	spread(t, q, 4)
	worker := fleet.join(leaving, cappedAt(2, 10))
	fleet.take(2)
	require.NoError(t, worker.Leave(t.Context()))
	require.NoError(t, leaving.Close())
	fleet.join(q, cappedAt(2, 10))
	fleet.take(2)
}

// Partition 0 alone may take a worker for dead, while its runs in the others go on.
func TestAWorkerThatOtherPartitionsKnowKeepsItsPermits(t *testing.T) {
	s := withPartitions(t)
	s.queueOpts.Lease = time.Second
	const start = "-- Runs.\n"
	const refuse = "if redis.call('EXISTS', PREFIX .. 'cut') == 1 then return redis.error_reply('MASTERDOWN') end\n"
	cutOff := s.patched(start, refuse+start)
	q := s.process()
	fleet := newFleet(t)
	client := s.client()
	ids := spread(t, q, 2)
	require.NotContains(t, []string{partitionOf(ids[0]), partitionOf(ids[1])}, "00")
	fleet.join(cutOff, cappedAt(1, 1))
	claimed := fleet.take(1)
	fleet.join(q, cappedAt(1, 10))

	require.NoError(t, client.Set(t.Context(), "runnel:{0}:cut", 1, 0).Err())
	eventually(t, func() bool {
		workers, err := q.Workers(t.Context())
		return err == nil && len(workers) == 1
	})
	// Each report of the other worker is a chance to get the permit.
	for range 3 {
		before := client.Get(t.Context(), "runnel:{0}:permits:default").Val()
		eventually(t, func() bool { return client.Get(t.Context(), "runnel:{0}:permits:default").Val() != before })
	}
	require.Empty(t, fleet.claims)

	require.NoError(t, client.Del(t.Context(), "runnel:{0}:cut").Err())
	succeed(t, claimed[0], nil)
	fleet.take(1)
}

func TestPartitionsGetPermitsInRotation(t *testing.T) {
	s := withPartitions(t)
	q := s.process()
	fleet := newFleet(t)
	spread(t, q, 8*5)
	fleet.join(q, cappedAt(1, 10))
	claim := fleet.take(1)[0]
	fleet.requireNoMore(q)
	served := map[string]bool{}
	for range 8 {
		succeed(t, claim, nil)
		claim = fleet.take(1)[0]
		served[partitionOf(claim.RunID)] = true
	}
	require.Len(t, served, 8)
}

func TestAFreePermitIsKeptForTheWorkerThatHasWaitedLongest(t *testing.T) {
	s := withPartitions(t)
	q := s.process()
	other := s.process()
	fleet := newFleet(t)
	spread(t, q, 40)
	fleet.join(q, cappedAt(1, 10))
	claim := fleet.take(1)[0]
	client := s.client()
	awaitInLine := func(workers int) {
		eventually(t, func() bool {
			record := client.Get(t.Context(), "runnel:{0}:permits:default").Val()
			return strings.Count(record, `"wanted":[1,0]`) == workers
		})
	}
	awaitInLine(1)
	otherFleet := newFleet(t)
	otherFleet.join(other, cappedAt(1, 10))

	for _, next := range []*cappedFleet{fleet, otherFleet, fleet, otherFleet} {
		awaitInLine(2)
		succeed(t, claim, nil)
		claim = next.take(1)[0]
	}
}

func TestUnderACapInteractiveRunsGoFirstAndBatchesKeepTheirShare(t *testing.T) {
	s := withPartitions(t)
	q := s.process()
	fleet := newFleet(t)
	isItem := map[string]bool{}
	for range 4 {
		_, items := submit(t, q, &runnelv1.BatchSpec{}, 10)
		for _, item := range items {
			isItem[item] = true
		}
	}
	fleet.join(q, cappedAt(4, 20))
	claimed := fleet.take(2)
	fleet.requireNoMore(q)

	spread(t, q, 40)
	claimed = append(claimed, fleet.take(2)...)
	fleet.requireNoMore(q)
	items := 0
	for range 16 {
		succeed(t, claimed[0], nil)
		claimed = append(claimed[1:], fleet.take(1)...)
		if isItem[claimed[3].RunID] {
			items++
		}
	}
	require.Positive(t, items)
	require.LessOrEqual(t, items, 3)
}

func TestACappedTenantGetsPlacesOnAFullWorker(t *testing.T) {
	s := withPartitions(t)
	q := s.process()
	fleet := newFleet(t)
	for range 5 * q.Partitions() {
		run := runOf("uncapped", "a", nil)
		run.Capped = true // which spreads them
		_, _, err := q.Create(t.Context(), run)
		require.NoError(t, err)
	}
	id := spread(t, q, 1)[0]
	fleet.join(q, cappedAt(1, 1))
	claim := fleet.take(1)[0]
	for partitionOf(claim.RunID) != partitionOf(id) {
		succeed(t, claim, nil)
		claim = fleet.take(1)[0]
	}

	// The run has been seen and passed over. The one in its place outlasts the first permit.
	client := s.client()
	eventually(t, func() bool {
		return strings.Contains(client.Get(t.Context(), "runnel:{0}:permits:default").Val(), `"grants":2`)
	})
	for served := 0; claim.RunID != id; served++ {
		require.Less(t, served, 3)
		succeed(t, claim, nil)
		claim = fleet.take(1)[0]
	}
}

func TestACapThatAReloadChangesCountsTheRunsInProgress(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s *fixture) {
		q := s.process()
		fleet := newFleet(t)
		worker := fleet.join(q, queue.Capacity{Runs: 20})
		spread(t, q, 3)
		claimed := fleet.take(3)
		worker.SetCapacity(cappedAt(2, 20))
		spread(t, q, 3)
		succeed(t, claimed[0], nil)
		fleet.requireNoMore(q)
		succeed(t, claimed[1], nil)
		fleet.take(1)
		worker.SetCapacity(cappedAt(math.MaxInt, 20))
		fleet.take(2)
	})
}

// It goes on without a claim, which could not then be refused.
func TestARunThatWaitsOnItsWorkerKeepsItsPlaceUnderTheCap(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s *fixture) {
		q := s.process()
		fleet := newFleet(t)
		fleet.join(q, cappedAt(1, 10))
		spread(t, q, 2)
		claim := fleet.take(1)[0]
		claim.WaitInPlace(waitingEntry())
		require.NoError(t, claim.Sync())
		fleet.requireNoMore(q)
		claim.Resume()
		claim.Park(waitingEntry(), 0, false)
		fleet.take(1)
	})
}

func TestOnlyCappedTenantsOnPartitionsNeedPermits(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s *fixture) {
		q := s.process()
		fleet := newFleet(t)
		fleet.join(q, cappedAt(1, 10))
		fleet.requireNoMore(q)
		require.Empty(t, s.client().Keys(t.Context(), "*permits*").Val())
		spread(t, q, 1)
		fleet.take(1)
		require.Equal(t, q.Partitions() > 1, len(s.client().Keys(t.Context(), "*permits*").Val()) > 0)
	})
}
