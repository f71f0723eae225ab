// Package auth turns a request's credentials (an API key, a JWT or a client certificate) into a
// principal, and keeps the listeners' TLS settings. What a principal may do is up to package service.
package auth

import (
	"crypto/x509"
	"errors"
	"log/slog"
	"sync/atomic"

	"github.com/runnel-dev/runnel/internal/base/secret"
	"github.com/runnel-dev/runnel/internal/service"
)

// Credentials are what a request brings to prove who sent it.
type Credentials struct {
	// Authorization has the values of the request's authorization headers. A valid request has at most one.
	Authorization []string
	// VerifiedChains are the client's certificate chains, as the TLS handshake verified them.
	VerifiedChains [][]*x509.Certificate
}

// Func is how a front door finds a request's principal. Its errors are of type [*service.Error].
type Func func(Credentials) (service.Principal, error)

// None is the [Func] of a service without authentication. It gives everyone [service.Local].
func None(Credentials) (service.Principal, error) { return service.Local, nil }

// Authenticator checks credentials. It is safe for concurrent use, but calls of Reload and Close must
// not overlap.
type Authenticator struct {
	redactor *secret.Redactor
	log      *slog.Logger
	rules    atomic.Pointer[rules]
}

// New returns an Authenticator. It starts even while the identity provider is down, so that API keys
// keep working. The redactor, which may be nil, is applied to error messages. Call Close when done.
func New(opts Options, redactor *secret.Redactor, log *slog.Logger) (*Authenticator, error) {
	a := &Authenticator{redactor: redactor, log: log}
	a.rules.Store(new(rules))
	return a, a.Reload(opts)
}

// Reload makes new calls, and the rechecks of open ones, use other options. If it fails, nothing has changed.
func (a *Authenticator) Reload(opts Options) error {
	next, err := newRules(opts)
	if err != nil {
		return err
	}
	oldKeys := a.rules.Load().signingKeys()
	if opts.JWT != nil {
		// Keys from the same address are kept, so that a reload during the provider's outage locks no one out.
		keys := oldKeys
		if keys == nil || keys.url != opts.JWT.JWKSURL {
			keys = newKeySet(opts.JWT.JWKSURL, a.log)
		}
		next.tokens = newTokens(*opts.JWT, keys)
	}
	a.rules.Store(next)
	if oldKeys != nil && oldKeys != next.signingKeys() {
		oldKeys.close()
	}
	return nil
}

// Close stops refreshing the identity provider's keys.
func (a *Authenticator) Close() {
	if keys := a.rules.Load().signingKeys(); keys != nil {
		keys.close()
	}
}

// Authenticate is a [Func]. No error repeats the credential.
func (a *Authenticator) Authenticate(credentials Credentials) (service.Principal, error) {
	current := a.rules.Load()
	found, err := current.judge(credentials, (*tokens).checkNew)
	if err != nil {
		return service.Principal{}, a.refusal(err)
	}
	principal := *found.principal
	principal.Credential = &accepted{authenticator: a, credentials: credentials, verdict: found, judgedBy: current}
	return principal, nil
}

// refusal gives an error the kind Unauthenticated, unless it has a kind already.
func (a *Authenticator) refusal(err error) *service.Error {
	refusal, hasKind := errors.AsType[*service.Error](err)
	if !hasKind {
		refusal = service.Errorf(service.Unauthenticated, "UNAUTHENTICATED", "%v", err)
		refusal.Cause = err
	}
	return refusal.Redacted(a.redactor)
}

// accepted is the [service.Credential] of a request that has been authenticated. Only the goroutine
// that rechecks open calls uses it, so it needs no lock.
type accepted struct {
	authenticator *Authenticator
	credentials   Credentials
	verdict       verdict
	judgedBy      *rules
}

// Recheck judges the credentials again only after a reload, their expiry or the withdrawal of a signing key.
func (c *accepted) Recheck() (service.Principal, error) {
	current := c.authenticator.rules.Load()
	if current != c.judgedBy || !c.verdict.isCurrent() {
		found, err := current.judge(c.credentials, (*tokens).recheck)
		if err != nil {
			return service.Principal{}, err
		}
		c.verdict = found
		c.judgedBy = current
	}
	return *c.verdict.principal, nil
}
