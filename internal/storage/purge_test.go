package storage

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/store"
	"github.com/runnel-dev/runnel/internal/testkit/historytest"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// Redis's files are purged when the count of deletions has changed, and a purge can come between any two steps.
func TestEachStepThatTakesAUsersNameFromRedisCountsAsADeletion(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	f := newFixture(t, historytest.SQLite(t), 1)
	f.end(f.create(newRun("hi", &runnelv1.CreateRunRequest{User: "alice"})), succeeded, "hello")
	var before int64
	requireCounted := func(stepErr error) {
		t.Helper()
		require.NoError(t, stepErr)
		count, err := store.CountDeletions(ctx, f.redis, "")
		require.NoError(t, err)
		require.Greater(t, count, before)
		before = count
	}

	_, err := f.Queue.EraseUser(ctx, tenant, "alice")
	requireCounted(err)
	requireCounted(f.applyAllDeletions(ctx))
	requireCounted(f.AnonymizeUsage(ctx, tenant, "alice"))
}
