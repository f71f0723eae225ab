package outage_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/fleet/outage"
	"github.com/runnel-dev/runnel/internal/testkit/redistest"
)

func TestAnAnswerFromBeforeAnOutageBlamesNoRequest(t *testing.T) {
	t.Parallel()
	w := join(t, redistest.Start(t).URL())
	t.Run("that the outage cut off", func(t *testing.T) {
		long := w.Request("p/cut")
		long.Begin()
		succeed(w.Request("p/cut"))
		long.End(false)
		require.Equal(t, outage.Unclear, long.Failed(errOverloaded, 0))
		require.Equal(t, outage.Unclear, fail(long))
	})
	t.Run("more than once", func(t *testing.T) {
		r := w.Request("p/flapping")
		fail(r)
		succeed(w.Request("p/flapping"))
		require.Equal(t, outage.OwnFault, fail(r))
		require.Equal(t, outage.Unclear, fail(r))
	})
}
