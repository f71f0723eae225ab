package auth

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"time"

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

// keySet is an identity provider's signing keys. They are fetched again every five minutes, which
// drops withdrawn ones, and when a token names an unknown one, at most once a second.
type keySet struct {
	url     string
	keys    keyfunc.Keyfunc
	lookups singleflight.Group
	close   context.CancelFunc
}

func newKeySet(url string, log *slog.Logger) (*keySet, error) {
	ctx, cancel := context.WithCancel(context.Background())
	keys, err := keyfunc.NewDefaultOverrideCtx(ctx, []string{url}, keyfunc.Override{
		Client:            &http.Client{CheckRedirect: onlyToHTTPS},
		HTTPTimeout:       5 * time.Second,
		RefreshInterval:   5 * time.Minute,
		RefreshUnknownKID: rate.NewLimiter(rate.Every(time.Second), 1),
		RateLimitWaitMax:  3 * time.Second,
		RefreshErrorHandlerFunc: func(string) func(context.Context, error) {
			return func(_ context.Context, err error) {
				log.Warn("the identity provider's signing keys could not be fetched", "error", err)
			}
		},
	})
	if err != nil {
		cancel()
		return nil, fmt.Errorf("auth.jwt.jwks_url: %w", err)
	}
	return &keySet{url: url, keys: keys, close: cancel}, nil
}

func onlyToHTTPS(next *http.Request, via []*http.Request) error {
	if next.URL.Scheme != "https" || len(via) > 5 {
		return errors.New("only a few redirects are followed, and only to https")
	}
	return nil
}

// find returns the key that a token names. After a rotation many callers bring the new key's ID at
// once; they share one fetch, or the rate limit would refuse most of them.
func (s *keySet) find(token *jwt.Token) (any, error) {
	key, err, _ := s.lookups.Do(fmt.Sprintf("%s %#v", token.Method.Alg(), token.Header["kid"]), func() (any, error) {
		return s.keys.Keyfunc(token)
	})
	if err == nil {
		return key, nil
	}
	if all, _ := s.keys.VerificationKeySet(context.Background()); len(all.Keys) == 0 { // it reads memory
		return nil, errNoKeys
	}
	return nil, errors.New("the identity provider has no key with the token's ID and algorithm")
}
