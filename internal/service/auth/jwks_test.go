package auth_test

import (
	"bytes"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/golang-jwt/jwt/v5"
	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/service/auth"
	"github.com/runnel-dev/runnel/internal/testkit/authtest"
)

const keySetYAML = "auth: {jwt: {jwks_url: %q, issuer: test-issuer, audience: runnel}}"

var (
	encode = base64.RawURLEncoding.EncodeToString

	// RSA keys are slow to make, so the tests share two.
	currentKey, otherKey = sync.OnceValue(newRSAKey), sync.OnceValue(newRSAKey)
)

type rsaKey struct {
	*rsa.PrivateKey
	certificate []byte
}

func newRSAKey() rsaKey {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	if err != nil {
		panic(err)
	}
	template := new(x509.Certificate)
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		panic(err)
	}
	return rsaKey{key, certificate}
}

// jwk returns the public key as a member of a key set, with more fields.
func (k rsaKey) jwk(id string, more claims) claims {
	fields := claims{"kty": "RSA", "kid": id, "n": encode(k.N.Bytes()), "e": "AQAB"}
	maps.Copy(fields, more)
	return fields
}

func (k rsaKey) chain() []string { return []string{base64.StdEncoding.EncodeToString(k.certificate)} }

// sign leaves the key's ID out if it is nil.
func (k rsaKey) sign(t *testing.T, id any, payload jwt.MapClaims) string {
	token := jwt.NewWithClaims(jwt.SigningMethodRS256, payload)
	if id != nil {
		token.Header["kid"] = id
	}
	signed, err := token.SignedString(k.PrivateKey)
	require.NoError(t, err)
	return signed
}

// keyServer answers with whatever it was last given.
type keyServer struct {
	url  string
	body atomic.Value
}

func serveKeys(t *testing.T, keys ...any) *keyServer {
	s := new(keyServer)
	s.publish(t, keys...)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, s.body.Load().(string))
	}))
	t.Cleanup(server.Close)
	s.url = server.URL
	return s
}

func (s *keyServer) publish(t *testing.T, keys ...any) {
	body, err := json.Marshal(claims{"keys": keys})
	require.NoError(t, err)
	s.body.Store(string(body))
}

func TestNoKeySpoilsAnother(t *testing.T) {
	t.Parallel()
	good, other := currentKey(), otherKey()
	for name, bad := range map[string]any{
		"a wrong thumbprint":        other.jwk("old", claims{"x5c": other.chain(), "x5t": encode([]byte("ABCDEF"))}),
		"a damaged certificate":     other.jwk("old", claims{"x5c": []string{"?"}}),
		"another key's certificate": other.jwk("old", claims{"x5c": good.chain()}),
		"a damaged modulus":         other.jwk("old", claims{"n": "?"}),
		"no exponent":               other.jwk("old", claims{"e": ""}),
		"an unknown use":            other.jwk("old", claims{"use": "tls"}),
		"an unknown operation":      other.jwk("old", claims{"key_ops": []string{"attest"}}),
		"a field of another type":   other.jwk("old", claims{"kid": 7}),
		"an unknown type":           claims{"kty": "AKP", "alg": "ML-DSA-44", "pub": "AA"},
		"an unknown curve":          claims{"kty": "EC", "crv": "secp256k1", "x": "AA", "y": "AA"},
		"a point off its curve":     claims{"kty": "EC", "crv": "P-256", "x": "AQ", "y": "AQ"},
		"a symmetric key":           claims{"kty": "oct", "kid": "good", "k": "AA"},
		"the same ID":               other.jwk("good", nil),
		"the same ID, to encrypt":   other.jwk("good", claims{"use": "enc", "alg": "RSA-OAEP"}),
		"the same ID, another type": claims{
			"kty": "OKP", "crv": "X25519", "kid": "good", "x": encode(make([]byte, 32)),
		},
		"null": nil,
		"text": "key",
	} {
		t.Run(name, func(t *testing.T) {
			a := start(t, keySetYAML, serveKeys(t, bad, good.jwk("good", nil), bad).url)
			for _, id := range []any{"good", nil} {
				_, err := a.Authenticate(bearer(good.sign(t, id, authtest.Claims(nil))))
				require.NoError(t, err)
			}
		})
	}
}

func TestAKeyServesOnlyItsOwnPurpose(t *testing.T) {
	t.Parallel()
	key := currentKey()
	server := serveKeys(t, key.jwk("enc", claims{"use": "enc"}), key.jwk("pss", claims{"alg": "PS256"}))
	a := start(t, keySetYAML, server.url)
	for _, id := range []any{"enc", "pss", []string{"enc"}} {
		_, err := a.Authenticate(bearer(key.sign(t, id, authtest.Claims(nil))))
		require.ErrorContains(t, err, "no key with the token's ID", id)
	}
}

func TestKeysOutlastAnAnswerThatIsNoKeySet(t *testing.T) {
	t.Parallel()
	key := currentKey()
	broken := key.jwk("broken", claims{"n": "?"})
	server := serveKeys(t, broken, key.jwk("good", nil))
	var log bytes.Buffer
	a, err := auth.New(parse(t, keySetYAML, server.url), nil, slog.New(slog.NewTextHandler(&log, nil)))
	require.NoError(t, err)
	defer a.Close()
	tryAfterFetch := func() error {
		_, err := a.Authenticate(bearer(key.sign(t, "unknown", authtest.Claims(nil))))
		require.Error(t, err)
		_, err = a.Authenticate(bearer(key.sign(t, "good", authtest.Claims(nil))))
		return err
	}

	server.body.Store(`{"error": "try later"}`)
	require.NoError(t, tryAfterFetch())
	server.publish(t, broken)
	require.ErrorContains(t, tryAfterFetch(), "no key with the token's ID", "an unusable key delays no withdrawal")
	require.Contains(t, log.String(), "no key set")
	require.Equal(t, 1, strings.Count(log.String(), `ID \"broken\"`))
}
