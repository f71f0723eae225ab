// Package wire is one connection to an MCP server, over any transport and revision.
//
// The mcp-go library negotiates the revision and speaks the HTTP transports. After the handshake, requests bypass
// its client and go to its transport as raw JSON, because that client rounds large numbers, drops unknown fields,
// and cannot tell a request that never left from one whose reply was lost.
package wire

import (
	"context"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mark3labs/mcp-go/client/transport"

	"github.com/runnel-dev/runnel/internal/base/rawjson"
	"github.com/runnel-dev/runnel/internal/base/wake"
	"github.com/runnel-dev/runnel/mcppool/internal/auth"
)

const (
	maxMessageBytes = transport.DefaultMaxMessageBytes
	// probeTimeout is how long a server may ignore server/discover before it is assumed to speak only the older
	// revisions, which begin with initialize.
	probeTimeout = 5 * time.Second
	// firstID is where a connection's request IDs begin. mcp-go numbers the handshakes of the whole process from
	// 1, and a late answer to one of those must not be mistaken for a call's. The IDs still fit in 32 bits.
	firstID = 1 << 30

	clientName    = "runnel"
	clientVersion = "1"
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
	// Listen keeps a stream open on which the server can announce changes to its tools.
	Listen bool
}

// Conn is a connection. It is never reopened. All methods but Open and Close are safe for concurrent use.
type Conn struct {
	config Config
	// life ends when no request can be answered any more. Its end aborts the requests in flight.
	life context.Context
	kill context.CancelCauseFunc
	// usable ends when no new request may be sent: with life, or earlier while calls in flight are left to finish.
	usable       context.Context
	stopRequests context.CancelCauseFunc
	child        atomic.Pointer[stdio] // nil for HTTP

	// These fields are for the health check; see health.go.
	checkWanted wake.Chan
	answers     atomic.Int64
	doubt       atomic.Pointer[Doubt]

	// Open sets these fields and then closes opened. They never change afterwards.
	opened       chan struct{}
	transport    transport.Interface
	http         *http.Client // nil for stdio
	protocol     string
	modern       bool // the revision is 2026-07-28 or later
	instance     string
	instructions string
	meta         rawjson.Object // the members of _meta that every request carries

	// mu guards lastID and requests.
	mu       sync.Mutex
	lastID   int64
	requests map[int64]*activeRequest
	// calls counts the calls in flight. A call is added under mu and only while the connection is usable, so none
	// is added once Close has begun to wait.
	calls sync.WaitGroup
}

// New returns a connection that lasts at most as long as ctx. Call Open, then
// Close, even if Open fails.
func New(ctx context.Context, config Config) *Conn {
	c := &Conn{
		config:      config,
		checkWanted: wake.New(),
		opened:      make(chan struct{}),
		lastID:      firstID,
		requests:    map[int64]*activeRequest{},
	}
	c.life, c.kill = context.WithCancelCause(ctx)
	c.usable, c.stopRequests = context.WithCancelCause(c.life)
	context.AfterFunc(c.life, c.abortRequests)
	return c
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
	if c.usable.Err() == nil { // This is the usual case, and unlike context.Cause it takes no lock.
		return nil
	}
	return context.Cause(c.usable)
}

// Explain adds the last lines of a stdio server's stderr to err.
func (c *Conn) Explain(err error) error {
	if child := c.child.Load(); child != nil {
		return withStderr(err, child.process.Stderr())
	}
	return err
}

// Close waits for the calls in flight, then ends the session or the child.
func (c *Conn) Close() {
	c.mu.Lock()
	c.stopRequests(errClosed)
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
	for _, active := range c.requests {
		active.cancel(context.Cause(c.life))
	}
}
