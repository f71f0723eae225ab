// Package signintest runs an MCP server that needs a sign-in, with its authorization server, on loopback.
//
// It is as strict as the strictest real ones: a refresh token works once, and a second use ends the
// sign-in and fails the test. Its tool whoami answers with the person's name and their access token.
package signintest

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/mark3labs/mcp-go/mcp"
	"github.com/mark3labs/mcp-go/server"
	"github.com/stretchr/testify/require"
	"golang.org/x/oauth2"
)

const (
	scope        = "notes"
	metadataPath = "/.well-known/oauth-protected-resource"
)

// Behaviour is what a test can change, through [Server.Set].
type Behaviour struct {
	Lifetime     int  // of access tokens, in seconds; an hour if 0
	NoRefresh    bool // no refresh tokens are given
	TokenStatus  int  // if set, the token endpoint answers only with this
	AcceptsNone  bool // the MCP server turns every token away
	WantsMore    bool // the MCP server asks for the scope "more"
	AllowsGuests bool // the MCP server also serves requests without a token
	// OnRefresh is called after a refresh token has been used up, and before the reply.
	OnRefresh func()
}

// Slow takes long enough over a refresh for every other process to want one too.
var Slow = Behaviour{OnRefresh: func() { time.Sleep(200 * time.Millisecond) }}

// Server is both servers. URL is the MCP server's.
type Server struct {
	URL string

	t      testing.TB
	origin string

	mu        sync.Mutex
	behaviour Behaviour
	clients   map[string]client     // by ID
	codes     map[string]url.Values // the requests that they answer
	grants    []*grant
	secrets   []string
	refreshes int
}

type client struct{ secret, redirectURL string }

// grant is one sign-in.
type grant struct {
	person, clientID string
	access, refresh  string
	spent            []string
}

// Start serves until the test ends.
func Start(t testing.TB) *Server {
	mux := http.NewServeMux()
	listener := httptest.NewServer(mux)
	t.Cleanup(func() {
		listener.CloseClientConnections()
		listener.Close()
	})
	s := &Server{
		URL:     listener.URL + "/mcp",
		t:       t,
		origin:  listener.URL,
		clients: map[string]client{},
		codes:   map[string]url.Values{},
	}
	mux.HandleFunc(metadataPath, func(w http.ResponseWriter, _ *http.Request) {
		reply(w, http.StatusOK, map[string]any{
			"resource": s.URL, "authorization_servers": []string{s.origin}, "scopes_supported": []string{scope},
		})
	})
	mux.HandleFunc("/.well-known/oauth-authorization-server", func(w http.ResponseWriter, _ *http.Request) {
		reply(w, http.StatusOK, map[string]any{
			"issuer": s.origin, "code_challenge_methods_supported": []string{"S256"},
			"authorization_endpoint": s.origin + "/authorize", "token_endpoint": s.origin + "/token",
			"registration_endpoint": s.origin + "/register", "revocation_endpoint": s.origin + "/revoke",
		})
	})
	mux.HandleFunc("POST /register", s.register)
	mux.HandleFunc("GET /authorize", s.authorize)
	mux.HandleFunc("POST /token", s.token)
	mux.HandleFunc("POST /revoke", s.revoke)
	mux.Handle("/mcp", s.tools())
	return s
}

func reply(w http.ResponseWriter, status int, body map[string]any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // the client has left
}

func (s *Server) locked(do func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	do()
}

// Set replaces the behaviour.
func (s *Server) Set(b Behaviour) { s.locked(func() { s.behaviour = b }) }

// AddClient registers a client beforehand.
func (s *Server) AddClient(id, secret, redirectURL string) {
	s.locked(func() { s.clients[id] = client{secret, redirectURL} })
}

// ExpireTokens makes every access token invalid.
func (s *Server) ExpireTokens() {
	s.locked(func() {
		for _, g := range s.grants {
			g.access = ""
		}
	})
}

// EndSignIns makes every token invalid.
func (s *Server) EndSignIns() { s.locked(func() { s.grants = nil }) }

// SignIns counts those that have not been ended or revoked.
func (s *Server) SignIns() (n int) {
	s.locked(func() { n = len(s.grants) })
	return n
}

// Refreshes counts the refresh tokens that have been used.
func (s *Server) Refreshes() (n int) {
	s.locked(func() { n = s.refreshes })
	return n
}

// Secrets returns every token, and every ID and secret of a registered client, given out so far.
func (s *Server) Secrets() (secrets []string) {
	s.locked(func() { secrets = slices.Clone(s.secrets) })
	return secrets
}

// Agree is a person at a browser. It returns the address that they are sent to, and does not go there.
func Agree(t testing.TB, authorizationURL, person string) string {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, authorizationURL+"&person="+person,
		http.NoBody)
	require.NoError(t, err)
	response, err := new(http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	require.NoError(t, err)
	require.NoError(t, response.Body.Close())
	require.Equal(t, http.StatusFound, response.StatusCode)
	return response.Header.Get("Location")
}

func (s *Server) newSecretLocked() string {
	secret := rand.Text()
	s.secrets = append(s.secrets, secret)
	return secret
}

func (s *Server) register(w http.ResponseWriter, r *http.Request) {
	var asked struct {
		RedirectURLs [1]string `json:"redirect_uris"`
		Scope        string    `json:"scope"`
	}
	_ = json.NewDecoder(r.Body).Decode(&asked) // a client without a redirect URL is refused later
	if asked.Scope != scope {
		reply(w, http.StatusBadRequest, map[string]any{
			"error":             "invalid_client_metadata",
			"error_description": "the scope must be " + scope,
		})
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	id, secret := s.newSecretLocked(), s.newSecretLocked()
	s.clients[id] = client{secret, asked.RedirectURLs[0]}
	reply(w, http.StatusCreated, map[string]any{"client_id": id, "client_secret": secret})
}

func (s *Server) authorize(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	request := r.URL.Query()
	redirectURL := s.clients[request.Get("client_id")].redirectURL
	if redirectURL == "" || redirectURL != request.Get("redirect_uri") || request.Get("resource") != s.URL {
		http.Error(w, "unknown client, redirect URL or resource", http.StatusBadRequest)
		return
	}
	code := rand.Text()
	s.codes[code] = request
	http.Redirect(w, r, redirectURL+"?"+url.Values{"code": {code}, "state": request["state"]}.Encode(),
		http.StatusFound)
}

// clientLocked returns the ID of the client that a request proves itself to be, or "".
func (s *Server) clientLocked(r *http.Request) string {
	id, secret, _ := r.BasicAuth()
	id = cmp.Or(id, r.FormValue("client_id"))
	if known, ok := s.clients[id]; !ok || known.secret != secret {
		return ""
	}
	return id
}

func (s *Server) token(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	status, body := s.issueLocked(r)
	onRefresh := s.behaviour.OnRefresh
	s.mu.Unlock()
	if onRefresh != nil && status == http.StatusOK && r.FormValue("grant_type") == "refresh_token" {
		onRefresh()
	}
	reply(w, status, body)
}

func (s *Server) issueLocked(r *http.Request) (status int, body map[string]any) {
	clientID := s.clientLocked(r)
	switch {
	case s.behaviour.TokenStatus != 0:
		return s.behaviour.TokenStatus, nil
	case clientID == "":
		return http.StatusUnauthorized, map[string]any{"error": "invalid_client"}
	}
	redeem := s.redeemCodeLocked
	if r.FormValue("grant_type") == "refresh_token" {
		redeem = s.redeemRefreshTokenLocked
	}
	g := redeem(r)
	if g == nil || g.clientID != clientID || r.FormValue("resource") != s.URL {
		description := r.FormValue("refresh_token") + r.FormValue("code") + " has been revoked"
		return http.StatusBadRequest, map[string]any{"error": "invalid_grant", "error_description": description}
	}
	g.access = s.newSecretLocked()
	if !s.behaviour.NoRefresh {
		g.refresh = s.newSecretLocked()
	}
	return http.StatusOK, map[string]any{
		"token_type": "Bearer", "access_token": g.access, "refresh_token": g.refresh,
		"expires_in": cmp.Or(s.behaviour.Lifetime, 3600),
	}
}

func (s *Server) redeemCodeLocked(r *http.Request) *grant {
	request := s.codes[r.FormValue("code")]
	delete(s.codes, r.FormValue("code"))
	if request.Get("code_challenge") != oauth2.S256ChallengeFromVerifier(r.FormValue("code_verifier")) ||
		request.Get("redirect_uri") != r.FormValue("redirect_uri") {
		return nil
	}
	g := &grant{person: request.Get("person"), clientID: request.Get("client_id")}
	s.grants = append(s.grants, g)
	return g
}

func (s *Server) redeemRefreshTokenLocked(r *http.Request) *grant {
	token := r.FormValue("refresh_token")
	for i, g := range s.grants {
		if slices.Contains(g.spent, token) {
			s.t.Errorf("a refresh token of %s was used twice", g.person)
			s.grants = slices.Delete(s.grants, i, i+1)
			return nil
		}
		if g.refresh == token {
			g.spent = append(g.spent, token)
			s.refreshes++
			return g
		}
	}
	return nil
}

func (s *Server) revoke(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	clientID := s.clientLocked(r)
	if clientID == "" {
		w.WriteHeader(http.StatusUnauthorized)
		return
	}
	s.grants = slices.DeleteFunc(s.grants, func(g *grant) bool {
		return g.clientID == clientID && cmp.Or(g.refresh, g.access) == r.FormValue("token")
	})
}

type personKey struct{}

func (s *Server) tools() http.Handler {
	tools := server.NewMCPServer("notes", "1")
	tools.AddTool(mcp.NewTool("whoami"), func(ctx context.Context, _ mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		return mcp.NewToolResultText(fmt.Sprint(ctx.Value(personKey{}))), nil
	})
	handler := server.NewStreamableHTTPServer(tools)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		token := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
		person := s.personOf(token)
		if person == "" {
			w.Header().Set("WWW-Authenticate", `Bearer resource_metadata="`+s.origin+metadataPath+`"`)
			http.Error(w, "sign in first", http.StatusUnauthorized)
			return
		}
		wantsMore := false
		s.locked(func() { wantsMore = s.behaviour.WantsMore })
		if wantsMore {
			w.Header().Set("WWW-Authenticate", `Bearer error="insufficient_scope", scope="more"`)
			w.WriteHeader(http.StatusForbidden)
			return
		}
		handler.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), personKey{}, person+" "+token)))
	})
}

func (s *Server) personOf(token string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if token == "" && s.behaviour.AllowsGuests {
		return "guest"
	}
	for _, g := range s.grants {
		if token != "" && g.access == token && !s.behaviour.AcceptsNone {
			return g.person
		}
	}
	return ""
}
