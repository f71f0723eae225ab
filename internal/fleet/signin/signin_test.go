package signin_test

import (
	"context"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/runnel-dev/runnel/internal/fleet/signin"
	"github.com/runnel-dev/runnel/internal/testkit/signintest"
	"github.com/runnel-dev/runnel/mcppool"
)

// These tests give several pools one store, as the processes of a fleet have.

const callback = "http://127.0.0.1:1/callback" // never visited

func TestMain(m *testing.M) {
	_ = os.Setenv(signin.KeyVariable, strings.Repeat("k", 32)) // the name is valid
	os.Exit(m.Run())
}

// faultyRecords can be away, or lose the reply to a write that it has made.
type faultyRecords struct {
	signin.Folder
	away, losesReply atomic.Bool
	refusals         atomic.Int64
}

var errAway = errors.New("the store is away")

func (f *faultyRecords) SignIn(ctx context.Context, name string) ([]byte, error) {
	if f.away.Load() {
		f.refusals.Add(1)
		return nil, errAway
	}
	return f.Folder.SignIn(ctx, name)
}

func (f *faultyRecords) SwapSignIn(ctx context.Context, name string, old, next []byte) (bool, error) {
	swapped, err := f.Folder.SwapSignIn(ctx, name, old, next)
	if f.losesReply.Swap(false) {
		return false, errAway
	}
	return swapped, err
}

type fleet struct {
	*signintest.Server
	t       *testing.T
	records *faultyRecords
}

func newFleet(t *testing.T) *fleet {
	return &fleet{Server: signintest.Start(t), t: t, records: &faultyRecords{Folder: signin.FolderIn(t.TempDir())}}
}

func (f *fleet) pool(adjust ...func(*mcppool.Server)) *mcppool.Pool {
	f.t.Helper()
	store, err := signin.InFleet(f.records, func(string) {})
	require.NoError(f.t, err)
	s := mcppool.Server{Name: "notes", URL: f.URL, Lazy: true}
	for _, change := range adjust {
		change(&s)
	}
	pool, err := mcppool.New([]mcppool.Server{s}, store.PoolOption(false))
	require.NoError(f.t, err)
	f.t.Cleanup(func() { require.NoError(f.t, pool.Close()) })
	return pool
}

func (f *fleet) signIn(pool *mcppool.Pool, tenant, person string) time.Time {
	f.t.Helper()
	address, err := pool.BeginSignIn(f.t.Context(), "notes", tenant, callback)
	require.NoError(f.t, err)
	ends, err := pool.FinishSignIn(f.t.Context(), "notes", tenant, signintest.Agree(f.t, address, person))
	require.NoError(f.t, err)
	return ends
}

// whoami returns the person whom a tenant's call acts as. It does not wait for a server to recover.
func (f *fleet) whoami(pool *mcppool.Pool, tenant string) (string, error) {
	ctx := f.t.Context()
	caller := mcppool.Caller{Tenant: tenant}
	if _, err := pool.Probe(ctx, "notes", caller); err != nil {
		return "", err
	}
	lease, err := pool.Acquire(ctx, "notes", caller)
	if err != nil {
		return "", err
	}
	defer lease.Release()
	result, err := lease.Call(ctx, mcppool.Call{Tool: "whoami"})
	if err != nil {
		return "", err
	}
	return strings.Fields(result.Text)[0], nil
}

func (f *fleet) requirePerson(pool *mcppool.Pool, tenant, want string) {
	f.t.Helper()
	person, err := f.whoami(pool, tenant)
	require.NoError(f.t, err)
	require.Equal(f.t, want, person)
}

// awaitPerson sits through the pauses that follow a failure.
func (f *fleet) awaitPerson(pool *mcppool.Pool, want string) {
	f.t.Helper()
	require.Eventually(f.t, func() bool {
		person, _ := f.whoami(pool, "")
		return person == want
	}, 25*time.Second, 20*time.Millisecond, "sooner than a claim is taken over")
}

func (f *fleet) requireFailure(pool *mcppool.Pool, tenant string, texts ...string) {
	f.t.Helper()
	_, err := f.whoami(pool, tenant)
	require.ErrorIs(f.t, err, mcppool.ErrNotSent)
	for _, text := range texts {
		require.ErrorContains(f.t, err, text)
	}
}

func TestRacingPoolsRefreshOnce(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	pools := []*mcppool.Pool{f.pool(), f.pool(), f.pool(), f.pool()}
	f.signIn(pools[0], "", "ann")
	f.Set(signintest.Slow)
	for round := range 4 {
		var group errgroup.Group
		for i := range 4 * len(pools) {
			group.Go(func() error {
				_, err := f.whoami(pools[i%len(pools)], "")
				return err
			})
		}
		require.NoError(t, group.Wait())
		require.Equal(t, round, f.Refreshes())
		f.ExpireTokens()
	}
}

func TestATokenIsRefreshedBeforeItExpires(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	f.Set(signintest.Behaviour{Lifetime: 1})
	pool := f.pool()
	f.signIn(pool, "", "ann")
	for f.Refreshes() < 2 {
		f.requirePerson(pool, "", "ann")
	}
}

func TestNewTokensOutlastAnOutageOfTheStoreAndAStop(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	first := f.pool()
	f.signIn(first, "", "ann")
	f.requirePerson(first, "", "ann")
	f.Set(signintest.Behaviour{OnRefresh: func() { f.records.away.Store(true) }})
	f.ExpireTokens()

	var group errgroup.Group
	group.Go(func() error {
		_, _ = f.whoami(first, "") // the stop ends it
		return nil
	})
	awaitRefusals := func() {
		more := f.records.refusals.Load() + 3
		require.Eventually(t, func() bool { return f.records.refusals.Load() >= more }, time.Minute,
			10*time.Millisecond)
	}
	awaitRefusals()
	closed := make(chan error)
	go func() { closed <- first.Close() }()
	awaitRefusals()
	select {
	case err := <-closed:
		t.Fatalf("the pool closed (%v) with tokens that only it has", err)
	default:
	}
	f.Set(signintest.Behaviour{})
	f.records.away.Store(false)
	require.NoError(t, errors.Join(<-closed, group.Wait()))

	f.ExpireTokens()
	f.requirePerson(f.pool(), "", "ann")
	require.Equal(t, 2, f.Refreshes())
}

func TestAClaimWhoseReplyIsLostHoldsNobodyUp(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	first := f.pool()
	f.signIn(first, "", "ann")
	f.requirePerson(first, "", "ann")
	f.ExpireTokens()
	f.records.losesReply.Store(true)
	f.requireFailure(first, "", errAway.Error())
	f.awaitPerson(f.pool(), "ann")
}

func TestAnOutageOfTheAuthorizationServerKeepsTheSignIn(t *testing.T) {
	t.Parallel()
	for _, status := range []int{http.StatusServiceUnavailable, http.StatusForbidden} {
		f := newFleet(t)
		pool := f.pool()
		f.signIn(pool, "", "ann")
		f.Set(signintest.Behaviour{TokenStatus: status})
		f.ExpireTokens()
		f.requireFailure(pool, "", "refresh the sign-in")
		f.Set(signintest.Behaviour{})
		f.awaitPerson(pool, "ann")
	}
}

func TestARefusedRefreshAsksForASignIn(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	first, second := f.pool(), f.pool()
	f.signIn(first, "acme", "ann")
	f.EndSignIns()
	for _, pool := range []*mcppool.Pool{first, second} {
		_, err := f.whoami(pool, "acme")
		require.ErrorContains(t, err, "sign-in again: run `runnel mcp login notes --tenant acme`")
		require.ErrorContains(t, err, "has been revoked")
		require.ErrorIs(t, err, mcppool.ErrSignInNeeded)
		for _, secret := range f.Secrets() {
			require.NotContains(t, err.Error(), secret)
		}
	}
	f.signIn(first, "acme", "bob")
	second.RecheckSignIns(t.Context())
	f.requirePerson(second, "acme", "bob")
}

func TestASignOutDuringARefreshStands(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	first, second := f.pool(), f.pool()
	f.signIn(first, "", "ann")
	f.Set(signintest.Behaviour{OnRefresh: func() { _, _ = second.SignOut(t.Context(), "notes", "") }})
	f.ExpireTokens()
	f.requireFailure(first, "", "it needs a sign-in: run")
	f.requireFailure(f.pool(), "", "it needs a sign-in: run")
}

func TestAServerThatAcceptsNoTokenCannotKeepAPoolRefreshing(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	pool := f.pool()
	f.signIn(pool, "", "ann")
	f.Set(signintest.Behaviour{AcceptsNone: true})
	for range 20 {
		require.ErrorContains(t, pool.Reconnect(t.Context(), "notes"), "does not accept the stored sign-in")
	}
	require.Less(t, f.Refreshes(), 15)
}

func TestASignInServesOnlyItsTenantServerAndAddress(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	pool := f.pool()
	f.signIn(pool, "acme", "ann")
	f.requirePerson(pool, "acme", "ann")
	f.requireFailure(pool, "", "run `runnel mcp login notes`")
	f.requireFailure(pool, "globex", "--tenant globex")
	moved := f.pool(func(s *mcppool.Server) { s.URL += "?elsewhere" })
	f.requireFailure(moved, "acme", "it needs a sign-in: run")

	// Whoever can write to the store cannot give one tenant another's sign-in.
	files := func() []string {
		files, err := filepath.Glob(filepath.Join(string(f.records.Folder), "[^.]*"))
		require.NoError(t, err)
		return files
	}
	anns, err := os.ReadFile(files()[0])
	require.NoError(t, err)
	f.signIn(pool, "globex", "bob")
	for _, file := range files() {
		require.NoError(t, os.WriteFile(file, anns, 0o600))
	}
	f.requireFailure(f.pool(), "globex", "it needs a sign-in: run")

	shared := f.pool(func(s *mcppool.Server) { s.ShareAcrossTenants = true })
	f.requireFailure(shared, "acme", "run `runnel mcp login notes`")
	f.signIn(shared, "", "eve")
	f.requirePerson(shared, "acme", "eve")
	f.requirePerson(shared, "globex", "eve")

	out, err := moved.SignOut(t.Context(), "notes", "acme")
	require.NoError(t, err)
	require.True(t, out.Found)
	f.requireFailure(f.pool(), "acme", "it needs a sign-in: run")
}

func TestAServerThatServesGuestsGetsTheSignInToo(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	f.Set(signintest.Behaviour{AllowsGuests: true})
	f.records.away.Store(true)
	f.requirePerson(f.pool(), "", "guest")
	f.records.away.Store(false)

	first, second := f.pool(), f.pool()
	f.requirePerson(second, "", "guest")
	f.signIn(first, "", "ann")
	second.RecheckSignIns(t.Context())
	f.requirePerson(second, "", "ann")

	out, err := first.SignOut(t.Context(), "notes", "")
	require.NoError(t, err)
	require.Equal(t, mcppool.SignedOut{Found: true}, out)
	require.Zero(t, f.SignIns(), "it is revoked")
	f.requirePerson(second, "", "guest")
}

func TestAnyPoolFinishesASignInOnce(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	first, second := f.pool(), f.pool()
	f.signIn(first, "", "ann")
	address, err := first.BeginSignIn(t.Context(), "notes", "", callback)
	require.NoError(t, err)
	redirect := signintest.Agree(t, address, "bob")
	_, err = second.FinishSignIn(t.Context(), "notes", "", redirect+"x")
	require.ErrorContains(t, err, "wrong state")
	_, err = second.FinishSignIn(t.Context(), "notes", "acme", redirect)
	require.ErrorContains(t, err, "no sign-in is under way")
	f.requirePerson(second, "", "ann")

	_, err = second.FinishSignIn(t.Context(), "notes", "", redirect)
	require.NoError(t, err)
	_, err = first.FinishSignIn(t.Context(), "notes", "", redirect)
	require.ErrorContains(t, err, "no sign-in is under way")
	f.requirePerson(second, "", "bob")
}

func TestAConfiguredClientsSecretCanBeMended(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	f.AddClient("app", "first", "http://localhost:2/fixed")
	with := func(id, secret string) *mcppool.Pool {
		return f.pool(func(s *mcppool.Server) {
			signIn := &mcppool.StoredSignIn{RedirectURL: "http://localhost:2/fixed"}
			s.OAuth = &mcppool.OAuth{ClientID: id, ClientSecret: secret, StoredSignIn: signIn}
		})
	}
	f.signIn(with("app", "first"), "", "ann")
	f.AddClient("app", "second", "http://localhost:2/fixed")
	f.ExpireTokens()
	for want, pool := range map[string]*mcppool.Pool{
		"invalid_client":    with("app", "first"),
		"another client ID": with("other", "second"),
	} {
		f.requireFailure(pool, "", want)
		require.NoError(t, pool.Close())
	}
	f.requirePerson(with("app", "second"), "", "ann")
}

func TestASignInWithoutARefreshTokenSaysWhenItEnds(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	f.Set(signintest.Behaviour{NoRefresh: true})
	pool := f.pool()
	require.WithinDuration(t, time.Now().Add(time.Hour), f.signIn(pool, "", "ann"), time.Minute)
	f.ExpireTokens()
	f.requireFailure(pool, "", "to sign in again, run `runnel mcp login notes`")
}

func TestARefusedRegistrationSaysWhy(t *testing.T) {
	t.Parallel()
	pool := newFleet(t).pool(func(s *mcppool.Server) {
		s.OAuth = &mcppool.OAuth{Scopes: []string{"everything"}, StoredSignIn: new(mcppool.StoredSignIn)}
	})
	_, err := pool.BeginSignIn(t.Context(), "notes", "", callback)
	require.ErrorContains(t, err, `answered 400 "invalid_client_metadata": "the scope must be notes"`)
}

func TestAMissingScopeIsNamedAndCostsNoRefresh(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	pool := f.pool()
	f.signIn(pool, "", "ann")
	f.Set(signintest.Behaviour{WantsMore: true})
	f.requireFailure(pool, "", `lacks the scope "more"`)
	require.Zero(t, f.Refreshes())
}
