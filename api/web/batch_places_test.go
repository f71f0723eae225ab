package web

import (
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/service"
)

func TestOneTenantCannotTakeEveryPlaceForFiles(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		files := newBatchFiles()
		arrived := make(chan struct{})
		stall := func(tenant string) {
			wait := func() error {
				<-arrived
				return nil
			}
			for range tenantFilesAtOnce {
				go func() { assert.NoError(t, files.withFilePlace(t.Context(), tenant, wait)) }()
			}
			synctest.Wait()
		}
		try := func(tenant string) error {
			return files.withFilePlace(t.Context(), tenant, func() error { return nil })
		}
		var refusal *service.Error

		stall("a")
		require.ErrorAs(t, try("a"), &refusal)
		require.Equal(t, "FRONTEND_BUSY", refusal.Reason)
		require.NoError(t, try("b"))

		stall("b")
		require.ErrorAs(t, try("c"), &refusal)
		close(arrived)
		require.NoError(t, try("a"))
	})
}
