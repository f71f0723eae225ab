package store_test

import (
	"bytes"
	"log/slog"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/store"
	"github.com/runnel-dev/runnel/internal/testkit/redistest"
	"github.com/runnel-dev/runnel/queue"
)

func TestAFillingStoreIsLoggedOncePerStageAndNamesTheRemedy(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "--maxmemory", "1gb")
	admin := server.Client()
	// Beside this, what Redis uses for itself hardly counts.
	require.NoError(t, admin.SetRange(t.Context(), "ballast", 50<<20, "x").Err())
	var log bytes.Buffer
	s := redistest.Open(t, store.Options{
		URL: server.URL(), Repaired: true, Logger: slog.New(slog.NewTextHandler(&log, nil)),
	})
	// fillTo returns what is logged when the store is found to be so full.
	fillTo := func(percent int) string {
		used, err := strconv.Atoi(admin.InfoMap(t.Context(), "memory").Item("Memory", "used_memory"))
		require.NoError(t, err)
		require.NoError(t, admin.ConfigSet(t.Context(), "maxmemory", strconv.Itoa(used*100/percent)).Err())
		log.Reset()
		_, err = s.RoomForItems(t.Context())
		require.NoError(t, err)
		return log.String()
	}

	require.Empty(t, fillTo(45))
	require.InDelta(t, 0.45, s.Fullness(), 0.02)
	require.Regexp(t, "WARN.*it still takes all new work.*raise store.max_memory", fillTo(55))
	require.Empty(t, fillTo(56))
	require.Regexp(t, "WARN.*it refuses new batches", fillTo(65))
	require.Empty(t, fillTo(59), "it is still at the mark")
	s.SetRemedy("bring the history back")
	require.Regexp(t, "WARN.*it refuses new runs.*bring the history back", fillTo(85))
	require.Regexp(t, "INFO.*more room again: it takes all new work", fillTo(40))
	require.Empty(t, fillTo(85), "a store that goes back and forth does not flood the log")
	require.EqualError(t, tryRun(t, queue.New(s, queue.Options{})),
		"the store is too full to take a new run; bring the history back")
}
