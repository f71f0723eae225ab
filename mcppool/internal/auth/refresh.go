package auth

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v7"

	"github.com/runnel-dev/runnel/internal/base/sleep"
)

// This file refreshes a stored sign-in. A refresh token may be good for only one use, and a second use may end the
// whole sign-in. So a process first writes a refresh lock into the record, and the other processes wait until it
// has replaced the lock by the new tokens.
//
// If that process dies, another takes the lock over, without comparing clocks: it must have read the same lock
// again and again for takeoverAfter. A failed reading starts that time afresh. So after an outage of the store, a
// process that has new tokens gets to write them before anyone takes its lock.

const (
	// refreshTimeout runs from before the lock is written, and is shorter than takeoverAfter. A process that is
	// frozen in between therefore sends no request once its lock may have been taken over.
	refreshTimeout = 20 * time.Second
	takeoverAfter  = 30 * time.Second
	pollInterval   = 100 * time.Millisecond
	// storeGrace is how long new tokens wait for a store that is down, when they cannot wait without limit.
	storeGrace = 10 * time.Second

	maxRefreshPause = 15 * time.Second
)

var errRecordChanged = errors.New("another process has changed the sign-in")

// failedRefresh is this process's latest refresh, if it failed in a way that another try may cure.
type failedRefresh struct {
	accessToken string // the token that was to be replaced
	err         error
	pauses      backoff.ExponentialBackOff
	retryAt     time.Time // until then, err is returned without another try
}

// currentRecord returns the stored record, or nil if there is none. It refreshes the record first if its access
// token is due for renewal or is the rejected one. With an error it still returns the record, if that could be
// read.
func (s *Stored) currentRecord(rejected string) (*record, error) {
	var seenLock string // another process's refresh lock, which this one has been reading since seenSince
	var seenSince time.Time
	for {
		r, err := s.load(s.life, s.account)
		if r == nil {
			return nil, err
		}
		locked := r.RefreshLock != ""
		if r.RefreshLock != seenLock {
			seenLock = r.RefreshLock
			seenSince = time.Now()
		}

		switch {
		case r.Refusal != "":
			return r, s.signInNeeded(r.Refusal)
		case r.RefreshToken == "":
			return r, nil
		case r.good(rejected) && (!r.due() || locked): // A token that works is used while another process refreshes it.
			return r, nil
		case locked && time.Since(seenSince) < s.takeoverAfter:
			if err := sleep.For(s.life, pollInterval); err != nil {
				return r, err
			}
			continue
		case r.AccessToken == s.lastFailure.accessToken && time.Now().Before(s.lastFailure.retryAt):
			return r, s.lastFailure.err
		case !r.due() && !s.allowance.Allow(): // The server has rejected too many fresh tokens.
			return r, nil
		}
		next, err := s.refresh(r)
		if !errors.Is(err, errRecordChanged) {
			return next, err
		}
	}
}

// refresh locks the record, uses its refresh token, and stores the new tokens. It returns errRecordChanged if the
// stored record is no longer r.
func (s *Stored) refresh(r *record) (*record, error) {
	client, err := s.clientOf(r)
	if err != nil {
		return r, err
	}
	s.signIns.refreshing.RLock()
	defer s.signIns.refreshing.RUnlock()
	if err := s.life.Err(); err != nil {
		return r, err
	}
	// Closing the pool does not cancel the request, because the reply may contain the only refresh token that
	// still works.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(s.life), refreshTimeout)
	defer cancel()

	lock := rand.Text()
	err = s.update(ctx, func(stored *record) bool {
		sameTokens := stored.AccessToken == r.AccessToken && stored.RefreshToken == r.RefreshToken
		unchanged := stored.ID == r.ID && sameTokens && stored.RefreshLock == r.RefreshLock && stored.Refusal == ""
		stored.RefreshLock = lock
		return unchanged
	})
	if errors.Is(err, errRecordChanged) {
		return r, err
	}
	if err != nil {
		return r, s.abandonRefresh(r, lock, err) // The lock may have been written all the same.
	}
	token, err := s.requestToken(ctx, client, r.endpoint(), refreshGrant(r.RefreshToken), nil)
	if err != nil {
		return r, s.abandonRefresh(r, lock, err)
	}
	s.reportSecrets(token.AccessToken, token.RefreshToken)

	// The lock is not compared: the new tokens are good even if another process has taken the lock over meanwhile.
	err = s.persist(func(stored *record) bool {
		spent := stored.ID == r.ID && stored.RefreshToken == r.RefreshToken
		stored.setTokens(token)
		return spent
	})
	next := *r
	next.setTokens(token)
	return &next, err
}

// abandonRefresh removes this process's lock after a failure, and returns the error of the refresh. A final
// refusal is written into the record, so that no other process tries the same refresh token.
func (s *Stored) abandonRefresh(r *record, lock string, cause error) error {
	refusal := ""
	refused, ok := errors.AsType[*tokenError](cause)
	if ok && refused.final(r.Registered) {
		refusal = "the refresh was refused: " + refused.Error()
	}
	err := s.persist(func(stored *record) bool {
		own := stored.RefreshLock == lock
		stored.RefreshLock = ""
		stored.Refusal = refusal
		return own
	})
	switch {
	case refusal != "" && errors.Is(err, errRecordChanged):
		return err // The refusal concerns a sign-in that has since been replaced.
	case refusal != "":
		return s.signInNeeded(refusal)
	}

	last := &s.lastFailure
	if last.accessToken != r.AccessToken {
		last.accessToken = r.AccessToken
		last.pauses = backoff.ExponentialBackOff{
			InitialInterval: recheckAfterFailure, MaxInterval: maxRefreshPause, Multiplier: 2,
		}
	}
	last.err = fmt.Errorf("refresh the sign-in: %w", cause)
	last.retryAt = time.Now().Add(last.pauses.NextBackOff())
	return last.err
}

// update stores what change makes of the record. It returns errRecordChanged if change returns false, or if there
// is no record that can be read.
func (s *Stored) update(ctx context.Context, change func(*record) bool) error {
	written := false
	err := s.signIns.Store.Update(ctx, s.account, func(old []byte) ([]byte, bool) {
		stored, _ := decodeRecord(old) // A damaged record counts as no record.
		written = stored != nil && change(stored)
		if !written {
			return nil, false
		}
		return stored.encode(), true
	})
	if (err == nil && !written) || errors.Is(err, ErrSignInNeeded) {
		return errRecordChanged
	}
	return err
}

// persist repeats an update for as long as the store is down, or until storeGrace after the pool has closed.
func (s *Stored) persist(change func(*record) bool) error {
	ctx, cancel := context.WithCancel(context.WithoutCancel(s.life))
	defer cancel()
	stop := context.AfterFunc(s.life, func() { time.AfterFunc(storeGrace, cancel) })
	defer stop()
	return retryStore(ctx, func() error { return s.update(ctx, change) })
}

// retryStore repeats a write until the store answers or ctx ends, and returns the error of the last try.
func retryStore(ctx context.Context, write func() error) error {
	for {
		err := write()
		if err == nil || errors.Is(err, errRecordChanged) {
			return err
		}
		if sleep.For(ctx, pollInterval) != nil {
			return err
		}
	}
}
