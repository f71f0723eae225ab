package wake_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/base/wake"
)

func woken(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func TestABroadcastWakesAllThatWaitAndKeepsNothing(t *testing.T) {
	var broadcast wake.Broadcast
	broadcast.Notify()
	first := broadcast.Next()
	second := broadcast.Next()
	require.False(t, woken(first))

	broadcast.Notify()
	require.True(t, woken(first))
	require.True(t, woken(second))
	require.False(t, woken(broadcast.Next()))
}
