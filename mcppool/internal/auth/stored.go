package auth

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"
	"golang.org/x/time/rate"
)

const (
	// recheckInterval is how long a process goes on with the record that it last read, if nobody tells it of a
	// change.
	recheckInterval = 10 * time.Second
	// recheckAfterFailure is that time after the store could not be read or a refresh failed.
	recheckAfterFailure = time.Second

	// Refreshes of a rejected token are rate-limited, so that a server which rejects every token cannot keep all
	// processes refreshing.
	rejectionBurst   = 10
	rejectionSpacing = 30 * time.Second
)

// Stored is a [Source] for a sign-in that is kept in a [Store] and shared with other processes.
// While there is none, requests go without a token.
type Stored struct {
	grant
	signIns *SignIns
	account Account
	// configured is set if the operator has said that the server takes a sign-in.
	configured bool
	life       context.Context
	onChange   func()
	fetching   singleflight.Group
	view       atomic.Pointer[view]

	// renewing is held by renew, and guards the fields below. fetching alone is not enough, because Recheck starts
	// a new renew even while one is under way.
	renewing      sync.Mutex
	allowance     *rate.Limiter // limits the refreshes that follow a rejection
	lastFailure   failedRefresh
	takeoverAfter time.Duration
}

// view is what this process last learned about the sign-in. It is never changed once it has been stored.
type view struct {
	record    *record   // nil if there is none, or it could not be read
	token     string    // what requests are sent with
	err       error     // why no request should be sent
	unread    error     // why it is not known whether there is a record
	absent    bool      // the store had no record
	rejected  string    // a token that the server has rejected
	recheckAt time.Time // when the store must be read again
}

func (v *view) signInID() string {
	if v.record == nil {
		return ""
	}
	return v.record.ID
}

// NewStored returns the source of an account's tokens. Its work ends with ctx. onChange is called when
// a sign-in has been made, replaced or removed since the source first looked.
func NewStored(
	ctx context.Context, signIns *SignIns, account Account, client Client, transport http.RoundTripper,
	onSecret func(string), onChange func(),
) *Stored {
	configured := client.StoredSignIn != nil
	client.StoredSignIn = cmp.Or(client.StoredSignIn, new(StoredSignIn))
	return &Stored{
		grant:   newGrant(client, account.URL, transport, onSecret),
		signIns: signIns, account: account, configured: configured, life: ctx, onChange: onChange,
		allowance: rate.NewLimiter(rate.Every(rejectionSpacing), rejectionBurst), takeoverAfter: takeoverAfter,
	}
}

// Token implements [Source]. Requests that need the store read at the same time share one reading.
func (s *Stored) Token(ctx context.Context) (string, error) {
	v := s.view.Load()
	switch {
	case v == nil: // The store has not been read yet.
	case time.Now().Before(v.recheckAt):
		return v.token, v.err
	case v.absent:
		// Most servers have no sign-in, and their calls must not wait for the store, so it is read in the
		// background.
		s.fetching.DoChan("", func() (any, error) { return s.renew() })
		return "", nil
	}
	return share(ctx, &s.fetching, s.renew)
}

// Recheck reads the store now, and returns why the sign-in cannot be used, if it cannot.
func (s *Stored) Recheck(ctx context.Context) error {
	s.fetching.Forget("") // A reading that is under way may be from before the change.
	if _, err := share(ctx, &s.fetching, s.renew); err != nil {
		return err
	}
	return s.view.Load().unread
}

// Rejected implements [Source].
func (s *Stored) Rejected(token, challenge string) bool {
	if token != "" && lacksScope(challenge) {
		return false
	}
	// Unless the token has been replaced already, store a view without recheckAt, so that the next request renews it.
	v := s.view.Load()
	if v != nil && v.token == token {
		s.view.CompareAndSwap(v, &view{record: v.record, token: token, rejected: token})
	}
	return true
}

// Advice implements [Adviser].
func (s *Stored) Advice(status int, challenge string) string {
	v := cmp.Or(s.view.Load(), new(view))
	remedy := s.signIns.Remedy(s.account)
	parameters := parseChallenge(challenge)
	switch {
	case v.unread != nil:
		return v.unread.Error()
	case v.record != nil && status == http.StatusForbidden:
		return fmt.Sprintf("the sign-in lacks the scope %q: add it to the server's OAuth scopes, and %s",
			parameters["scope"], remedy)
	case v.record != nil:
		return "it does not accept the stored sign-in: to sign in again, " + remedy
	case parameters["resource_metadata"] != "" || s.configured:
		return fmt.Sprintf("%v: %s", ErrSignInNeeded, remedy)
	}
	return "it needs a token or a sign-in: for a sign-in, " + remedy
}

// signInNeeded returns the error for a sign-in that cannot be used until a person signs in again.
func (s *Stored) signInNeeded(why string) error {
	return fmt.Errorf("%w again: %s (%s)", ErrSignInNeeded, s.signIns.Remedy(s.account), why)
}

// renew reads the record, refreshes it if need be, and stores the new view.
func (s *Stored) renew() (string, error) {
	s.renewing.Lock()
	defer s.renewing.Unlock()
	before := s.view.Load()
	known := cmp.Or(before, new(view))
	r, err := s.currentRecord(known.rejected)
	next := newView(known, r, err)
	s.view.Store(next)
	if before != nil && before.signInID() != next.signInID() {
		s.onChange()
	}
	return next.token, next.err
}

// newView makes the view that follows before, from the results of [Stored.currentRecord]. After a transient
// failure, such as an outage of the store, a token that is still good stays in use.
func newView(before *view, r *record, err error) *view {
	transient := err != nil && !errors.Is(err, ErrSignInNeeded)
	if transient {
		r = cmp.Or(r, before.record)
	}
	v := &view{record: r, rejected: before.rejected, recheckAt: time.Now().Add(recheckAfterFailure)}
	switch {
	case r == nil && err == nil:
		v.absent = true
		v.recheckAt = time.Now().Add(recheckInterval)
	case r == nil && transient:
		v.absent = before.absent
		v.unread = err
	case err == nil, transient && r.good(before.rejected):
		v.token = r.AccessToken
	default:
		v.err = err
	}
	if err == nil && r != nil && !r.due() {
		v.recheckAt = time.Now().Add(recheckInterval)
		if !r.RenewAt.IsZero() && r.RenewAt.Before(v.recheckAt) {
			v.recheckAt = r.RenewAt
		}
	}
	return v
}

// load returns nil if the account has no record.
func (s *Stored) load(ctx context.Context, account Account) (*record, error) {
	data, err := s.signIns.Store.Load(ctx, account)
	if errors.Is(err, ErrSignInNeeded) {
		return nil, err
	}
	if err != nil {
		return nil, fmt.Errorf("read the stored sign-in: %w", err)
	}
	r, err := decodeRecord(data)
	if r != nil {
		s.reportSecrets(r.AccessToken, r.RefreshToken, r.ClientSecret)
	}
	return r, err
}

// clientOf returns the client that a sign-in was made with. The secret of a configured one is never
// stored, so that it can be replaced without a new sign-in.
func (s *Stored) clientOf(r *record) (Client, error) {
	switch {
	case r.Registered:
		return Client{ClientID: r.ClientID, ClientSecret: r.ClientSecret}, nil
	case r.ClientID != s.client.ClientID:
		return Client{}, s.signInNeeded("the stored one belongs to another client ID")
	}
	return s.client, nil
}
