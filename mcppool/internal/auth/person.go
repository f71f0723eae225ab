package auth

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"time"

	"golang.org/x/oauth2"
	"golang.org/x/sync/singleflight"
	"golang.org/x/time/rate"
)

// Sign-ins are rate-limited, so that a server which rejects every token cannot prompt a person without end.
const (
	signInBurst   = 5
	signInSpacing = 10 * time.Minute
)

// ErrNotSignedIn means that a sign-in failed, and that no other will be tried
// before [Person.AllowSignIns].
var ErrNotSignedIn = errors.New("not signed in")

// Person is a [Source] that gets tokens by having a person sign in, and refreshes them.
type Person struct {
	grant
	life context.Context
	// prompting is the context of every prompt to sign in. It ends with life, or earlier by EndSignIns.
	prompting    context.Context
	endPrompting context.CancelCauseFunc
	browser      Browser
	fetching     singleflight.Group

	// These fields need no mutex: only renew uses them, and fetching lets only one renew run at a time.
	issuer       string // the authorization server that the next three fields belong to
	identity     *clientIdentity
	refreshToken string
	scopes       []string // those of the last sign-in that succeeded

	// mu guards the fields below. It is not held during a request or a prompt.
	mu        sync.Mutex
	token     string
	renewAt   time.Time         // zero if the token has no stated lifetime
	challenge map[string]string // the parameters of the server's latest refusal; nil before the first
	wanted    []string          // scopes that the token lacks, and that the next sign-in will request
	requested []string          // scopes that a sign-in has requested; they are not wanted again, even if declined
	failure   error             // why the last sign-in failed; no other is tried while it is set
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
	p.prompting, p.endPrompting = context.WithCancelCause(ctx)
	p.AllowSignIns()
	return p
}

// AllowSignIns forgets the sign-ins that failed and the scopes that were declined, so that the person can be
// prompted again.
func (p *Person) AllowSignIns() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.failure = nil
	p.requested = nil
	p.allowance = rate.NewLimiter(rate.Every(signInSpacing), signInBurst)
}

// EndSignIns ends the sign-in that is under way, and refuses later ones. Tokens are still refreshed.
func (p *Person) EndSignIns() { p.endPrompting(errors.New("the server's settings were replaced")) }

// SigningInSince reports whether a sign-in has been under way at any time since t. Requests wait during one.
func (p *Person) SigningInSince(t time.Time) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.signingIn || p.signInEnd.After(t)
}

// Token implements [Source]. Requests that need a new token at the same time share one refresh or sign-in.
func (p *Person) Token(ctx context.Context) (string, error) {
	if token, ok := p.current(); ok {
		return token, nil
	}
	return share(ctx, &p.fetching, p.renew)
}

// OnWait returns a source with p's tokens, which calls notify before it waits for a refresh or a sign-in.
func (p *Person) OnWait(notify func()) Source { return notifying{p, notify} }

type notifying struct {
	*Person
	notify func()
}

func (w notifying) Token(ctx context.Context) (string, error) {
	if token, ok := w.current(); ok {
		return token, nil
	}
	w.notify()
	return w.Person.Token(ctx)
}

// current returns the token to send, or false if a new one must be fetched first.
func (p *Person) current() (token string, ok bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.challenge == nil {
		// The first request goes without a token, because the server's refusal says where to get one.
		return p.token, true
	}
	return p.token, p.validLocked() && len(p.wanted) == 0
}

func (p *Person) validLocked() bool {
	return p.token != "" && !passed(p.renewAt)
}

// Rejected implements [Source].
func (p *Person) Rejected(token, challenge string) bool {
	parameters := parseChallenge(challenge)
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.token != token: // The token has been replaced since this request was sent.
		return true
	case token == "" || parameters["error"] != "insufficient_scope":
		parameters["resource_metadata"] = cmp.Or(parameters["resource_metadata"], p.challenge["resource_metadata"])
		p.token = ""
		p.challenge = parameters
		return true
	case len(p.client.Scopes) > 0: // The operator has fixed the scopes, so no more are requested.
		return false
	}
	// The token only lacks a scope. It is kept, since it still works for other tools whatever the person answers.
	p.wanted = union(p.wanted, without(strings.Fields(parameters["scope"]), p.requested))
	return len(p.wanted) > 0
}

func (p *Person) renew() (string, error) {
	if token, ok := p.current(); ok {
		return token, nil
	}
	p.mu.Lock()
	challenge := p.challenge
	wanted := p.wanted
	failure := p.failure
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
		p.token = token.AccessToken
		p.renewAt = renewalTime(token)
	case p.validLocked(): // The sign-in was only for more scopes, and the present token still works.
	case errors.Is(err, ErrNotSignedIn) && len(wanted) == 0:
		p.failure = err
		return "", err
	default:
		return "", fmt.Errorf("get an OAuth token: %w", err)
	}
	return p.token, nil
}

// fetch gets a token by a refresh if it can, and otherwise by a sign-in. It repeats discovery each time, because
// the MCP server may have moved to another authorization server.
func (p *Person) fetch(ctx context.Context, challenge map[string]string, wanted []string) (*oauth2.Token, error) {
	found, err := p.discover(ctx, challenge["resource_metadata"])
	if err != nil {
		return nil, err
	}
	if err := p.checkIssuer(found); err != nil {
		return nil, err
	}
	if p.issuer != found.issuer {
		if p.issuer != "" && p.client.ClientID != "" {
			return nil, fmt.Errorf("the client ID belongs to %q, and the server now names %q", p.issuer, found.issuer)
		}
		p.issuer = found.issuer
		p.identity = nil
		p.refreshToken = ""
		p.scopes = nil
	}

	if p.refreshToken != "" && len(wanted) == 0 {
		token, err := p.redeem(ctx, found, refreshGrant(p.refreshToken))
		// Only a lasting refusal leads to a new sign-in. An outage is no reason to prompt the person.
		refusal, refused := errors.AsType[*tokenError](err)
		if !refused || refusal.temporary() {
			return token, err
		}
		p.refreshToken = ""
	}

	scopes := p.client.Scopes
	if len(scopes) == 0 {
		// Keep the earlier scopes too. Otherwise the token for one tool's scope would lack another's.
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

func (p *Person) identifyFor(ctx context.Context, found *endpoint, scopes []string) (*clientIdentity, error) {
	settings := p.client.SignIn
	return p.identify(ctx, found, settings.RedirectURL, settings.ClientMetadataURL, found.withOfflineAccess(scopes))
}

// signInIfAllowed is signIn within the rate limit. Its errors match ErrNotSignedIn.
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
	p.requested = union(p.requested, scopes)
	p.signingIn = false
	p.signInEnd = time.Now()
	p.mu.Unlock()
	if err != nil {
		// The cause may be that the authorization server has forgotten the client's registration, which it would
		// have told only the person. So the next sign-in registers again, unless a refresh token still needs the
		// old client.
		p.identity = previous
		if p.refreshToken == "" {
			p.identity = nil
		}
		return nil, fmt.Errorf("%w: %w", ErrNotSignedIn, err)
	}
	p.scopes = scopes
	return token, nil
}
