package cloud

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/runnel-dev/runnel/internal/model"
)

const (
	fetchTimeout = time.Minute
	// renewBefore is how long before its expiry a credential is renewed, and retireBefore how long before its
	// expiry it is no longer sent. For a short-lived credential, both shrink to a fraction of its life.
	renewBefore  = 5 * time.Minute
	retireBefore = 10 * time.Second
	// pause is the least time before a failed renewal or a refused credential leads to another sign-in. It keeps
	// those from flooding the token service.
	pause = 10 * time.Second
	// keptSecrets is how many recent secrets are kept for redaction. It is enough to cover any request in flight.
	keptSecrets = 16
)

// Session keeps an account signed in. However many calls need a credential, it fetches one at a time.
// It runs nothing while it is not used, so it needs no closing.
type Session struct {
	cloud   Cloud
	account Account

	mu                sync.Mutex // guards the fields below
	source            source     // nil makes the next fetch use a new source
	current           *Credential
	renewAt, retireAt time.Time // zero if the credential never expires
	trustedUntil      time.Time // before this, a refusal does not make it sign in again
	fetching          *fetch    // the fetch in progress, or nil
	secrets           []string
	onSecret          func(string)
}

// fetch is one call of the source. All the requests that wait for it share its outcome.
type fetch struct {
	done       chan struct{}
	credential *Credential
	err        error
}

// NewSession returns a session that has not signed in yet. It does no I/O.
func NewSession(cloud Cloud, account Account) *Session {
	return &Session{cloud: cloud, account: account}
}

// OnSecret sets a function that is given each newly fetched secret, before any request uses it.
func (s *Session) OnSecret(report func(string)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.onSecret = report
}

// Secrets returns the secret values of the latest credentials, for redaction.
func (s *Session) Secrets() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.secrets)
}

// Origin says in words where the present credential came from, or is "" if none was fetched.
func (s *Session) Origin() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.current == nil {
		return ""
	}
	return s.current.origin
}

// Credential returns a credential that has not expired. It waits only if the session has none, since one that
// will expire soon is renewed in the background. Unless ctx has ended, a failure is a *model.Error.
func (s *Session) Credential(ctx context.Context) (*Credential, error) {
	credential, f := s.currentOrFetch()
	if credential != nil {
		return credential, nil
	}
	select {
	case <-f.done:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if f.err == nil {
		return f.credential, nil
	}
	// Each request gets a new error, because the client goes on to change its fields.
	if failed, ok := errors.AsType[*failure](f.err); ok && failed.outage {
		return nil, &model.Error{Failure: model.Transient, Unavailable: true, Message: failed.message}
	}
	return nil, &model.Error{Failure: model.Rejected, Status: http.StatusUnauthorized, Message: f.err.Error()}
}

// currentOrFetch returns the current credential if it is usable, and otherwise the fetch to wait for. It starts a
// fetch whenever one is due.
func (s *Session) currentOrFetch() (*Credential, *fetch) {
	s.mu.Lock()
	defer s.mu.Unlock()
	usable := s.current != nil && !passed(s.retireAt)
	if s.fetching == nil && (!usable || passed(s.renewAt)) {
		if s.source == nil {
			s.source = sources[s.cloud](s.account)
		}
		s.fetching = &fetch{done: make(chan struct{})}
		go s.run(s.fetching, s.source)
	}
	if usable {
		return s.current, nil
	}
	return nil, s.fetching
}

// passed reports whether t is set and has come. It uses the wall clock, because the monotonic clock may stand
// still while the machine sleeps.
func passed(t time.Time) bool { return !t.IsZero() && !time.Now().Before(t.Round(0)) }

// run carries out a fetch. It uses no request's context, so that a cancelled request does not fail the others
// that wait for the same fetch.
func (s *Session) run(f *fetch, get source) {
	defer close(f.done)
	ctx, cancel := context.WithTimeout(context.Background(), fetchTimeout)
	defer cancel()
	f.credential, f.err = get(ctx)
	if f.err == nil && passed(f.credential.expires) {
		c := f.credential
		f.err = refused("%s expired at %s", c.origin, c.expires.UTC().Format(time.RFC3339))
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	s.fetching = nil
	if f.err == nil {
		s.keep(f.credential)
		return
	}
	s.renewAt = time.Now().Add(pause)
	if failed, ok := errors.AsType[*failure](f.err); !ok || !failed.outage {
		s.source = nil // a new source will find a credential of any kind that the user sets up meanwhile
	}
}

// keep makes c the current credential. The mutex must be held.
func (s *Session) keep(c *Credential) {
	s.current = c
	s.renewAt = time.Time{}
	s.retireAt = time.Time{}
	if !c.expires.IsZero() {
		life := time.Until(c.expires)
		s.renewAt = c.expires.Add(-min(renewBefore, life/2))
		s.retireAt = c.expires.Add(-min(retireBefore, life/10))
	}
	for _, value := range c.secrets {
		if value == "" || slices.Contains(s.secrets, value) {
			continue
		}
		s.secrets = append(s.secrets[max(0, len(s.secrets)-keptSecrets):], value)
		if s.onSecret != nil {
			s.onSecret(value)
		}
	}
}

// discard drops a credential that the service has refused, so that the next call signs in from the start.
func (s *Session) discard(c *Credential) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.current == c && time.Now().After(s.trustedUntil) {
		s.current = nil
		s.source = nil
		s.trustedUntil = time.Now().Add(pause)
	}
}
