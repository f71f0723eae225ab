// Package auth tells who is calling, from an API key, a JWT or a client certificate, and keeps
// the listeners' TLS settings. What a caller may then do is up to package api.
package auth

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"

	"github.com/runnel-dev/runnel/api"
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
	keys     map[digest]*api.Identity
	subjects map[string]*api.Identity
	tokens   *tokens // nil without auth.jwt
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
	var before, after *keySet
	if old := a.rules.Load().tokens; old != nil {
		before = old.keys
	}
	if jwt := cfg.Auth.JWT; jwt != nil {
		// The keys are kept, so that a reload during the provider's outage locks no one out.
		if after = before; before == nil || before.url != jwt.JWKSURL {
			if after, err = newKeySet(jwt.JWKSURL, a.log); err != nil {
				return err
			}
		}
		next.tokens = newTokens(*jwt, after, cfg.Tenants != nil)
	}
	if a.rules.Store(next); before != nil && before != after {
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
	errNoCredential = errors.New(`this server needs a credential: send "authorization: Bearer KEY", or set RUNNEL_API_KEY for the CLI`)
	errMalformed    = errors.New(`expected one authorization header, of the form "Bearer KEY"`)
	errUnknownKey   = errors.New("the API key is not known; it may have been revoked")
)

// Authenticate identifies a caller. A bearer credential decides alone, even if it is wrong: behind
// a proxy, the certificate is the proxy's. No error repeats the credential.
func (a *Authenticator) Authenticate(ctx context.Context) (*api.Identity, error) {
	rules := a.rules.Load()
	headers := metadata.ValueFromIncomingContext(ctx, "authorization")
	if len(headers) == 0 {
		return rules.byCertificate(ctx)
	}
	scheme, credential, _ := strings.Cut(headers[0], " ")
	if credential = strings.TrimSpace(credential); len(headers) > 1 || !strings.EqualFold(scheme, "bearer") || credential == "" {
		return nil, errMalformed
	}
	// The look-up's timing can tell of a hash at most, and a hash does not lead to its key.
	sum := sha256.Sum256([]byte(credential))
	if who := rules.keys[sum]; who != nil {
		return who, nil
	}
	if rules.tokens == nil || strings.Count(credential, ".") != 2 {
		return nil, errUnknownKey
	}
	return rules.tokens.identify(sum, credential)
}

func (r *rules) byCertificate(ctx context.Context) (*api.Identity, error) {
	var connection credentials.TLSInfo
	if from, ok := peer.FromContext(ctx); ok {
		connection, _ = from.AuthInfo.(credentials.TLSInfo)
	}
	if len(connection.State.VerifiedChains) == 0 || len(r.subjects) == 0 {
		return nil, errNoCredential
	}
	cert := connection.State.VerifiedChains[0][0]
	var names []string
	for _, uri := range cert.URIs {
		names = append(names, uri.String())
	}
	names = append(append(names, cert.DNSNames...), cert.Subject.CommonName)
	for _, name := range names {
		if who := r.subjects[name]; who != nil && name != "" {
			return who, nil
		}
	}
	return nil, fmt.Errorf("auth.client_certs lists none of the certificate's names: %q", names)
}
