package mcppool

import (
	"cmp"
	"context"
	"encoding/json"
	"log/slog"
	"slices"
	"time"

	"github.com/runnel-dev/runnel/mcppool/internal/auth"
)

// Transport is the way to reach a server.
type Transport string

// The transports.
const (
	TransportStdio Transport = "stdio"
	TransportHTTP  Transport = "http" // streamable HTTP
	TransportSSE   Transport = "sse"  // the HTTP+SSE transport of revision 2024-11-05
)

// Scope says who shares a connection, and so the state that a server keeps for it.
type Scope string

// The scopes.
const (
	ScopeShared  Scope = "shared"  // all of a tenant's callers
	ScopeUser    Scope = "user"    // one user of one tenant; a caller without a user is refused
	ScopeSession Scope = "session" // one session; one run, for a caller without a session
	ScopeRun     Scope = "run"     // one run; one lease, for a caller without a run
)

// DefaultTenant is the tenant of a [Caller] that names none.
const DefaultTenant = "default"

// Server configures one MCP server. Only Name and one of Command and URL are
// required. ${tenant} is expanded in Args, Env, Dir, URL and Headers.
//
// ${user} is expanded in Args, Env and Dir, unless the scope is ScopeShared. It
// becomes a name of lower-case letters, digits, ".", "-" and "_" that no other
// user of any tenant has. A Dir that holds it is created if it is missing.
type Server struct {
	// Name prefixes the server's tools: "name__tool".
	Name string
	// Transport defaults to stdio for a Command, to SSE for a URL whose path
	// ends in /sse, and to streamable HTTP for any other URL.
	Transport Transport

	Command string
	Args    []string
	// Env is added to a minimal environment: PATH, HOME, the locale and the like.
	Env map[string]string
	Dir string

	URL         string
	Headers     map[string]string
	BearerToken string
	OAuth       *OAuth
	// UserTokenURL gives each user a connection and a catalog of their own. Before
	// every request it is sent a POST of {"tenant", "user", "server"}, with
	// UserTokenHeaders, and answers {"access_token"}.
	UserTokenURL     string
	UserTokenHeaders map[string]string

	// Protocol pins the revision to ask for, such as "2025-11-25".
	Protocol string
	// Scope defaults to ScopeShared.
	Scope Scope
	// Lazy connects on first use and disconnects when idle.
	Lazy bool
	// Optional makes callers fail at once, not wait, while the server is down.
	Optional bool
	// ShareAcrossTenants lets all tenants use the same connections.
	ShareAcrossTenants bool
	// IgnoreInstructions keeps the server's own instructions out of its [Catalog].
	IgnoreInstructions bool

	// Spares is how many connections wait, per tenant, for the next session or
	// run. The default is 1; -1 keeps none.
	Spares int
	// MaxConnections caps connections (for stdio, processes) over all tenants,
	// spares included. The default is 32 for stdio and 1024 otherwise, plus
	// those kept warm, of which a lazy server or one that needs a user has none.
	MaxConnections int
	// MaxConcurrentWrites caps calls to tools that are not read-only, over all of
	// this user's processes on the host. The default is 1 for stdio and no cap
	// otherwise; -1 lifts the cap.
	MaxConcurrentWrites int

	// IdleTimeout closes a connection that nobody has leased for this long, unless
	// it is being kept warm. The default is 10 minutes.
	IdleTimeout time.Duration
	// ConnectTimeout bounds a start, and a health check. The default is 1 minute.
	ConnectTimeout time.Duration
	// WaitTimeout bounds a caller's wait for a connection, and for a write turn.
	// The default is 30 seconds.
	WaitTimeout time.Duration
	// CallTimeout bounds a call, apart from time spent in Call.OnInput. The
	// default is 5 minutes.
	CallTimeout time.Duration
	// HealthInterval is the time between health checks. The default is 30 seconds.
	HealthInterval time.Duration

	// Inject holds arguments that are hidden from schemas and set on every call,
	// except to a tool whose schema forbids them. ${tenant} and ${user} are
	// expanded inside JSON strings.
	Inject map[string]json.RawMessage
	// Tools is keyed by the server's own name for the tool.
	Tools map[string]ToolSettings
}

// ToolSettings overrides what a server says about one tool.
type ToolSettings struct {
	ReadOnly, Idempotent *bool
	// OperationIDArgument names a hidden argument that receives Call.OperationID.
	OperationIDArgument string
	// Timeout replaces Server.CallTimeout.
	Timeout time.Duration
	// Inject adds to, and overrides, Server.Inject.
	Inject map[string]json.RawMessage
}

// NoResource is the OAuth.Resource for an authorization server that refuses the parameter.
const NoResource = auth.NoResource

// OAuth configures the client credentials grant, which needs ClientID and one of
// ClientSecret and PrivateKey, or else, with a sign-in, the authorization code grant.
type OAuth struct {
	ClientID     string
	ClientSecret string
	// PrivateKey is an RSA, ECDSA or Ed25519 key in PEM form, for private_key_jwt.
	PrivateKey string
	// KeyID is the assertion's "kid".
	KeyID string
	// Algorithm signs the assertion. It defaults to the usual one for the key.
	Algorithm string
	// TokenURL is discovered from the MCP server if empty.
	TokenURL string
	// Issuer is the assertion's audience and, in discovery, the only
	// authorization server that the MCP server may name.
	Issuer string
	// Scopes default to those that the MCP server asks for.
	Scopes []string
	// Resource replaces the MCP server's address as the "resource" parameter, and
	// [NoResource] leaves that out. So does setting Scopes, with Microsoft Entra.
	Resource string
	// Audience is sent as the "audience" parameter, by which Auth0 names an API.
	Audience string
	// SignIn gets the tokens from a person at a browser. ClientID, with its secret
	// or key if it has one, is then needed only for a client registered beforehand.
	SignIn *SignIn
	// StoredSignIn is like SignIn, for a sign-in that is made apart from the calls
	// and kept in the store of [WithSignIns].
	StoredSignIn *StoredSignIn
}

// SignIn lets the program's user grant access in a browser. Every caller of the
// pool then acts as that user. Do not change a SignIn that a pool has been given;
// [Pool.Update] keeps the user signed in if it gets the same pointer again.
type SignIn struct {
	// RedirectURL is where the browser is sent afterwards: an https address, or
	// an http one on this machine. The pool does not listen there.
	RedirectURL string
	// ClientMetadataURL is the https address of the program's client ID metadata
	// document. Without it or a ClientID, the pool registers a client itself.
	ClientMetadataURL string
	// Authorize shows authorizationURL to the user, and returns the address, with
	// its query, that their browser was redirected to. It must return when ctx
	// ends. A pool makes one such call at a time.
	Authorize func(ctx context.Context, authorizationURL string) (redirectedTo string, err error)
}

// Caller says on whose behalf a server is used. Every field may be empty.
type Caller struct {
	Tenant, User, Session, Run string
}

func (c Caller) withTenant() Caller {
	c.Tenant = cmp.Or(c.Tenant, DefaultTenant)
	return c
}

// Option configures a [Pool].
type Option func(*Pool)

// WithLogger reports lost connections and unusable tools. The default is silence.
func WithLogger(logger *slog.Logger) Option {
	return func(p *Pool) { p.logger = logger }
}

// WithTenants names the tenants to keep warm connections for, in place of
// [DefaultTenant]. Other tenants connect on first use.
func WithTenants(tenants ...string) Option {
	return func(p *Pool) {
		p.tenants = nil
		for _, tenant := range tenants {
			tenant = cmp.Or(tenant, DefaultTenant)
			if !slices.Contains(p.tenants, tenant) {
				p.tenants = append(p.tenants, tenant)
			}
		}
	}
}

// WithSecretHook tells hook of every token fetched at run time, before its first
// use, so that the application can redact it. It may be told of one many times,
// from many goroutines.
func WithSecretHook(hook func(secret string)) Option {
	return func(p *Pool) { p.onSecret = hook }
}

// WithLockDir sets the directory through which processes share write turns. The
// default is a private one under [os.TempDir].
func WithLockDir(dir string) Option {
	return func(p *Pool) { p.lockDir = dir }
}
