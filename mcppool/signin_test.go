package mcppool_test

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/oauth2"
	"golang.org/x/sync/errgroup"

	"github.com/runnel-dev/runnel/mcppool"
)

// redirectURL is never visited: browse stops at the redirect.
const redirectURL = "http://127.0.0.1/callback"

// browse is a person who agrees at once.
func browse(ctx context.Context, authorizationURL string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, authorizationURL, http.NoBody)
	if err != nil {
		return "", err
	}
	response, err := new(http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return "", err
	}
	return response.Header.Get("Location"), response.Body.Close()
}

// portal is an MCP server, whose echo tool needs the scope "write", and the
// authorization server at which people sign in to it.
type portal struct {
	url string

	mu       sync.Mutex
	pkce     string
	page     string              // the authorization endpoint
	clients  map[string][]string // the scopes that each has registered for, and may be granted
	lapsed   string              // its error for any other client
	holder   string              // the client to which the refresh token belongs
	hidden   bool                // its metadata is unavailable
	refusing bool                // the MCP server takes no token
	outage   bool                // of the token endpoint
	request  url.Values          // the latest for authorization
	signIns  []string            // their scopes
	issued   int
	access   string
	refresh  string
}

func newPortal(t *testing.T) *portal {
	t.Helper()
	mux, tools := http.NewServeMux(), newHTTPHandler()
	p := &portal{url: listen(t, mux).URL, pkce: "S256", lapsed: "invalid_client"}
	p.page, p.clients = p.url+"/authorize", map[string][]string{}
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
			`{"issuer":%q,"authorization_endpoint":%[3]s,"token_endpoint":"%[1]s/token","registration_endpoint":"%[1]s/register",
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
	valid := r.FormValue("grant_type") == "refresh_token" && r.FormValue("refresh_token") == p.refresh && id == p.holder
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
		p.holder = id
		p.access, p.refresh = fmt.Sprint("access-", p.issued), fmt.Sprint("refresh-", p.issued)
		fmt.Fprintf(w, `{"access_token":%q,"refresh_token":%q,"token_type":"Bearer","expires_in":3600}`,
			p.access, p.refresh)
	}
}

func (p *portal) with(do func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	do()
}

func (p *portal) scopesAsked() (scopes []string) {
	p.with(func() { scopes = slices.Clone(p.signIns) })
	return scopes
}

func (p *portal) server(authorize func(context.Context, string) (string, error)) mcppool.Server {
	return mcppool.Server{
		Name: "s", URL: p.url + "/mcp", WaitTimeout: time.Hour,
		OAuth: &mcppool.OAuth{SignIn: &mcppool.SignIn{RedirectURL: redirectURL, Authorize: authorize}},
	}
}

func TestSignInRefreshesAndStepsUp(t *testing.T) {
	t.Parallel()
	p := newPortal(t)
	var told sync.Map
	s := p.server(browse)
	pool := newPool(t, s, mcppool.WithSecretHook(func(s string) { told.Store(s, true) }))
	lease := acquire(t, pool, mcppool.Caller{})
	require.Equal(t, "Bearer access-1", authorization(t, lease))

	require.NoError(t, pool.Update([]mcppool.Server{s}))
	lease = acquire(t, pool, mcppool.Caller{})
	p.with(func() { p.access = "" })
	require.Equal(t, "Bearer access-2", authorization(t, lease))
	require.Equal(t, []string{"read"}, p.scopesAsked(), "neither an update nor a refresh needs the person")

	var group errgroup.Group
	for range 20 {
		group.Go(func() error { _, err := try(t, lease, "echo", ""); return err })
	}
	require.NoError(t, group.Wait())
	require.Equal(t, []string{"read", "read write"}, p.scopesAsked())

	p.with(func() { p.access, p.refresh = "", "" })
	require.Equal(t, "Bearer access-4", authorization(t, lease))
	require.Equal(t, []string{"read", "read write", "read write"}, p.scopesAsked())
	p.with(func() { require.Len(t, p.clients, 2, "only more scopes need another registration") })
	for _, secret := range []string{"secret", "canary", "access-1", "refresh-1", "access-2", "refresh-4"} {
		_, ok := told.Load(secret)
		require.True(t, ok, secret)
	}

	p.with(func() { p.access, p.outage = "", true })
	_, err := try(t, lease, "echo", "")
	require.ErrorContains(t, err, "answered 503")
	require.Len(t, p.scopesAsked(), 3)
}

func TestADeclinedSignInIsNotRepeatedUnasked(t *testing.T) {
	t.Parallel()
	declined := errors.New("declined")
	var prompts atomic.Int64
	p := newPortal(t)
	pool := newPool(t, p.server(func(ctx context.Context, address string) (string, error) {
		if prompts.Add(1) != 2 {
			return "", declined
		}
		return browse(ctx, address)
	}))
	for range 3 {
		_, err := pool.Acquire(t.Context(), "s", mcppool.Caller{})
		require.ErrorIs(t, err, declined)
	}
	require.EqualValues(t, 1, prompts.Load())

	require.NoError(t, pool.Reconnect(t.Context(), "s"))
	lease := acquire(t, pool, mcppool.Caller{})
	for range 3 {
		_, err := try(t, lease, "echo", "")
		require.ErrorIs(t, err, mcppool.ErrNotSent)
		require.ErrorContains(t, err, "HTTP 403")
	}
	require.EqualValues(t, 3, prompts.Load())
	require.Equal(t, "Bearer access-1", authorization(t, lease), "declining more scopes keeps the token")
	p.with(func() { p.access = "" })
	require.Equal(t, "Bearer access-2", authorization(t, lease), "and the client that can refresh it")
}

func TestFixedScopesAreNotWidened(t *testing.T) {
	t.Parallel()
	p := newPortal(t)
	s := p.server(browse)
	s.OAuth.Scopes = []string{"little"}
	_, err := try(t, connect(t, s), "echo", "")
	require.ErrorContains(t, err, "HTTP 403")
	require.Equal(t, []string{"little"}, p.scopesAsked())
}

func TestAServerCannotKeepAPersonSigningIn(t *testing.T) {
	t.Parallel()
	p := newPortal(t)
	p.with(func() { p.refusing = true })
	s := p.server(browse)
	pool := newPool(t, s, mcppool.WithSecretHook(func(string) { p.with(func() { p.refresh = "" }) }))
	_, err := pool.Acquire(t.Context(), "s", mcppool.Caller{})
	require.ErrorContains(t, err, "too often")
	require.Len(t, p.scopesAsked(), 5)
}

func TestSignInRedeemsNoDoubtfulCode(t *testing.T) {
	t.Parallel()
	for want, tamper := range map[string]func(url.Values){
		"wrong state":              func(v url.Values) { v.Set("state", "other") },
		`names the issuer ""`:      func(v url.Values) { v.Del("iss") },
		`/", not`:                  func(v url.Values) { v.Set("iss", v.Get("iss")+"/") },
		`answered "access_denied"`: func(v url.Values) { v.Set("error", "access_denied") },
		"has no code":              func(v url.Values) { v.Del("code") },
	} {
		p := newPortal(t)
		_, err := newPool(t, p.server(func(ctx context.Context, address string) (string, error) {
			redirect, err := browse(ctx, address)
			query, malformed := url.ParseQuery(strings.TrimPrefix(redirect, redirectURL+"?"))
			tamper(query)
			return "/callback?" + query.Encode(), errors.Join(err, malformed)
		})).Acquire(t.Context(), "s", mcppool.Caller{})
		require.ErrorContains(t, err, want)
		require.NotContains(t, err.Error(), "canary")
		p.with(func() { require.Zero(t, p.issued) })
	}

	p := newPortal(t)
	p.with(func() { p.pkce = "plain" })
	require.ErrorContains(t, newPool(t, p.server(browse)).Warm(t.Context()), "does not offer PKCE")
	require.Empty(t, p.scopesAsked())
}

func TestNobodyIsSentToADoubtfulPage(t *testing.T) {
	t.Parallel()
	for want, spoil := range map[string]func(*portal){
		"names no authorization endpoint": func(p *portal) { p.page = "" },
		`"javascript:void(0)" is not`:     func(p *portal) { p.page = "javascript:void(0)" },
		`"https:page" is not`:             func(p *portal) { p.page = "https:page" },
		`#top" has a fragment`:            func(p *portal) { p.page += "#top" },
		`a b" has a`:                      func(p *portal) { p.page += "?a b" },
		`\u009b" has a`:                   func(p *portal) { p.page += "?\u009b" },
		// And not the 404 of the next place to look.
		"answered 503": func(p *portal) { p.hidden = true },
	} {
		p := newPortal(t)
		p.with(func() { spoil(p) })
		pool := newPool(t,
			p.server(func(context.Context, string) (string, error) { return "", errors.New("the person was asked") }))
		require.ErrorContains(t, pool.Warm(t.Context()), want)
	}
}

func TestALapsedRegistrationIsReplaced(t *testing.T) {
	t.Parallel()
	for _, code := range []string{"invalid_client", "unauthorized_client"} {
		p := newPortal(t)
		lease := connect(t, p.server(browse))
		p.with(func() { p.clients, p.lapsed, p.access = map[string][]string{}, code, "" })
		require.Equal(t, "Bearer access-2", authorization(t, lease))
	}

	// With no token to refresh, all that shows is that the person does not come back.
	p := newPortal(t)
	var forget sync.Once
	pool := newPool(t, p.server(func(ctx context.Context, address string) (string, error) {
		forget.Do(func() { p.with(func() { clear(p.clients) }) })
		return browse(ctx, address)
	}))
	require.ErrorContains(t, pool.Warm(t.Context()), "not signed in")
	require.NoError(t, pool.Reconnect(t.Context()))
}

func TestSignInsTakeTurnsAndEndWithTheirServer(t *testing.T) {
	t.Parallel()
	var open atomic.Int64
	prompted := make(chan int64, 2)
	linger := func(ctx context.Context, _ string) (string, error) {
		prompted <- open.Add(1)
		defer open.Add(-1)
		<-ctx.Done()
		return "", ctx.Err()
	}
	first, p := newPortal(t).server(linger), newPortal(t)
	pool := newPool(t, first)
	require.EqualValues(t, 1, <-prompted)

	second := p.server(linger)
	second.Name, second.WaitTimeout = "second", 200*time.Millisecond
	require.NoError(t, pool.Update([]mcppool.Server{first, second}))
	_, err := pool.Acquire(t.Context(), "second", mcppool.Caller{})
	require.ErrorContains(t, err, "waited")
	require.Empty(t, prompted)

	require.NoError(t, pool.Update([]mcppool.Server{second}))
	require.EqualValues(t, 1, <-prompted)
	require.NoError(t, pool.Close())
	eventually(t, "the prompt ends", func() bool { return open.Load() == 0 })
}

func TestAnEndedSignInSaysWhy(t *testing.T) {
	t.Parallel()
	prompted := make(chan struct{})
	s := newPortal(t).server(func(ctx context.Context, _ string) (string, error) {
		close(prompted)
		<-ctx.Done()
		return "", ctx.Err()
	})
	s.Lazy = true // So the prompt shows that the caller is waiting.
	pool := newPool(t, s)
	var caller errgroup.Group
	caller.Go(func() error { _, err := pool.Acquire(t.Context(), "s", mcppool.Caller{}); return err })
	<-prompted
	require.NoError(t, pool.Update(nil))
	require.ErrorContains(t, caller.Wait(), "settings were replaced")
	require.NotErrorIs(t, caller.Wait(), context.Canceled, "the caller's context has not ended")
}

func TestASlowPersonCostsNoSession(t *testing.T) {
	t.Parallel()
	const connectTimeout = 3 * time.Second
	p, prompted := newPortal(t), make(chan struct{})
	var prompts atomic.Int64
	s := p.server(func(ctx context.Context, address string) (string, error) {
		if prompts.Add(1) == 2 {
			defer close(prompted)
			time.Sleep(connectTimeout + 500*time.Millisecond) // Longer than the server gets to answer a health check.
		}
		return browse(ctx, address)
	})
	s.Protocol, s.ConnectTimeout, s.HealthInterval = legacy, connectTimeout, 10*time.Millisecond
	lease := connect(t, s)
	instance := lease.Instance()

	p.with(func() { p.access, p.refresh = "", "" })
	<-prompted
	require.Equal(t, "Bearer access-2", authorization(t, lease))
	require.Equal(t, instance, lease.Instance())
}

func TestASlowPersonCostsNoRevision(t *testing.T) {
	t.Parallel()
	s := newPortal(t).server(func(ctx context.Context, address string) (string, error) {
		time.Sleep(5500 * time.Millisecond) // Longer than the server gets to answer the question of its revision.
		return browse(ctx, address)
	})
	pool := newPool(t, s)
	acquire(t, pool, mcppool.Caller{})
	require.Equal(t, modern, pool.Status()[0].Protocol)
}

func TestBadSignInSettingsAreRefused(t *testing.T) {
	t.Parallel()
	for want, spoil := range map[string]func(*mcppool.OAuth){
		"an Authorize function":   func(o *mcppool.OAuth) { o.SignIn.Authorize = nil },
		"redirect URL must":       func(o *mcppool.OAuth) { o.SignIn.RedirectURL = "http://example.invalid/callback" },
		"metadata URL must":       func(o *mcppool.OAuth) { o.SignIn.ClientMetadataURL = "https://example.invalid" },
		"needs a client ID":       func(o *mcppool.OAuth) { o.ClientSecret = "secret" },
		"discovers the token URL": func(o *mcppool.OAuth) { o.TokenURL = "https://example.invalid/token" },
	} {
		s := (&portal{url: "https://example.invalid"}).server(browse)
		require.NoError(t, s.Validate())
		spoil(s.OAuth)
		require.ErrorContains(t, s.Validate(), want)
	}
}
