package api_test

import (
	"fmt"
	"io"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/runnel-dev/runnel/internal/app"
	"github.com/runnel-dev/runnel/internal/testkit/apptest"
	"github.com/runnel-dev/runnel/internal/testkit/redistest"
	storev1 "github.com/runnel-dev/runnel/proto/runnel/store/v1"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
	"github.com/runnel-dev/runnel/queue"
)

func TestTheLatestBudgetCountsWhateverTheClocksSay(t *testing.T) {
	t.Parallel()
	url := redistest.Start(t).URL()
	s := apptest.Start(t, helloConfig(t), app.Options{Role: app.API, Redis: url})
	id := s.Begin(t, &runnelv1.CreateRunRequest{Agent: "a", Input: "hi"})

	// This budget is stored as a frontend of 0.1.0 would have, with a clock that was an hour ahead.
	q := queue.New(redistest.OpenURL(t, url), queue.Options{})
	old, err := proto.Marshal(&storev1.Signal{Kind: &storev1.Signal_Budget{
		Budget: &runnelv1.Budget{Tokens: 1_000_000},
	}})
	require.NoError(t, err)
	key := fmt.Sprintf("budget/%020d", time.Now().Add(time.Hour).UnixNano())
	_, err = q.Signal(t.Context(), "", id, key, string(old))
	require.NoError(t, err)
	run, err := s.GetRun(t.Context(), &runnelv1.GetRunRequest{RunId: id})
	require.NoError(t, err)
	require.EqualValues(t, 1_000_000, run.GetBudget().GetTokens())

	// There are more than ten updates, so that ordering them by their numbers as text would go wrong.
	for _, tokens := range []int64{10, 500, 20, 19, 18, 17, 16, 15, 14, 13, 12, math.MaxInt64} {
		run, err = s.UpdateRunBudget(t.Context(), &runnelv1.UpdateRunBudgetRequest{
			RunId:  id,
			Budget: &runnelv1.Budget{Tokens: tokens},
		})
		require.NoError(t, err)
		require.Equal(t, tokens, run.GetBudget().GetTokens())
	}
	apptest.Start(t, helloConfig(t), app.Options{Role: app.Worker, Redis: url})
	run = s.Wait(t, id)
	require.Equal(t, runnelv1.RunState_RUN_STATE_SUCCEEDED, run.GetState())
	require.EqualValues(t, int64(math.MaxInt64), run.GetBudget().GetTokens())
}

func submitBatch(t *testing.T, s *apptest.Service, spec *runnelv1.BatchSpec, count int) (*runnelv1.Batch, error) {
	stream, err := s.CreateBatch(t.Context())
	require.NoError(t, err)
	request := &runnelv1.CreateBatchRequest{Spec: spec}
	spec.Run = &runnelv1.CreateRunRequest{Agent: "a"}
	for range count {
		request.Items = append(request.Items, &runnelv1.BatchItem{Input: "hi"})
	}
	_ = stream.Send(request) // the reply has the reason
	return stream.CloseAndRecv()
}

func resultsOf(t *testing.T, s *apptest.Service, id string) (results []*runnelv1.BatchResult) {
	stream, err := s.StreamBatchResults(t.Context(), &runnelv1.StreamBatchResultsRequest{BatchId: id, Wait: true})
	require.NoError(t, err)
	for {
		result, err := stream.Recv()
		if err != nil {
			require.ErrorIs(t, err, io.EOF)
			return results
		}
		results = append(results, result)
	}
}

func TestABatchsLargestNumbersAreKeptOrRefused(t *testing.T) {
	t.Parallel()
	s := apptest.Start(t, helloConfig(t), app.Options{})
	const year = 365 * 24 * 3600
	long := &durationpb.Duration{Seconds: 1000 * year}
	budget := &runnelv1.Budget{Tokens: math.MaxInt64}
	batch, err := submitBatch(t, s, &runnelv1.BatchSpec{Retention: long, Deadline: long, Budget: budget}, 1)
	require.NoError(t, err)
	require.Equal(t, "hello", resultsOf(t, s, batch.GetId())[0].GetOutput())
	require.True(t, proto.Equal(budget, batch.GetSpec().GetBudget()))
	require.True(t, proto.Equal(long, batch.GetSpec().GetDeadline()))

	_, err = submitBatch(t, s, &runnelv1.BatchSpec{Retention: &durationpb.Duration{Seconds: 20_000 * year}}, 1)
	requireFault(t, err, codes.InvalidArgument, "spec.retention")
	require.ErrorContains(t, err, "10,000 years")
	_, err = submitBatch(t, s, &runnelv1.BatchSpec{Budget: &runnelv1.Budget{CostUsd: math.Inf(1)}}, 1)
	requireFault(t, err, codes.InvalidArgument, "spec.budget")
	require.ErrorContains(t, err, "finite")
}

func TestResultsGoPastALostItem(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	s := apptest.Start(t, helloConfig(t), app.Options{Redis: redis.URL()})
	batch, err := submitBatch(t, s, &runnelv1.BatchSpec{}, 4)
	require.NoError(t, err)
	whole := resultsOf(t, s, batch.GetId())
	lost := []string{"runnel:{0}:run:" + whole[1].GetRunId(), "runnel:{0}:log:" + whole[3].GetRunId()}
	require.EqualValues(t, 2, redis.Client().Del(t.Context(), lost...).Val())

	results := resultsOf(t, s, batch.GetId())
	require.Len(t, results, 4)
	for i, result := range results {
		require.EqualValues(t, i, result.GetIndex())
		if i%2 == 0 {
			require.Equal(t, "hello", result.GetOutput())
		} else {
			require.Contains(t, result.GetError(), "missing from the store")
		}
	}
}
