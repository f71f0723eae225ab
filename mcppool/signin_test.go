package mcppool_test

import (
	"context"
	"errors"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/runnel-dev/runnel/internal/testkit"
	"github.com/runnel-dev/runnel/mcppool"
)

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
	require.Equal(t, []string{"read"}, p.scopesRequested(), "neither an update nor a refresh needs the person")

	var group errgroup.Group
	for range 20 {
		group.Go(func() error { _, err := try(t, lease, "echo", ""); return err })
	}
	require.NoError(t, group.Wait())
	require.Equal(t, []string{"read", "read write"}, p.scopesRequested())

	p.revokeTokens()
	require.Equal(t, "Bearer access-4", authorization(t, lease))
	require.Equal(t, []string{"read", "read write", "read write"}, p.scopesRequested())
	p.with(func() { require.Len(t, p.clients, 2, "only more scopes need another registration") })
	for _, secret := range []string{"secret", "canary", "access-1", "refresh-1", "access-2", "refresh-4"} {
		_, ok := told.Load(secret)
		require.True(t, ok, secret)
	}

	p.with(func() {
		p.access = ""
		p.outage = true
	})
	_, err := try(t, lease, "echo", "")
	require.ErrorContains(t, err, "answered 503")
	require.Len(t, p.scopesRequested(), 3)
}

func TestADeclinedSignInIsNotRepeatedUntilReconnect(t *testing.T) {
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
	require.Equal(t, []string{"little"}, p.scopesRequested())
}

func TestAServerCannotKeepAPersonSigningIn(t *testing.T) {
	t.Parallel()
	p := newPortal(t)
	p.with(func() { p.refusing = true })
	s := p.server(browse)
	pool := newPool(t, s, mcppool.WithSecretHook(func(string) { p.with(func() { p.refresh = "" }) }))
	_, err := pool.Acquire(t.Context(), "s", mcppool.Caller{})
	require.ErrorContains(t, err, "too often")
	require.Len(t, p.scopesRequested(), 5)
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
	require.Empty(t, p.scopesRequested())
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
		// The failure is reported, and not the 404 of the next address that is tried.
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
		p.with(func() {
			p.clients = map[string][]string{}
			p.lapsed = code
			p.access = ""
		})
		require.Equal(t, "Bearer access-2", authorization(t, lease))
	}

	// With no token to refresh, the only sign of a forgotten registration is that the person is not redirected
	// back.
	p := newPortal(t)
	var forget sync.Once
	pool := newPool(t, p.server(func(ctx context.Context, address string) (string, error) {
		forget.Do(func() { p.with(func() { clear(p.clients) }) })
		return browse(ctx, address)
	}))
	require.ErrorContains(t, pool.Warm(t.Context()), "not signed in")
	require.NoError(t, pool.Reconnect(t.Context()))
}

func TestSignInsComeOneAtATimeAndEndWithTheirServer(t *testing.T) {
	t.Parallel()
	var open atomic.Int64
	prompted := make(chan int64, 2)
	neverAnswer := func(ctx context.Context, _ string) (string, error) {
		prompted <- open.Add(1)
		defer open.Add(-1)
		<-ctx.Done()
		return "", ctx.Err()
	}
	first := newPortal(t).server(neverAnswer)
	p := newPortal(t)
	pool := newPool(t, first)
	require.EqualValues(t, 1, <-prompted)

	second := p.server(neverAnswer)
	second.Name = "second"
	second.WaitTimeout = 200 * time.Millisecond
	require.NoError(t, pool.Update([]mcppool.Server{first, second}))
	_, err := pool.Acquire(t.Context(), "second", mcppool.Caller{})
	require.ErrorContains(t, err, "waited")
	require.Empty(t, prompted)

	require.NoError(t, pool.Update([]mcppool.Server{second}))
	require.EqualValues(t, 1, <-prompted)
	require.NoError(t, pool.Close())
	testkit.Eventually(t, "the prompt ends", func() bool { return open.Load() == 0 })
}

func TestAnEndedSignInSaysWhy(t *testing.T) {
	t.Parallel()
	prompted := make(chan struct{})
	s := newPortal(t).server(func(ctx context.Context, _ string) (string, error) {
		close(prompted)
		<-ctx.Done()
		return "", ctx.Err()
	})
	s.Lazy = true // A lazy server connects only for a lease, so the prompt shows that Acquire is waiting.
	pool := newPool(t, s)
	var caller errgroup.Group
	caller.Go(func() error { _, err := pool.Acquire(t.Context(), "s", mcppool.Caller{}); return err })
	<-prompted
	require.NoError(t, pool.Update(nil))
	require.ErrorContains(t, caller.Wait(), "settings were replaced")
	require.NotErrorIs(t, caller.Wait(), context.Canceled, "the caller's context has not ended")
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
