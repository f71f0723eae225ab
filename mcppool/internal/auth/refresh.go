package auth

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/runnel-dev/runnel/internal/base/sleep"
)

// A refresh token may be good for one use, and a second use may end the whole sign-in. So a process
// first writes its claim into the record, and the others wait until it has written the new tokens.
//
// No clocks are compared. A claim is taken over only by a process that has read it, unchanged, again
// and again for takeoverAfter. An outage of the store starts that time afresh, so the process that
// holds the new tokens always gets to write them first.
const (
	// refreshTimeout starts before the claim, so that a process which thaws later sends nothing.
	refreshTimeout = 20 * time.Second
	takeoverAfter  = 30 * time.Second
	pollInterval   = 100 * time.Millisecond
	// lastChance is how long a process that is stopping still tries to store new tokens.
	lastChance = 10 * time.Second

	maxRefreshPause = 15 * time.Second
)

var errOvertaken = errors.New("another process has changed the sign-in")

// setback is the latest refresh of this process, if that failed in a way that may pass.
type setback struct {
	accessToken string // that it was to replace
	err         error
	pause       time.Duration
	retryAt     time.Time
}

// current returns the stored record, refreshed if its access token is due or is the rejected one. With an
// error it still returns the record, if it could be read.
func (s *Stored) current(rejected string) (*record, error) {
	var watched string // another process's claim
	var since time.Time
	for {
		r, err := s.load(s.life, s.account)
		switch {
		case r == nil:
			return nil, err
		case r.Refusal != "":
			return r, s.needed(r.Refusal)
		case r.RefreshToken == "", r.good(rejected) && (!r.due() || r.Claim != ""):
			return r, nil
		case r.Claim != "" && (r.Claim != watched || time.Since(since) < s.takeoverAfter):
			if r.Claim != watched {
				watched, since = r.Claim, time.Now()
			}
			if err := sleep.For(s.life, pollInterval); err != nil {
				return r, err
			}
			continue
		case r.AccessToken == s.setback.accessToken && time.Now().Before(s.setback.retryAt):
			return r, s.setback.err
		case !r.due() && !s.allowance.Allow():
			return r, nil
		}
		next, err := s.refresh(r)
		if !errors.Is(err, errOvertaken) {
			return next, err
		}
	}
}

// refresh uses the refresh token, unless the stored record is no longer r.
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
	// Stopping does not cut this short: the reply may hold the only refresh token that still works.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(s.life), refreshTimeout)
	defer cancel()

	claim := rand.Text()
	err = s.update(ctx, func(stored *record) bool {
		unchanged := stored.ID == r.ID && stored.AccessToken == r.AccessToken &&
			stored.RefreshToken == r.RefreshToken &&
			stored.Claim == r.Claim && stored.Refusal == ""
		stored.Claim = claim
		return unchanged
	})
	if errors.Is(err, errOvertaken) {
		return r, err
	}
	if err != nil {
		return r, s.failed(r, claim, err) // The claim may have been written all the same.
	}
	token, err := s.requestToken(ctx, client, r.endpoint(), refreshGrant(r.RefreshToken), nil)
	if err != nil {
		return r, s.failed(r, claim, err)
	}
	s.report(token.AccessToken, token.RefreshToken)

	// The claim is not compared: these tokens are good even if another process has given up waiting for them.
	err = s.persist(func(stored *record) bool {
		spent := stored.ID == r.ID && stored.RefreshToken == r.RefreshToken
		stored.setTokens(token)
		return spent
	})
	next := *r
	next.setTokens(token)
	return &next, err
}

// failed gives up a claim, and returns the error of the refresh.
func (s *Stored) failed(r *record, claim string, cause error) error {
	refusal := ""
	if refused, ok := errors.AsType[*tokenError](cause); ok && refused.final(r.Registered) {
		refusal = "the refresh was refused: " + refused.Error()
	}
	err := s.persist(func(stored *record) bool {
		own := stored.Claim == claim
		stored.Claim, stored.Refusal = "", refusal
		return own
	})
	switch {
	case refusal != "" && errors.Is(err, errOvertaken):
		return err // What was refused is no longer the sign-in.
	case refusal != "":
		return s.needed(refusal)
	}

	pause := troubleInterval
	if s.setback.accessToken == r.AccessToken {
		pause = min(2*s.setback.pause, maxRefreshPause)
	}
	err = fmt.Errorf("refresh the sign-in: %w", cause)
	s.setback = setback{accessToken: r.AccessToken, err: err, pause: pause, retryAt: time.Now().Add(pause)}
	return err
}

// update stores what change makes of the record. It returns errOvertaken if change returns false, or there is no
// record.
func (s *Stored) update(ctx context.Context, change func(*record) bool) error {
	written := false
	err := s.signIns.Store.Update(ctx, s.account, func(old []byte) ([]byte, bool) {
		stored, _ := decodeRecord(old) // A damaged record is none to change.
		written = stored != nil && change(stored)
		if !written {
			return nil, false
		}
		return stored.encode(), true
	})
	if err == nil && !written || errors.Is(err, ErrSignInNeeded) {
		return errOvertaken
	}
	return err
}

// persist repeats an update for as long as the store is away.
func (s *Stored) persist(change func(*record) bool) error {
	ctx, cancel := context.WithCancel(context.WithoutCancel(s.life))
	defer cancel()
	defer context.AfterFunc(s.life, func() { time.AfterFunc(lastChance, cancel) })()
	for {
		err := s.update(ctx, change)
		if err == nil || errors.Is(err, errOvertaken) || sleep.For(ctx, pollInterval) != nil {
			return err
		}
	}
}
