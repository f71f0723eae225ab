package authtest

import (
	"crypto/ed25519"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"github.com/stretchr/testify/require"
)

// Issuer is an identity provider with one signing key at a time.
type Issuer struct {
	URL     string
	Down    atomic.Bool  // while it is set, the issuer answers 503
	Fetches atomic.Int64 // how many requests for its keys have come

	key atomic.Pointer[ed25519.PrivateKey]
}

// NewIssuer serves a key set until the test ends.
func NewIssuer(t testing.TB) *Issuer {
	issuer := new(Issuer)
	issuer.Rotate()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		issuer.Fetches.Add(1)
		if issuer.Down.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintf(w, `{"keys":[{"kty":"OKP","crv":"Ed25519","kid":%[1]q,"x":%[1]q}]}`, issuer.KeyID())
	}))
	t.Cleanup(server.Close)
	issuer.URL = server.URL
	return issuer
}

// Rotate replaces the signing key.
func (i *Issuer) Rotate() {
	_, key, _ := ed25519.GenerateKey(rand.Reader) // the reader does not fail
	i.key.Store(&key)
}

// KeyID names the current key. It is the public key itself.
func (i *Issuer) KeyID() string {
	return base64.RawURLEncoding.EncodeToString(i.key.Load().Public().(ed25519.PublicKey))
}

// Settings returns the YAML that makes auth.jwt accept this issuer's tokens, to be put between braces.
func (i *Issuer) Settings() string {
	return fmt.Sprintf("jwks_url: %q, issuer: test-issuer, audience: runnel", i.URL)
}

// Claims returns valid claims with some changes. A nil value removes a claim.
func Claims(changes map[string]any) jwt.MapClaims {
	claims := jwt.MapClaims{
		"iss": "test-issuer", "aud": "runnel", "exp": time.Now().Add(time.Hour).Unix(), "scope": "runnel:read",
	}
	maps.Copy(claims, changes)
	maps.DeleteFunc(claims, func(_ string, value any) bool { return value == nil })
	return claims
}

// Token signs [Claims].
func (i *Issuer) Token(t testing.TB, changes map[string]any) string {
	t.Helper()
	token := jwt.NewWithClaims(jwt.SigningMethodEdDSA, Claims(changes))
	token.Header["kid"] = i.KeyID()
	signed, err := token.SignedString(*i.key.Load())
	require.NoError(t, err)
	return signed
}
