package auth

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/oauth2"
	"golang.org/x/sync/singleflight"
	"golang.org/x/time/rate"
)

// A server that accepts no token must not keep a person signing in.
const (
	signInBurst   = 5
	signInSpacing = 10 * time.Minute
)

// ErrNotSignedIn means that a sign-in failed, and that no other will be tried
// before [Person.AskAgain].
var ErrNotSignedIn = errors.New("not signed in")

// Person is a [Source] that gets tokens by having a person sign in, and refreshes them.
type Person struct {
	grant
	life       context.Context
	asking     context.Context
	stopAsking context.CancelCauseFunc
	browser    Browser
	fetching   singleflight.Group

	// Only renew, which never runs twice at once, uses these.
	issuer       string // to which the rest belong
	identity     *identity
	refreshToken string
	scopes       []string // of the last sign-in that succeeded

	mu        sync.Mutex
	token     string
	renewAt   time.Time
	challenge map[string]string
	wanted    []string // scopes that the token lacks, and that the person is to be asked for
	asked     []string // scopes not to be wanted again, whether or not they were granted
	failure   error
	allowance *rate.Limiter
	signingIn bool
	signInEnd time.Time
}

// NewPerson returns a source of tokens for the MCP server at serverURL. Its work ends with ctx.
func NewPerson(
	ctx context.Context, client Client, serverURL string, transport http.RoundTripper, onSecret func(string),
	browser Browser,
) *Person {
	p := &Person{grant: newGrant(client, serverURL, transport, onSecret), life: ctx, browser: browser}
	p.asking, p.stopAsking = context.WithCancelCause(ctx)
	p.AskAgain()
	return p
}

// AskAgain forgets the sign-ins that failed and the scopes that were declined.
func (p *Person) AskAgain() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.failure, p.asked, p.allowance = nil, nil, rate.NewLimiter(rate.Every(signInSpacing), signInBurst)
}

// StopAsking ends any sign-in, now and later. Tokens are still refreshed.
func (p *Person) StopAsking() { p.stopAsking(errors.New("the server's settings were replaced")) }

// AskedSince reports whether a sign-in has held requests up at any time since t.
func (p *Person) AskedSince(t time.Time) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.signingIn || p.signInEnd.After(t)
}

// Token implements [Source]. Concurrent callers share one sign-in, which none can cancel.
func (p *Person) Token(ctx context.Context) (string, error) {
	if token, ok := p.current(); ok {
		return token, nil
	}
	return share(ctx, &p.fetching, p.renew)
}

// OnWait returns a view of p that calls notify whenever it has no token at hand.
func (p *Person) OnWait(notify func()) Source { return watched{p, notify} }

type watched struct {
	*Person
	notify func()
}

func (w watched) Token(ctx context.Context) (string, error) {
	if token, ok := w.current(); ok {
		return token, nil
	}
	w.notify()
	return w.Person.Token(ctx)
}

func (p *Person) current() (token string, ok bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	// Discovery starts from the server's refusal of a bare request.
	return p.token, p.challenge == nil || p.validLocked() && len(p.wanted) == 0
}

func (p *Person) validLocked() bool {
	return p.token != "" && (p.renewAt.IsZero() || time.Now().Before(p.renewAt))
}

// Rejected implements [Source].
func (p *Person) Rejected(token, challenge string) bool {
	parameters := parseChallenge(challenge)
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.token != token: // Another caller has dealt with it.
		return true
	case token == "" || parameters["error"] != "insufficient_scope":
		parameters["resource_metadata"] = cmp.Or(parameters["resource_metadata"], p.challenge["resource_metadata"])
		p.token, p.challenge = "", parameters
		return true
	case len(p.client.Scopes) > 0:
		return false
	}
	// The token stays: it is good for other tools, whatever the person answers.
	p.wanted = union(p.wanted, without(strings.Fields(parameters["scope"]), p.asked))
	return len(p.wanted) > 0
}

func (p *Person) renew() (string, error) {
	if token, ok := p.current(); ok {
		return token, nil
	}
	p.mu.Lock()
	challenge, wanted, failure := p.challenge, p.wanted, p.failure
	p.mu.Unlock()
	if failure != nil {
		return "", failure
	}
	token, err := p.fetch(p.life, challenge, wanted)

	p.mu.Lock()
	defer p.mu.Unlock()
	p.wanted = without(p.wanted, wanted)
	switch {
	case err == nil:
		p.token, p.renewAt = token.AccessToken, renewalTime(token)
	case p.validLocked(): // Only more scopes were wanted.
	case errors.Is(err, ErrNotSignedIn) && len(wanted) == 0:
		p.failure = err
		return "", err
	default:
		return "", fmt.Errorf("get an OAuth token: %w", err)
	}
	return p.token, nil
}

// fetch discovers afresh each time, since the server may have changed its authorization server.
func (p *Person) fetch(ctx context.Context, challenge map[string]string, wanted []string) (*oauth2.Token, error) {
	found, err := p.discover(ctx, challenge["resource_metadata"])
	if err != nil {
		return nil, err
	}
	if err := p.checkOffers(found); err != nil {
		return nil, err
	}
	if p.issuer != found.issuer {
		if p.issuer != "" && p.client.ClientID != "" {
			return nil, fmt.Errorf("the client ID belongs to %q, and the server now names %q", p.issuer, found.issuer)
		}
		p.issuer, p.identity, p.refreshToken, p.scopes = found.issuer, nil, "", nil
	}

	if p.refreshToken != "" && len(wanted) == 0 {
		token, err := p.redeem(ctx, found, refreshGrant(p.refreshToken))
		// An outage is no reason to trouble the person.
		if refusal, ok := errors.AsType[*tokenError](err); !ok || refusal.temporary() {
			return token, err
		}
		p.refreshToken = ""
	}

	scopes := p.client.Scopes
	if len(scopes) == 0 {
		// Keep the scopes granted before, or two tools would take turns losing theirs.
		scopes = union(p.scopes, found.scopesFor(challenge), wanted)
	}
	if p.identity == nil {
		p.identity, err = p.identifyFor(ctx, found, scopes)
		if err != nil {
			return nil, err
		}
	}
	return p.signInIfAllowed(ctx, found, scopes)
}

func (p *Person) identifyFor(ctx context.Context, found *endpoint, scopes []string) (*identity, error) {
	settings := p.client.SignIn
	return p.identify(ctx, found, settings.RedirectURL, settings.ClientMetadataURL, found.withOfflineAccess(scopes))
}

func (p *Person) signInIfAllowed(ctx context.Context, found *endpoint, scopes []string) (*oauth2.Token, error) {
	p.mu.Lock()
	allowed := p.allowance.Allow()
	p.signingIn = allowed
	p.mu.Unlock()
	if !allowed {
		return nil, fmt.Errorf("%w: the server asks for sign-ins too often", ErrNotSignedIn)
	}
	previous := p.identity
	token, err := p.signIn(ctx, found, scopes)
	p.mu.Lock()
	p.asked, p.signingIn, p.signInEnd = union(p.asked, scopes), false, time.Now()
	p.mu.Unlock()
	if err != nil {
		// A server that has forgotten the registration tells only the person, so the
		// next attempt makes another, unless a refresh token depends on the previous one.
		p.identity = previous
		if p.refreshToken == "" {
			p.identity = nil
		}
		return nil, fmt.Errorf("%w: %w", ErrNotSignedIn, err)
	}
	p.scopes = scopes
	return token, nil
}

func without(scopes, unwanted []string) []string {
	return slices.DeleteFunc(slices.Clone(scopes), func(scope string) bool {
		_, found := slices.BinarySearch(unwanted, scope) // Made by union, and so sorted.
		return found
	})
}
