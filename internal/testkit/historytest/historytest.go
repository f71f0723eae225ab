// Package historytest gives a test a real history, in SQLite or in a private Postgres server that ends with the test
// binary, even if that is killed.
package historytest

import (
	"context"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/history"
)

// SQLite returns the URL of a history that does not exist yet.
func SQLite(t testing.TB) string {
	return "sqlite:" + filepath.Join(t.TempDir(), "history.db")
}

// Open opens a history, and closes it when the test ends.
func Open(t testing.TB, url string) *history.DB {
	t.Helper()
	db, err := history.Open(context.Background(), history.Options{URL: url})
	require.NoError(t, err)
	t.Cleanup(func() { _ = db.Close() })
	return db
}
