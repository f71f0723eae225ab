package auth

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/MicahParks/jwkset"
	"github.com/MicahParks/keyfunc/v3"
	"github.com/golang-jwt/jwt/v5"
	"golang.org/x/sync/singleflight"
	"golang.org/x/time/rate"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// errNoKeys is not UNAUTHENTICATED, on which a client would throw a good token away.
var errNoKeys = func() error {
	s, _ := status.New(codes.Unavailable, "the identity provider's signing keys could not be fetched; the frontend's log says why").
		WithDetails(&errdetails.ErrorInfo{Reason: "JWKS_UNAVAILABLE", Domain: "runnel.dev"}) // it fails only for OK
	return s.Err()
}()

var errUnknownSigner = errors.New("the identity provider has no key with the token's ID and algorithm")

const (
	// refreshInterval is how long a withdrawn key can stay in use.
	refreshInterval = 10 * time.Second
	// neverFetched is the version of a key set until the identity provider first answers.
	neverFetched = 0
)

// keySet is an identity provider's signing keys. They are fetched again at intervals, which drops
// withdrawn ones, and when a token names an unknown one, at most once a second.
type keySet struct {
	url      string
	store    *keyStore
	stored   keyfunc.Keyfunc // reads memory only
	fetching keyfunc.Keyfunc
	lookups  singleflight.Group
	close    context.CancelFunc
}

func newKeySet(url string, log *slog.Logger) (*keySet, error) {
	ctx, cancel := context.WithCancel(context.Background())
	s := &keySet{url: url, store: &keyStore{Storage: jwkset.NewMemoryStorage()}, close: cancel}
	if err := s.start(ctx, log); err != nil {
		cancel()
		return nil, fmt.Errorf("auth.jwt.jwks_url: %w", err)
	}
	return s, nil
}

func (s *keySet) start(ctx context.Context, log *slog.Logger) error {
	remote, err := jwkset.NewStorageFromHTTP(s.url, jwkset.HTTPClientStorageOptions{
		Ctx:                       ctx,
		Storage:                   s.store,
		Client:                    &http.Client{CheckRedirect: onlyToHTTPS},
		HTTPTimeout:               5 * time.Second,
		RefreshInterval:           refreshInterval,
		NoErrorReturnFirstHTTPReq: true,
		RefreshErrorHandler: func(_ context.Context, err error) {
			log.Warn("the identity provider's signing keys could not be fetched", "error", err)
		},
	})
	if err != nil {
		return err
	}
	client, err := jwkset.NewHTTPClient(jwkset.HTTPClientOptions{
		HTTPURLs:          map[string]jwkset.Storage{s.url: remote},
		RefreshUnknownKID: rate.NewLimiter(rate.Every(time.Second), 1),
		RateLimitWaitMax:  3 * time.Second,
	})
	if err != nil {
		return err
	}
	s.fetching, err = keyfunc.New(keyfunc.Options{Ctx: ctx, Storage: client})
	if err != nil {
		return err
	}
	s.stored, err = keyfunc.New(keyfunc.Options{Ctx: ctx, Storage: s.store})
	return err
}

func onlyToHTTPS(next *http.Request, via []*http.Request) error {
	if next.URL.Scheme != "https" || len(via) > 5 {
		return errors.New("only a few redirects are followed, and only to https")
	}
	return nil
}

// version changes when the first keys arrive, and whenever one is withdrawn. A signature that was
// good stays good for as long as it does not.
func (s *keySet) version() int64 { return s.store.version.Load() }

// find returns the key that a token names, if it is at hand.
func (s *keySet) find(token *jwt.Token) (any, error) {
	key, err := s.stored.Keyfunc(token)
	if err != nil {
		return nil, errUnknownSigner
	}
	return key, nil
}

// findOrFetch returns the key that a token names. After a rotation many callers bring the new key's
// ID at once; they share one fetch, or the rate limit would refuse most of them.
func (s *keySet) findOrFetch(token *jwt.Token) (any, error) {
	key, err, _ := s.lookups.Do(fmt.Sprintf("%s %#v", token.Method.Alg(), token.Header["kid"]), func() (any, error) {
		return s.fetching.Keyfunc(token)
	})
	switch {
	case err == nil:
		return key, nil
	case s.version() == neverFetched:
		return nil, errNoKeys
	default:
		return nil, errUnknownSigner
	}
}

// keyStore holds the keys of the last fetch that succeeded, and counts their versions.
type keyStore struct {
	jwkset.Storage
	replacing sync.Mutex
	version   atomic.Int64
}

// KeyReplaceAll is how the library stores what it has fetched.
func (s *keyStore) KeyReplaceAll(ctx context.Context, next []jwkset.JWK) error {
	s.replacing.Lock()
	defer s.replacing.Unlock()
	previous, err := s.KeyReadAll(ctx)
	if err != nil {
		return err
	}
	if err := s.Storage.KeyReplaceAll(ctx, next); err != nil {
		return err
	}
	withdrawn := func(old jwkset.JWK) bool {
		return !slices.ContainsFunc(next, func(key jwkset.JWK) bool { return reflect.DeepEqual(key.Marshal(), old.Marshal()) })
	}
	if s.version.Load() == neverFetched || slices.ContainsFunc(previous, withdrawn) {
		s.version.Add(1)
	}
	return nil
}
