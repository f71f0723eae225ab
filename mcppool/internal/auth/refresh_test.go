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

func TestAClaimIsTakenOverOnlyAfterAnUnbrokenWatch(t *testing.T) {
	t.Parallel()
	ctx, server := t.Context(), signintest.Start(t)
	store := &memoryStore{records: map[Account][]byte{}, onLoad: func() error { return nil }}
	s := NewStored(ctx, &SignIns{Store: store}, Account{URL: server.URL}, Client{}, new(http.Transport),
		func(string) {}, func() {})
	s.takeoverAfter = 5 * pollInterval
	address, err := s.Begin(ctx, "", "http://127.0.0.1:1/callback")
	require.NoError(t, err)
	_, err = s.Finish(ctx, signintest.Agree(t, address, "ann"))
	require.NoError(t, err)
	require.NoError(t, s.update(ctx, func(r *record) bool {
		r.Claim, r.RenewAt, r.Expiry = "of a dead process", time.Now(), time.Now()
		return true
	}))

	// Every second reading meets an outage, during which the claim's holder could not have written either.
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
