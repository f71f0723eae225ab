package queue

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestTheRoomForItemsFollowsTheLag(t *testing.T) {
	t.Parallel()
	var th throttle
	// The lag rises with the items beyond those that the worker can carry.
	settle := func(carries, offered int) int {
		for range 3000 {
			items := min(th.limit(), offered)
			th.observe(time.Duration(max(items-carries, 0))*time.Millisecond, items)
		}
		return th.limit()
	}
	require.Equal(t, leastItems, settle(2000, 10), "room that is not used does not grow")
	require.InDelta(t, 2000, settle(2000, 1e6), 130)
	require.InDelta(t, 500, settle(500, 1e6), 40)
	require.Equal(t, leastItems, settle(10, 1e6), "batches always progress")
}
