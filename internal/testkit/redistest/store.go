package redistest

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/store"
)

// Open opens a store as one more process would, and closes it when the test ends.
func Open(t testing.TB, opts store.Options) *store.Store {
	t.Helper()
	s, err := store.Open(t.Context(), opts)
	require.NoError(t, err)
	t.Cleanup(func() { _ = s.Close() })
	return s
}

// OpenURL is Open with the default options.
func OpenURL(t testing.TB, url string) *store.Store {
	t.Helper()
	return Open(t, store.Options{URL: url})
}

// OpenMemory is Open on a fresh miniredis.
func OpenMemory(t testing.TB) *store.Store {
	t.Helper()
	return Open(t, store.Options{URL: Memory(t), InProcess: true})
}

// OnBoth runs a test in parallel on a fresh Redis and on a fresh miniredis, whose Lua interpreters differ.
func OnBoth(t *testing.T, test func(*testing.T, store.Options)) {
	t.Run("redis", func(t *testing.T) {
		t.Parallel()
		test(t, store.Options{URL: Start(t).URL()})
	})
	t.Run("memory", func(t *testing.T) {
		t.Parallel()
		test(t, store.Options{URL: Memory(t), InProcess: true})
	})
}
