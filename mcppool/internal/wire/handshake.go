package wire

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/mark3labs/mcp-go/client"
	"github.com/mark3labs/mcp-go/client/transport"
	"github.com/mark3labs/mcp-go/mcp"

	"github.com/runnel-dev/runnel/internal/base/rawjson"
	"github.com/runnel-dev/runnel/mcppool/internal/auth"
)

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

	// Starting the SSE transport waits for the server on c.life, so the end of ctx has to end that too.
	stop := context.AfterFunc(ctx, func() { c.kill(context.Cause(ctx)) })
	defer stop()
	refusal := new(lastRefusal)
	result, err := c.handshake(context.WithValue(ctx, refusalKey{}, refusal))
	if err != nil {
		return c.openError(err, refusal)
	}

	c.protocol = result.ProtocolVersion
	c.modern = mcp.IsModernProtocol(result.ProtocolVersion)
	if mcp.IsModernProtocol(c.config.Protocol) && !c.modern {
		return fmt.Errorf("the server speaks revision %s, not %s", c.protocol, c.config.Protocol)
	}
	c.instructions = strings.TrimSpace(result.Instructions)
	if c.hasState() {
		c.instance = rand.Text()
	}
	if c.modern {
		info := rawjson.Object{}.String("name", clientName).String("version", clientVersion).Close()
		c.meta = c.meta.String(mcp.MetaKeyProtocolVersion, c.protocol).
			Raw(mcp.MetaKeyClientCapabilities, []byte(`{"elicitation":{"form":{},"url":{}}}`)).
			Raw(mcp.MetaKeyClientInfo, info)
		tools := result.Capabilities.Tools
		if c.config.Listen && tools != nil && tools.ListChanged {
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
	// mcp-go's SSE transport drops a server's requests, so only the other transports offer to answer input
	// requests.
	if both, ok := c.transport.(transport.BidirectionalInterface); ok {
		both.SetRequestHandler(c.onRequest)
		request.Params.Capabilities.Elicitation = &mcp.ElicitationCapability{}
	} else if c.config.Protocol == "" {
		request.Params.ProtocolVersion = mcp.LATEST_LEGACY_PROTOCOL_VERSION
	}

	probe := c.probeLimit(ctx)
	negotiator := client.NewClient(c.transport, client.WithDiscoverTimeout(probe))
	began := time.Now()
	result, err := negotiator.Initialize(ctx, request)
	if err != nil && time.Since(began) >= probe && ctx.Err() == nil && c.Err() == nil {
		// A server that was merely slow to start has read the probe late, settled on the newest revision, and so
		// refused the initialize that followed. Now that it is running, it will answer a second probe in time.
		return negotiator.Initialize(ctx, request)
	}
	return result, err
}

// probeLimit returns how long to wait for the answer to server/discover before falling back to initialize.
func (c *Conn) probeLimit(ctx context.Context) time.Duration {
	deadline, ok := ctx.Deadline()
	switch {
	case !ok:
		return probeTimeout
	case c.config.Protocol != "": // The revision is pinned, so there is nothing to fall back to.
		return time.Until(deadline)
	}
	return min(probeTimeout, time.Until(deadline)/2)
}

// openError returns the most telling reason for a failed handshake.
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

// lastRefusal keeps the HTTP status of the handshake's latest request, if that was refused. mcp-go's own error
// would be misleading: it reports any 4xx to initialize as a server that speaks only SSE. It travels in the
// handshake's context, under refusalKey.
type lastRefusal = atomic.Pointer[StatusError]

type refusalKey struct{}
