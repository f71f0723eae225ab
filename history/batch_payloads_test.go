package history_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/history"
)

func TestBatchPayloadsThatAreDamagedOrDoNotFit(t *testing.T) {
	onBoth(t, func(t *testing.T, db fixture) {
		payloads := map[string][]history.Chunk{"digest": {{Name: "1", Data: []byte("a file")}}}
		require.NoError(t, db.SaveBatchPayloads(t.Context(), "acme", "batch_1", payloads))
		_, err := connect(t, db.url).ExecContext(t.Context(), `UPDATE runnel_run_chunks SET data = $1`, []byte{99})
		require.NoError(t, err)
		_, err = db.ReadBatchPayload(t.Context(), "batch_1", "digest", []string{"1"})
		require.True(t, history.IsDamaged(err), "%v", err)

		db.SetReserve(math.MaxInt64)
		err = db.SaveBatchPayloads(t.Context(), "acme", "batch_2", payloads)
		require.Equal(t, db.isSQLite(), history.IsFull(err), "only SQLite's disk is in sight: %v", err)
	})
}
