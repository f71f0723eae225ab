package wire

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/mark3labs/mcp-go/client/transport"
	"github.com/mark3labs/mcp-go/mcp"

	"github.com/runnel-dev/runnel/mcppool/internal/auth"
)

const (
	maxRedirects = 5
	replyTimeout = 30 * time.Second
)

var errSessionExpired = errors.New("the server no longer knows the session")

// NewHTTPTransport returns the pool of sockets that all connections to one server share.
func NewHTTPTransport(serverURL string) *http.Transport {
	// If a request is sent just as the server closes an idle socket, its outcome is unknown. So idle sockets are
	// closed here first. Node and Uvicorn close theirs after 5 s, and the proxies that usually serve https after
	// 60 s.
	idle := 4 * time.Second
	if strings.HasPrefix(serverURL, "https:") {
		idle = 50 * time.Second
	}
	return &http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		DialContext:         (&net.Dialer{Timeout: 10 * time.Second}).DialContext,
		TLSHandshakeTimeout: 10 * time.Second,
		ForceAttemptHTTP2:   true,
		MaxIdleConnsPerHost: 1024,
		IdleConnTimeout:     idle,
	}
}

// streamable overrides one method of mcp-go's transport. When that is set to listen for announcements, it demands
// an older revision. Without the demand, the newest is probed for, and it listens only on an older one.
type streamable struct{ *transport.StreamableHTTP }

func (streamable) RequiresLegacyProtocol() bool { return false }

func (c *Conn) newHTTP() (transport.Interface, error) {
	c.http = &http.Client{Transport: roundTripper{&c.config, c}, CheckRedirect: checkRedirect}
	quiet := slog.New(slog.DiscardHandler) // mcp-go returns every error that matters, so its log is not needed.
	if c.config.SSE {
		// Each request has its own timeout, so mcp-go's are turned off.
		sse, err := transport.NewSSE(c.config.URL, transport.WithHTTPClient(c.http), transport.WithSSELogger(quiet),
			transport.WithEndpointTimeout(math.MaxInt64), transport.WithResponseTimeout(math.MaxInt64))
		if err != nil {
			return nil, auth.WithoutURL(err)
		}
		sse.SetConnectionLostHandler(func(err error) {
			if errors.Is(err, transport.ErrMessageTooLarge) {
				err = ErrTooLarge
			}
			c.kill(fmt.Errorf("the event stream ended: %w", err))
		})
		return sse, nil
	}

	options := []transport.StreamableHTTPCOption{transport.WithHTTPBasicClient(c.http), transport.WithHTTPLogger(quiet)}
	if c.config.Listen {
		//nolint:staticcheck // Deprecated, but the only way to hear of changes on the initialize revisions.
		options = append(options, transport.WithContinuousListening(),
			transport.WithContinuousListeningBackoff(time.Second, time.Minute))
	}
	inner, err := transport.NewStreamableHTTP(c.config.URL, options...)
	if err != nil {
		return nil, auth.WithoutURL(err)
	}
	return streamable{inner}, nil
}

// Challenge returns the WWW-Authenticate header with which the server answers a request that has no token.
func Challenge(ctx context.Context, config Config) (string, error) {
	method := http.MethodPost
	body := `{"jsonrpc":"2.0","id":1,"method":"tools/list"}`
	if config.SSE {
		method = http.MethodGet
		body = ""
	}
	request, err := http.NewRequestWithContext(ctx, method, config.URL, strings.NewReader(body))
	if err != nil {
		return "", auth.WithoutURL(err)
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("Accept", "application/json, text/event-stream")
	config.Tokens = nil
	client := http.Client{Transport: roundTripper{&config, nil}, CheckRedirect: checkRedirect, Timeout: replyTimeout}
	response, err := client.Do(request)
	if err != nil {
		return "", auth.WithoutURL(err)
	}
	return challengeOf(response), response.Body.Close()
}

// checkRedirect follows a redirect only if it keeps the origin and the method. Credentials are added to every
// request, including redirected ones, so this check is what keeps them from going to another host.
func checkRedirect(next *http.Request, via []*http.Request) error {
	first := via[0]
	if len(via) > maxRedirects || next.Method != first.Method || !sameOrigin(next.URL, first.URL) {
		return http.ErrUseLastResponse
	}
	return nil
}

func sameOrigin(a, b *url.URL) bool {
	return a.Scheme == b.Scheme && strings.EqualFold(a.Host, b.Host)
}

// postResponse sends the response to a request that an HTTP server has made.
func (c *Conn) postResponse(response *transport.JSONRPCResponse) error {
	body, err := json.Marshal(response)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(c.life, replyTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, c.config.URL, bytes.NewReader(body))
	if err != nil {
		return auth.WithoutURL(err)
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("Accept", "application/json, text/event-stream")
	select {
	case <-c.opened: // The server's request may arrive before Open has set the fields used below.
	case <-ctx.Done():
		return ctx.Err()
	}
	request.Header.Set(mcp.HeaderProtocolVersion, c.protocol)
	if session := c.transport.GetSessionId(); session != "" {
		request.Header.Set(mcp.HeaderSessionID, session)
	}
	reply, err := c.http.Do(request)
	if err != nil {
		return auth.WithoutURL(err)
	}
	return reply.Body.Close()
}
