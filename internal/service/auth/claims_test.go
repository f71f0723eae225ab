package auth_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/service"
	"github.com/runnel-dev/runnel/internal/testkit/authtest"
)

func TestWhichWordsAreScopes(t *testing.T) {
	t.Parallel()
	issuer := authtest.NewIssuer(t)
	for name, c := range map[string]struct {
		settings string
		claims   claims
		want     []string
	}{
		"each prefix": {
			"", claims{"scope": "runnel:run runnel/read runnel.approve"}, []string{"run", "read", "approve"},
		},
		"others' admins": {
			"", claims{"scope": "runnel:read admin shop:admin myrunnel:admin runnel:admin:x runneladmin Runnel:Admin"},
			[]string{"read"},
		},
		"a group's name is one word": {
			"", claims{"scope": []string{"runnel:read", "not runnel:admin"}}, []string{"read"},
		},
		"a claim that is not named": {"", claims{"roles": []string{"runnel:admin"}}, []string{"read"}},
		"bare words by choice": {
			"bare_scopes: true", claims{"scope": "run runnel:read"}, []string{"run", "read"},
		},
		"another prefix": {
			`scope_prefix: "https://api.example.com/"`, claims{"scope": "https://api.example.com/run runnel:admin"},
			[]string{"run"},
		},
		"several claims": {
			"scope_claim: [scp, absent, roles]",
			claims{"scp": "runnel.run", "roles": []string{"runnel:run", "runnel:approve"}},
			[]string{"run", "approve"},
		},
		"a name with dots": {
			`scope_claim: "https://example.com/roles"`, claims{"https://example.com/roles": "runnel:run"},
			[]string{"run"},
		},
		"a path through names with dots": {
			`scope_claim: "https://example.com/app.api.v1.roles"`,
			claims{"https://example.com/app": claims{"api": claims{}, "api.v1": claims{"roles": "runnel:run"}}},
			[]string{"run"},
		},
		"a name before a path": {
			"scope_claim: a.b", claims{"a.b": "runnel:run", "a": claims{"b": "runnel:admin"}}, []string{"run"},
		},
	} {
		a := start(t, "auth: {jwt: {%s, %s}}", issuer.Settings(), c.settings)
		principal, err := a.Authenticate(bearer(issuer.Token(t, c.claims)))
		require.NoError(t, err, name)
		require.Equal(t, c.want, principal.Scopes, name)
	}
}

func TestATokenWithoutScopesIsToldWhatToChange(t *testing.T) {
	t.Parallel()
	issuer := authtest.NewIssuer(t)
	a := start(t, "auth: {jwt: {%s}}", issuer.Settings())
	for scope, want := range map[string]string{
		"openid admin": `issue "runnel:admin", or set auth.jwt.bare_scopes: true`,
		"openid":       `such as "runnel:run", in the claims ["scope"] that auth.jwt.scope_claim names`,
	} {
		_, err := a.Authenticate(bearer(issuer.Token(t, claims{"scope": scope})))
		require.Equal(t, service.PermissionDenied, kindOf(t, err))
		require.ErrorContains(t, err, want)
	}
}

func TestATokenNamesOneTenant(t *testing.T) {
	t.Parallel()
	issuer := authtest.NewIssuer(t)
	a := start(t, "auth: {jwt: {%s, tenant_claim: app.org, user_claim: app.user}}", issuer.Settings())
	token := func(org any) string { return issuer.Token(t, claims{"app": claims{"org": org, "user": "ann"}}) }
	detailed := claims{"acme": claims{"id": "42"}}

	for _, org := range []any{"acme", []any{"acme"}, detailed, []any{detailed}, []any{"acme", detailed}} {
		principal, err := a.Authenticate(bearer(token(org)))
		require.NoError(t, err, org)
		require.Equal(t, []string{"acme", "ann"}, []string{principal.Tenant, principal.User})
	}
	for _, org := range []any{nil, 7, []any{}, claims{}, []any{"acme", 7}, claims{"id": "acme"}} {
		_, err := a.Authenticate(bearer(token(org)))
		require.ErrorContains(t, err, "must name a tenant", org)
	}
	for _, org := range []any{[]any{"acme", "globex"}, claims{"acme": claims{}, "globex": claims{}}} {
		_, err := a.Authenticate(bearer(token(org)))
		require.ErrorContains(t, err, "names 2 tenants", org)
	}
}

func TestAListedClientStandsInOnlyForAMissingAudience(t *testing.T) {
	t.Parallel()
	issuer := authtest.NewIssuer(t)
	both := start(t, "auth: {jwt: {%s, client_ids: [shop]}}", issuer.Settings())
	alone := start(t, "auth: {jwt: {jwks_url: %q, issuer: test-issuer, client_ids: [shop]}}", issuer.URL)
	for _, c := range []struct {
		client, audience any
		both, alone      bool
	}{
		{"shop", nil, true, true},
		{"shop", "runnel", true, false},
		{"shop", "billing", false, false},
		{"shop", "", false, false},
		{"shop", []string{}, false, false},
		{"shop", 7, false, false},
		{"other", nil, false, false},
		{"other", "runnel", false, false},
		{nil, nil, false, false},
	} {
		token := bearer(issuer.Token(t, claims{"client_id": c.client, "aud": c.audience}))
		_, err := both.Authenticate(token)
		require.Equal(t, c.both, err == nil, "%v: %v", c, err)
		_, err = alone.Authenticate(token)
		require.Equal(t, c.alone, err == nil, "%v: %v", c, err)
	}
}
