package history_test

import (
	"context"
	"database/sql"
	"fmt"
	"iter"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/runnel-dev/runnel/history"
	"github.com/runnel-dev/runnel/internal/testkit/historytest"
	storev1 "github.com/runnel-dev/runnel/proto/runnel/store/v1"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

const (
	succeeded = runnelv1.RunState_RUN_STATE_SUCCEEDED
	failed    = runnelv1.RunState_RUN_STATE_FAILED
	cancelled = runnelv1.RunState_RUN_STATE_CANCELLED

	// awkward is text that a careless query or encoding would trip over.
	awkward = "a\x00b\x01\x0100 '; DROP TABLE runnel_plans; -- \"%_\\u0000 $1 ?\n{é😀}"
)

var (
	ctx   = context.Background()
	noon  = time.Date(2026, 12, 1, 12, 0, 0, 250_000_000, time.UTC).Local()
	kinds = map[string]func(testing.TB) string{"sqlite": historytest.SQLite, "postgres": historytest.PostgresURL}
)

// fixture is an open history.
type fixture struct {
	*history.DB

	t   testing.TB
	url string
}

func openFixture(t testing.TB, url string) fixture {
	return fixture{DB: historytest.Open(t, url), t: t, url: url}
}

func openWithLimits(t testing.TB, url string, limits history.Limits) fixture {
	db, err := history.OpenWithLimits(ctx, url, limits)
	require.NoError(t, err)
	t.Cleanup(func() { _ = db.Close() })
	return fixture{DB: db, t: t, url: url}
}

// onBoth runs a test on an empty history in each database.
func onBoth(t *testing.T, test func(t *testing.T, db fixture)) {
	t.Parallel()
	for name, newURL := range kinds {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, openFixture(t, newURL(t)))
		})
	}
}

// connect reaches a database as another program would.
func connect(t testing.TB, url string) *sql.DB {
	driver := "pgx"
	path, isSQLite := strings.CutPrefix(url, "sqlite:")
	if isSQLite {
		driver, url = "sqlite", path
	}
	pool, err := sql.Open(driver, url)
	require.NoError(t, err)
	pool.SetMaxOpenConns(1)
	t.Cleanup(func() { _ = pool.Close() })
	return pool
}

func execute(t testing.TB, pool *sql.DB, statement string) {
	t.Helper()
	_, err := pool.Exec(statement)
	require.NoError(t, err)
}

func (f fixture) isSQLite() bool { return strings.HasPrefix(f.url, "sqlite:") }

func (f fixture) path() string { return strings.TrimPrefix(f.url, "sqlite:") }

func (f fixture) save(runs ...history.WholeRun) {
	f.t.Helper()
	require.NoError(f.t, f.SaveRuns(ctx, runs))
}

func (f fixture) delete(scope history.Scope, name string, version history.Version) {
	f.t.Helper()
	deletion := history.Deletion{Scope: scope, Tenant: "acme", Name: name, Version: version}
	require.NoError(f.t, f.Delete(ctx, []history.Deletion{deletion}))
}

// list returns every match, in pages of the given size.
func (f fixture) list(tenant string, filter history.Filter, count int) []string {
	f.t.Helper()
	var all []string
	for {
		ids, next, err := f.ListRuns(ctx, tenant, filter, count)
		require.NoError(f.t, err)
		require.LessOrEqual(f.t, len(ids), count)
		all = append(all, ids...)
		if next == "" {
			return all
		}
		filter.Below = next
	}
}

func (f fixture) allRuns() []string { return f.list("", history.Filter{}, 1000) }

func (f fixture) summaries(ids ...string) []history.Summary {
	f.t.Helper()
	var all []history.Summary
	require.NoError(f.t, f.Summaries(ctx, ids, func(summary history.Summary) error {
		all = append(all, summary)
		return nil
	}))
	return all
}

// logAfter returns the rest of a log, and checks the size of each page.
func (f fixture) logAfter(id string, after int) (entries [][]byte) {
	f.t.Helper()
	for {
		page, err := f.ReadLog(ctx, "", id, int64(after+len(entries)))
		require.NoError(f.t, err)
		if len(page.Entries) == 0 {
			require.GreaterOrEqual(f.t, int64(after+len(entries)), page.Length)
			return entries
		}
		size := 0
		for _, entry := range page.Entries {
			size += len(entry)
		}
		require.True(f.t, len(page.Entries) == 1 || size <= 256<<10, "a page has %d bytes", size)
		entries = append(entries, page.Entries...)
	}
}

func (f fixture) count(table string) (count int) {
	f.t.Helper()
	require.NoError(f.t, connect(f.t, f.url).QueryRow("SELECT count(*) FROM "+table).Scan(&count))
	return count
}

func runID(n int) string { return fmt.Sprintf("run_%023d", n) }

func newRun(n int) history.WholeRun {
	return history.WholeRun{
		Run: history.Run{
			ID: runID(n), Version: 10, Tenant: "acme", Agent: "support", State: succeeded, Ended: noon,
		},
		Entries: logOf("question", "answer", delta("ans"), delta("wer")),
	}
}

func logOf(input, output string, between ...[]byte) [][]byte {
	entries := append([][]byte{created(input)}, between...)
	return append(entries, finished(&runnelv1.RunFinished{State: succeeded, Output: output}))
}

func created(input string) []byte {
	return encode(&storev1.Entry{
		Event: &runnelv1.Event{
			Time: timestamppb.New(noon.Add(-time.Minute)),
			Kind: &runnelv1.Event_RunCreated{RunCreated: &runnelv1.RunCreated{Agent: "support", Input: input}},
		},
		Origin: &storev1.Origin{Tenant: "acme"},
	})
}

func delta(text string) []byte {
	return encode(&storev1.Entry{Event: &runnelv1.Event{
		Kind: &runnelv1.Event_TextDelta{TextDelta: &runnelv1.TextDelta{Text: text}},
	}})
}

func finished(end *runnelv1.RunFinished) []byte {
	return encode(&storev1.Entry{Event: &runnelv1.Event{
		Time: timestamppb.New(noon),
		Kind: &runnelv1.Event_RunFinished{RunFinished: end},
	}})
}

func encode(entry *storev1.Entry) []byte {
	encoded, err := proto.Marshal(entry)
	if err != nil {
		panic(err)
	}
	return encoded
}

// noise returns bytes that cannot be compressed.
func noise(size int) []byte {
	data := make([]byte, size)
	for i := range data {
		data[i] = byte(rand.Uint32())
	}
	return data
}

func chunksOf(chunks ...history.Chunk) iter.Seq2[history.Chunk, error] {
	return func(yield func(history.Chunk, error) bool) {
		for _, chunk := range chunks {
			if !yield(chunk, nil) {
				return
			}
		}
	}
}

// stall starts to save a run, and returns once its transaction is open. Calling finish lets it go on.
func (f fixture) stall(run history.WholeRun) (finish func() error) {
	stalled, resume, result := make(chan struct{}), make(chan struct{}), make(chan error, 1)
	run.Chunks = func(func(history.Chunk, error) bool) {
		close(stalled)
		<-resume
	}
	go func() { result <- f.SaveRuns(ctx, []history.WholeRun{run}) }()
	select {
	case <-stalled:
	case err := <-result:
		f.t.Fatalf("the save ended early: %v", err)
	}
	return func() error {
		close(resume)
		return <-result
	}
}

// newDatabase returns the URL of a Postgres database that is created with options.
func newDatabase(t testing.TB, name, options string) string {
	url := historytest.PostgresURL(t)
	pool := connect(t, url)
	var base string
	require.NoError(t, pool.QueryRow("SELECT current_database()").Scan(&base))
	execute(t, pool, fmt.Sprintf("CREATE DATABASE %s_%s TEMPLATE template0 %s", base, name, options))
	return strings.Replace(url, "?", "_"+name+"?", 1)
}
