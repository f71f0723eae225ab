package writelock

import (
	"context"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestBackgroundWaitersGoLastAndStillGetEveryEighthLock(t *testing.T) {
	t.Parallel()
	l := &line{}
	order := make(chan string)
	join := func(ctx context.Context, name string) {
		queued := make(chan struct{})
		go func() {
			if l.enter(ctx, name == "b", func() { close(queued) }) == nil {
				order <- name
			} else {
				order <- "left"
			}
		}()
		<-queued
	}
	leaving, leave := context.WithCancel(t.Context())
	join(leaving, "f")
	for _, name := range strings.Split("bbbffffffffff", "") {
		join(t.Context(), name)
	}
	leave()
	require.Equal(t, "left", <-order)

	var got string
	for range 13 {
		l.leave()
		got += <-order
	}
	require.Equal(t, "fffffffbfffbb", got)
	l.leave()
	require.Equal(t, 1, l.free)
}
