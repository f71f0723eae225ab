package auth

import (
	"errors"
	"time"

	"github.com/golang-jwt/jwt/v5"
	lru "github.com/hashicorp/golang-lru/v2"
)

const (
	maxTokenBytes = 16 << 10
	clockSkew     = 30 * time.Second
	cachedTokens  = 10_000
)

// algorithms are all asymmetric. With a symmetric one, anyone who can read the key set could sign tokens.
var algorithms = []string{"RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA"}

// tokens verifies JWTs. Checking a signature takes a good part of the CPU time of a whole run, so each
// token's verdict is cached.
type tokens struct {
	claimRules
	keys      *keySet
	parser    *jwt.Parser
	validator *jwt.Validator // checks claims as the parser does, without a signature
	verified  *lru.Cache[digest, verdict]
}

func newTokens(settings JWT, keys *keySet) *tokens {
	options := []jwt.ParserOption{
		jwt.WithValidMethods(algorithms),
		jwt.WithExpirationRequired(),
		jwt.WithLeeway(clockSkew),
		jwt.WithIssuer(settings.Issuer),
	}
	t := &tokens{
		claimRules: claimRules{settings},
		keys:       keys,
		parser:     jwt.NewParser(options...),
		validator:  jwt.NewValidator(options...),
	}
	t.verified, _ = lru.New[digest, verdict](cachedTokens) // the size is valid
	return t
}

// checkNew checks the token of a new call. It may fetch the keys.
func (t *tokens) checkNew(sum digest, token string) (verdict, error) {
	return t.verify(sum, token, t.keys.findOrFetch)
}

// recheck checks the token of an open call again. It never fetches the keys.
func (t *tokens) recheck(sum digest, token string) (verdict, error) {
	if t.keys.version() != neverFetched {
		return t.verify(sum, token, t.keys.find)
	}
	// A reload has named an issuer that has not answered yet. The signature was verified when the call
	// began, so the claims decide until the keys arrive. The verdict is not cached, because a new call
	// must not be let in on it.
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
	if known, ok := t.verified.Get(sum); ok && known.isCurrent() {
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
	_, err := t.parser.ParseWithClaims(token, claims, findKey)
	if errors.Is(err, errNoKeys) {
		return verdict{}, errNoKeys // without the parser's words, which blame the token
	}
	if err != nil {
		return verdict{}, err
	}
	found, err := t.verdict(claims, version)
	if err == nil {
		t.verified.Add(sum, found)
	}
	return found, err
}

// verdict returns the verdict for claims that have been validated.
func (t *tokens) verdict(claims jwt.MapClaims, version int64) (verdict, error) {
	principal, err := t.principal(claims)
	if err != nil {
		return verdict{}, err
	}
	expires, _ := claims.GetExpirationTime() // valid claims have it
	return verdict{principal: principal, until: expires.Add(clockSkew), keys: t.keys, version: version}, nil
}
