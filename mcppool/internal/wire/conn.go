// Package wire is one connection to an MCP server, over any transport and revision.
//
// mcp-go negotiates the revision and speaks the HTTP transports. After the
// handshake, requests go straight to its transport as raw JSON, because its
// client rounds large numbers, drops unknown fields and cannot tell a request
// that never left from one whose reply was lost. A Conn is never reopened.
package wire

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mark3labs/mcp-go/client"
	"github.com/mark3labs/mcp-go/client/transport"
	"github.com/mark3labs/mcp-go/mcp"

	"github.com/runnel-dev/runnel/internal/base/rawjson"
	"github.com/runnel-dev/runnel/mcppool/internal/auth"
)

const (
	maxMessageBytes = transport.DefaultMaxMessageBytes
	// probeTimeout is how long a server may ignore server/discover before it is
	// taken for one that needs initialize.
	probeTimeout = 5 * time.Second
	// firstID is above the IDs of handshakes, which mcp-go counts over the whole process, so
	// that a late answer to one is never taken for a call's. It still fits in 32 bits.
	firstID = 1 << 30

	clientName, clientVersion = "runnel", "1"
)

// Config says how to reach a server: by Command or by URL.
type Config struct {
	Command string
	Args    []string
	Env     map[string]string
	Dir     string

	URL     string
	SSE     bool
	Headers map[string]string
	Tokens  auth.Source // may be nil
	HTTP    http.RoundTripper

	Protocol string
	// Listen holds a stream open for the server's announcements.
	Listen bool
}

// Conn is a connection. All methods but Open and Close are safe for concurrent use.
type Conn struct {
	config Config
	// life ends when no request can be answered any more, and aborts those in flight.
	life context.Context
	kill context.CancelCauseFunc
	// usable ends with life, or earlier, when only new requests are hopeless.
	usable  context.Context
	retire  context.CancelCauseFunc
	stale   chan struct{}
	child   atomic.Pointer[stdio]
	answers atomic.Int64
	doubt   atomic.Pointer[Doubt]

	// Set by Open, which then closes opened.
	opened       chan struct{}
	transport    transport.Interface
	http         *http.Client
	protocol     string
	modern       bool
	instance     string
	instructions string
	meta         rawjson.Object // what every request carries

	mu       sync.Mutex
	lastID   int64
	requests map[int64]*exchange
	calls    sync.WaitGroup // added to under mu, while usable
}

// New returns a connection that lasts at most as long as ctx. Call Open, then
// Close, even if Open fails.
func New(ctx context.Context, config Config) *Conn {
	c := &Conn{
		config: config, stale: make(chan struct{}, 1), opened: make(chan struct{}),
		lastID: firstID, requests: map[int64]*exchange{},
	}
	c.life, c.kill = context.WithCancelCause(ctx)
	c.usable, c.retire = context.WithCancelCause(c.life)
	context.AfterFunc(c.life, c.abortRequests)
	return c
}

// Open starts the transport and agrees on a revision.
func (c *Conn) Open(ctx context.Context) (err error) {
	defer close(c.opened)
	if c.config.Command != "" {
		c.transport, err = c.startStdio()
	} else {
		c.transport, err = c.newHTTP()
	}
	if err != nil {
		return err
	}

	// Starting the SSE transport waits for the server, on the connection's context.
	defer context.AfterFunc(ctx, func() { c.kill(context.Cause(ctx)) })()
	refusal := new(lastRefusal)
	result, err := c.handshake(context.WithValue(ctx, refusalKey{}, refusal))
	if err != nil {
		return c.openError(err, refusal)
	}

	c.protocol, c.modern = result.ProtocolVersion, mcp.IsModernProtocol(result.ProtocolVersion)
	if mcp.IsModernProtocol(c.config.Protocol) && !c.modern {
		return fmt.Errorf("the server speaks revision %s, not %s", c.protocol, c.config.Protocol)
	}
	c.instructions = strings.TrimSpace(result.Instructions)
	if c.hasState() {
		c.instance = rand.Text()
	}
	if c.modern {
		c.meta = c.meta.String(mcp.MetaKeyProtocolVersion, c.protocol).
			Raw(mcp.MetaKeyClientCapabilities, []byte(`{"elicitation":{"form":{},"url":{}}}`)).
			Raw(mcp.MetaKeyClientInfo,
				rawjson.Object{}.String("name", clientName).String("version", clientVersion).Close())
		if tools := result.Capabilities.Tools; c.config.Listen && tools != nil && tools.ListChanged {
			go c.listen()
		}
	}
	return nil
}

func (c *Conn) handshake(ctx context.Context) (*mcp.InitializeResult, error) {
	if err := c.transport.Start(c.life); err != nil {
		return nil, err
	}
	c.transport.SetNotificationHandler(c.onNotification)
	request := mcp.InitializeRequest{Params: mcp.InitializeParams{
		ProtocolVersion: c.config.Protocol,
		ClientInfo:      mcp.Implementation{Name: clientName, Version: clientVersion},
	}}
	// mcp-go's SSE transport drops a server's requests, so invite none there.
	if both, ok := c.transport.(transport.BidirectionalInterface); ok {
		both.SetRequestHandler(c.onRequest)
		request.Params.Capabilities.Elicitation = &mcp.ElicitationCapability{}
	} else if c.config.Protocol == "" {
		request.Params.ProtocolVersion = mcp.LATEST_LEGACY_PROTOCOL_VERSION
	}

	probe := probeTimeout
	if deadline, ok := ctx.Deadline(); ok && c.config.Protocol != "" {
		probe = time.Until(deadline)
	} else if ok {
		probe = min(probe, time.Until(deadline)/2)
	}
	negotiator := client.NewClient(c.transport, client.WithDiscoverTimeout(probe))
	began := time.Now()
	result, err := negotiator.Initialize(ctx, request)
	if err != nil && time.Since(began) >= probe && ctx.Err() == nil && c.Err() == nil {
		// A server that was only slow to start has now refused initialize. Ask again.
		return negotiator.Initialize(ctx, request)
	}
	return result, err
}

func (c *Conn) openError(err error, refusal *lastRefusal) error {
	if cause := c.Err(); cause != nil {
		if c.config.Command != "" && c.config.Protocol == "" && errors.Is(cause, errExited) {
			return marked{cause, ErrDiedOnProbe}
		}
		return cause
	}
	if status := refusal.Load(); status != nil {
		return status
	}
	return auth.WithoutURL(err)
}

// hasState reports whether the server can keep anything for this connection.
func (c *Conn) hasState() bool {
	return c.config.Command != "" || c.config.SSE || c.transport.GetSessionId() != ""
}

// Protocol returns the agreed revision.
func (c *Conn) Protocol() string { return c.protocol }

// Instructions returns what the server said, in the handshake, of how to use it.
func (c *Conn) Instructions() string { return c.instructions }

// Instance is unique to this connection, or empty if the server keeps no state for it.
func (c *Conn) Instance() string { return c.instance }

// MirrorsHeaders reports whether a call's name and arguments also go in HTTP headers.
func (c *Conn) MirrorsHeaders() bool { return c.modern && c.http != nil }

// Done is closed when the connection takes no more requests.
func (c *Conn) Done() <-chan struct{} { return c.usable.Done() }

// Err returns why the connection takes no more requests, or nil.
func (c *Conn) Err() error {
	if c.usable.Err() == nil { // Unlike Cause, this takes no lock.
		return nil
	}
	return context.Cause(c.usable)
}

// Stale signals a reason to list the tools again: the server announced a change,
// or a call went unanswered.
func (c *Conn) Stale() <-chan struct{} { return c.stale }

func (c *Conn) markStale() {
	select {
	case c.stale <- struct{}{}:
	default:
	}
}

// Doubt is a reason to think that the server is down although the connection stands.
type Doubt struct {
	Cause   error
	Settled chan struct{} // closed when the server has answered a check
}

// Doubt returns the doubt that no check has settled yet, or nil.
func (c *Conn) Doubt() *Doubt { return c.doubt.Load() }

func (c *Conn) raiseDoubt(cause error) {
	c.doubt.CompareAndSwap(nil, &Doubt{Cause: cause, Settled: make(chan struct{})})
	c.markStale()
}

// Settle ends a doubt, or does nothing for nil, after a check that began later has been answered.
func (c *Conn) Settle(doubt *Doubt) {
	if doubt != nil && c.doubt.CompareAndSwap(doubt, nil) {
		close(doubt.Settled)
	}
}

// Explain adds a child's last lines of stderr to err.
func (c *Conn) Explain(err error) error {
	if child := c.child.Load(); child != nil {
		return withStderr(err, child.process.Stderr())
	}
	return err
}

// Close waits for the calls in flight, then ends the session or the child.
func (c *Conn) Close() {
	c.mu.Lock()
	c.retire(errClosed)
	c.mu.Unlock()
	c.calls.Wait()
	c.kill(errClosed)
	if c.transport != nil {
		_ = c.transport.Close()
	}
}

func (c *Conn) abortRequests() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, x := range c.requests {
		x.cancel(context.Cause(c.life))
	}
}
