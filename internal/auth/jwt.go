package auth

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/golang-jwt/jwt/v5"
	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/runnel-dev/runnel/api"
	"github.com/runnel-dev/runnel/internal/config"
)

const (
	maxTokenBytes = 16 << 10
	clockSkew     = 30 * time.Second
	cachedTokens  = 10_000
	// cachedFor bounds how long a token outlives the key that signed it.
	cachedFor = time.Minute
)

// With a symmetric algorithm, anyone who can read the key set could sign.
var algorithms = []string{"RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA"}

// tokens verifies JWTs. A signature costs a good part of a whole run, so the verdict is cached.
type tokens struct {
	config.JWT
	keys       *keySet
	parser     *jwt.Parser
	needTenant bool
	verified   *lru.Cache[digest, verdict]
}

type verdict struct {
	who   *api.Identity
	until time.Time
}

func newTokens(settings config.JWT, keys *keySet, needTenant bool) *tokens {
	t := &tokens{JWT: settings, keys: keys, needTenant: needTenant, parser: jwt.NewParser(
		jwt.WithValidMethods(algorithms), jwt.WithExpirationRequired(), jwt.WithLeeway(clockSkew),
		jwt.WithIssuer(settings.Issuer), jwt.WithAudience(settings.Audience),
	)}
	t.verified, _ = lru.New[digest, verdict](cachedTokens) // the size is valid
	return t
}

func (t *tokens) identify(sum digest, token string) (*api.Identity, error) {
	if known, ok := t.verified.Get(sum); ok && time.Now().Before(known.until) {
		return known.who, nil
	}
	switch {
	case len(token) > maxTokenBytes:
		return nil, errors.New("the token is larger than 16 KiB")
	case t.Issuer == "" || t.Audience == "": // the parser would skip the check
		return nil, errors.New("the server's auth.jwt has no issuer or no audience")
	}
	claims := jwt.MapClaims{}
	if _, err := t.parser.ParseWithClaims(token, claims, t.keys.find); errors.Is(err, errNoKeys) {
		return nil, errNoKeys
	} else if err != nil {
		return nil, err
	}
	who, err := t.identity(claims)
	if err != nil {
		return nil, err
	}
	expires, _ := claims.GetExpirationTime() // the parser has required it
	t.verified.Add(sum, verdict{who, time.Now().Add(min(cachedFor, time.Until(expires.Add(clockSkew))))})
	return who, nil
}

// identity refuses a token that lacks a claim, wherever going without would give it more: the
// default tenant is the operator's, and a caller without a user sees every user.
func (t *tokens) identity(claims jwt.MapClaims) (*api.Identity, error) {
	who := &api.Identity{Name: "jwt", Scopes: scopesIn(claims[t.ScopeClaim])}
	if subject, _ := claims.GetSubject(); subject != "" && len(subject) <= 256 && !strings.ContainsFunc(subject, unicode.IsControl) {
		who.Name = "jwt:" + subject
	}
	tenant, present := claims[t.TenantClaim]
	if who.Tenant, _ = tenant.(string); who.Tenant == "" && (present || t.needTenant) {
		return nil, fmt.Errorf("the token's %q claim must name a tenant", t.TenantClaim)
	}
	who.Tenant = cmp.Or(who.Tenant, config.DefaultTenant)
	if t.UserClaim != "" {
		if who.User, _ = claims[t.UserClaim].(string); who.User == "" {
			return nil, fmt.Errorf("the token's %q claim must name a user", t.UserClaim)
		}
	}
	return who, nil
}

// scopesIn reads a list, or words between spaces, and keeps the scopes that are Runnel's.
func scopesIn(claim any) (scopes []string) {
	listed, _ := claim.([]any)
	text, _ := claim.(string)
	words := strings.Fields(text)
	for _, scope := range []string{config.ScopeRun, config.ScopeRead, config.ScopeApprove, config.ScopeAdmin} {
		if slices.Contains(words, scope) || slices.Contains(listed, any(scope)) {
			scopes = append(scopes, scope)
		}
	}
	return scopes
}
