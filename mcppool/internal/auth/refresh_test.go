package auth

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/testkit/signintest"
)

// memoryStore calls onLoad before each reading, and fails with its error.
type memoryStore struct {
	mu      sync.Mutex
	records map[Account][]byte
	onLoad  func() error
}

func (m *memoryStore) Load(_ context.Context, account Account) ([]byte, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.records[account], m.onLoad()
}

func (m *memoryStore) Update(_ context.Context, account Account, change func([]byte) ([]byte, bool)) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if next, write := change(m.records[account]); write {
		m.records[account] = next
	}
	return nil
}

func (m *memoryStore) Replace(ctx context.Context, account Account, next []byte) (bool, error) {
	return true, m.Update(ctx, account, func([]byte) ([]byte, bool) { return next, true })
}

func TestARefreshLockIsTakenOverOnlyAfterAnUnbrokenWatch(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	server := signintest.Start(t)
	store := &memoryStore{records: map[Account][]byte{}, onLoad: func() error { return nil }}
	s := NewStored(ctx, &SignIns{Store: store}, Account{URL: server.URL}, Client{}, new(http.Transport),
		func(string) {}, func() {})
	s.takeoverAfter = 5 * pollInterval
	address, err := s.Begin(ctx, "", "http://127.0.0.1:1/callback")
	require.NoError(t, err)
	_, err = s.Finish(ctx, signintest.Agree(t, address, "ann"))
	require.NoError(t, err)
	require.NoError(t, s.update(ctx, func(r *record) bool {
		r.RefreshLock = "of a dead process"
		r.RenewAt = time.Now()
		r.Expiry = time.Now()
		return true
	}))

	// Every second reading fails, as in an outage during which the process with the lock could not have written
	// either. This goes on for longer than takeoverAfter.
	away := true
	store.onLoad = func() error {
		away = !away
		if away {
			return errors.New("away")
		}
		return nil
	}
	for began := time.Now(); time.Since(began) < 2*s.takeoverAfter; {
		require.ErrorContains(t, s.Recheck(ctx), "away")
	}
	require.Zero(t, server.Refreshes())

	store.onLoad = func() error { return nil }
	require.NoError(t, s.Recheck(ctx))
	require.Equal(t, 1, server.Refreshes())
}
