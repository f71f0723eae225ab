package queue_test

import (
	"encoding/json"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

const year = 365 * 24 * time.Hour

// requireFarOff checks that a timer is set for no earlier than the longest duration allows.
func (s *fixture) requireFarOff(name string) {
	s.t.Helper()
	for _, key := range s.client().Keys(s.t.Context(), "*}:timers").Val() {
		if when, err := s.client().ZScore(s.t.Context(), key, name).Result(); err == nil {
			require.Greater(s.t, when, float64(time.Now().Add(290*year).UnixMilli()), name)
			return
		}
	}
	s.t.Fatalf("there is no timer %q", name)
}

func TestTheLongestDurationsDoNotPassAtOnce(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s *fixture) {
		q := s.process()
		_, claims := consume(q, 1)
		long := &durationpb.Duration{Seconds: 1000 * int64(year/time.Second)}
		id, _ := upload(t, q, &runnelv1.BatchSpec{Retention: long, Deadline: long}, 1)
		s.requireFarOff("delete " + id)
		require.NoError(t, q.StartBatch(t.Context(), "default", id, 1))
		s.requireFarOff("deadline " + id)

		claim := receive(t, claims)
		claim.Park(waitingEntry(), math.MaxInt64, false)
		require.NoError(t, claim.Sync())
		s.requireFarOff("wake " + claim.RunID)
		require.NoError(t, q.End(t.Context(), claim.RunID, 2, ending(cancelled), nil))
		s.requireFarOff("delete " + id)
		require.True(t, proto.Equal(long, endedBatch(t, q, id).GetSpec().GetRetention()))
	})
}

func TestABatchsBudgetReadsBackAsItWasSet(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s *fixture) {
		q := s.process()
		budgets := []*runnelv1.Budget{
			{Tokens: math.MaxInt64, CostUsd: math.MaxFloat64}, {Tokens: 1<<53 + 1, CostUsd: 0.1234567890123456},
			{Tokens: 123_456_789_012_345}, {CostUsd: math.SmallestNonzeroFloat64}, {},
		}
		for i, budget := range budgets {
			id, _ := submit(t, q, &runnelv1.BatchSpec{Budget: budget}, 1)
			require.True(t, proto.Equal(budget, batchOf(t, q, id).GetSpec().GetBudget()), "%v", budget)
			next := budgets[(i+1)%len(budgets)]
			require.NoError(t, q.SetBatchBudget(t.Context(), "default", id, next))
			require.True(t, proto.Equal(next, batchOf(t, q, id).GetSpec().GetBudget()), "%v", next)
		}
	})
}

func TestWhatVersion010OverflowedMeansTheMost(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s *fixture) {
		q := s.process()
		id, _ := upload(t, q, &runnelv1.BatchSpec{}, 1)
		key := s.key("batch:" + id)
		record := map[string]any{}
		require.NoError(t, json.Unmarshal([]byte(s.client().Get(t.Context(), key).Val()), &record))
		record["max_tokens"], record["retention"] = 9.2233720368548e18, -9223372036853
		stored, err := json.Marshal(record)
		require.NoError(t, err)
		require.NoError(t, s.client().Set(t.Context(), key, stored, 0).Err())

		work(q)
		require.NoError(t, q.StartBatch(t.Context(), "default", id, 1))
		require.EqualValues(t, int64(math.MaxInt64), endedBatch(t, q, id).GetSpec().GetBudget().GetTokens())
		s.requireFarOff("delete " + id)
	})
}

func TestAbsurdUsageNeitherWrapsNorStopsARun(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s *fixture) {
		q := s.process()
		_, claims := consume(q, 1)
		id, _ := submit(t, q, &runnelv1.BatchSpec{}, 3)
		for _, cost := range []float64{math.MaxFloat64, math.Inf(1), math.NaN()} {
			usage := &runnelv1.Usage{InputTokens: math.MaxInt64, OutputTokens: 1, CostUsd: cost}
			claim := receive(t, claims)
			claim.Stage(spending(usage), spending(usage))
			succeed(t, claim, nil)
		}
		usage := endedBatch(t, q, id).GetUsage()
		require.Equal(t, []int64{math.MaxInt64, 6}, []int64{usage.GetInputTokens(), usage.GetOutputTokens()})
		require.Positive(t, usage.GetCostUsd())

		_, items, err := q.Batch(t.Context(), "default", id, math.MaxInt64, 500)
		require.NoError(t, err)
		require.Empty(t, items)
	})
}
