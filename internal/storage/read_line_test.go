package storage

import (
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/history"
)

func TestReadsInLineShareAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		line := newReadLine()
		timedOut := make(chan struct{})
		var reads atomic.Int32
		var readers sync.WaitGroup
		for range 50 {
			readers.Go(func() {
				err := line.do(t.Context(), func() error {
					reads.Add(1)
					<-timedOut
					return &history.Problem{Cause: "frozen"}
				})
				assert.ErrorIs(t, err, history.ErrUnavailable)
			})
		}
		synctest.Wait()
		close(timedOut)
		readers.Wait()
		require.EqualValues(t, largeReadsAtOnce, reads.Load())
		require.NoError(t, line.do(t.Context(), func() error { return nil }), "a later read tries for itself")
	})
}
