package auth

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"golang.org/x/time/rate"

	"github.com/runnel-dev/runnel/internal/base/lograte"
	"github.com/runnel-dev/runnel/internal/service"
)

// errNoKeys is not of the kind Unauthenticated, because a client would then throw a good token away.
var errNoKeys = &service.Error{
	Kind:    service.Unavailable,
	Reason:  "JWKS_UNAVAILABLE",
	Message: "the identity provider's signing keys could not be fetched; the frontend's log says why",
}

var errUnknownSigner = errors.New("the identity provider has no key with the token's ID and algorithm")

const (
	// refreshInterval is how long a withdrawn key can stay in use.
	refreshInterval = 10 * time.Second
	fetchTimeout    = 5 * time.Second
	maxKeySetBytes  = 4 << 20
	// neverFetched is the version of a key set until the identity provider first answers.
	neverFetched = 0
)

var keyClient = &http.Client{CheckRedirect: onlyToHTTPS, Timeout: fetchTimeout}

func onlyToHTTPS(next *http.Request, via []*http.Request) error {
	if next.URL.Scheme != "https" || len(via) > 5 {
		return errors.New("only a few redirects are followed, and only to https")
	}
	return nil
}

// keySet is an identity provider's signing keys. They are fetched at intervals, so that withdrawn keys
// stop working. They are also fetched when a token names an unknown key, but at most once a second.
type keySet struct {
	url     string
	log     *slog.Logger
	life    context.Context // ends with close
	close   context.CancelFunc
	current atomic.Pointer[fetchedKeys]

	// fetching is held during a fetch, and guards the fields below.
	fetching  sync.Mutex
	lastBegan time.Time     // when the latest fetch began
	onDemand  *rate.Limiter // limits the fetches for unknown keys
	failures  lograte.Limiter
}

// fetchedKeys is the outcome of the last fetch that succeeded. It is never changed.
type fetchedKeys struct {
	keys     []signingKey
	unusable []string // what is wrong with each key that was left out
	version  int64
}

// newKeySet returns after the first fetch, whether or not that succeeds.
func newKeySet(url string, log *slog.Logger) *keySet {
	s := &keySet{url: url, log: log, onDemand: rate.NewLimiter(rate.Every(time.Second), 1)}
	s.life, s.close = context.WithCancel(context.Background())
	s.current.Store(new(fetchedKeys))
	s.refresh()
	go s.keepFresh()
	return s
}

func (s *keySet) keepFresh() {
	ticker := time.NewTicker(refreshInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			s.fetching.Lock()
			s.refresh()
			s.fetching.Unlock()
		case <-s.life.Done():
			return
		}
	}
}

// version changes when the first keys arrive, and whenever one is withdrawn. A signature that has
// been verified need not be verified again until the version changes.
func (s *keySet) version() int64 { return s.current.Load().version }

// find returns the fetched keys that may have signed a token. Several keys may share an ID, and a
// token need not name one.
func (s *keySet) find(token *jwt.Token) (any, error) {
	current := s.current.Load()
	if current.version == neverFetched {
		return nil, errNoKeys
	}
	id, named := token.Header["kid"]
	var found jwt.VerificationKeySet
	for _, key := range current.keys {
		if (!named || id == key.ID) && (key.Algorithm == "" || key.Algorithm == token.Method.Alg()) {
			found.Keys = append(found.Keys, key.public)
		}
	}
	if len(found.Keys) == 0 {
		return nil, errUnknownSigner
	}
	return found, nil
}

// findOrFetch is find, but it fetches the keys if the token's key is unknown. After a key is replaced, many
// callers bring the new key's ID at once, and they share one fetch.
func (s *keySet) findOrFetch(token *jwt.Token) (any, error) {
	if found, err := s.find(token); err == nil {
		return found, nil
	}
	wantedAt := time.Now()
	s.fetching.Lock()
	defer s.fetching.Unlock()
	found, err := s.find(token)
	// A fetch that began while this call waited for the lock has already looked for the key.
	if err == nil || s.lastBegan.After(wantedAt) {
		return found, err
	}
	if s.onDemand.Wait(s.life) == nil {
		s.refresh()
	}
	return s.find(token)
}

// refresh replaces the keys, or keeps them if the identity provider gives no key set.
func (s *keySet) refresh() {
	s.lastBegan = time.Now()
	next, err := s.fetch()
	if err != nil {
		if s.life.Err() == nil && s.failures.Allow(err) {
			s.log.Warn("the identity provider's signing keys could not be fetched", "error", err)
		}
		return
	}
	previous := s.current.Load()
	withdrawn := func(old signingKey) bool {
		return !slices.ContainsFunc(next.keys, func(key signingKey) bool { return key.keyFields == old.keyFields })
	}
	next.version = previous.version
	if previous.version == neverFetched || slices.ContainsFunc(previous.keys, withdrawn) {
		next.version++
	}
	s.current.Store(next)
	for _, problem := range next.unusable {
		if !slices.Contains(previous.unusable, problem) {
			s.log.Warn("one of the identity provider's keys cannot be used, and is left out", "error", problem)
		}
	}
}

func (s *keySet) fetch() (*fetchedKeys, error) {
	request, err := http.NewRequestWithContext(s.life, http.MethodGet, s.url, nil)
	if err != nil {
		return nil, err
	}
	response, err := keyClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("auth.jwt.jwks_url answered HTTP %d", response.StatusCode)
	}
	body, err := io.ReadAll(http.MaxBytesReader(nil, response.Body, maxKeySetBytes))
	if err != nil {
		return nil, fmt.Errorf("read the key set: %w", err)
	}
	keys, unusable, err := parseKeySet(body)
	return &fetchedKeys{keys: keys, unusable: unusable}, err
}
