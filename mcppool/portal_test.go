package mcppool_test

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/oauth2"

	"github.com/runnel-dev/runnel/mcppool"
)

// redirectURL is never visited: browse stops at the redirect.
const redirectURL = "http://127.0.0.1/callback"

// browse is a person who agrees at once.
func browse(ctx context.Context, authorizationURL string) (string, error) {
	return browseWith(ctx, &http.Transport{DisableKeepAlives: true}, authorizationURL)
}

func browseWith(ctx context.Context, transport http.RoundTripper, authorizationURL string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, authorizationURL, http.NoBody)
	if err != nil {
		return "", err
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return "", err
	}
	return response.Header.Get("Location"), response.Body.Close()
}

// portal is an MCP server, whose echo tool needs the scope "write", and the
// authorization server at which people sign in to it.
type portal struct {
	url string

	mu            sync.Mutex
	pkce          string
	page          string              // the authorization endpoint
	clients       map[string][]string // the scopes that each has registered for, and may be granted
	lapsed        string              // the token endpoint's error for a client that is not registered
	refreshClient string              // the client to which the refresh token belongs
	hidden        bool                // its metadata is unavailable
	refusing      bool                // the MCP server takes no token
	outage        bool                // the token endpoint is down
	request       url.Values          // the query of the latest request for authorization
	signIns       []string            // the scopes of each request for authorization
	issued        int
	access        string
	refresh       string
}

func newPortal(t *testing.T) *portal {
	t.Helper()
	mux := http.NewServeMux()
	return newPortalAt(listen(t, mux).URL, mux)
}

// newPortalAt adds a portal's handlers to the mux that is served at address.
func newPortalAt(address string, mux *http.ServeMux) *portal {
	tools := newHTTPHandler()
	p := &portal{
		url:     address,
		page:    address + "/authorize",
		pkce:    "S256",
		lapsed:  "invalid_client",
		clients: map[string][]string{},
	}
	handle := func(pattern string, handler http.HandlerFunc) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			p.with(func() { handler(w, r) })
		})
	}
	handle("/.well-known/oauth-protected-resource/mcp", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"resource":"%s/mcp","authorization_servers":[%[1]q],"scopes_supported":["read"]}`, p.url)
	})
	handle("/.well-known/oauth-authorization-server", func(w http.ResponseWriter, _ *http.Request) {
		if p.hidden {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		page, _ := json.Marshal(p.page)
		fmt.Fprintf(w,
			`{"issuer":%q,"authorization_endpoint":%[3]s,"token_endpoint":"%[1]s/token",
			"registration_endpoint":"%[1]s/register",
			"code_challenge_methods_supported":[%[2]q],"authorization_response_iss_parameter_supported":true}`,
			p.url, p.pkce, page)
	})
	handle("POST /register", func(w http.ResponseWriter, r *http.Request) {
		id := rand.Text()
		p.clients[id] = strings.Fields(peek(r).Get("scope").Str)
		w.WriteHeader(http.StatusCreated)
		fmt.Fprintf(w, `{"client_id":%q,"client_secret":"secret"}`, id)
	})
	handle("/authorize", func(w http.ResponseWriter, r *http.Request) {
		registered, known := p.clients[r.FormValue("client_id")]
		if !known {
			w.WriteHeader(http.StatusBadRequest) // An unknown client gets no redirect.
			return
		}
		p.request = r.URL.Query()
		p.signIns = append(p.signIns, p.request.Get("scope"))
		answer := url.Values{"code": {"canary"}, "state": p.request["state"], "iss": {p.url}}
		for scope := range strings.FieldsSeq(p.request.Get("scope")) {
			if !slices.Contains(registered, scope) {
				answer.Set("error", "invalid_scope")
			}
		}
		http.Redirect(w, r, p.request.Get("redirect_uri")+"?"+answer.Encode(), http.StatusFound)
	})
	handle("POST /token", p.token)
	mux.HandleFunc("/mcp", func(w http.ResponseWriter, r *http.Request) {
		var valid, writer bool
		p.with(func() {
			valid = !p.refusing && p.access != "" && r.Header.Get("Authorization") == "Bearer "+p.access
			writer = strings.Contains(p.request.Get("scope"), "write")
		})
		switch {
		case !valid:
			w.WriteHeader(http.StatusUnauthorized)
		case !writer && peek(r).Get("params.name").Str == "echo":
			w.Header().Set("WWW-Authenticate",
				`Bearer error="insufficient_scope", scope="write", error_description="\"read\" is not scope=all"`)
			w.WriteHeader(http.StatusForbidden)
		default:
			tools.ServeHTTP(w, r)
		}
	})
	return p
}

func (p *portal) token(w http.ResponseWriter, r *http.Request) {
	id, secret, _ := r.BasicAuth()
	_, known := p.clients[id]
	valid := r.FormValue("grant_type") == "refresh_token" && r.FormValue("refresh_token") == p.refresh &&
		id == p.refreshClient
	if r.FormValue("grant_type") == "authorization_code" {
		valid = r.FormValue("code") == "canary" && r.FormValue("redirect_uri") == redirectURL &&
			oauth2.S256ChallengeFromVerifier(r.FormValue("code_verifier")) == p.request.Get("code_challenge")
	}
	switch resource := p.url + "/mcp"; {
	case p.outage:
		w.WriteHeader(http.StatusServiceUnavailable)
	case !known:
		w.WriteHeader(http.StatusUnauthorized)
		fmt.Fprintf(w, `{"error":%q}`, p.lapsed)
	case !valid || secret != "secret" || r.FormValue("resource") != resource || p.request.Get("resource") != resource:
		w.WriteHeader(http.StatusBadRequest)
		fmt.Fprint(w, `{"error":"invalid_grant"}`)
	default:
		p.issued++
		p.refreshClient = id
		p.access = fmt.Sprint("access-", p.issued)
		p.refresh = fmt.Sprint("refresh-", p.issued)
		fmt.Fprintf(w, `{"access_token":%q,"refresh_token":%q,"token_type":"Bearer","expires_in":3600}`,
			p.access, p.refresh)
	}
}

func (p *portal) with(do func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	do()
}

func (p *portal) revokeTokens() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.access = ""
	p.refresh = ""
}

func (p *portal) scopesRequested() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.signIns)
}

func (p *portal) server(authorize func(context.Context, string) (string, error)) mcppool.Server {
	return mcppool.Server{
		Name: "s", URL: p.url + "/mcp", WaitTimeout: time.Hour,
		OAuth: &mcppool.OAuth{SignIn: &mcppool.SignIn{RedirectURL: redirectURL, Authorize: authorize}},
	}
}
