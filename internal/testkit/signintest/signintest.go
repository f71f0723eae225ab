// Package signintest runs an MCP server that needs a sign-in, with its authorization server, on loopback.
//
// It is as strict as the strictest real ones: a refresh token works once, and a second use ends the
// sign-in and fails the test. Its tool whoami answers with the person's name and their access token.
package signintest

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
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
	AcceptsNone  bool // the MCP server rejects every token
	WantsMore    bool // the MCP server demands the scope "more"
	AllowsGuests bool // the MCP server also serves requests without a token
	// OnRefresh is called after a refresh token has been used up, and before the reply.
	OnRefresh func()
}

// Slow is a token endpoint that is slow to refresh. The delay is the fault: it leaves time for other processes to
// find that they need a refresh too.
var Slow = Behaviour{OnRefresh: func() { time.Sleep(200 * time.Millisecond) }}

// Server is both servers. URL is the MCP server's.
type Server struct {
	URL string

	t      testing.TB
	origin string

	// mu guards the fields below.
	mu        sync.Mutex
	behaviour Behaviour
	clients   map[string]client     // by ID
	codes     map[string]url.Values // the request for authorization that each code was issued for
	grants    []*grant
	secrets   []string
	refreshes int
}

type client struct{ secret, redirectURL string }

// grant is one sign-in.
type grant struct {
	person, clientID string
	access, refresh  string
	spent            []string // refresh tokens that have been used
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
	_ = json.NewEncoder(w).Encode(body) // It fails only if the client has gone.
}

// Set replaces the behaviour.
func (s *Server) Set(b Behaviour) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.behaviour = b
}

// AddClient registers a client beforehand.
func (s *Server) AddClient(id, secret, redirectURL string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.clients[id] = client{secret, redirectURL}
}

// ExpireTokens makes every access token invalid.
func (s *Server) ExpireTokens() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, g := range s.grants {
		g.access = ""
	}
}

// EndSignIns makes every token invalid.
func (s *Server) EndSignIns() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.grants = nil
}

// SignIns counts the sign-ins that have not been ended or revoked.
func (s *Server) SignIns() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.grants)
}

// Refreshes counts the refresh tokens that have been used.
func (s *Server) Refreshes() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.refreshes
}

// Secrets returns every token, and every ID and secret of a registered client, given out so far.
func (s *Server) Secrets() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.secrets)
}

// Agree acts as a person who signs in at authorizationURL. It returns the address that their browser is then
// redirected to, without visiting it.
func Agree(t testing.TB, authorizationURL, person string) string {
	t.Helper()
	address := authorizationURL + "&person=" + person
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, address, http.NoBody)
	require.NoError(t, err)
	response, err := new(http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	require.NoError(t, err)
	require.NoError(t, response.Body.Close())
	require.Equal(t, http.StatusFound, response.StatusCode)
	return response.Header.Get("Location")
}
