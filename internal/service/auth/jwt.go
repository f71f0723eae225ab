package auth

import (
	"errors"
	"time"

	"github.com/golang-jwt/jwt/v5"
	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/runnel-dev/runnel/internal/config"
)

const (
	maxTokenBytes = 16 << 10
	clockSkew     = 30 * time.Second
	cachedTokens  = 10_000
)

// With a symmetric algorithm, anyone who can read the key set could sign.
var algorithms = []string{"RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA"}

// tokens verifies JWTs. A signature costs a good part of a whole run, so the verdict is cached.
type tokens struct {
	claimRules
	keys      *keySet
	parser    *jwt.Parser
	validator *jwt.Validator // the parser's rules for claims
	verified  *lru.Cache[digest, verdict]
}

func newTokens(settings config.JWT, keys *keySet, needTenant bool) *tokens {
	options := []jwt.ParserOption{
		jwt.WithValidMethods(algorithms), jwt.WithExpirationRequired(), jwt.WithLeeway(clockSkew),
		jwt.WithIssuer(settings.Issuer),
	}
	t := &tokens{
		claimRules: claimRules{JWT: settings, needTenant: needTenant}, keys: keys,
		parser: jwt.NewParser(options...), validator: jwt.NewValidator(options...),
	}
	t.verified, _ = lru.New[digest, verdict](cachedTokens) // the size is valid
	return t
}

// identify checks the token of a new call. It may fetch the keys.
func (t *tokens) identify(sum digest, token string) (verdict, error) {
	return t.verify(sum, token, t.keys.findOrFetch)
}

// confirm checks the token of an open call, with the keys at hand.
func (t *tokens) confirm(sum digest, token string) (verdict, error) {
	if t.keys.version() != neverFetched {
		return t.verify(sum, token, t.keys.find)
	}
	// A reload has named an issuer that has not answered yet. The signature was verified when the call
	// began, so the claims decide until the keys arrive. New calls must not find this in the cache.
	claims := jwt.MapClaims{}
	if _, _, err := t.parser.ParseUnverified(token, claims); err != nil {
		return verdict{}, err
	}
	if err := t.validator.Validate(claims); err != nil {
		return verdict{}, err
	}
	return t.verdict(claims, neverFetched)
}

func (t *tokens) verify(sum digest, token string, findKey jwt.Keyfunc) (verdict, error) {
	if known, ok := t.verified.Get(sum); ok && known.holds() {
		return known, nil
	}
	switch {
	case len(token) > maxTokenBytes:
		return verdict{}, errors.New("the token is larger than 16 KiB")
	case t.Issuer == "": // the parser would skip the check
		return verdict{}, errors.New("the server's auth.jwt has no issuer")
	}
	version := t.keys.version() // read first, so that a key withdrawn meanwhile outdates the verdict
	claims := jwt.MapClaims{}
	if _, err := t.parser.ParseWithClaims(token, claims, findKey); errors.Is(err, errNoKeys) {
		return verdict{}, errNoKeys
	} else if err != nil {
		return verdict{}, err
	}
	found, err := t.verdict(claims, version)
	if err == nil {
		t.verified.Add(sum, found)
	}
	return found, err
}

// verdict reads claims that are valid.
func (t *tokens) verdict(claims jwt.MapClaims, version int64) (verdict, error) {
	who, err := t.identity(claims)
	if err != nil {
		return verdict{}, err
	}
	expires, _ := claims.GetExpirationTime() // valid claims have it
	return verdict{who: who, until: expires.Add(clockSkew), keys: t.keys, version: version}, nil
}
