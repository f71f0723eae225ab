package queue_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/store"
	"github.com/runnel-dev/runnel/internal/testkit/redistest"
	storev1 "github.com/runnel-dev/runnel/proto/runnel/store/v1"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
	"github.com/runnel-dev/runnel/queue"
)

// hashOf stands for a plan's hash, which may hold any bytes.
func hashOf(plan string) []byte { return []byte("\xff\n\x00*" + plan) }

// startWith begins a run with a plan, as a worker does.
func startWith(claim *queue.Claim, plan string) error {
	claim.KeepPlan(hashOf(plan), []byte(plan))
	started := &runnelv1.Event_RunStarted{RunStarted: new(runnelv1.RunStarted)}
	claim.Append(&storev1.Entry{Event: &runnelv1.Event{Kind: started}, Plan: hashOf(plan)})
	return claim.Sync()
}

func hasPlan(t *testing.T, q *queue.Queue, runID, plan string) bool {
	t.Helper()
	content, err := q.Plan(t.Context(), runID, hashOf(plan))
	if errors.Is(err, queue.ErrNotFound) {
		return false
	}
	require.NoError(t, err)
	require.Equal(t, plan, string(content))
	return true
}

func TestAPlanStaysUntilItsLastRunHasGone(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s *fixture) {
		q := s.process()
		_, claims := consume(q, 10)
		begin := func(tenant, plan string, before ...*storev1.Entry) *queue.Claim {
			_, _, err := q.Create(t.Context(), runOf(tenant, "a", nil))
			require.NoError(t, err)
			claim := receive(t, claims)
			claim.Append(before...)
			require.NoError(t, startWith(claim, plan))
			return claim
		}
		older, newer := begin("default", "shared"), begin("other", "shared")
		late, parked, running := begin("default", "late", delayed()), begin("default", "parked"), begin("t", "running")
		for _, claim := range []*queue.Claim{older, newer, late} {
			succeed(t, claim, nil)
		}
		parked.Park(waitingEntry(), 0, false)
		require.NoError(t, parked.Sync())
		upload(t, q, &runnelv1.BatchSpec{}, 250) // more newer runs than one slice holds

		q.CollectPlans()
		for plan, claim := range map[string]*queue.Claim{
			"shared": older, "late": late, "parked": parked, "running": running,
		} {
			require.True(t, hasPlan(t, q, claim.RunID, plan), plan)
		}
		require.NoError(t, q.Delete(t.Context(), "", newer.RunID))
		require.NoError(t, q.Delete(t.Context(), "", late.RunID))
		q.CollectPlans()
		require.True(t, hasPlan(t, q, older.RunID, "shared"))
		require.False(t, hasPlan(t, q, late.RunID, "late"))

		require.NoError(t, q.Delete(t.Context(), "", older.RunID))
		q.CollectPlans()
		require.False(t, hasPlan(t, q, older.RunID, "shared"))
		for _, key := range s.client().Keys(t.Context(), "*}:meta").Val() {
			require.NotRegexp(t, "shared|late", s.client().HKeys(t.Context(), key).Val())
		}
	})
}

func TestTheRoutineSweepSparesOnlyPlansThatAreUsedOrPinned(t *testing.T) {
	t.Parallel()
	s := &fixture{t: t, opts: store.Options{URL: redistest.Start(t).URL()}}
	q := s.process()
	_, claims := consume(q, 1)
	id := create(t, q, nil)
	claim := receive(t, claims)
	claim.KeepPlan(hashOf("pinned"), []byte("pinned"))
	require.NoError(t, startWith(claim, "used"))
	// Release 0.1.0 stored plans without pins.
	meta, client := s.key("meta"), s.client()
	require.EqualValues(t, 1, client.HDel(t.Context(), meta, "plan_pin:"+string(hashOf("used"))).Val())
	for i := range 600 {
		plan := fmt.Sprint("unused ", i)
		require.NoError(t, client.HSet(t.Context(), meta, "plan:"+string(hashOf(plan)), plan).Err())
	}

	q.StartRoutineSweep()
	require.True(t, hasPlan(t, q, id, "pinned"))
	require.True(t, hasPlan(t, q, id, "used"))
	require.NotRegexp(t, "unused", client.HKeys(t.Context(), meta).Val())
}

func TestThePlansOfTheFirstReleaseStayWithItsRuns(t *testing.T) {
	t.Parallel()
	data, err := os.ReadFile("../internal/app/testdata/format-1.json")
	require.NoError(t, err)
	var dumps map[string][]byte
	require.NoError(t, json.Unmarshal(data, &dumps))
	s := &fixture{t: t, opts: store.Options{URL: redistest.Start(t).URL()}}
	client := s.client()
	for key, dump := range dumps {
		require.NoError(t, client.Restore(t.Context(), key, 0, string(dump)).Err())
	}
	plans := func() []string {
		fields := client.HKeys(t.Context(), s.key("meta")).Val()
		return slices.DeleteFunc(fields, func(field string) bool { return !strings.HasPrefix(field, "plan:") })
	}
	before := plans()
	require.NotEmpty(t, before)
	s.process().CollectPlans()
	require.ElementsMatch(t, before, plans())
}

func TestAWorkerThatMissedThePlansEndCannotReferToIt(t *testing.T) {
	t.Parallel()
	redistest.OnBoth(t, func(t *testing.T, opts store.Options) {
		s := &fixture{t: t, opts: opts}
		worker, collector := s.process(), s.process()
		_, claims := consume(worker, 1)
		// useOnce leaves the plan in the worker's cache, with no run that refers to it.
		useOnce := func(plan string) {
			create(t, worker, nil)
			claim := receive(t, claims)
			require.NoError(t, startWith(claim, plan))
			succeed(t, claim, nil)
			require.NoError(t, worker.Delete(t.Context(), "", claim.RunID))
		}
		var id string
		useAgain := func(plan string) {
			id = create(t, worker, nil)
			require.ErrorIs(t, startWith(receive(t, claims), plan), queue.ErrLost)
			again := receive(t, claims)
			require.Zero(t, again.Crashes)
			require.NoError(t, startWith(again, plan))
			succeed(t, again, nil)
		}

		useOnce("gone")
		collector.CollectPlans()
		useAgain("gone")
		require.True(t, hasPlan(t, worker, id, "gone"))

		useOnce("going")
		require.NoError(t, collector.CollectPlansAround(func() { useAgain("going") }))
		require.True(t, hasPlan(t, worker, id, "going"))

		useOnce("unpinned twice")
		require.ErrorIs(t, collector.CollectPlansAround(func() {
			useAgain("unpinned twice")
			worker.CollectPlans()
		}), queue.ErrLost)
		require.True(t, hasPlan(t, worker, id, "unpinned twice"))
	})
}

func TestAWorkersCacheOfPlansIsBounded(t *testing.T) {
	t.Parallel()
	q := (&fixture{t: t, opts: store.Options{URL: redistest.Start(t).URL()}}).process()
	_, claims := consume(q, 1)
	create(t, q, nil)
	claim := receive(t, claims)
	for i := range 1500 {
		claim.KeepPlan(hashOf(fmt.Sprint(i)), []byte("plan"))
	}
	require.LessOrEqual(t, q.CachedPlans(), 1024)
}
