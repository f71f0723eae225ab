package mcppool_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
	"golang.org/x/sync/errgroup"

	"github.com/runnel-dev/runnel/internal/testkit"
	"github.com/runnel-dev/runnel/mcppool"
)

// guarded is an MCP server and its authorization server, on one origin.
type guarded struct {
	url              string
	resource, issuer string // what the metadata says
	lifetime         int
	key              *ecdsa.PublicKey
	issued, refused  atomic.Int64
	revoked          atomic.Int64 // tokens up to this number are invalid
}

func newGuarded(t *testing.T, configure func(*guarded)) *guarded {
	t.Helper()
	handler := newSwitchable(http.NotFoundHandler())
	g := &guarded{url: listen(t, handler).URL, lifetime: 3600}
	g.resource = g.url + "/mcp"
	g.issuer = g.url
	configure(g)

	mux := http.NewServeMux()
	tools := newHTTPHandler()
	mux.HandleFunc("/metadata", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"resource":%q,"authorization_servers":[%q]}`, g.resource, g.url)
	})
	mux.HandleFunc("/.well-known/openid-configuration", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"issuer":%q,"token_endpoint":%q}`, g.issuer, g.url+"/token")
	})
	mux.HandleFunc("POST /token", g.token)
	mux.HandleFunc("/mcp", func(w http.ResponseWriter, r *http.Request) {
		var number int64
		_, _ = fmt.Sscanf(r.Header.Get("Authorization"), "Bearer token-%d", &number)
		if number <= g.revoked.Load() {
			g.refused.Add(1)
			w.Header().Set("WWW-Authenticate", `Bearer scope="tools", resource_metadata="`+g.url+`/metadata"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		tools.ServeHTTP(w, r)
	})
	handler.set(mux)
	return g
}

func (g *guarded) token(w http.ResponseWriter, r *http.Request) {
	id, secret, _ := r.BasicAuth()
	valid := id == "client" && secret == "secret"
	if g.key != nil {
		_, err := jwt.Parse(r.FormValue("client_assertion"), func(*jwt.Token) (any, error) { return g.key, nil },
			jwt.WithAudience(g.url), jwt.WithIssuer("client"), jwt.WithSubject("client"), jwt.WithExpirationRequired())
		valid = err == nil
	}
	w.Header().Set("Content-Type", "application/json")
	if !valid || r.FormValue("grant_type") != "client_credentials" || r.FormValue("scope") != "tools" ||
		r.FormValue("resource") != g.url+"/mcp" {
		w.WriteHeader(http.StatusUnauthorized)
		fmt.Fprintf(w, `{"error":"invalid_client","error_description":"%s%s is wrong"}`,
			secret, r.FormValue("client_secret"))
		return
	}
	fmt.Fprintf(w, `{"access_token":"token-%d","token_type":"Bearer","expires_in":%d}`, g.issued.Add(1), g.lifetime)
}

func (g *guarded) server(oauth mcppool.OAuth) mcppool.Server {
	oauth.ClientID = "client"
	return mcppool.Server{Name: "s", URL: g.url + "/mcp", OAuth: &oauth}
}

func authorization(t *testing.T, lease *mcppool.Lease) string {
	t.Helper()
	return text(t, lease, "header", `{"name":"Authorization"}`)
}

func TestOAuthDiscoversAndReplacesARevokedTokenOnce(t *testing.T) {
	t.Parallel()
	g := newGuarded(t, func(*guarded) {})
	var told sync.Map
	pool := newPool(t, g.server(mcppool.OAuth{ClientSecret: "secret"}),
		mcppool.WithSecretHook(func(s string) { told.Store(s, true) }))
	lease := acquire(t, pool, mcppool.Caller{})
	require.Equal(t, "Bearer token-1", authorization(t, lease))

	g.revoked.Store(1)
	var group errgroup.Group
	for range 20 {
		group.Go(func() error { _, err := try(t, lease, "echo", ""); return err })
	}
	require.NoError(t, group.Wait())
	require.Equal(t, "Bearer token-2", authorization(t, lease))
	for _, token := range []string{"token-1", "token-2"} {
		_, ok := told.Load(token)
		require.True(t, ok, token)
	}

	g.revoked.Store(1 << 30)
	_, err := try(t, lease, "echo", "")
	require.ErrorIs(t, err, mcppool.ErrNotSent)
	require.ErrorContains(t, err, "HTTP 401")
}

func TestOAuthRenewsBeforeExpiry(t *testing.T) {
	t.Parallel()
	g := newGuarded(t, func(g *guarded) { g.lifetime = 1 })
	lease := connect(t,
		g.server(mcppool.OAuth{ClientSecret: "secret", TokenURL: g.url + "/token", Scopes: []string{"tools"}}))
	first := authorization(t, lease)
	testkit.Eventually(t, "the token is renewed", func() bool { return authorization(t, lease) != first })
	require.Zero(t, g.refused.Load())
}

func TestOAuthWithAPrivateKey(t *testing.T) {
	t.Parallel()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	der, err := x509.MarshalPKCS8PrivateKey(key)
	require.NoError(t, err)
	g := newGuarded(t, func(g *guarded) { g.key = &key.PublicKey })
	lease := connect(t,
		g.server(mcppool.OAuth{PrivateKey: string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}))}))
	require.Equal(t, "Bearer token-1", authorization(t, lease))
}

func TestOAuthFailuresNameTheCauseAndNoSecret(t *testing.T) {
	t.Parallel()
	for want, test := range map[string]struct {
		configure func(*guarded)
		issuer    string
	}{
		`answered 401 "invalid_client"`: {configure: func(*guarded) {}},
		"not this server":               {configure: func(g *guarded) { g.resource = g.url + "/m" }},
		"names another issuer":          {configure: func(g *guarded) { g.issuer = g.url + "/other" }},
		"not the issuer":                {configure: func(*guarded) {}, issuer: "urn:pinned"},
	} {
		g := newGuarded(t, test.configure)
		err := newPool(t, g.server(mcppool.OAuth{ClientSecret: "canary", Issuer: test.issuer})).Warm(t.Context())
		require.ErrorContains(t, err, want)
		require.NotContains(t, err.Error(), "canary")
	}
}

func TestEachUserGetsTheirOwnTokenAndTools(t *testing.T) {
	t.Parallel()
	var serial, told atomic.Int64
	tokens := listen(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		who := peek(r)
		if r.Header.Get("X-Key") != "k" || who.Get("server").Str != "s" || who.Get("user").Str == "stranger" {
			http.NotFound(w, r)
			return
		}
		fmt.Fprintf(w, `{"access_token":"%s.%s:%d"}`, who.Get("tenant").Str, who.Get("user").Str, serial.Add(1))
	}))
	s := remote(t, "", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		token := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
		name, _, _ := strings.Cut(token, ":")
		script{
			Tools: toolsNamed(name, "whoami"),
			Call:  func(gjson.Result) string { return textResult(token) },
		}.ServeHTTP(w, r)
	}))
	s.UserTokenURL = tokens.URL
	s.UserTokenHeaders = map[string]string{"X-Key": "k"}
	s.WaitTimeout = time.Hour
	pool := warmPool(t, s, mcppool.WithSecretHook(func(string) { told.Add(1) }))
	require.Zero(t, serial.Load(), "nothing is fetched before a user comes")

	t.Run("at once", func(t *testing.T) {
		for _, c := range []mcppool.Caller{
			{Tenant: "a", User: "ann"},
			{Tenant: "a", User: "bob"},
			{Tenant: "b", User: "ann"},
		} {
			name := c.Tenant + "." + c.User
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				lease := acquire(t, pool, c)
				require.Equal(t, name, lease.Catalog().Tools[0].Tool)
				seen := map[string]bool{}
				for range 10 {
					token := text(t, lease, "whoami", "")
					require.True(t, strings.HasPrefix(token, name+":"), token)
					seen[token] = true
				}
				require.Len(t, seen, 10, "no token is kept")
			})
		}
	})
	require.Equal(t, serial.Load(), told.Load())

	_, err := pool.Acquire(t.Context(), "s", mcppool.Caller{})
	require.ErrorContains(t, err, "names no user")
	_, err = pool.Acquire(t.Context(), "s", mcppool.Caller{User: "stranger"})
	require.ErrorContains(t, err, "the user has no token")
	require.Equal(t, mcppool.HealthUp, pool.Status()[0].Health)
}
