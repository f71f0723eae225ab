//go:build linux

package wide

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	runnelstore "github.com/runnel-dev/runnel/internal/store"
	"github.com/runnel-dev/runnel/internal/testkit"
	storev1 "github.com/runnel-dev/runnel/proto/runnel/store/v1"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
	"github.com/runnel-dev/runnel/queue"
)

// BenchmarkStored lists runs, by gRPC and in the console, and then takes a burst, on a Redis that
// already has many and has no history. A listing follows short pages until it has its runs or has reached the end.
func BenchmarkStored(b *testing.B) {
	const failed = runnelv1.RunState_RUN_STATE_FAILED
	listings := []struct {
		name    string
		repeats int
		filter  *runnelv1.ListRunsRequest
	}{
		{"all", 200, &runnelv1.ListRunsRequest{PageSize: 50}},
		{"agent", 200, &runnelv1.ListRunsRequest{PageSize: 50, Agent: "a3"}},
		{"state", 200, &runnelv1.ListRunsRequest{PageSize: 50, State: failed}},
		{"label", 200, &runnelv1.ListRunsRequest{PageSize: 50, Labels: map[string]string{"team": "t3"}}},
		// One run in 7,070.
		{
			"rare", 20,
			&runnelv1.ListRunsRequest{
				PageSize: 10, Agent: "a3", State: failed, Labels: map[string]string{"team": "t3"},
			},
		},
		// The worst case: each filter is common, and no run meets both.
		{"none", 3, &runnelv1.ListRunsRequest{PageSize: 50, Agent: "a3", Labels: map[string]string{"half": "0"}}},
	}
	pair(b, size(100_000, 200), size(1_000_000, 2000), func(b *testing.B, runs int) {
		url, store := newStore(b)
		fill(b, url, store, runs)
		r := serveOn(b, fixture(b), url, store)
		for _, listing := range listings {
			b.Run(listing.name, func(b *testing.B) {
				want := 0
				calls := 0
				for i := 0; i < runs && want < int(listing.filter.GetPageSize()); i++ {
					if matches(listing.filter, storedRun(i)) {
						want++
					}
				}
				r.time(b, repeats(listing.repeats), 1, "listing", func(ctx context.Context, _ int) (err error) {
					calls, err = r.list(ctx, listing.filter, want)
					return err
				})
				b.ReportMetric(float64(calls), "calls/listing")
			})
		}
		b.Run("console", func(b *testing.B) { listInConsole(b, r) })
		b.Run("burst", func(b *testing.B) {
			r.time(b, burst(), 1, "run", r.support("instant"))
			b.ReportMetric(info(b, store)["data_bytes"]/mib, "store-MiB")
		})
	})
}

// storedRun is the i-th run of a filled store.
func storedRun(i int) *runnelv1.Run {
	run := &runnelv1.Run{
		Agent: fmt.Sprint("a", i%10), Input: strconv.Itoa(i), State: runnelv1.RunState_RUN_STATE_SUCCEEDED,
		Labels: map[string]string{"team": fmt.Sprint("t", i%7), "half": strconv.Itoa(i % 2)},
	}
	if i%101 == 3 {
		run.State = runnelv1.RunState_RUN_STATE_FAILED
	}
	return run
}

func matches(filter *runnelv1.ListRunsRequest, run *runnelv1.Run) bool {
	for key, value := range filter.GetLabels() {
		if run.GetLabels()[key] != value {
			return false
		}
	}
	allows := func(wanted, value string) bool { return wanted == "" || wanted == value }
	created := run.GetCreateTime().AsTime()
	return allows(filter.GetAgent(), run.GetAgent()) && allows(filter.GetUser(), run.GetUser()) &&
		allows(filter.GetSessionId(), run.GetSessionId()) && allows(filter.GetBatchId(), run.GetBatchId()) &&
		(filter.GetState() == 0 || filter.GetState() == run.GetState()) &&
		(filter.GetSince() == nil || !created.Before(filter.GetSince().AsTime())) &&
		(filter.GetUntil() == nil || created.Before(filter.GetUntil().AsTime())) &&
		strings.Contains(run.GetInput(), filter.GetSearch())
}

// list requires so many runs that match, and returns how many calls that took.
func (r *rig) list(ctx context.Context, filter *runnelv1.ListRunsRequest, want int) (calls int, err error) {
	request := proto.CloneOf(filter)
	found := 0
	pageSize := int(filter.GetPageSize())
	for calls == 0 || found < pageSize && request.GetPageToken() != "" {
		page, err := r.ListRuns(ctx, request)
		if err != nil {
			return 0, err
		}
		for _, run := range page.GetRuns() {
			if !matches(filter, run) {
				return 0, fmt.Errorf("%v was listed for %v", run, filter)
			}
		}
		calls++
		found += len(page.GetRuns())
		request.PageToken = page.GetNextPageToken()
	}
	if min(found, pageSize) != want {
		return 0, fmt.Errorf("%d runs were listed for %v, not %d", found, filter, want)
	}
	return calls, nil
}

// fill creates, claims and ends runs of two events each through package queue. The AOF is off
// meanwhile, and written whole before fill returns.
func fill(b *testing.B, url string, store *redis.Client, runs int) {
	configure(b, store, "appendonly", "no")
	opened, err := runnelstore.Open(b.Context(), runnelstore.Options{URL: url, AllowVolatile: true})
	require.NoError(b, err)
	q := queue.New(opened, queue.Options{})
	const atOnce = 1000
	ended := make(chan error, atOnce)
	consumer := q.Consume(queue.Capacity{Runs: atOnce}, func(claim *queue.Claim) {
		go func() { ended <- endStored(b.Context(), claim) }()
	})
	load{clients: atOnce, jobs: runs}.drive(b, func(ctx context.Context, i int) error {
		run := storedRun(i)
		created := &runnelv1.Event_RunCreated{RunCreated: &runnelv1.RunCreated{
			Agent: run.GetAgent(),
			Input: run.GetInput(),
		}}
		if _, _, err := q.Create(ctx, queue.NewRun{Created: &storev1.Entry{
			Event:  &runnelv1.Event{Time: timestamppb.Now(), Kind: created},
			Origin: &storev1.Origin{Tenant: "default", Request: &runnelv1.CreateRunRequest{Labels: run.GetLabels()}},
		}}); err != nil {
			return err
		}
		select {
		case err := <-ended: // This may be any run's end. Waiting for one keeps the backlog short.
			return err
		case <-ctx.Done():
			return ctx.Err()
		}
	})
	consumer.Stop()
	require.NoError(b, consumer.Leave(b.Context()))
	require.NoError(b, opened.Close())

	configure(b, store, "appendonly", "yes")
	testkit.Eventually(b, "Redis has written its AOF", func() bool {
		now := info(b, store)
		return now["aof_rewrite_in_progress"]+now["aof_rewrite_scheduled"] == 0
	})
	syscall.Sync()
}

func endStored(ctx context.Context, claim *queue.Claim) error {
	log, err := claim.Log(ctx)
	if err != nil {
		return err
	}
	i, err := strconv.Atoi(log[0].GetEvent().GetRunCreated().GetInput())
	if err != nil {
		return err
	}
	end := &runnelv1.Event_RunFinished{RunFinished: &runnelv1.RunFinished{
		State:  storedRun(i).GetState(),
		Output: "Done.",
	}}
	claim.Finish([]*storev1.Entry{{Event: &runnelv1.Event{Time: timestamppb.Now(), Kind: end}}}, nil, false)
	return claim.Sync()
}
