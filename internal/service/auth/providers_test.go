package auth_test

import (
	"crypto/sha1"
	"crypto/sha256"
	"fmt"
	"maps"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/service/auth"
)

// provider tries the manual's recipe for an identity provider.
type provider struct {
	t      *testing.T
	auth   *auth.Authenticator
	keyID  string
	common claims
}

// followRecipe loads the recipe under a heading, with the keys served on loopback. Tokens are signed
// by currentKey under the ID of the last of the keys, and all have the common claims.
func followRecipe(t *testing.T, heading string, common claims, keys ...any) *provider {
	manual, err := os.ReadFile("../../../docs/security.md")
	require.NoError(t, err)
	recipe := regexp.MustCompile("(?s)#### " + heading + "\n.*?```yaml\n(.*?)```").FindSubmatch(manual)
	require.NotNil(t, recipe)
	yaml := regexp.MustCompile(`jwks_url: \S+`).ReplaceAll(recipe[1], []byte("jwks_url: "+serveKeys(t, keys...).url))
	return &provider{
		t: t, auth: start(t, "%s", yaml), keyID: keys[len(keys)-1].(claims)["kid"].(string), common: common,
	}
}

// judge returns the tenant and scopes that a token gets, or why it is refused.
func (p *provider) judge(own claims) string {
	payload := jwt.MapClaims{"iat": time.Now().Unix(), "exp": time.Now().Add(time.Hour).Unix()}
	maps.Copy(payload, p.common)
	maps.Copy(payload, own)
	principal, err := p.auth.Authenticate(bearer(currentKey().sign(p.t, p.keyID, payload)))
	if err != nil {
		return err.Error()
	}
	return principal.Tenant + ": " + strings.Join(principal.Scopes, " ")
}

func (k rsaKey) thumbprint() string {
	sum := sha1.Sum(k.certificate)
	return encode(sum[:])
}

func TestAuth0(t *testing.T) {
	t.Parallel()
	const org = "org_W30tDPKhLqYuFt2c"
	old, key := otherKey(), currentKey()
	// An old key's thumbprint is hexadecimal text, encoded again.
	oldPrint := encode(fmt.Appendf(nil, "%X", sha1.Sum(old.certificate)))
	p := followRecipe(t, "Auth0", claims{"iss": "https://example.us.auth0.com/", "azp": "shop"},
		old.jwk(oldPrint, claims{"use": "sig", "alg": "RS256", "x5c": old.chain(), "x5t": oldPrint}),
		key.jwk("current", claims{"use": "sig", "alg": "RS256", "x5c": key.chain(), "x5t": key.thumbprint()}))

	user := claims{
		"sub": "auth0|123456", "aud": []string{"https://runnel.example.com", "https://example.us.auth0.com/userinfo"},
		"scope": "openid profile runnel:run", "permissions": []string{"runnel:run", "runnel:approve", "admin"},
		"org_id": org,
	}
	require.Equal(t, org+": run approve", p.judge(user))
	require.Equal(t, org+": read", p.judge(claims{
		"sub": "shop@clients", "aud": "https://runnel.example.com", "gty": "client-credentials",
		"scope": "runnel:read", "org_id": org,
	}))
	delete(user, "org_id")
	require.Contains(t, p.judge(user), "must name a tenant")
}

func TestEntra(t *testing.T) {
	t.Parallel()
	const issuer = "https://login.microsoftonline.com/DIRECTORY_ID/v2.0"
	key := currentKey()
	common := claims{
		"iss": issuer, "aud": "APPLICATION_ID", "tid": "DIRECTORY_ID", "ver": "2.0", "oid": "o", "sub": "s",
	}
	p := followRecipe(t, "Microsoft Entra ID", common,
		key.jwk(key.thumbprint(), claims{"use": "sig", "x5t": key.thumbprint(), "x5c": key.chain(), "issuer": issuer}))

	require.Equal(t, "default: run read", p.judge(claims{"scp": "runnel.run runnel.read"}))
	require.Equal(t, "default: run approve", p.judge(claims{"scp": "runnel.run", "roles": []string{"runnel:approve"}}))
	require.Equal(t, "default: run", p.judge(claims{"roles": []string{"runnel:run", "admin"}}))
	// Any application of the directory can get a token without roles.
	require.Contains(t, p.judge(nil), "none of Runnel's scopes")
	// Other directories' tokens are signed with the same keys.
	require.Contains(t, p.judge(claims{
		"iss": "https://login.microsoftonline.com/ANOTHER/v2.0", "roles": []string{"runnel:admin"},
	}), "invalid issuer")
}

func TestKeycloak(t *testing.T) {
	t.Parallel()
	published := func(key rsaKey, use, algorithm string) claims {
		sum := sha256.Sum256(key.certificate)
		return key.jwk(use, claims{
			"use": use, "alg": algorithm, "x5c": key.chain(), "x5t": key.thumbprint(), "x5t#S256": encode(sum[:]),
		})
	}
	p := followRecipe(t, "Keycloak", claims{
		"iss": "https://id.example.com/realms/example", "aud": []string{"runnel", "account"}, "typ": "Bearer",
		"azp": "shop", "sub": "s", "scope": "organization profile email",
		"realm_access": claims{"roles": []string{"offline_access", "admin", "runnel:read"}},
		"resource_access": claims{
			"runnel":  claims{"roles": []string{"runnel:run"}},
			"account": claims{"roles": []string{"manage-account", "runnel:admin"}},
		},
	}, published(otherKey(), "enc", "RSA-OAEP"), published(currentKey(), "sig", "RS256"))

	require.Equal(t, "acme: run read", p.judge(claims{"organization": []string{"acme"}}))
	require.Equal(t, "acme: run read", p.judge(claims{"organization": claims{"acme": claims{"id": "42c3e46f"}}}))
	require.Contains(t, p.judge(claims{"organization": []string{"acme", "globex"}}), "names 2 tenants")
	require.Contains(t, p.judge(nil), "must name a tenant")
}

func TestOkta(t *testing.T) {
	t.Parallel()
	p := followRecipe(t, "Okta",
		claims{
			"ver": 1,
			"jti": "AT.0",
			"iss": "https://example.okta.com/oauth2/default",
			"aud": "api://default",
			"cid": "0oa",
		},
		currentKey().jwk("current", claims{"use": "sig", "alg": "RS256"}))

	require.Equal(t, "default: run", p.judge(claims{
		"sub": "ann@example.com", "uid": "00u", "scp": []string{"openid", "runnel:run", "admin"},
	}))
	require.Equal(t, "default: admin", p.judge(claims{"sub": "0oa", "scp": []string{"runnel:admin"}}))
}

func TestCognito(t *testing.T) {
	t.Parallel()
	const client = "1example23456789"
	p := followRecipe(t, "Amazon Cognito",
		claims{
			"iss":       "https://cognito-idp.us-east-1.amazonaws.com/us-east-1_EXAMPLE",
			"sub":       "s",
			"token_use": "access",
		},
		otherKey().jwk("id/example=", claims{"use": "sig", "alg": "RS256"}),
		currentKey().jwk("access/example=", claims{"use": "sig", "alg": "RS256"}))

	require.Equal(t, "default: run read", p.judge(claims{"client_id": client, "scope": "runnel/run runnel/read"}))
	require.Equal(t, "default: approve", p.judge(claims{
		"client_id": client, "username": "ann", "scope": "aws.cognito.signin.user.admin",
		"cognito:groups": []string{"admin", "runnel:approve"},
	}))
	require.Contains(t, p.judge(claims{"client_id": "another", "scope": "runnel/run"}), "client_ids does not list")
	require.Contains(t, p.judge(claims{
		"token_use": "id", "aud": client, "cognito:groups": []string{"runnel:admin"},
	}), "client_ids does not list")
}
