package storage

import (
	"bytes"
	"context"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/base/allowance"
	storev1 "github.com/runnel-dev/runnel/proto/runnel/store/v1"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
	"github.com/runnel-dev/runnel/queue"
)

// The run is next to nothing as it is stored, so only its decompressed size can account for the shares.
func TestWhatIsReadIsCountedWhereverTheRunIs(t *testing.T) {
	const payloadBytes, deltaBytes, deltaCount = 3_000_000, 100_000, 20
	onEachHistory(t, func(t *testing.T, f *fixture) {
		run := newRun("hi", nil)
		run.Created.Payload = bytes.Repeat([]byte("a"), payloadBytes)
		var deltas []*storev1.Entry
		for range deltaCount {
			deltas = append(deltas, delta(strings.Repeat("a", deltaBytes)))
		}
		id := f.end(f.create(run), succeeded, "done", deltas...)

		check := func(place string) {
			share := allowance.New(64 << 20).NewShare()
			log, err := allowance.Load(t.Context(), share, func(ctx context.Context) (*queue.Log, error) {
				return f.Read(ctx, tenant, id, 0)
			})
			require.NoError(t, err)
			require.InEpsilon(t, deltaCount*deltaBytes, share.Held(), 0.01, place)

			_, err = allowance.Load(t.Context(), share, func(ctx context.Context) (any, error) {
				return nil, f.LoadPayloads(ctx, log.Entries)
			})
			require.NoError(t, err)
			require.EqualValues(t, payloadBytes, share.Held(), place)

			watched := 0
			send := func(event *runnelv1.Event) error {
				watched++
				require.Greater(t, share.Held(), int64(len(event.GetTextDelta().GetText())), place)
				require.Less(t, share.Held(), int64(4*deltaBytes), place)
				return nil
			}
			require.NoError(t, f.Watch(allowance.WithShare(t.Context(), share), tenant, id, 0, send))
			require.Equal(t, deltaCount+2, watched)
		}
		check("Redis")
		f.move()
		require.Empty(t, f.workKeys())
		check("history")
	})
}
