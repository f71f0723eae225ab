package app_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/app"
	"github.com/runnel-dev/runnel/internal/testkit/apptest"
	"github.com/runnel-dev/runnel/internal/testkit/redistest"
	"github.com/runnel-dev/runnel/queue"
)

func TestAWorkerIsListedAsSoonAsItHasStarted(t *testing.T) {
	t.Parallel()
	url := redistest.Start(t).URL()
	observer := queue.New(redistest.OpenURL(t, url), queue.Options{})
	// The first heartbeat is quick, so one start alone would often get away with not waiting for it.
	for started := 1; started <= 10; started++ {
		apptest.Start(t, "agents: {}", app.Options{Role: app.Worker, Redis: url})
		workers, err := observer.Workers(t.Context())
		require.NoError(t, err)
		require.Len(t, workers, started)
	}
}
