package mcppool_test

import (
	"context"
	"encoding/json"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/mcppool"
)

func TestAResultThatWaitsForRoomHoldsUpNoCallAndOutlastsItsContext(t *testing.T) {
	t.Parallel()
	onEveryTransport(t, func(t *testing.T, s mcppool.Server) {
		lease := connect(t, s)
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		var size int64
		result, err := lease.Call(ctx, mcppool.Call{
			Tool:      "big",
			Arguments: json.RawMessage(`{"bytes":1000000}`),
			AwaitRoom: func(bytes int64) {
				size = bytes
				require.Equal(t, "{}", text(t, lease, "echo", "{}"))
				cancel()
			},
		})
		require.NoError(t, err)
		require.Len(t, result.Text, 1000000)
		require.InDelta(t, 1000000, size, 1000)
	})
}

func TestALargeResultArrivesWithoutADiskToWaitOn(t *testing.T) {
	lease := connect(t, remote(t, "", newHTTPHandler()))
	t.Setenv("TMPDIR", filepath.Join(t.TempDir(), "missing"))
	require.Len(t, text(t, lease, "big", `{"bytes":1000000}`), 1000000)
}
