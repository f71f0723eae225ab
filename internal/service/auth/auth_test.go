package auth_test

import (
	"crypto/ed25519"
	"encoding/base64"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/runnel-dev/runnel/internal/app"
	"github.com/runnel-dev/runnel/internal/service"
	"github.com/runnel-dev/runnel/internal/service/auth"
	"github.com/runnel-dev/runnel/internal/testkit/apptest"
	"github.com/runnel-dev/runnel/internal/testkit/authtest"
)

type claims = map[string]any

// parse returns the options for a configuration, so that the tests cover its defaults too.
func parse(t testing.TB, format string, args ...any) auth.Options {
	return app.AuthOptions(apptest.Config(t, fmt.Sprintf(format, args...)))
}

func start(t testing.TB, format string, args ...any) *auth.Authenticator {
	a, err := auth.New(parse(t, format, args...), nil, slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	t.Cleanup(a.Close)
	return a
}

func headers(values ...string) auth.Credentials { return auth.Credentials{Authorization: values} }

func bearer(credential string) auth.Credentials { return headers("Bearer " + credential) }

func kindOf(t *testing.T, err error) service.Kind {
	t.Helper()
	var failure *service.Error
	require.ErrorAs(t, err, &failure)
	return failure.Kind
}

// requirePrincipal compares all but the credential, which must be there.
func requirePrincipal(t *testing.T, want, got service.Principal) {
	t.Helper()
	require.NotNil(t, got.Credential)
	got.Credential = nil
	require.Equal(t, want, got)
}

func TestAPIKeys(t *testing.T) {
	t.Parallel()
	key, hash := auth.NewKey()
	other, _ := auth.NewKey()
	a := start(t, "auth: {api_keys: [{name: shop, hash: %q, tenant: acme, user: ann, scopes: [run]}]}", hash)

	principal, err := a.Authenticate(headers("bearer  " + key))
	require.NoError(t, err)
	want := service.Principal{Name: "shop", Tenant: "acme", User: "ann", Scopes: []string{"run"}}
	requirePrincipal(t, want, principal)

	for name, credentials := range map[string]auth.Credentials{
		"no header":                headers(),
		"another key":              bearer(other),
		"the hash":                 bearer(hash),
		"empty":                    bearer(""),
		"no scheme":                headers(key),
		"another scheme":           headers("Basic " + key),
		"two headers":              headers("Bearer "+key, "Bearer "+other),
		"a token without auth.jwt": bearer("a.b.c"),
	} {
		_, err := a.Authenticate(credentials)
		require.Equal(t, service.Unauthenticated, kindOf(t, err), name)
		require.NotContains(t, err.Error(), auth.KeyPrefix, name)
	}

	require.NoError(t, a.Reload(parse(t, "auth: {api_keys: []}")))
	_, err = a.Authenticate(bearer(key))
	require.ErrorContains(t, err, "revoked")
}

func TestTokenClaims(t *testing.T) {
	t.Parallel()
	issuer := authtest.NewIssuer(t)
	plain := start(t, "auth: {jwt: {%s}}", issuer.Settings())
	strict := start(t, "tenants: {acme: {}}\nauth: {jwt: {%s, tenant_claim: org, scope_claim: scp, user_claim: sub}}",
		issuer.Settings())

	principal, err := plain.Authenticate(bearer(issuer.Token(t, claims{
		"scope": "openid runnel:run runnel:read runnel:administrator",
		"aud":   []string{"other", "runnel"},
	})))
	require.NoError(t, err)
	want := service.Principal{Name: "jwt", Tenant: "default", Scopes: []string{"run", "read"}}
	requirePrincipal(t, want, principal)
	principal, err = strict.Authenticate(bearer(issuer.Token(t, claims{
		"org": "acme", "sub": "ann", "scope": "runnel:admin", "scp": []any{"runnel:approve", 7, claims{}},
	})))
	require.NoError(t, err)
	want = service.Principal{Name: "jwt:ann", Tenant: "acme", User: "ann", Scopes: []string{"approve"}}
	requirePrincipal(t, want, principal)

	for _, refused := range []struct {
		by      *auth.Authenticator
		changes claims
		want    string
	}{
		{plain, claims{"exp": time.Now().Add(-time.Minute).Unix()}, "expired"},
		{plain, claims{"nbf": time.Now().Add(time.Hour).Unix()}, "not valid yet"},
		{plain, claims{"exp": nil}, "exp claim is required"},
		{plain, claims{"iss": nil}, "iss claim is required"},
		{plain, claims{"aud": nil}, "aud claim is required"},
		{plain, claims{"iss": "elsewhere"}, "invalid issuer"},
		{plain, claims{"aud": "another-service"}, "invalid audience"},
		{plain, claims{"tenant": ""}, "must name a tenant"},
		{plain, claims{"padding": strings.Repeat("x", 16<<10)}, "larger than 16 KiB"},
		{strict, claims{"sub": "ann", "scp": "admin"}, `"org" claim must name a tenant`},
		{strict, claims{"org": "acme"}, `"sub" claim must name a user`},
	} {
		_, err := refused.by.Authenticate(bearer(issuer.Token(t, refused.changes)))
		require.ErrorContains(t, err, refused.want)
	}
}

func TestOnlyTheIssuersSignatureCounts(t *testing.T) {
	t.Parallel()
	issuer := authtest.NewIssuer(t)
	a := start(t, "auth: {jwt: {%s}}", issuer.Settings())
	public, err := base64.RawURLEncoding.DecodeString(issuer.KeyID())
	require.NoError(t, err)
	for method, key := range map[jwt.SigningMethod]any{
		jwt.SigningMethodNone:  jwt.UnsafeAllowNoneSignatureType,
		jwt.SigningMethodHS256: public,
		jwt.SigningMethodEdDSA: ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)),
	} {
		token := jwt.NewWithClaims(method, authtest.Claims(nil))
		token.Header["kid"] = issuer.KeyID()
		signed, err := token.SignedString(key)
		require.NoError(t, err)
		_, err = a.Authenticate(bearer(signed))
		require.ErrorIs(t, err, jwt.ErrTokenSignatureInvalid, method.Alg())
	}
}

func TestKeyRotation(t *testing.T) {
	t.Parallel()
	issuer := authtest.NewIssuer(t)
	a := start(t, "auth: {jwt: {%s}}", issuer.Settings())
	old := issuer.Token(t, nil)
	issuer.Rotate()

	var callers errgroup.Group
	for i := range 20 {
		token := issuer.Token(t, claims{"jti": i})
		callers.Go(func() error {
			_, err := a.Authenticate(bearer(token))
			return err
		})
	}
	require.NoError(t, callers.Wait())
	require.EqualValues(t, 2, issuer.Fetches.Load())
	_, err := a.Authenticate(bearer(old))
	require.ErrorContains(t, err, "no key with the token's ID")
}

func TestTheCacheOutlivesNeitherATokenNorAReload(t *testing.T) {
	t.Parallel()
	issuer := authtest.NewIssuer(t)
	a := start(t, "auth: {jwt: {%s}}", issuer.Settings())
	lasting := bearer(issuer.Token(t, nil))
	first, err := a.Authenticate(lasting)
	require.NoError(t, err)
	second, _ := a.Authenticate(lasting)
	require.Same(t, &first.Scopes[0], &second.Scopes[0], "the second comes from the cache")

	// 30 seconds of clock skew are allowed, so this has at most two left.
	ending := bearer(issuer.Token(t, claims{"exp": time.Now().Add(-28 * time.Second).Unix()}))
	require.Eventually(t, func() bool {
		_, err := a.Authenticate(ending)
		return err != nil
	}, 45*time.Second, 20*time.Millisecond)

	require.NoError(t, a.Reload(parse(t, "tenants: {acme: {}}\nauth: {jwt: {%s}}", issuer.Settings())))
	_, err = a.Authenticate(lasting)
	require.ErrorContains(t, err, "must name a tenant")
}

func TestAnOutageOfTheIssuer(t *testing.T) {
	t.Parallel()
	issuer := authtest.NewIssuer(t)
	issuer.Down.Store(true)
	yaml := fmt.Sprintf("auth: {jwt: {%s}, api_keys: [{name: k, hash: %q, scopes: [run]}]}",
		issuer.Settings(), auth.Hash("key"))
	a := start(t, "%s", yaml)
	token := bearer(issuer.Token(t, nil))

	_, err := a.Authenticate(bearer("key"))
	require.NoError(t, err)
	_, err = a.Authenticate(token)
	require.Equal(t, service.Unavailable, kindOf(t, err))

	issuer.Down.Store(false)
	_, err = a.Authenticate(token)
	require.NoError(t, err)

	issuer.Down.Store(true)
	require.NoError(t, a.Reload(parse(t, "%s", yaml)))
	_, err = a.Authenticate(token)
	require.NoError(t, err, "the keys are kept across a reload")
}

func BenchmarkAuthenticate(b *testing.B) {
	issuer := authtest.NewIssuer(b)
	key, hash := auth.NewKey()
	a := start(b, "auth: {jwt: {%s}, api_keys: [{name: k, hash: %q, scopes: [run]}]}", issuer.Settings(), hash)
	kinds := map[string]auth.Credentials{"key": bearer(key), "token": bearer(issuer.Token(b, nil))}
	for name, credentials := range kinds {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if _, err := a.Authenticate(credentials); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
