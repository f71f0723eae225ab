//go:build linux

package wide

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"text/tabwriter"
	"time"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/runnel-dev/runnel/bench/loop"
	"github.com/runnel-dev/runnel/bench/measure"
	"github.com/runnel-dev/runnel/internal/config"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

var (
	soakTime = flag.Duration("soak", 15*time.Minute,
		"how long the soak lasts; under a minute, start-up may look like growth")
	soakRate = flag.Int("soak-rate", 20, "jobs that the soak starts each second")
)

// BenchmarkSoak keeps up a modest mix of work with retention on, and fails if anything keeps growing.
// The first fifth of the time fills the store up to its retention, and is not sampled.
func BenchmarkSoak(b *testing.B) {
	const samples = 90
	duration := *soakTime
	if testing.Short() {
		duration = 15 * time.Second
	}
	agents := strings.Replace(fixture(b), "agents:\n",
		fmt.Sprintf("  scratch: {%s, scope: run}\nagents:\n", overStdio(b)), 1)
	r := serve(b,
		agents+fmt.Sprintf("  scoped: {model: fixture/instant, tools: [scratch]}\nstore: {retention: %v}\n",
			duration/15))
	mix := []job{
		r.support("instant"), r.support("paced"), r.support("scoped"), r.overHTTP, r.overSSE, r.overForm,
		r.session, r.approval, r.cancellation, r.abandonment, r.batch,
	}

	group, ctx := errgroup.WithContext(b.Context())
	arrivals := time.NewTicker(time.Second / time.Duration(*soakRate))
	defer arrivals.Stop()
	sampling := time.NewTimer(duration / 5)
	var series [][]gauge
	jobs := 0
	cpu := r.cpu(b)
	start := time.Now()
	for len(series) < samples && ctx.Err() == nil {
		select {
		case <-arrivals.C:
			i := jobs
			jobs++
			group.Go(func() error {
				ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
				defer cancel()
				if err := mix[i%len(mix)](ctx, i); err != nil {
					return fmt.Errorf("job %d, of kind %d: %w", i, i%len(mix), err)
				}
				return nil
			})
		case <-sampling.C:
			sampling.Reset(duration * 4 / 5 / samples)
			series = append(series, r.gauges(b))
		}
	}
	require.NoError(b, group.Wait())
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(jobs), "jobs")
	b.ReportMetric(100*(r.cpu(b)-cpu).Seconds()/time.Since(start).Seconds(), "cpu-%")
	if growing := judge(os.Stdout, series); len(growing) > 0 && !testing.Short() {
		b.Errorf("these keep growing: %s", strings.Join(growing, ", "))
	}
}

// gauge is one reading of one quantity. A rise of no more than noise is not counted as growth.
type gauge struct {
	name         string
	value, noise float64
}

func (r *rig) gauges(b *testing.B) []gauge {
	page, err := fetch(b.Context(), http.MethodGet, "http://"+r.front.HTTPAddr+"/metrics", "", "")
	require.NoError(b, err)
	metric := func(name string) float64 {
		match := regexp.MustCompile(`(?m)^` + name + ` (\S+)$`).FindSubmatch(page)
		require.NotNil(b, match, "/metrics lacks %s", name)
		value, err := strconv.ParseFloat(string(match[1]), 64)
		require.NoError(b, err)
		return value
	}
	processes, err := procfs.AllProcs()
	require.NoError(b, err)
	children := 0.0 // zombies included
	for _, process := range processes {
		if stat, err := process.Stat(); err == nil && stat.PPID == r.front.Pid() {
			children++
		}
	}
	store := info(b, r.stores...)
	return []gauge{
		{"resident MiB", metric("process_resident_memory_bytes") / mib, 2},
		{"heap goal MiB", metric("go_memstats_next_gc_bytes") / mib, 1},
		{"goroutines", metric("go_goroutines"), 10},
		{"descriptors", metric("process_open_fds"), 5},
		{"child processes", children, 1},
		{"Redis keys", store["db0"], 20},
		{"Redis MiB", store["data_bytes"] / mib, 0.1},
		{"history MiB", fileSize(b, config.HistoryFile(r.dataDir)) / mib, 1},
		{"Redis connections", store["connected_clients"], 2},
	}
}

// judge prints each gauge's median in each third of the samples. It returns those that rose from
// each third to the next, and in all by more than their noise and a twentieth.
func judge(out io.Writer, series [][]gauge) (growing []string) {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', tabwriter.AlignRight)
	defer table.Flush()
	fmt.Fprintln(table, "\tfirst third\tmiddle\tlast third\t")
	for i, g := range series[0] {
		var thirds [3][]float64
		for n, sample := range series {
			thirds[3*n/len(series)] = append(thirds[3*n/len(series)], sample[i].value)
		}
		first := measure.Percentile(thirds[0], 50)
		middle := measure.Percentile(thirds[1], 50)
		last := measure.Percentile(thirds[2], 50)
		fmt.Fprintf(table, "%s\t%.1f\t%.1f\t%.1f\t\n", g.name, first, middle, last)
		if first < middle && middle < last && last-first > g.noise+first/20 {
			growing = append(growing, g.name)
		}
	}
	return growing
}

func TestJudgeTellsGrowthFromNoiseAndSteps(t *testing.T) {
	var series [][]gauge
	for i := range 90 {
		series = append(series, []gauge{
			{"leak", 100 + float64(i)/2, 5}, {"sawtooth", float64(100 + i%10*20), 5},
			{"step", float64(100 + min(i/30, 1)*50), 5}, {"drift", 100 + float64(i)/30, 5},
		})
	}
	require.Equal(t, []string{"leak"}, judge(io.Discard, series))
}

// session is a new session of three runs.
func (r *rig) session(ctx context.Context, i int) error {
	request := task("instant")
	request.SessionId = fmt.Sprint("session-", i)
	request.User = fmt.Sprint("user-", i)
	for run := range 3 {
		request.RequestId = fmt.Sprint("run-", run)
		request.Labels = map[string]string{"job": strconv.Itoa(i)}
		if _, err := r.stream(ctx, request, supportAnswer); err != nil {
			return err
		}
	}
	return nil
}

// begin streams a new run up to an event.
func (r *rig) begin(
	ctx context.Context, agent string, stop func(*runnelv1.Event) bool,
) (*transcript, eventStream, error) {
	events, err := r.StreamRun(ctx, task(agent))
	if err != nil {
		return nil, nil, err
	}
	t := new(transcript)
	return t, events, t.until(events, stop)
}

func (r *rig) approval(ctx context.Context, _ int) error {
	t, events, err := r.begin(ctx, "asking", isWaiting)
	if err != nil {
		return err
	}
	if err := r.approve(ctx, t.last); err != nil {
		return err
	}
	return t.finish(events, supportAnswer)
}

// cancellation cancels, alternately, a run that is calling its model and one that waits for an approval.
func (r *rig) cancellation(ctx context.Context, i int) error {
	agent := "paced"
	stop := func(event *runnelv1.Event) bool { return event.GetRunStarted() != nil }
	if i%2 == 0 {
		agent = "asking"
		stop = isWaiting
	}
	t, events, err := r.begin(ctx, agent, stop)
	if err != nil {
		return err
	}
	if _, err := r.CancelRun(ctx, &runnelv1.CancelRunRequest{RunId: t.last.GetRunId()}); err != nil {
		return err
	}
	return t.until(events, func(event *runnelv1.Event) bool {
		return event.GetRunFinished().GetState() == runnelv1.RunState_RUN_STATE_CANCELLED
	})
}

// abandonment hangs up in the middle of an answer, which must be finished all the same.
func (r *rig) abandonment(ctx context.Context, _ int) error {
	listening, hangUp := context.WithCancel(ctx)
	t, _, err := r.begin(listening, "paced", isText)
	hangUp()
	if err != nil {
		return err
	}
	return answered(r.WaitRun(ctx, &runnelv1.WaitRunRequest{RunId: t.last.GetRunId()}))
}

func (r *rig) batch(ctx context.Context, _ int) error {
	request := &runnelv1.CreateBatchRequest{Spec: &runnelv1.BatchSpec{
		Run: &runnelv1.CreateRunRequest{Agent: "instant"},
	}}
	for range 5 {
		request.Items = append(request.Items, &runnelv1.BatchItem{Input: loop.Prompt})
	}
	upload, err := r.CreateBatch(ctx)
	if err != nil {
		return err
	}
	_ = upload.Send(request) // CloseAndRecv gives the reason for a failure.
	batch, err := upload.CloseAndRecv()
	if err != nil {
		return err
	}
	results, err := r.StreamBatchResults(ctx, &runnelv1.StreamBatchResultsRequest{BatchId: batch.GetId(), Wait: true})
	if err != nil {
		return err
	}
	for got := 0; ; got++ {
		result, err := results.Recv()
		if errors.Is(err, io.EOF) && got == len(request.GetItems()) {
			return nil
		}
		run := &runnelv1.Run{State: result.GetState(), Output: result.GetOutput(), Error: result.GetError()}
		if err := answered(run, err); err != nil {
			return fmt.Errorf("result %d: %w", got, err)
		}
	}
}
