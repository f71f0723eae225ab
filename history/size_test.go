package history_test

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/runnel-dev/runnel/history"
	"github.com/runnel-dev/runnel/internal/testkit/historytest"
	storev1 "github.com/runnel-dev/runnel/proto/runnel/store/v1"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

var vocabulary = strings.Fields(`account address agent amount carrier claim courier customer damaged date delayed
	delivery depot driver estimate invoice label late missing note number order parcel payment pickup priority receipt
	record refund region return route scan signature status store ticket tracking warehouse weight window
	the a of to for with was is not and`)

func prose(r *rand.Rand, size int) string {
	var text strings.Builder
	for text.Len() < size {
		text.WriteString(pick(r, vocabulary...) + " ")
	}
	return text.String()
}

// realSizeLog has a 5 KB input, three tool results of 20 KB, and a 2.5 KB answer in 500 pieces. As in the benchmarks
// of the whole service, the three results hold the same records. Entries that are recorded together share their time.
func realSizeLog(r *rand.Rand, together int) [][]byte {
	var records strings.Builder
	for records.Len() < 20_000 {
		fmt.Fprintf(&records, `{"id":%d,"at":"2026-12-%02dT%02d:%02d:00Z","note":%q}`+"\n",
			r.IntN(1e9), 1+r.IntN(28), r.IntN(24), r.IntN(60), prose(r, 72))
	}
	var between [][]byte
	now := noon
	add := func(event *runnelv1.Event) {
		if len(between)%together == 0 {
			now = now.Add(time.Duration(15e6 + r.IntN(10e6)))
		}
		event.Time = timestamppb.New(now)
		between = append(between, encode(&storev1.Entry{Event: event}))
	}
	for call := range 3 {
		add(&runnelv1.Event{Kind: &runnelv1.Event_ToolCallFinished{ToolCallFinished: &runnelv1.ToolCallFinished{
			CallId: fmt.Sprint("call_", call), Result: &runnelv1.ToolResult{Text: records.String()},
		}}})
	}
	output := ""
	for i := range 500 {
		word := fmt.Sprintf("w%d ", i)
		output += word
		add(&runnelv1.Event{Kind: &runnelv1.Event_TextDelta{TextDelta: &runnelv1.TextDelta{Text: word}}})
	}
	return logOf(prose(r, 5000), output, between...)
}

// diskUsed returns the bytes of all tables and indexes.
func (f fixture) diskUsed() (size int) {
	require.NoError(f.t, f.Tidy(ctx))
	query := `SELECT sum(pg_total_relation_size(oid))::bigint FROM pg_class
		WHERE relname LIKE 'runnel%' AND relkind = 'r'`
	if f.isSQLite() {
		query = `SELECT page_count * page_size FROM pragma_page_count, pragma_page_size`
	}
	require.NoError(f.t, connect(f.t, f.url).QueryRow(query).Scan(&size))
	return size
}

func TestDiskForARealSizeRun(t *testing.T) {
	onBoth(t, func(t *testing.T, db fixture) {
		r := rand.New(rand.NewPCG(1, 2))
		// A slow model's pieces each have a time of their own, whose nanoseconds cannot be compressed.
		for together, budget := range map[int]int{50: 16_000, 1: 19_000} {
			runs := make([]history.WholeRun, 100)
			for i := range runs {
				runs[i] = newRun(together*len(runs) + i)
				runs[i].Entries, runs[i].Plan = realSizeLog(r, together), make([]byte, 32)
			}
			before := db.diskUsed()
			db.save(runs...)
			each := (db.diskUsed() - before) / len(runs)
			t.Logf("%d bytes a run, with entries recorded %d at a time", each, together)
			assert.LessOrEqual(t, each, budget)
		}
	})
}

// BenchmarkHistory fills a history with RUNNEL_HISTORY_RUNS runs of 1.5 KB, and times the reads. The saves are
// reported as metrics of the first result. Their CPU time is this process's, so it leaves out Postgres's own.
func BenchmarkHistory(b *testing.B) {
	count, err := strconv.Atoi(cmp.Or(os.Getenv("RUNNEL_HISTORY_RUNS"), "10000"))
	require.NoError(b, err)
	b.Run("sqlite", func(b *testing.B) { benchmarkHistory(b, historytest.SQLite(b), count) })
	b.Run("postgres", func(b *testing.B) {
		benchmarkHistory(b, historytest.StartPostgres(b, "-c", "fsync=on", "-c", "shared_buffers=128MB").URL(), count)
	})
}

func benchmarkHistory(b *testing.B, url string, count int) {
	db := openFixture(b, url)
	wall, cpu := db.fill(count)
	disk := db.diskUsed()
	if !db.isSQLite() {
		execute(b, connect(b, url), "ANALYZE") // as autovacuum would within a minute
	}
	b.Run("ReadLog", func(b *testing.B) {
		for b.Loop() {
			_, err := db.ReadLog(ctx, "acme", runID(rand.IntN(count)), 0)
			require.NoError(b, err)
		}
		b.ReportMetric(float64(wall.Microseconds())/float64(count), "save-µs/run")
		b.ReportMetric(float64(cpu.Microseconds())/float64(count), "save-cpu-µs/run")
		b.ReportMetric(float64(disk)/float64(count), "disk-B/run")
	})
	for _, list := range []struct {
		name   string
		filter history.Filter
	}{
		{"tenant", history.Filter{}},
		{"agent", history.Filter{Agent: "retired"}},
		{"session", history.Filter{Session: "first"}},
		{"user", history.Filter{User: "user0"}},
		{"batch", history.Filter{Batch: "first"}},
		{"state", history.Filter{State: succeeded}},
		{"rare-state", history.Filter{State: cancelled}},
		{"label", history.Filter{Labels: map[string]string{"team": "billing"}}},
		{"range", history.Filter{Above: runID(count / 4), Below: runID(count / 2)}},
	} {
		b.Run("List/"+list.name, func(b *testing.B) {
			for b.Loop() {
				ids, _, err := db.ListRuns(ctx, "acme", list.filter, 50)
				require.NoError(b, err)
				require.Len(b, db.summaries(ids...), 50)
			}
		})
	}
	b.Run("DeleteBatch", func(b *testing.B) {
		start := time.Now()
		db.delete(history.ScopeBatch, "first", 10)
		took := time.Since(start)
		for b.Loop() { // it can be deleted only once
		}
		b.ReportMetric(float64(took.Nanoseconds()), "ns/op")
		b.ReportMetric(float64(count/2), "runs/op")
	})
}

// fill saves runs in transactions of 500. What the filters select is among the oldest, where it is hardest to find.
func (f fixture) fill(count int) (wall, cpu time.Duration) {
	r := rand.New(rand.NewPCG(1, 2))
	between := make([][]byte, 10)
	for i := range between {
		between[i] = delta(prose(r, 95))
	}
	entries, plan := logOf(prose(r, 100), prose(r, 250), between...), noise(32)
	for first := 0; first < count; first += 500 {
		var runs []history.WholeRun
		for n := first; n < min(first+500, count); n++ {
			run := newRun(n)
			run.Entries, run.Plan, run.Ended = entries, plan, noon.Add(time.Duration(n)*time.Millisecond)
			switch {
			case n < 60:
				run.Session, run.State = "first", cancelled
			case n < count/10:
				run.Agent, run.User = "retired", fmt.Sprint("user", n%10)
				run.Labels = map[string]string{"team": "billing"}
			case n < count/10+count/2:
				run.Batch = "first"
			}
			runs = append(runs, run)
		}
		start, used := time.Now(), cpuTime()
		f.save(runs...)
		wall += time.Since(start)
		cpu += cpuTime() - used
	}
	return wall, cpu
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
