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
	// A credential is renewed this long before it expires, and is not sent in its last moments. A
	// short-lived one gets a share of its life instead.
	renewBefore, retireBefore = 5 * time.Minute, 10 * time.Second
	// pause keeps a failing renewal, or a service that refuses every credential, from flooding the token service.
	pause = 10 * time.Second
	// keptSecrets is enough for any request in flight to have been signed with one of them.
	keptSecrets = 16
)

// Session keeps an account signed in. However many calls need a credential, it fetches one at a time.
// It runs nothing while it is not used, so it needs no closing.
type Session struct {
	cloud   Cloud
	account Account

	mu                sync.Mutex
	source            source // nil starts afresh
	current           *Credential
	renewAt, retireAt time.Time // zero for never
	trustedUntil      time.Time // before this, a refusal does not make it sign in again
	fetching          *fetch
	secrets           []string
	onSecret          func(string)
}

// fetch is one call of the source, whose outcome all that wait for it share.
type fetch struct {
	done       chan struct{}
	credential *Credential
	err        error
}

// NewSession does no I/O.
func NewSession(cloud Cloud, account Account) *Session {
	return &Session{cloud: cloud, account: account}
}

// OnSecret has each secret that is fetched from now on given to report, before it is used.
func (s *Session) OnSecret(report func(string)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.onSecret = report
}

// Secrets returns those of the latest credentials.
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

// Credential returns one that has not expired. It waits only if it has none: one that will expire soon is
// renewed in the background. Any other failure than ctx ending is a *model.Error.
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
	// Each caller gets an error of its own, since it will add to it.
	if failed, ok := errors.AsType[*failure](f.err); ok && failed.outage {
		return nil, &model.Error{Failure: model.Transient, Unavailable: true, Message: failed.message}
	}
	return nil, &model.Error{Failure: model.Rejected, Status: http.StatusUnauthorized, Message: f.err.Error()}
}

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

// passed goes by the wall clock, which also counts the time that the machine slept.
func passed(t time.Time) bool { return !t.IsZero() && !time.Now().Before(t.Round(0)) }

// run belongs to no caller, so that one which leaves does not fail the others.
func (s *Session) run(f *fetch, get source) {
	defer close(f.done)
	ctx, cancel := context.WithTimeout(context.Background(), fetchTimeout)
	defer cancel()
	f.credential, f.err = get(ctx)
	if c := f.credential; f.err == nil && passed(c.expires) {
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
		s.source = nil // the user may yet sign in, and in another way
	}
}

func (s *Session) keep(c *Credential) {
	s.current, s.renewAt, s.retireAt = c, time.Time{}, time.Time{}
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
		s.current, s.source, s.trustedUntil = nil, nil, time.Now().Add(pause)
	}
}
