package app_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/runnel-dev/runnel/internal/app"
	"github.com/runnel-dev/runnel/internal/testkit/apptest"
)

func TestAStoppedServiceIsNotReloaded(t *testing.T) {
	t.Parallel()
	s := apptest.Start(t, "", app.Options{Redis: app.Memory})
	require.NoError(t, s.Stop(t.Context()))
	require.ErrorContains(t, s.Reload(apptest.Config(t, "")), "the service is stopping")
}

func TestStopEndsAReloadThatWaitsForAServer(t *testing.T) {
	t.Parallel()
	asked := make(chan struct{})
	ask := sync.OnceFunc(func() { close(asked) })
	mute := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		ask()
		<-t.Context().Done()
	}))
	t.Cleanup(mute.Close)
	s := apptest.Start(t, "", app.Options{Redis: app.Memory})
	cfg := apptest.Config(t, fmt.Sprintf("mcp_servers: {mute: {url: %q}}", mute.URL))

	var reload errgroup.Group
	reload.Go(func() error { return s.Reload(cfg) })
	<-asked
	require.NoError(t, s.Stop(t.Context()))
	require.ErrorContains(t, reload.Wait(), "the service is stopping")
}
