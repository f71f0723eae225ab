// Package auth tells who is calling, from an API key, a JWT or a client certificate, and keeps
// the listeners' TLS settings. What a caller may then do is up to package api.
package auth

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/metadata"

	"github.com/runnel-dev/runnel/api"
	"github.com/runnel-dev/runnel/internal/base/trust"
	"github.com/runnel-dev/runnel/internal/config"
)

// KeyPrefix starts every key that [NewKey] makes, so that a secret scanner can find a leaked one.
const KeyPrefix = "rnl_"

// NewKey returns a new API key and its hash. With 256 random bits a key cannot be guessed from a
// fast hash, so no call has to pay for a slow one.
func NewKey() (key, hash string) {
	key = KeyPrefix + strings.ToLower(rand.Text()+rand.Text())
	return key, Hash(key)
}

// Hash returns a key as the configuration holds it.
func Hash(key string) string { return fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(key))) }

type digest = [sha256.Size]byte

// Authenticator implements [api.Authenticator]. It is safe for concurrent use, but calls of Reload
// and Close must not overlap.
type Authenticator struct {
	log   *slog.Logger
	rules atomic.Pointer[rules]
}

// rules is one configuration, made ready for use.
type rules struct {
	keys        map[digest]*api.Identity
	subjects    map[string]*api.Identity
	authorities *x509.CertPool // nil without subjects
	tokens      *tokens        // nil without auth.jwt
}

// verdict is whom a credential names under one configuration, and for how long.
type verdict struct {
	who   *api.Identity
	until time.Time // zero for an API key

	// A token's verdict also rests on one version of the signing keys.
	keys    *keySet
	version int64
}

func (v verdict) holds() bool {
	expired := !v.until.IsZero() && !time.Now().Before(v.until)
	return !expired && (v.keys == nil || v.keys.version() == v.version)
}

// New returns an Authenticator for a configuration. It starts even while the identity provider is
// down, so that API keys keep working. Call Close when done.
func New(cfg *config.Config, log *slog.Logger) (*Authenticator, error) {
	a := &Authenticator{log: log}
	a.rules.Store(new(rules))
	return a, a.Reload(cfg)
}

// Reload makes later calls use another configuration. If it fails, nothing has changed.
func (a *Authenticator) Reload(cfg *config.Config) (err error) {
	next := &rules{keys: map[digest]*api.Identity{}, subjects: map[string]*api.Identity{}}
	for _, key := range cfg.Auth.APIKeys {
		sum, err := hex.DecodeString(strings.TrimPrefix(key.Hash, "sha256:"))
		if err != nil || len(sum) != sha256.Size {
			return fmt.Errorf("the API key %q has no valid hash", key.Name)
		}
		next.keys[digest(sum)] = &api.Identity{Name: key.Name, Tenant: key.Tenant, User: key.User, Scopes: key.Scopes}
	}
	for _, cert := range cfg.Auth.ClientCerts {
		next.subjects[cert.Subject] = &api.Identity{Name: cert.Subject, Tenant: cert.Tenant, Scopes: cert.Scopes}
	}
	if len(next.subjects) > 0 {
		next.authorities, err = trust.Authorities(cfg.TLS.ClientCA)
		if err != nil {
			return fmt.Errorf("tls.client_ca: %w", err)
		}
	}
	var before, after *keySet
	if old := a.rules.Load().tokens; old != nil {
		before = old.keys
	}
	if jwt := cfg.Auth.JWT; jwt != nil {
		// The keys are kept, so that a reload during the provider's outage locks no one out.
		after = before
		if before == nil || before.url != jwt.JWKSURL {
			after = newKeySet(jwt.JWKSURL, a.log)
		}
		next.tokens = newTokens(*jwt, after, cfg.Tenants != nil)
	}
	a.rules.Store(next)
	if before != nil && before != after {
		before.close()
	}
	return nil
}

// Close stops refreshing the identity provider's keys.
func (a *Authenticator) Close() {
	if tokens := a.rules.Load().tokens; tokens != nil {
		tokens.keys.close()
	}
}

var (
	errNoCredential = errors.New(
		`this server needs a credential: send "authorization: Bearer KEY", or set RUNNEL_API_KEY for the CLI`)
	errMalformed  = errors.New(`expected one authorization header, of the form "Bearer KEY"`)
	errUnknownKey = errors.New("the API key is not known; it may have been revoked")
)

// Authenticate identifies a caller. No error repeats the credential.
func (a *Authenticator) Authenticate(ctx context.Context) (*api.Identity, error) {
	found, err := a.rules.Load().judge(ctx, (*tokens).identify)
	return found.who, err
}

// Track follows the credential of an open call. It judges it again only after a reload, the
// credential's expiry or the withdrawal of a signing key.
func (a *Authenticator) Track(ctx context.Context) func() (*api.Identity, error) {
	var last verdict
	var judgedBy *rules
	return func() (*api.Identity, error) {
		current := a.rules.Load()
		if current == judgedBy && last.holds() {
			return last.who, nil
		}
		next, err := current.judge(ctx, (*tokens).confirm)
		if err != nil {
			return nil, err
		}
		last, judgedBy = next, current
		return last.who, nil
	}
}

// judge finds a call's credential and checks it. A bearer credential decides alone, even if it is
// wrong: behind a proxy, the certificate is the proxy's.
func (r *rules) judge(ctx context.Context, checkToken func(*tokens, digest, string) (verdict, error)) (verdict, error) {
	headers := metadata.ValueFromIncomingContext(ctx, "authorization")
	if len(headers) == 0 {
		return r.byCertificate(ctx)
	}
	scheme, credential, _ := strings.Cut(headers[0], " ")
	credential = strings.TrimSpace(credential)
	if len(headers) > 1 || !strings.EqualFold(scheme, "bearer") || credential == "" {
		return verdict{}, errMalformed
	}
	// The look-up's timing can tell of a hash at most, and a hash does not lead to its key.
	sum := sha256.Sum256([]byte(credential))
	if who := r.keys[sum]; who != nil {
		return verdict{who: who}, nil
	}
	if r.tokens == nil || strings.Count(credential, ".") != 2 {
		return verdict{}, errUnknownKey
	}
	return checkToken(r.tokens, sum, credential)
}
