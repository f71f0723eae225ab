package history_test

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/history"
)

func TestSessions(t *testing.T) {
	onBoth(t, func(t *testing.T, db fixture) {
		session := history.Session{
			Tenant: "acme", ID: awkward, Version: 5, User: "ann", Updated: noon,
			Labels: map[string]string{"k": awkward},
			Record: []byte{0, 255}, RunIDs: []string{runID(2), runID(1)}, Pins: []string{"pin", "0 1 "},
		}
		older := history.Session{Tenant: "acme", ID: awkward, Version: 4}
		namesake := history.Session{Tenant: "other", ID: awkward, Version: 1, IsDeleted: true}
		require.NoError(t, db.SaveSessions(ctx, []history.Session{older, namesake}))
		require.NoError(t, db.SaveSessions(ctx, []history.Session{older, session, older}))
		require.NoError(t, db.SaveSessions(ctx, []history.Session{older}))

		for _, want := range []history.Session{session, namesake} {
			got, err := db.Session(ctx, want.Tenant, awkward)
			require.NoError(t, err)
			assert.Equal(t, &want, got)
		}
		_, err := db.Session(ctx, "third", awkward)
		assert.ErrorIs(t, err, history.ErrNotFound)
		assert.Equal(t, []string{awkward}, db.sessionIDs("acme", history.SessionList{User: "ann"}, "", 10))
		assert.Empty(t, db.sessionIDs("other", history.SessionList{}, "", 10))
	})
}

func (f fixture) sessionIDs(tenant string, list history.SessionList, after string, count int) (ids []string) {
	f.t.Helper()
	places, err := f.SessionPlaces(ctx, tenant, list, history.SessionPlace{ID: after}, count)
	require.NoError(f.t, err)
	for _, place := range places {
		ids = append(ids, place.ID)
	}
	return ids
}

func TestSessionIDsAreInByteOrder(t *testing.T) {
	sorted := []string{"B", "Z", "_", "a", "a\x00", "a\x00z", "a\x01", "a\x02", "a b", "ab", "é", "😀"}
	test := func(t *testing.T, db fixture) {
		for _, id := range sorted {
			require.NoError(t, db.SaveSessions(ctx, []history.Session{{Tenant: "acme", ID: id}}))
		}
		for i, after := range append([]string{""}, sorted[:len(sorted)-1]...) {
			assert.Equal(t, sorted[i:min(i+3, len(sorted))], db.sessionIDs("acme", history.SessionList{}, after, 3))
		}
	}
	onBoth(t, test)
	t.Run("postgres in English", func(t *testing.T) {
		test(t, openFixture(t, newDatabase(t, "english", "LOCALE_PROVIDER icu ICU_LOCALE 'en'")))
	})
}

func TestBatches(t *testing.T) {
	onBoth(t, func(t *testing.T, db fixture) {
		items := make([]string, 2500)
		for i := range items {
			items[i] = runID(i)
		}
		batch := history.Batch{
			ID: "batch_2", Version: 5, Tenant: "acme", User: awkward, Request: "r", Fingerprint: "f",
			Ended: noon, Expires: noon.Add(time.Hour), Record: []byte{0}, Spec: noise(5000),
		}
		older := history.Batch{ID: batch.ID, Version: 4, Tenant: "acme"}
		require.NoError(t, db.SaveBatch(ctx, older, make([]string, 4000)))
		require.NoError(t, db.SaveBatch(ctx, batch, items))
		require.NoError(t, db.SaveBatch(ctx, older, nil))
		require.NoError(t, db.SaveBatch(ctx, history.Batch{ID: "batch_1", Tenant: "acme"}, nil))
		require.NoError(t, db.SaveBatch(ctx, history.Batch{ID: "batch_3", Tenant: "other"}, nil))

		for _, first := range []int{0, 999, 1000, 2499, 2500, 3100} {
			for _, count := range []int{0, 1, 2, 1500, math.MaxInt} {
				got, page, err := db.Batch(ctx, "acme", batch.ID, int64(first), count)
				require.NoError(t, err)
				assert.Equal(t, &batch, got)
				rest := items[min(first, len(items)):]
				assert.Equal(t, rest[:min(count, len(rest))], append([]string{}, page...), "%d from %d", count, first)
			}
		}
		_, _, err := db.Batch(ctx, "other", batch.ID, 0, 1)
		assert.ErrorIs(t, err, history.ErrNotFound)

		for before, want := range map[string][]string{"": {"batch_2", "batch_1"}, "batch_2": {"batch_1"}} {
			ids, err := db.BatchIDs(ctx, "acme", "", before, 10)
			require.NoError(t, err)
			assert.Equal(t, want, ids)
		}
		ids, err := db.BatchIDs(ctx, "", "", "", 1)
		require.NoError(t, err)
		assert.Equal(t, []string{"batch_3"}, ids)
	})
}
