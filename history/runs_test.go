package history_test

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/history"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

func TestRunComesBackWhole(t *testing.T) {
	onBoth(t, func(t *testing.T, db fixture) {
		run := history.WholeRun{
			Run: history.Run{
				ID: "id" + awkward, Version: 7, Tenant: "t" + awkward, Agent: "a" + awkward, User: "u" + awkward,
				Session: "s" + awkward, Batch: "b" + awkward, Labels: map[string]string{awkward: awkward, "empty": ""},
				State: failed, Ended: noon, Request: "r" + awkward, Fingerprint: "\xff\x00\xfe",
				RetryOf: runID(1), RetriedBy: runID(2), Plan: []byte{0, 255},
			},
			Entries:  logOf("in"+awkward, "out"+awkward, delta(awkward)),
			Exchange: bytes.Repeat([]byte(awkward), 500),
		}
		db.save(run, newRun(1))

		page, err := db.ReadLog(ctx, run.Tenant, run.ID, 0)
		require.NoError(t, err)
		assert.Equal(t, &history.LogPage{Run: run.Run, Length: 3, Entries: run.Entries}, page)
		assert.Equal(t, []history.Summary{{Run: run.Run, Length: 3, First: run.Entries[0], Last: run.Entries[2]}},
			db.summaries(run.ID))
		assert.Equal(t, newRun(1).Run, db.summaries(runID(1))[0].Run)

		exchanges, err := db.Exchanges(ctx, []string{run.ID, runID(1), "unknown"})
		require.NoError(t, err)
		assert.Equal(t, map[string][]byte{run.ID: run.Exchange, runID(1): nil}, exchanges)

		filter := history.Filter{
			Agent: run.Agent, User: run.User, Session: run.Session, Batch: run.Batch, Labels: run.Labels, Text: awkward,
		}
		assert.Equal(t, []string{run.ID}, db.list(run.Tenant, filter, 10))

		for _, id := range []string{run.ID, "unknown", "\xff", ""} {
			_, err = db.ReadLog(ctx, "acme", id, 0)
			assert.ErrorIs(t, err, history.ErrNotFound)
		}
	})
}

func TestLogsOfEveryShape(t *testing.T) {
	long := make([][]byte, 9)
	for i := range long {
		long[i] = noise(100 << 10)
	}
	logs := map[string][][]byte{
		"empty":        nil,
		"one":          {created("in")},
		"only the end": {finished(&runnelv1.RunFinished{Output: "out"})},
		"two":          logOf("in", "out"),
		"damaged":      {[]byte("\xff\xff"), {}, []byte("\x0a\x7f")},
		"blank":        {{}, {}},
		"cut short":    {created("question")[:20], delta("x")},
		"input twice":  logOf("support", "support"),
		"no cost":      {finished(&runnelv1.RunFinished{Usage: &runnelv1.Usage{CostUsd: math.NaN()}})},
		"long":         logOf("in", "out", long...),
		"huge entries": logOf(strings.Repeat("i", 300<<10), strings.Repeat("o", 300<<10), noise(600<<10), delta("x")),
	}
	onBoth(t, func(t *testing.T, db fixture) {
		for name, entries := range logs {
			run := newRun(0)
			run.ID, run.Entries = name, entries
			db.save(run)
			for after := range len(entries) + 2 {
				want := entries[min(after, len(entries)):]
				assert.True(t, slices.EqualFunc(want, db.logAfter(name, after), bytes.Equal), "%s, %d", name, after)
			}
			want := history.Summary{Run: run.Run, Length: int64(len(entries))}
			if len(entries) > 0 {
				want.First, want.Last = entries[0], entries[len(entries)-1]
			}
			assert.Equal(t, []history.Summary{want}, db.summaries(name), name)
		}
	})
}

func TestHighestVersionWins(t *testing.T) {
	copyOf := func(version history.Version) history.WholeRun {
		name := fmt.Sprint(version)
		run := newRun(1)
		run.Version = version
		run.Labels = map[string]string{"copy": name}
		run.Entries = logOf("in", name, noise(200<<10), noise(200<<10))
		run.Chunks = chunksOf(history.Chunk{Name: name})
		return run
	}
	onBoth(t, func(t *testing.T, db fixture) {
		var group sync.WaitGroup
		for version := range history.Version(6) {
			other := openFixture(t, db.url)
			group.Go(func() { assert.NoError(t, other.SaveRuns(ctx, []history.WholeRun{copyOf(version), newRun(2)})) })
		}
		group.Wait()
		assert.EqualValues(t, 5, db.summaries(runID(1))[0].Version)

		best := copyOf(9)
		db.save(copyOf(7), best, copyOf(8))
		db.save(copyOf(9), copyOf(3))
		assert.True(t, slices.EqualFunc(best.Entries, db.logAfter(runID(1), 0), bytes.Equal))
		names, err := db.ChunkNames(ctx, runID(1))
		require.NoError(t, err)
		assert.Equal(t, []string{"9"}, names)
		assert.Equal(t, 1, db.count("runnel_run_labels"))
	})
}

func TestChunks(t *testing.T) {
	onBoth(t, func(t *testing.T, db fixture) {
		chunks := []history.Chunk{{Name: awkward, Data: make([]byte, 256<<10)}}
		for i := range 20 {
			chunks = append(chunks, history.Chunk{Name: fmt.Sprint("c", i), Data: noise(i << 10)})
		}
		run := newRun(1)
		run.Chunks = chunksOf(chunks...)
		db.save(run)

		data, err := db.ReadChunks(ctx, run.ID, []string{"c19", awkward, "c0", "c19"})
		require.NoError(t, err)
		assert.Equal(t, [][]byte{chunks[20].Data, chunks[0].Data, {}, chunks[20].Data}, data)
		_, err = db.ReadChunks(ctx, run.ID, []string{"c1", "c20"})
		assert.ErrorIs(t, err, history.ErrNotFound)
		names, err := db.ChunkNames(ctx, run.ID)
		require.NoError(t, err)
		assert.Len(t, names, 21)

		gone := errors.New("gone")
		broken := newRun(3)
		broken.Chunks = func(yield func(history.Chunk, error) bool) { yield(history.Chunk{}, gone) }
		assert.Same(t, gone, db.SaveRuns(ctx, []history.WholeRun{newRun(2), broken}))
		assert.Equal(t, []string{run.ID}, db.allRuns())
	})
}

func TestSummariesKeepTheirOrderAndHoldNoConnection(t *testing.T) {
	onBoth(t, func(t *testing.T, db fixture) {
		var runs []history.WholeRun
		var asked, want []string
		for i := range 150 {
			runs = append(runs, newRun(i))
			asked = append(asked, runID(i*7%150), "unknown")
			want = append(want, runID(i*7%150))
		}
		db.save(runs...)
		var got []string
		for _, summary := range db.summaries(asked...) {
			got = append(got, summary.ID)
		}
		assert.Equal(t, want, got)

		// More visits are under way at once than there are connections.
		deepest := errors.New("deepest")
		var nest func(depth int) error
		nest = func(depth int) error {
			if depth == 20 {
				return deepest
			}
			return db.Summaries(ctx, want[:2], func(history.Summary) error { return nest(depth + 1) })
		}
		assert.Same(t, deepest, nest(0))
	})
}

func TestReadersDoNotWaitForTheWriter(t *testing.T) {
	onBoth(t, func(t *testing.T, db fixture) {
		db.save(newRun(1))
		finish := db.stall(newRun(2))
		assert.Equal(t, []string{runID(1)}, db.allRuns())
		require.NoError(t, finish())
		assert.Len(t, db.allRuns(), 2)
	})
}

func TestFindRequest(t *testing.T) {
	onBoth(t, func(t *testing.T, db fixture) {
		older, newer := newRun(1), newRun(2)
		older.Request, older.Fingerprint = awkward, "old"
		newer.Request, newer.Fingerprint = awkward, "\xffnew"
		db.save(newer, older, newRun(3))
		require.NoError(t, db.SaveBatch(ctx, history.Batch{ID: "batch_1", Request: "b\nr", Fingerprint: "f"}, nil))

		for request, want := range map[string][]string{awkward: {runID(2), "\xffnew"}, "b\nr": {"batch_1", "f"}} {
			id, fingerprint, err := db.FindRequest(ctx, request)
			require.NoError(t, err)
			assert.Equal(t, want, []string{id, fingerprint})
		}
		for _, request := range []string{"", "a"} {
			_, _, err := db.FindRequest(ctx, request)
			assert.ErrorIs(t, err, history.ErrNotFound)
		}
	})
}
