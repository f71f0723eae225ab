package auth

import (
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/runnel-dev/runnel/internal/base/trust"
	"github.com/runnel-dev/runnel/internal/service"
)

var (
	errNoCredential = errors.New(
		`this server needs a credential: send "authorization: Bearer KEY", or set RUNNEL_API_KEY for the CLI`)
	errMalformed  = errors.New(`expected one authorization header, of the form "Bearer KEY"`)
	errUnknownKey = errors.New("the API key is not known; it may have been revoked")
)

// rules are one set of Options, made ready for use. They never change once they are in force.
type rules struct {
	apiKeys     map[digest]*service.Principal
	subjects    map[string]*service.Principal // by a name in a client certificate
	authorities *x509.CertPool                // nil without subjects
	tokens      *tokens                       // nil if no tokens are accepted
}

// newRules returns the rules for API keys and certificates. Those for tokens are left to Reload, which
// knows the signing keys that have been fetched so far.
func newRules(opts Options) (*rules, error) {
	r := &rules{apiKeys: map[digest]*service.Principal{}, subjects: map[string]*service.Principal{}}
	for _, key := range opts.APIKeys {
		sum, err := key.digest()
		if err != nil {
			return nil, err
		}
		r.apiKeys[sum] = &service.Principal{Name: key.Name, Tenant: key.Tenant, User: key.User, Scopes: key.Scopes}
	}
	for _, cert := range opts.ClientCerts {
		r.subjects[cert.Subject] = &service.Principal{Name: cert.Subject, Tenant: cert.Tenant, Scopes: cert.Scopes}
	}
	if len(r.subjects) > 0 {
		var err error
		r.authorities, err = trust.Authorities(opts.ClientCA)
		if err != nil {
			return nil, fmt.Errorf("tls.client_ca: %w", err)
		}
	}
	return r, nil
}

// signingKeys returns nil if no tokens are accepted.
func (r *rules) signingKeys() *keySet {
	if r.tokens == nil {
		return nil
	}
	return r.tokens.keys
}

// verdict says which principal a credential stands for under one set of rules, and for how long.
type verdict struct {
	principal *service.Principal
	until     time.Time // zero for an API key, which does not expire

	// A token's verdict lasts only while the signing keys stay at this version.
	keys    *keySet
	version int64
}

func (v verdict) isCurrent() bool {
	expired := !v.until.IsZero() && !time.Now().Before(v.until)
	return !expired && (v.keys == nil || v.keys.version() == v.version)
}

// tokenCheck is the method of tokens that checks a JWT: one for new calls, and one for open calls.
type tokenCheck func(t *tokens, sum digest, token string) (verdict, error)

// judge checks a request's credentials. If there is an authorization header it decides alone, even when
// it is wrong, because behind a proxy the certificate is the proxy's and not the caller's.
func (r *rules) judge(credentials Credentials, checkToken tokenCheck) (verdict, error) {
	headers := credentials.Authorization
	if len(headers) == 0 {
		return r.judgeCertificate(credentials.VerifiedChains)
	}
	scheme, bearer, _ := strings.Cut(headers[0], " ")
	bearer = strings.TrimSpace(bearer)
	if len(headers) > 1 || !strings.EqualFold(scheme, "bearer") || bearer == "" {
		return verdict{}, errMalformed
	}
	// The look-up need not take constant time. Its timing could only reveal something of a stored hash,
	// and a key cannot be worked out from its hash.
	sum := sha256.Sum256([]byte(bearer))
	if principal := r.apiKeys[sum]; principal != nil {
		return verdict{principal: principal}, nil
	}
	looksLikeJWT := strings.Count(bearer, ".") == 2
	if r.tokens == nil || !looksLikeJWT {
		return verdict{}, errUnknownKey
	}
	return checkToken(r.tokens, sum, bearer)
}
