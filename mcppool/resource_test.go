package mcppool_test

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/mcppool"
)

// newEntra returns the address of an MCP server whose authorization server behaves as Microsoft Entra's does.
func newEntra(t *testing.T) string {
	t.Helper()
	const mismatch = "AADSTS9010010: The resource parameter provided in the request doesn't match with the requested " +
		"scopes. Trace ID: 1"
	mux := http.NewServeMux()
	tools := newHTTPHandler()
	base := listen(t, mux).URL
	mux.HandleFunc("/.well-known/oauth-protected-resource/mcp", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w,
			`{"resource":"%s/mcp","authorization_servers":["%[1]s/organizations/v2.0"],`+
				`"scopes_supported":["api://a/.default"]}`, base)
	})
	mux.HandleFunc("/organizations/v2.0/.well-known/openid-configuration",
		func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprintf(w, `{"issuer":"%s/{tenantid}/v2.0","token_endpoint":"%[1]s/organizations/oauth2/v2.0/token",
			"authorization_endpoint":"%[1]s/organizations/oauth2/v2.0/authorize"}`, base)
		})
	mismatched := func(r *http.Request) bool {
		return r.FormValue("resource") != "" && r.FormValue("resource") != "api://a"
	}
	mux.HandleFunc("/organizations/oauth2/v2.0/authorize", func(w http.ResponseWriter, r *http.Request) {
		answer := url.Values{"state": {r.FormValue("state")}, "code": {"canary"}}
		if mismatched(r) {
			answer = url.Values{"state": answer["state"], "error": {"invalid_target"}, "error_description": {mismatch}}
		}
		http.Redirect(w, r, r.FormValue("redirect_uri")+"?"+answer.Encode(), http.StatusFound)
	})
	mux.HandleFunc("/organizations/oauth2/v2.0/token", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		if mismatched(r) {
			w.WriteHeader(http.StatusBadRequest)
			fmt.Fprintf(w, `{"error":"invalid_target","error_description":%q}`, mismatch)
			return
		}
		fmt.Fprintf(w, `{"access_token":"for-%s","token_type":"Bearer"}`, r.FormValue("resource"))
	})
	mux.HandleFunc("/mcp", func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") == "" {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		tools.ServeHTTP(w, r)
	})
	return base + "/mcp"
}

func TestTokensFromEntra(t *testing.T) {
	t.Parallel()
	address := newEntra(t)
	for _, signIn := range []*mcppool.SignIn{nil, {RedirectURL: redirectURL, Authorize: browse}} {
		with := func(oauth mcppool.OAuth) mcppool.Server {
			oauth.ClientID = "client"
			oauth.ClientSecret = "secret"
			oauth.SignIn = signIn
			return mcppool.Server{Name: "s", URL: address, OAuth: &oauth}
		}
		require.Equal(t, "Bearer for-",
			authorization(t, connect(t, with(mcppool.OAuth{Scopes: []string{"api://a/.default"}}))))
		require.Equal(t, "Bearer for-", authorization(t, connect(t, with(mcppool.OAuth{Resource: mcppool.NoResource}))))
		require.Equal(t, "Bearer for-api://a", authorization(t, connect(t, with(mcppool.OAuth{Resource: "api://a"}))))

		// With scopes of the server's choosing, the parameter is all that ties the token to that server.
		err := newPool(t, with(mcppool.OAuth{})).Warm(t.Context())
		require.ErrorContains(t, err, `"invalid_target": "AADSTS9010010: The resource parameter`)
		require.NotContains(t, err.Error(), "Trace ID")
	}
}

func TestTheAudienceIsSent(t *testing.T) {
	t.Parallel()
	tokens := listen(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"access_token":"for-%s","token_type":"Bearer"}`, r.FormValue("audience"))
	}))
	s := remote(t, "", newHTTPHandler())
	s.OAuth = &mcppool.OAuth{ClientID: "client", ClientSecret: "secret", TokenURL: tokens.URL, Audience: "orders"}
	require.Equal(t, "Bearer for-orders", authorization(t, connect(t, s)))

	s = newPortal(t).server(func(ctx context.Context, address string) (string, error) {
		if !strings.Contains(address, "audience=orders") {
			return "", fmt.Errorf("no audience in %s", address)
		}
		return browse(ctx, address)
	})
	s.OAuth.Audience = "orders"
	require.NoError(t, newPool(t, s).Warm(t.Context()))
}
