package wire

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

// slowReader takes its time over each read.
type slowReader time.Duration

func (r slowReader) Read(p []byte) (int, error) {
	time.Sleep(time.Duration(r))
	return len(p), nil
}

func TestWatchdogCountsOnlyTheProvidersSilence(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		w := newWatchdog(time.Minute, cancel)
		defer w.stop()
		read := func(delay time.Duration) {
			w.body = slowReader(delay)
			_, _ = w.Read(nil)
		}
		for range 10 {
			read(59 * time.Second)
		}
		time.Sleep(time.Hour) // a slow consumer
		read(59 * time.Second)
		require.NoError(t, ctx.Err())
		read(61 * time.Second)
		require.Error(t, ctx.Err())
	})
}
